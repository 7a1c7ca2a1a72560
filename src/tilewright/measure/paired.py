"""Timing a kernel beside the default for a data set: every sample is kept, and a noisy attempt is made again."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tilewright.measure.timing import Sampler, Timer, calls_per_sample, take_turns
from tilewright.records import ratios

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
        return ratios(self.seconds, self.default_seconds).median

    @property
    def noise(self) -> float:
        """The standard error of `relative` as a fraction of it, judged by the quartiles; 0 for a single pair."""
        return ratios(self.seconds, self.default_seconds).standard_error


def time_pairs(timer: Timer, default: Timer) -> tuple[Attempt, ...]:
    """Attempts, until one is not noisy or there have been enough. Both kernels must have run before."""
    attempts = [_attempt(timer, default, Sampler(timer).estimate, Sampler(default).estimate)]
    while (last := attempts[-1]).noise > NOISY and len(attempts) < MOST_ATTEMPTS:
        ours, theirs = statistics.median(last.seconds), statistics.median(last.default_seconds)
        attempts.append(_attempt(timer, default, ours, theirs))
    return tuple(attempts)


def _attempt(timer: Timer, default: Timer, ours: float, theirs: float) -> Attempt:
    """Strictly in turns: a kernel that went twice in a row would be the warmer one."""
    calls, default_calls = calls_per_sample(ours, SAMPLE_SECONDS), calls_per_sample(theirs, SAMPLE_SECONDS)
    samplers = Sampler(timer, ours, calls), Sampler(default, theirs, default_calls)
    seconds, default_seconds = take_turns(samplers, math.inf, _pairs(ours, theirs), rotate=False)
    return Attempt(tuple(seconds), calls, tuple(default_seconds), default_calls)


def _pairs(ours: float, theirs: float) -> int:
    affordable = ATTEMPT_SECONDS / (max(ours, SAMPLE_SECONDS) + max(theirs, SAMPLE_SECONDS))
    deserved = USUAL_PAIRS * min(SLOW * theirs / max(ours, 1e-10), 1)
    return min(int(max(affordable, deserved, FEWEST_PAIRS)), MOST_PAIRS)
