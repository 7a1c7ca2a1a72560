"""Corrects a trained ranker by one task's trials, with a Gaussian process over what the ranker gets wrong.

Unlike trees, it learns from a handful of trials, and it knows where it is unsure, which is where to look next.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from tilewright.cost.learned import LearnedRanker
from tilewright.cost.ranker import Described

# Standard deviations of log time.
_BY_DECISIONS = 0.1  # Errors that points with like decisions share,
_BY_FEATURES = 0.2  # that points with like features share,
_BY_SCORE = 0.3  # and that grow with the ranker's own score.
_NOISE = 0.025
_SLOW_NOISE = 0.2  # Of the distance from the best: how slow a slow point is says little.
# Squared distances at which errors have little in common.
_DECISIONS_APART = 12.0
_FEATURES_APART = 80.0

_FAILURE = math.log(4)  # A failure counts as at least this much slower than the best.
_FASTEST, _LATEST = 96, 160  # The trials that it learns from.

Candidate = TypeVar("Candidate", bound=Described)


class _Place(NamedTuple):
    score: float
    features: np.ndarray
    decisions: dict[int, float]  # By column.


class CorrectedRanker:
    """A `CostModel` for one task."""

    def __init__(self, ranker: LearnedRanker) -> None:
        self._ranker = ranker
        self._places: WeakKeyDictionary[Described, _Place] = WeakKeyDictionary()
        self._columns: dict[object, int] = {}
        self._usual: dict[str, int] = {}  # The first size that each decision was seen with.
        self._known: list[_Place] = []
        self._whitening, self._errors = np.zeros((0, 0)), np.zeros(0)
        self._record = math.inf  # The least log time among the known, as it is believed to be without noise.

    def fit(self, points: Sequence[Described], relative_times: Sequence[float]) -> None:
        times = np.log(np.array(relative_times, dtype=np.float64))
        if not np.isfinite(times).any():
            return
        rows = sorted({*np.argsort(times)[:_FASTEST].tolist(), *range(len(times))[-_LATEST:]})
        behind = times[rows] - times.min()
        behind[np.isinf(behind)] = max(behind[np.isfinite(behind)].max(), _FAILURE)
        self._known = known = self._locate([points[row] for row in rows])
        best = known[int(behind.argmin())]
        errors = behind + best.score - np.array([place.score for place in known])
        noise = np.diag(_NOISE**2 + (_SLOW_NOISE * behind) ** 2)
        self._whitening = np.linalg.inv(np.linalg.cholesky(self._covariance(known, known) + noise))
        self._errors = self._whitening @ errors
        self._record = self.belief([points[row] for row in rows])[0].min()

    def predict(self, points: Sequence[Described]) -> list[float]:
        """Lower for those by which the record can be expected to fall further."""
        means, doubts = self.belief(points)
        scores: list[float] = (-_hopes(self._record, means, doubts) if self._known else means).tolist()
        return scores

    def choose(self, points: Sequence[Candidate], count: int) -> list[Candidate]:
        """The most hopeful few to measure together. Each one's trial will settle some doubt about those like it."""
        means, doubts = self.belief(points)
        record, left = self._record if self._known else means.min(initial=math.inf), np.ones(len(points), bool)
        chosen = []
        for _ in range(min(count, len(points))):
            best = int(np.argmax(np.where(left, _hopes(record, means, doubts), -1)))
            chosen.append(points[best])
            record, left[best] = min(record, means[best]), False
            doubts = doubts - np.outer(doubts[best], doubts[best]) / (doubts[best, best] + _NOISE**2)
        return chosen

    def belief(self, points: Sequence[Described]) -> tuple[np.ndarray, np.ndarray]:
        """The means of the log times, up to a constant, and their covariance."""
        places = self._locate(points)
        if not places:
            return np.zeros(0), np.zeros((0, 0))
        means, doubts = np.array([place.score for place in places]), self._covariance(places, places)
        if self._known:
            explained = self._whitening @ self._covariance(self._known, places)
            means, doubts = means + self._errors @ explained, doubts - explained.T @ explained
        return means, doubts

    def _covariance(self, first: Sequence[_Place], second: Sequence[_Place]) -> np.ndarray:
        origin = (self._known or first)[0].score
        scores = [np.array([place.score - origin for place in side]) for side in (first, second)]
        features = [np.array([place.features for place in side]) for side in (first, second)]
        decisions = [np.zeros((len(side), len(self._columns))) for side in (first, second)]
        for table, side in zip(decisions, (first, second), strict=True):
            for row, place in zip(table, side, strict=True):
                row[list(place.decisions)] = list(place.decisions.values())
        shared = _BY_DECISIONS**2 * _likeness(decisions, _DECISIONS_APART)
        shared += _BY_FEATURES**2 * _likeness(features, _FEATURES_APART)
        covariance: np.ndarray = 1 + shared + _BY_SCORE**2 * np.outer(*scores)  # Any constant may be added to all.
        return covariance

    def _locate(self, points: Sequence[Described]) -> list[_Place]:
        new = [point for point in points if point not in self._places]
        for point, score in zip(new, self._ranker.scores([point.estimate for point in new]), strict=True):
            features = np.log1p(8 * np.abs(point.estimate.features))
            self._places[point] = _Place(float(score), features, self._decisions(point))
        return [self._places[point] for point in points]

    def _decisions(self, point: Described) -> dict[int, float]:
        """Any other option is a step away, and a size is also further the more it differs."""
        found: dict[object, float] = {}
        for name, value in point.choices.items():
            found[name, repr(value)] = 0.6
            if type(value) is int and value > 0:
                found[name] = math.log(value / self._usual.setdefault(name, value)) / 2
        return {self._columns.setdefault(key, len(self._columns)): value for key, value in found.items()}


def _hopes(record: float, means: np.ndarray, doubts: np.ndarray) -> np.ndarray:
    """The expected improvement on `record`, for a logistic distribution of errors, whose tails are fairly heavy."""
    scales = np.sqrt(np.maximum(doubts.diagonal(), 1e-9)) * math.sqrt(3) / math.pi
    hopes: np.ndarray = scales * np.logaddexp(0, (record - means) / scales)
    return hopes


def _likeness(tables: Sequence[np.ndarray], apart: float) -> np.ndarray:
    first, second = tables
    distances = (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T
    likeness: np.ndarray = np.exp(-np.sqrt(np.maximum(distances, 0) / apart))
    return likeness
