"""How well scores order one graph's configurations. A lower score and a lower time both mean faster."""

import math
from collections.abc import Sequence

import numpy as np

from tilewright.errors import CallError
from tilewright.extras import importing

TOPS = (1, 5, 10)
NAMES = ("tau", "opa", *(f"top{k}" for k in TOPS), "quarter_tau", "quarter_opa", *(f"quarter_top{k}" for k in TOPS))
Metrics = dict[str, float]  # By the names above. NaN where the times are all equal, so that there is no order to find.


def metrics(scores: np.ndarray, times: np.ndarray) -> Metrics:
    """Kendall's tau-b, ordered-pair accuracy and top-k slowdowns, over all and within the fastest quarter."""
    scores, times = np.asarray(scores, dtype=np.float64), np.asarray(times, dtype=np.float64)
    if scores.ndim != 1 or scores.shape != times.shape or not len(times):
        raise CallError(f"metrics need one score for each time, and got the shapes {scores.shape} and {times.shape}")
    if not (np.isfinite(scores).all() and np.isfinite(times).all() and times.min() > 0):
        raise CallError("metrics need finite scores, and finite times above zero")
    fastest = times <= np.sort(times)[math.ceil(len(times) / 4) - 1]
    return dict(zip(NAMES, (*_measure(scores, times), *_measure(scores[fastest], times[fastest])), strict=True))


def average(results: Sequence[Metrics]) -> Metrics:
    """Each metric's mean over the results that define it."""
    defined = {name: [each[name] for each in results if not math.isnan(each[name])] for name in NAMES}
    return {name: float(np.mean(figures)) if figures else math.nan for name, figures in defined.items()}


def _measure(scores: np.ndarray, times: np.ndarray) -> tuple[float, ...]:
    ordered = _unequal_pairs(times)
    if not ordered:
        return (math.nan,) * (2 + len(TOPS))
    tau = surplus = 0.0
    if decided := _unequal_pairs(scores):
        with importing("scipy", "scoring a predictor"):
            from scipy.stats import kendalltau

        tau = float(kendalltau(scores, times, method="asymptotic" if len(times) > 2 else "exact").statistic)
        surplus = tau * math.sqrt(ordered * decided)  # Of pairs in the right order over pairs in the wrong one.
    # A tie in the scores counts as half right, as a coin would decide it.
    return (tau, 0.5 + surplus / ordered / 2, *(_slowdown(scores, times, k) for k in TOPS))


def _unequal_pairs(values: np.ndarray) -> int:
    counts = np.unique(values, return_counts=True)[1]
    return (len(values) ** 2 - int((counts**2).sum())) // 2


def _slowdown(scores: np.ndarray, times: np.ndarray, k: int) -> float:
    """Where scores tie for the last places, the mean over every way to fill them: a file's order must not help."""
    cut = np.sort(scores)[:k][-1]
    sure, tied = times[scores < cut], np.sort(times[scores == cut])
    places, left = min(k, len(times)) - len(sure), len(tied) - np.arange(len(tied))
    taken = np.minimum(places / left, 1)  # The chance of each, given that no faster one was taken.
    first = taken * np.cumprod(np.append(1, 1 - taken[:-1]))
    return float(first @ (np.minimum(tied, sure.min(initial=math.inf)) / times.min() - 1))
