"""Boosted trees as plain arrays. Using them needs no LightGBM, and a damaged file is an error, not a crash."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.decoding import reading
from tilewright.errors import TuningError
from tilewright.extras import importing

MAX_DEPTH = 256
# What LightGBM is told for every model that is stored. Each adds the size of its trees.
_BOOSTING = {
    "learning_rate": 0.1,
    "lambda_l2": 1.0,
    "max_bin": 63,
    "deterministic": True,
    "force_col_wise": True,
    "feature_pre_filter": False,
    "verbosity": -1,
}
_NODE_ARRAYS = {"column": np.int64, "number": np.float64, "child": np.int64, "missing_first": bool}
_LEAF = -1
_CELLS = 1 << 18  # Rows times trees that are walked at once.

#: From each row's score so far, and LightGBM's data, to each row's gradient and curvature.
Objective = Callable[[np.ndarray, object], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, eq=False)
class Trees:
    """The nodes of all trees in one list. A split's two children lie side by side, further down it."""

    width: int  # Columns in a table.
    roots: np.ndarray
    column: np.ndarray  # What a split tests; -1 for a leaf.
    number: np.ndarray  # A split's threshold, up to which rows go to its first child; or a leaf's value.
    child: np.ndarray
    missing_first: np.ndarray  # Whether NaN goes to the first child.

    @staticmethod
    def train(table: np.ndarray, objective: Objective, rounds: int, parameters: dict[str, Any]) -> Trees:
        """Grow `rounds` trees with LightGBM. The objective knows the labels, so LightGBM is given none."""
        lightgbm = load_lightgbm()
        data = lightgbm.Dataset(table, np.zeros(len(table)))
        return Trees.of(lightgbm.train(_BOOSTING | parameters | {"objective": objective}, data, rounds))

    @staticmethod
    def of(booster: Any) -> Trees:
        """From a LightGBM booster with one output, whose features are all numerical."""
        nodes = [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
        roots, rows = list(range(len(nodes))), []
        for node in nodes:  # It grows on the way.
            if "leaf_value" in node:
                rows.append((_LEAF, node["leaf_value"], 0, False))
                continue
            assert node["decision_type"] == "<=" and node["missing_type"] != "Zero"
            as_zero = node["missing_type"] == "None"
            missing_first = node["threshold"] >= 0 if as_zero else node["default_left"]
            rows.append((node["split_feature"], node["threshold"], len(nodes), missing_first))
            nodes += [node["left_child"], node["right_child"]]
        columns = {name: [row[place] for row in rows] for place, name in enumerate(_NODE_ARRAYS)}
        return Trees.from_json({"width": booster.num_feature(), "roots": roots, **columns})

    def predict(self, table: Any) -> np.ndarray:
        """For each row, the sum of the leaves that it reaches: LightGBM's raw score."""
        table = np.asarray(table, dtype=np.float64).reshape(len(table), self.width)
        step = max(_CELLS // max(len(self.roots), 1), 1)
        sums = [self.number[self._leaves(table[n : n + step])].sum(axis=1) for n in range(0, len(table), step)]
        return np.concatenate(sums) if sums else np.zeros(0)

    def _leaves(self, table: np.ndarray) -> np.ndarray:
        at = np.tile(self.roots, len(table))
        starts = np.repeat(np.arange(len(table)) * self.width, len(self.roots))
        cells, walking = table.ravel(), np.flatnonzero(self.column[at] != _LEAF)
        while len(walking):
            nodes = at[walking]
            values = cells[starts[walking] + self.column[nodes]]
            second = np.where(np.isnan(values), ~self.missing_first[nodes], values > self.number[nodes])
            at[walking] = nodes = self.child[nodes] + second
            walking = walking[self.column[nodes] != _LEAF]
        return at.reshape(len(table), len(self.roots))

    def to_json(self) -> dict[str, Any]:
        """Lists and numbers, for `json.dumps`. The file that holds them carries the version."""
        arrays = {name: getattr(self, name) for name in ("roots", *_NODE_ARRAYS)}
        arrays["missing_first"] = self.missing_first.astype(int)
        return {"width": self.width, **{name: array.tolist() for name, array in arrays.items()}}

    @staticmethod
    def from_json(data: Any) -> Trees:
        with reading("its trees cannot be read"):
            nodes = [np.array(data[name], kind) for name, kind in _NODE_ARRAYS.items()]
            trees = Trees(int(data["width"]), np.array(data["roots"], np.int64), *nodes)
            trees._check()
        return trees

    def _check(self) -> None:
        """After this, every walk ends at a leaf within `MAX_DEPTH` steps."""
        count = len(self.column)
        if self.roots.ndim != 1 or any(getattr(self, name).shape != (count,) for name in _NODE_ARRAYS):
            raise ValueError("their lists differ in length")
        if not np.isfinite(self.number).all():
            raise ValueError("a number is not finite")
        if self.width < 1 or ((self.column < _LEAF) | (self.column >= self.width)).any():
            raise ValueError(f"a split tests a column that is not one of {self.width}")
        level, reached = self.roots, 0
        for _ in range(MAX_DEPTH):
            reached += len(level)
            if reached > count or ((level < 0) | (level >= count)).any():
                raise ValueError("their nodes do not form trees")
            first = self.child[level[self.column[level] != _LEAF]]
            if not len(level := np.concatenate([first, first + 1])):
                return
        raise ValueError(f"one is over {MAX_DEPTH} deep")


def load_lightgbm() -> Any:
    try:
        with importing("lightgbm", "training trees", TuningError):
            import lightgbm
    except OSError as error:
        raise TuningError(
            f"LightGBM cannot be loaded ({error}); it needs the OpenMP runtime: libgomp1 on Debian, libomp on macOS"
        ) from error
    return lightgbm
