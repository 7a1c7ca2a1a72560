"""A ranker of CPU schedules that was trained on many tasks, and its file."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.cost.estimate import Estimate
from tilewright.cost.formula import FEATURES
from tilewright.cost.pairs import PairLoss
from tilewright.cost.provenance import Provenance
from tilewright.cost.trees import Trees, load_lightgbm
from tilewright.errors import CallError, StorageError

FORMAT = "tilewright-ranker"
VERSION = 1
MAX_FILE_BYTES = 64 << 20
SHIPPED = Path(__file__).with_name("ranker.json")
ROUNDS = 400
_PARAMETERS = {
    "learning_rate": 0.05,
    "num_leaves": 31,
    "min_data_in_leaf": 20,
    "feature_fraction": 0.3,
    "lambda_l2": 1.0,
    "max_bin": 63,
    "deterministic": True,
    "force_col_wise": True,
    "feature_pre_filter": False,
    "verbosity": -1,
}

Group = tuple[Sequence[Estimate], Sequence[float]]  # One task's schedules, and their times in any one unit.


@dataclass(frozen=True, eq=False)
class LearnedRanker:
    """Trees that give the logarithm of the factor by which the formula is wrong."""

    trees: Trees
    features: tuple[str, ...]  # The names of the trees' columns.
    provenance: Provenance

    def scores(self, estimates: Sequence[Estimate]) -> np.ndarray:
        """Lower is faster. Within a task, a difference is about the logarithm of the ratio of the times."""
        columns = [FEATURES.index(name) for name in self.features]
        scores: np.ndarray = _formula(estimates) + self.trees.predict(_table(estimates)[:, columns])
        return scores

    def to_json(self) -> dict[str, Any]:
        parts = {"provenance": self.provenance.to_json(), "features": self.features, "trees": self.trees.to_json()}
        return {"format": FORMAT, "version": VERSION, **parts}

    @staticmethod
    def from_json(data: Any) -> LearnedRanker:
        if not isinstance(data, dict) or data.get("format") != FORMAT:
            raise StorageError("it is not a schedule ranker; `tilewright dataset train` makes one from tile data")
        if data.get("version") != VERSION:
            raise StorageError(f"it has format version {data.get('version')}, and this release reads version {VERSION}")
        trees, features = Trees.from_json(data.get("trees")), data.get("features")
        if not isinstance(features, list | tuple) or len(features) != trees.width:
            raise StorageError("its list of features is damaged")
        if unknown := [name for name in features if name not in FEATURES]:
            raise StorageError(f"it needs the feature {unknown[0]!r}, which this release lacks; train it again")
        return LearnedRanker(trees, tuple(features), Provenance.from_json(data.get("provenance")))

    def save(self, path: str | os.PathLike[str]) -> None:
        try:
            Path(path).write_text(json.dumps(self.to_json(), separators=(",", ":")) + "\n", encoding="utf-8")
        except OSError as error:
            raise StorageError(f"cannot write {path}: {error.strerror}") from error

    @staticmethod
    def load(path: str | os.PathLike[str]) -> LearnedRanker:
        try:
            with open(path, "rb") as file:
                text = file.read(MAX_FILE_BYTES + 1)
            if len(text) > MAX_FILE_BYTES:
                raise StorageError(f"it is over {MAX_FILE_BYTES >> 20} MB")
            return LearnedRanker.from_json(json.loads(text))
        except OSError as error:
            raise StorageError(f"cannot read the ranker {path}: {error.strerror}") from error
        except StorageError as error:
            raise StorageError(f"cannot read the ranker {path}: {error}") from error
        except (ValueError, RecursionError) as error:
            raise StorageError(f"cannot read the ranker {path}: it is not JSON ({error})") from error


@functools.cache
def shipped_ranker() -> LearnedRanker:
    return LearnedRanker.load(SHIPPED)


def train_ranker(
    groups: Iterable[Group], seed: int = 0, provenance: Provenance = Provenance(), rounds: int = ROUNDS
) -> LearnedRanker:
    """Learn which of two schedules of one task is faster. Times that are not finite and positive are left out."""
    tables, starts, times = [], [], []
    for estimates, measured in groups:
        timed = [(each, time) for each, time in zip(estimates, measured, strict=True) if 0 < time < np.inf]
        if len(timed) > 1:
            tables.append(_table([each for each, _ in timed]))
            starts.append(_formula([each for each, _ in timed]))
            times.append(np.log([time for _, time in timed]))
    if not tables:
        raise CallError("training needs a task with at least two timed schedules")
    lightgbm = load_lightgbm()
    parameters = _PARAMETERS | {"seed": seed, "objective": PairLoss(times, np.concatenate(starts), seed)}
    booster = lightgbm.train(parameters, lightgbm.Dataset(np.concatenate(tables), np.concatenate(times)), rounds)
    return LearnedRanker(Trees.of(booster), FEATURES, provenance)


def _table(estimates: Sequence[Estimate]) -> np.ndarray:
    if any(len(each.features) != len(FEATURES) for each in estimates):
        raise CallError("a trained ranker orders schedules for CPUs, and these are for a GPU")
    return np.array([each.features for each in estimates], dtype=np.float64).reshape(len(estimates), len(FEATURES))


def _formula(estimates: Sequence[Estimate]) -> np.ndarray:
    return np.log(np.array([each.seconds for each in estimates], dtype=np.float64))
