"""Timing several things in turns, so that a drift in the host's speed affects them alike."""

import math
import time
from collections.abc import Callable, Sequence

import numpy as np

from tilewright.records import Timing
from tilewright.runtime import Array, Kernel

Timer = Callable[[int], float]
"""Makes that many calls, and returns the seconds per call."""

SAMPLE_SECONDS = 5e-4  # quick kernels are repeated until a sample takes this long
WARM_BELOW_SECONDS = 2e-3  # shorter calls would feel the caches and sleeping threads that a rival left behind
LONG_SECONDS = 0.1  # longer calls are sampled only once where time is short
DEAR_SECONDS = 0.5  # even the first of such calls counts as a sample, page faults and all
MOST_ROUNDS = 200
IMPROVEMENT = 0.99  # the ratio at which a candidate replaces the incumbent


class Sampler:
    """Takes samples from a timer: each of so many `calls`, or else of enough to last a useful time."""

    def __init__(self, timer: Timer, estimate: float | None = None, calls: int | None = None) -> None:
        self.timer, self._calls, self._spare = timer, calls, None
        self._warm_up_calls = 1 + calls // 5 if calls else 1
        if estimate is None:  # Taking it also wakes the threads and the vector units.
            estimate = timer(1)
            if estimate >= DEAR_SECONDS:
                self._spare = estimate
            elif estimate < SAMPLE_SECONDS:
                estimate = timer(calls_per_sample(estimate))
        self.estimate = self.fastest = estimate

    def sample(self) -> float:
        if self._spare is None:
            if self.fastest < WARM_BELOW_SECONDS:
                self.timer(self._warm_up_calls)
            self.estimate = max(self.timer(self._calls or calls_per_sample(self.estimate)), 1e-10)
        self._spare, self.fastest = None, min(self.fastest, self.estimate)
        return self.estimate


def calls_per_sample(seconds: float, length: float = SAMPLE_SECONDS) -> int:
    return math.ceil(length / max(seconds, 5e-9))


def take_turns(
    samplers: Sequence[Sampler],
    seconds: float,
    most_rounds: int = MOST_ROUNDS,
    rotate: bool = True,
    is_decided: Callable[[Sequence[Sequence[float]]], bool] = lambda _: False,
) -> list[list[float]]:
    """Equally many samples from each, for about that long: at least three, unless a round is long or `is_decided`.

    With `rotate`, nobody always goes first. Without it, nobody goes twice in a row.
    """
    samples: list[list[float]] = [[] for _ in samplers]
    order = list(range(len(samplers)))
    long_round = _long_round(len(samplers), seconds)
    start = time.perf_counter()
    for rounds in range(1, most_rounds + 1):
        for index in order:
            samples[index].append(samplers[index].sample())
        if rotate:
            order.append(order.pop(0))
        cost = max((time.perf_counter() - start) / rounds, sum(sampler.estimate for sampler in samplers))
        is_long = sum(sampler.fastest for sampler in samplers) > long_round  # a stall is no reason for fewer samples
        if is_decided(samples) or (cost * (rounds + 1) > seconds and (rounds >= 3 or is_long)):
            break
    return samples


def turns_seconds(count: int, call_seconds: float, seconds: float) -> float:
    """How long it may take to set up `count` samplers whose calls take `call_seconds`, and give them turns."""
    one_round = count * call_seconds
    return one_round + max(seconds, one_round if one_round > _long_round(count, seconds) else 3 * one_round)


def _long_round(count: int, seconds: float) -> float:
    return max(LONG_SECONDS, 4 * seconds if count > 1 else 0)  # a comparison is worth some overtime


def time_interleaved(timers: Sequence[Timer], seconds: float = 0.5) -> list[Timing]:
    """Time several things in turns, in this process, for about `seconds` in all. Returns a `Timing` for each.

    A timer is a function that makes a given number of calls, and returns the seconds per call.
    """
    return [Timing(tuple(samples)) for samples in take_turns([Sampler(timer) for timer in timers], seconds)]


def time_kernels(kernels: Sequence[Kernel], inputs: Sequence[Array], seconds: float = 0.5) -> list[Timing]:
    """As `time_interleaved`, for kernels that take the same `inputs` and give outputs of the same shapes."""
    outputs = [np.zeros(each.shape, each.dtype.numpy) for each in kernels[0].outputs]
    return time_interleaved([kernel.bind(inputs, outputs).time_again for kernel in kernels], seconds)
