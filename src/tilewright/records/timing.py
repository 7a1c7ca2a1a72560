"""Repeated timings of one kernel, and of two beside each other."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from tilewright import display


@dataclass(frozen=True, repr=False)
class Timing:
    """Seconds per call, one figure for each sample."""

    samples: tuple[float, ...]

    @staticmethod
    def joined(samples: Iterable[Iterable[float]]) -> "Timing":
        return Timing(tuple(chain.from_iterable(samples)))

    @staticmethod
    def total(parts: Sequence["Timing"]) -> "Timing":
        """Of one call of each. Their samples were taken apart, so they are added by rank, and so are their medians."""
        if len(parts) == 1:
            return parts[0]
        count = min(len(part.samples) for part in parts) | 1
        ranks = (np.arange(count) + 0.5) / count
        return Timing(tuple(np.sum([np.quantile(part.samples, ranks) for part in parts], axis=0).tolist()))

    @property
    def median(self) -> float:
        """The typical seconds per call, which a few stalls do not move."""
        return statistics.median(self.samples)

    @property
    def spread(self) -> float:
        """The interquartile range as a fraction of the median; 0 for a single sample."""
        if len(self.samples) < 2:
            return 0.0
        low, median, high = statistics.quantiles(self.samples, n=4, method="inclusive")
        return (high - low) / median if median else 0.0

    @property
    def standard_error(self) -> float:
        """Of the median, as a fraction of it, judged by the quartiles."""
        return 0.93 * self.spread / math.sqrt(len(self.samples))  # the factor for a median of normal samples

    def __str__(self) -> str:
        return format_seconds(self.median) + (f" ± {self.spread:.1%}" if len(self.samples) > 1 else "")

    def __repr__(self) -> str:
        return f"<Timing {self}, {display.counted(len(self.samples), 'sample')}>"

    def _repr_html_(self) -> str:
        samples = "\n".join(map(format_seconds, self.samples))
        return display.panel(str(self), display.listing(display.counted(len(self.samples), "sample"), samples))


def ratios(samples: Sequence[float], rival: Sequence[float]) -> Timing:
    """The ratios of samples taken side by side, from which a drift in the host's speed cancels."""
    pairs = zip(samples, rival, strict=False)
    return Timing(tuple(ours / theirs for ours, theirs in pairs if ours > 0 and theirs > 0))


def format_seconds(seconds: float) -> str:
    """Three significant digits in the unit that suits them."""
    rounded = float(f"{seconds:.3g}")
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)):
        if rounded >= size or unit == "ns":
            break
    value = rounded / size
    return f"{value:.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f} {unit}"
