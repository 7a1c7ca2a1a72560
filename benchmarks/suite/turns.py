"""Timing libraries in turns, when each has a thread pool of its own.

An idle pool spins for a while, and takes cores from whoever runs next. So every turn waits for silence first.
"""

import os
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import psutil

Call = Callable[[], object]

TURN_SECONDS = 0.03
TICK_SECONDS = 0.01  # the kernel accounts other threads' time only this often
LONGEST_SPIN_SECONDS = 1.0
BUSY_CORES = 0.15  # other processes that use more than this spoil a timing


@dataclass(frozen=True)
class Race:
    samples: dict[str, list[Any]]  # what each round's turn gave: by default, seconds per call
    busy_cores: float  # what other processes used meanwhile


def turn(call: Call) -> float:
    """The median time of a burst of calls, less its first third, which wakes threads and fills caches."""
    _wait_for_silence()
    stamps = [time.perf_counter()]
    while len(stamps) < 3 or stamps[-1] - stamps[0] < TURN_SECONDS:
        call()
        stamps.append(time.perf_counter())
    times = [end - start for start, end in zip(stamps, stamps[1:], strict=False)]
    return statistics.median(times[max(len(times) // 3, 1) :])


def in_silence(call: Callable[[], Any]) -> Any:
    """The turn of a call that times itself."""
    _wait_for_silence()
    return call()


def race(calls: Mapping[str, Call], rounds: int, take_turn: Callable[[Call], Any] = turn) -> Race:
    samples: dict[str, list[Any]] = {name: [] for name in calls}
    order = list(calls)
    start, others = time.perf_counter(), _others_seconds()
    for _ in range(rounds):
        for name in order:
            samples[name].append(take_turn(calls[name]))
        order.append(order.pop(0))  # nobody always follows the same rival
    return Race(samples, max(_others_seconds() - others, 0) / (time.perf_counter() - start))


def speedup(theirs: Sequence[float], ours: Sequence[float]) -> tuple[float, float]:
    """The median ratio of times taken in the same round, and half its interquartile range as a fraction of it."""
    low, median, high = statistics.quantiles([a / b for a, b in zip(theirs, ours, strict=True)], method="inclusive")
    return median, (high - low) / 2 / median


def _wait_for_silence() -> None:
    for _ in range(int(LONGEST_SPIN_SECONDS / TICK_SECONDS)):
        used = time.process_time()
        time.sleep(TICK_SECONDS)
        if time.process_time() - used < TICK_SECONDS / 4:
            return
    raise RuntimeError("some library's threads never stop spinning, so no timing would be fair")


def _others_seconds() -> float:
    machine, ours = psutil.cpu_times(), os.times()
    children = ours.children_user + ours.children_system
    return machine.user + machine.nice + machine.system - time.process_time() - children
