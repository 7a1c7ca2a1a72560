"""A ranking loss on pairs of one task's schedules, as an objective for LightGBM."""

from collections.abc import Sequence

import numpy as np

_SCALE = 0.15  # Pairs whose log times are much further apart only need the right order.
_PARTNERS = 8  # Drawn for each row in each round.


class PairLoss:
    """RankNet's cross-entropy, with the measured gap as a soft label.

    A pair within the noise then teaches that it is a tie, and the scores stay on the scale of log time.
    """

    def __init__(self, log_times: Sequence[np.ndarray], starts: np.ndarray, seed: int, focus: float = 0) -> None:
        """A row in its task's fastest quarter makes a pair count `1 + focus` times."""
        sizes = np.array([len(each) for each in log_times])
        self._times, self._starts = np.concatenate(log_times), starts
        self._fast = np.concatenate([1 + focus * (each <= np.quantile(each, 0.25)) for each in log_times])
        self._rows = np.tile(np.arange(len(starts)), _PARTNERS)
        self._first = np.repeat(np.cumsum(sizes) - sizes, sizes)[self._rows]
        self._sizes = np.repeat(sizes, sizes)[self._rows]
        self._random = np.random.default_rng(seed)

    def __call__(self, corrections: np.ndarray, _: object) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and the curvature for each row."""
        scores, ours = self._starts + corrections, self._rows
        theirs = self._first + (self._random.random(len(ours)) * self._sizes).astype(np.int64)
        believed, measured = (_slower((values[ours] - values[theirs]) / _SCALE) for values in (scores, self._times))
        weights = self._fast[ours] * self._fast[theirs] / self._fast.mean() ** 2
        slope = weights * (believed - measured) * _SCALE
        curve = weights * np.maximum(believed * (1 - believed), 0.05)
        count = len(scores)
        gradient = np.bincount(ours, slope, count) - np.bincount(theirs, slope, count)
        return gradient, np.bincount(ours, curve, count) + np.bincount(theirs, curve, count)


def _slower(gaps: np.ndarray) -> np.ndarray:
    chance: np.ndarray = 0.5 + 0.5 * np.tanh(gaps / 2)
    return chance
