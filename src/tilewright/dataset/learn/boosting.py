"""LightGBM rankers for layouts and for TpuGraphs' tiles. Tilewright's own schedules have `LearnedRanker`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.cost.pairs import PairLoss
from tilewright.cost.trees import Trees
from tilewright.dataset.learn.graphs import ConfigurableGraph, Sample
from tilewright.dataset.learn.tables import LayoutTable, TileTable, node_names
from tilewright.errors import StorageError

ROUNDS = 400
MAX_ROWS = 200_000  # Shared equally among the graphs.
_NAMED_COLUMNS = 640
_RANK_SPREAD = 1.0  # The gap between a graph's fastest and slowest, in the units of log time that the loss expects.
_PARAMETERS = {"num_leaves": 31, "min_data_in_leaf": 10, "feature_fraction": 0.4}


@dataclass(frozen=True, eq=False)
class Boosted:
    """The trees correct the formula where there is one."""

    trees: Trees
    named: tuple[str, ...]  # The configurable nodes that have columns of their own.

    @staticmethod
    def train(samples: Sequence[Sample], seed: int, rounds: int) -> Boosted:
        samples = [sample.at_most(max(MAX_ROWS // len(samples), 2), seed) for sample in samples]
        named = _common_nodes(samples)
        table = np.concatenate([part for sample in samples for part in _table(sample.graph, sample.rows, named)])
        starts = np.concatenate([sample.graph.log_formula(sample.rows) for sample in samples])
        loss = PairLoss([_target(sample) for sample in samples], starts, seed)
        return Boosted(Trees.train(table, loss, rounds, _PARAMETERS | {"seed": seed}), named)

    def scores(self, graph: ConfigurableGraph, rows: np.ndarray) -> np.ndarray:
        corrections = []
        for table in _table(graph, rows, self.named):
            if table.shape[1] != self.trees.width:
                raise StorageError(f"the model's trees read {self.trees.width} columns, not {table.shape[1]}")
            corrections.append(self.trees.predict(table))
        scores: np.ndarray = graph.log_formula(rows) + np.concatenate(corrections)
        return scores

    def to_json(self) -> dict[str, Any]:
        return {"named": self.named, "trees": self.trees.to_json()}

    @staticmethod
    def from_json(data: Any) -> Boosted:
        return Boosted(Trees.from_json(data["trees"]), tuple(map(str, data["named"])))


def _common_nodes(samples: Sequence[Sample]) -> tuple[str, ...]:
    """Those in most graphs. Trees that lean on a rarer node learn nothing that carries over to a new graph."""
    graphs = {sample.graph.key: sample.graph for sample in samples}
    counts = Counter(name for graph in graphs.values() for name in node_names(graph.structure()))
    common = counts.most_common(_NAMED_COLUMNS // samples[0].graph.widths[1])
    return tuple(name for name, count in common if 2 * count > len(graphs))


def _table(graph: ConfigurableGraph, rows: np.ndarray, named: Sequence[str]) -> Iterator[np.ndarray]:
    structure = graph.structure()
    flatten = TileTable(structure) if graph.collection == "tile" else LayoutTable(structure, named)
    # A graph's formula matters only beside that of its other configurations.
    against_median = graph.log_formula(rows) - np.median(graph.log_formula(np.arange(graph.count)))
    done = 0
    for chunk in graph.configurations(rows):
        yield np.column_stack([flatten(chunk), against_median[done : done + len(chunk)].astype(np.float32)])
        done += len(chunk)


def _target(sample: Sample) -> np.ndarray:
    """Log times beside a formula. Without one, ranks: a TPU's times are exact enough for the least gap to count."""
    if sample.graph.formula(sample.rows) is not None:
        return np.asarray(np.log(sample.times))
    return np.searchsorted(np.sort(sample.times), sample.times) * (_RANK_SPREAD / len(sample))
