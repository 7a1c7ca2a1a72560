"""A ranker of CPU schedules that was trained on many tasks, and its file."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.cost.pairs import PairLoss
from tilewright.cost.provenance import Provenance
from tilewright.cost.storage import heading, load_model, save_model
from tilewright.cost.trees import Trees
from tilewright.decoding import decoded
from tilewright.errors import CallError, StorageError
from tilewright.files import FileName
from tilewright.space import NEST_FEATURES, Estimate

FORMAT = "tilewright-ranker"
SHIPPED = Path(__file__).with_name("ranker.json")
ROUNDS = 250
_SHARE = NEST_FEATURES.index("share")
_LEAST_SHARE = 0.002  # Quicker nests keep the formula's time.
_MOST_CORRECTION = 6.0
_FOCUS = 3.0
_PARAMETERS = {"num_leaves": 48, "min_data_in_leaf": 20, "feature_fraction": 0.2}

Group = tuple[Sequence[Estimate], Sequence[float]]  # One task's schedules, and their times in any one unit.


@dataclass(frozen=True, eq=False)
class LearnedRanker:
    """Trees that give, for each loop nest, the logarithm of the factor by which the formula is wrong."""

    trees: Trees
    features: tuple[str, ...]  # The names of the trees' columns.
    provenance: Provenance

    def scores(self, estimates: Sequence[Estimate]) -> np.ndarray:
        """Lower is faster. Within a task, a difference is about the logarithm of the ratio of the times."""
        nests, columns = _Nests(estimates), [NEST_FEATURES.index(name) for name in self.features]
        return nests.corrected(self.trees.predict(nests.table[:, columns]))[0]

    def to_json(self) -> dict[str, Any]:
        parts = {"provenance": self.provenance.to_json(), "features": self.features, "trees": self.trees.to_json()}
        return heading(FORMAT) | parts

    @staticmethod
    def from_json(data: Any) -> LearnedRanker:
        trees, features = Trees.from_json(data["trees"]), decoded(tuple[str, ...], data["features"], "features")
        if len(features) != trees.width:
            raise StorageError("its list of features is damaged")
        if unknown := [name for name in features if name not in NEST_FEATURES]:
            raise StorageError(f"it needs the feature {unknown[0]!r}, which this release lacks; train it again")
        return LearnedRanker(trees, features, Provenance.from_json(data["provenance"]))

    def save(self, path: FileName) -> None:
        save_model(path, self.to_json())

    @staticmethod
    def load(path: FileName) -> LearnedRanker:
        advice = "it is not a schedule ranker; `tilewright dataset train` makes one from tile data"
        return load_model(path, "ranker", {FORMAT: LearnedRanker.from_json}, advice)


@functools.cache
def shipped_ranker() -> LearnedRanker:
    return LearnedRanker.load(SHIPPED)


def train_ranker(
    groups: Iterable[Group], seed: int = 0, provenance: Provenance | None = None, rounds: int = ROUNDS
) -> LearnedRanker:
    """Learn which of two schedules of one task is faster. Times that are not finite and positive are left out."""
    estimates, times = [], []
    for group in groups:
        timed = [(each, time) for each, time in zip(*group, strict=True) if 0 < time < np.inf]
        if len(timed) > 1:
            estimates += [each for each, _ in timed]
            times.append(np.log([time for _, time in timed]))
    nests = _Nests(estimates)
    if not len(nests.table):
        raise CallError("training needs a task with at least two timed schedules")
    loss = PairLoss(times, np.zeros(len(estimates)), seed, focus=_FOCUS)

    def objective(corrections: np.ndarray, data: object) -> tuple[np.ndarray, np.ndarray]:
        """A nest answers for its schedule's error in proportion to its time."""
        scores, shares = nests.corrected(corrections)
        gradient, curvature = loss(scores, data)
        return gradient[nests.owners] * shares, curvature[nests.owners] * shares

    trees = Trees.train(nests.table, objective, rounds, _PARAMETERS | {"seed": seed})
    return LearnedRanker(trees, NEST_FEATURES, provenance or Provenance())


class _Nests:
    """The nests of some schedules in one table."""

    def __init__(self, estimates: Sequence[Estimate]) -> None:
        tables = [each.nests for each in estimates if each.nests is not None]
        if len(tables) < len(estimates):
            raise CallError("a trained ranker orders schedules for CPUs, and these are for a GPU")
        tables = [table[table[:, _SHARE] >= _LEAST_SHARE] for table in tables]
        self.table = np.concatenate([np.zeros((0, len(NEST_FEATURES)), np.float32), *tables])
        self.owners = np.repeat(np.arange(len(tables)), np.array([len(table) for table in tables], dtype=np.int64))
        self._seconds = np.array([each.seconds for each in estimates], dtype=np.float64)

    def corrected(self, corrections: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each schedule's log time, and each nest's share of that time."""
        before = self.table[:, _SHARE]
        after = before * np.exp(np.clip(corrections, -_MOST_CORRECTION, _MOST_CORRECTION))
        factors = 1 + np.bincount(self.owners, after - before, len(self._seconds))
        return np.log(self._seconds * factors), after / factors[self.owners]
