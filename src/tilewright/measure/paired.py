"""Timing a kernel beside the default for a data set: every sample is kept, and a noisy attempt is made again."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tilewright.measure.timing import WARM_BELOW_SECONDS, Timer, calls_per_sample
from tilewright.records import Timing

# A host's speed changes within milliseconds, so many short pairs repeat better than a few long ones.
SAMPLE_SECONDS = 1.2e-4
ATTEMPT_SECONDS = 0.008  # of samples, where that allows more than the usual number of pairs
FEWEST_PAIRS, USUAL_PAIRS, MOST_PAIRS = 3, 7, 25
SLOW = 2.5  # a kernel this many times slower than the default gets fewer pairs, as its rank is plain
NOISY = 0.04  # the noise above which an attempt is made again
MOST_ATTEMPTS = 3


@dataclass(frozen=True)
class Attempt:
    """Seconds per call. Each of `seconds` is the mean of `calls` calls, taken next to one of `default_seconds`."""

    seconds: tuple[float, ...]
    calls: int
    default_seconds: tuple[float, ...]
    default_calls: int

    @staticmethod
    def of(fields: Mapping[str, Any]) -> "Attempt":
        """From `dataclasses.asdict`'s form, with lists for tuples."""
        ours, theirs = tuple(fields["seconds"]), tuple(fields["default_seconds"])
        return Attempt(ours, fields["calls"], theirs, fields["default_calls"])

    @property
    def relative(self) -> float:
        """The median ratio to the default's time."""
        return self._ratios.median

    @property
    def noise(self) -> float:
        """The standard error of `relative` as a fraction of it, judged by the quartiles; 0 for a single pair."""
        return self._ratios.standard_error

    @property
    def _ratios(self) -> Timing:
        return Timing(tuple(ours / theirs for ours, theirs in zip(self.seconds, self.default_seconds, strict=True)))


def time_pairs(timer: Timer, default: Timer) -> tuple[Attempt, ...]:
    """Attempts, until one is not noisy or there have been enough. Both kernels must have run before."""
    estimates = _estimate(timer), _estimate(default)
    attempts = [_attempt(timer, default, *estimates)]
    while (last := attempts[-1]).noise > NOISY and len(attempts) < MOST_ATTEMPTS:
        attempts.append(_attempt(timer, default, *map(statistics.median, (last.seconds, last.default_seconds))))
    return tuple(attempts)


def _estimate(timer: Timer) -> float:
    """Taking it also wakes the threads and the vector units, which the first samples would otherwise pay for."""
    seconds = timer(1)
    return timer(calls_per_sample(seconds)) if seconds < 2 * SAMPLE_SECONDS else seconds


def _attempt(timer: Timer, default: Timer, ours: float, theirs: float) -> Attempt:
    """Strictly in turns: a kernel that went twice in a row would be the warmer one."""
    calls, default_calls = (calls_per_sample(each, SAMPLE_SECONDS) for each in (ours, theirs))
    pairs = [
        (_sample(timer, ours, calls), _sample(default, theirs, default_calls)) for _ in range(_pairs(ours, theirs))
    ]
    seconds, default_seconds = zip(*pairs, strict=True)
    return Attempt(seconds, calls, default_seconds, default_calls)


def _pairs(ours: float, theirs: float) -> int:
    affordable = ATTEMPT_SECONDS / (max(ours, SAMPLE_SECONDS) + max(theirs, SAMPLE_SECONDS))
    deserved = USUAL_PAIRS * min(SLOW * theirs / max(ours, 1e-10), 1)
    return min(int(max(affordable, deserved, FEWEST_PAIRS)), MOST_PAIRS)


def _sample(timer: Timer, estimate: float, calls: int) -> float:
    if estimate < WARM_BELOW_SECONDS:
        timer(1 + calls // 5)
    return max(timer(calls), 1e-10)
