"""Timing a kernel beside the default for a data set: every sample is kept, and a noisy attempt is made again."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tilewright.measure.timing import SAMPLE_SECONDS, WARM_BELOW_SECONDS, Timer, calls_per_sample
from tilewright.records import Timing

PAIRS = 7
FEWEST_PAIRS = 3  # for a kernel so slow that its rank needs no more
SLOW = 2.5  # a kernel gets fewer pairs once its samples are this many times as long as the default's
NOISY = 0.15  # the spread above which an attempt is made again; the median of 7 pairs is then unsure by about 5%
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
        """The interquartile range of those ratios, as a fraction of their median; 0 for a single pair."""
        return self._ratios.spread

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
    return timer(calls_per_sample(seconds)) if seconds < SAMPLE_SECONDS else seconds


def _attempt(timer: Timer, default: Timer, ours: float, theirs: float) -> Attempt:
    """Strictly in turns: a kernel that went twice in a row would be the warmer one."""
    affordable = int(PAIRS * SLOW * max(theirs, SAMPLE_SECONDS) / max(ours, SAMPLE_SECONDS))
    pairs = [(_sample(timer, ours), _sample(default, theirs)) for _ in range(max(min(affordable, PAIRS), FEWEST_PAIRS))]
    seconds, default_seconds = zip(*pairs, strict=True)
    return Attempt(seconds, calls_per_sample(ours), default_seconds, calls_per_sample(theirs))


def _sample(timer: Timer, estimate: float) -> float:
    if estimate < WARM_BELOW_SECONDS:
        timer(1 + calls_per_sample(estimate) // 5)
    return max(timer(calls_per_sample(estimate)), 1e-10)
