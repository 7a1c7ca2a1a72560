"""Whether timings show that a kernel beats the default.

Pairing cancels a drift that slows two kernels alike, but not a state of the host that suits one of them. Where its
cores lie relative to each other is such a state, and it lasts for seconds. So one timing proves nothing, however long.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.records.timing import ratios

APART_SECONDS = 0.15  # timings that end closer together than this count as one
LOSS_LASTS = 6  # timings, so that one bad moment does not bar a schedule for ever
LEAST_NOISE = 0.01
SINGLE_PAIR_NOISE = 0.06  # a few pairs say little about their own scatter


@dataclass(frozen=True)
class Comparison:
    """One timing of a kernel in turns with the default. `noise` is how far off `ratio` may be, as a fraction of it."""

    ratio: float
    noise: float
    ended: float

    @staticmethod
    def of(samples: Sequence[float], default_samples: Sequence[float], ended: float) -> Comparison:
        pairs = ratios(samples, default_samples)
        if not pairs.samples:
            return Comparison(1.0, math.inf, ended)
        noise = max(2 * pairs.standard_error, SINGLE_PAIR_NOISE / len(pairs.samples), LEAST_NOISE)
        return Comparison(pairs.median, noise, ended)

    @property
    def is_win(self) -> bool:
        return self.ratio * (1 + self.noise) < 1

    @property
    def is_loss(self) -> bool:
        return self.ratio > 1 + self.noise


def has_lost(comparisons: Sequence[Comparison]) -> bool:
    """They come oldest first."""
    return any(each.is_loss for each in comparisons[-LOSS_LASTS:])


def beats_default(comparisons: Sequence[Comparison]) -> bool:
    """Two wins that lie apart in time, and no recent loss. A timing too noisy to tell counts for neither side."""
    last_loss = max((each.ended for each in comparisons if each.is_loss), default=-math.inf)
    wins = [each.ended for each in comparisons if each.is_win and each.ended > last_loss]
    return bool(wins) and max(wins) - min(wins) >= APART_SECONDS and not has_lost(comparisons)
