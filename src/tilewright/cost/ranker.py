"""The learned cost model: LightGBM ranks candidates, starting from the formula's order."""

import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from tilewright.cost.trees import load_lightgbm
from tilewright.errors import TuningError
from tilewright.extras import require
from tilewright.space import Estimate

MIN_TRIALS = 12  # With fewer, the formula stands alone.
_GRADES = 20  # Of relevance, each about 4% slower than the one above.
_GRADE_RATIO = 1.04
_FORMULA_WEIGHT = 4.0
_PARAMETERS = {
    "objective": "lambdarank",
    "label_gain": [2 ** (grade / 4) - 1 for grade in range(_GRADES + 1)],
    "learning_rate": 0.1,
    "num_leaves": 8,
    "min_data_in_leaf": 3,
    "min_data_in_bin": 1,
    "min_sum_hessian_in_leaf": 1e-4,
    "lambda_l2": 0.1,
    "feature_fraction": 0.6,
    "max_bin": 31,
    "num_threads": 1,  # Idle OpenMP threads would spin while candidates are timed.
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}
_ROUNDS = 40
_MAX_ROWS = 2000


class Described(Protocol):
    @property
    def choices(self) -> Mapping[str, Any]: ...
    @property
    def estimate(self) -> Estimate: ...


class CostModel(Protocol):
    """Orders candidates. Each also has a `.schedule`."""

    def fit(self, points: Sequence[Any], relative_times: Sequence[float]) -> None:
        """Learn from the best and the latest trials. A time is a ratio to the default's; infinite for a failure."""

    def predict(self, points: Sequence[Any]) -> Sequence[float]:
        """Lower is better."""


class Ranker:
    """The online model: a `CostModel` that learns from one task's trials alone, and guides the tuning for a GPU.

    It follows the cost formula until there are 12 trials. It needs LightGBM, from the `trees` extra, which the `cuda`
    and `opencl` extras include.
    """

    def __init__(self, seed: int = 0) -> None:
        require("lightgbm", "the online cost model, which tuning for a GPU uses,", TuningError)
        self._seed = seed
        self._booster: Any = None
        self._decisions: list[str] = []

    def fit(self, points: Sequence[Described], relative_times: Sequence[float]) -> None:
        if len(points) < MIN_TRIALS or not math.isfinite(min(relative_times)):
            return
        lightgbm = load_lightgbm()
        points, times = points[-_MAX_ROWS:], np.array(relative_times[-_MAX_ROWS:])
        self._decisions = sorted({name for point in points for name in point.choices})
        grades = np.maximum(_GRADES - np.round(np.log(times / min(relative_times)) / math.log(_GRADE_RATIO)), 0)
        data = lightgbm.Dataset(self._table(points), grades, group=[len(points)], init_score=_formula_scores(points))
        self._booster = lightgbm.train(_PARAMETERS | {"seed": self._seed}, data, _ROUNDS)

    def predict(self, points: Sequence[Described]) -> list[float]:
        scores = _formula_scores(points)
        if self._booster is not None and points:
            scores += self._booster.predict(self._table(points), num_threads=1)
        return [-float(score) for score in scores]

    def _table(self, points: Sequence[Described]) -> np.ndarray:
        rows = []
        for point in points:
            decisions = [_number(point.choices.get(name)) for name in self._decisions]
            rows.append([*point.estimate.features, *decisions])
        return np.array(rows, dtype=np.float64)


def _formula_scores(points: Sequence[Described]) -> np.ndarray:
    return -_FORMULA_WEIGHT * np.log([point.estimate.seconds for point in points])


def _number(value: Any) -> float:
    """Trees need only tell options apart, so any other value becomes a number of its own."""
    if value is None:
        return math.nan
    return float(value) if isinstance(value, int | float) else float(zlib.crc32(repr(value).encode()))
