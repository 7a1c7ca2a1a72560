"""Training a predictor, and its file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from tilewright.cost import learned
from tilewright.cost.provenance import Provenance
from tilewright.cost.storage import heading, load_model, save_model
from tilewright.dataset.learn import boosting
from tilewright.dataset.learn.graphs import ConfigurableGraph, Sample
from tilewright.dataset.rows import COLLECTIONS
from tilewright.decoding import Positive, decoded
from tilewright.errors import CallError, StorageError
from tilewright.extras import require
from tilewright.files import FileName
from tilewright.space.estimate import FEATURES

FORMAT = "tilewright-predictor"
LEARNERS = {"trees": "lightgbm", "network": "torch"}  # With the package that each trains with.
_SOURCES = {"tilewright": "Tilewright's {} data", "tpugraphs": "TpuGraphs' {} files"}


class Kind(NamedTuple):
    source: str
    collection: str

    @staticmethod
    def of(graph: ConfigurableGraph) -> Kind:
        return Kind(graph.source, graph.collection)

    def __str__(self) -> str:
        return _SOURCES[self.source].format(self.collection)


_SCHEDULES = Kind("tilewright", "tile")


class _Scorer(Protocol):
    def scores(self, graph: ConfigurableGraph, rows: np.ndarray) -> np.ndarray: ...
    def to_json(self) -> dict[str, Any]: ...


@dataclass(frozen=True, eq=False)
class Predictor:
    """A trained model, which orders the configurations of graphs like those it learned from. `train` makes one."""

    learner: str
    kind: Kind
    widths: tuple[int, int] | None  # None for the search's ranker, which finds its features by name.
    provenance: Provenance
    _scorer: _Scorer | learned.LearnedRanker  # The second is the search's own, whose file `tw.tune` takes.

    def takes(self, graph: ConfigurableGraph) -> bool:
        return Kind.of(graph) == self.kind and (self.widths is None or self.widths == graph.widths)

    def scores(self, graph: ConfigurableGraph, rows: np.ndarray | None = None) -> np.ndarray:
        """For each of the graph's configurations, or for `rows`, which ascend. Lower is faster."""
        if not self.takes(graph):
            raise CallError(f"the model is for {self}, and {graph.name} is from {describe(graph)}")
        rows = np.arange(graph.count) if rows is None else np.asarray(rows)
        if not len(rows) or rows[0] < 0 or rows[-1] >= graph.count or (np.diff(rows) < 0).any():
            raise CallError(f"rows of {graph.name} must ascend, within 0 to {graph.count - 1}")
        self.provenance.warn(graph.provenance)
        if isinstance(self._scorer, learned.LearnedRanker):
            return self._scorer.scores(graph.estimates(rows))
        return self._scorer.scores(graph, rows)

    def __str__(self) -> str:
        return _described(self.kind, self.widths)

    def save(self, path: FileName) -> None:
        """Write it as one JSON file. That of trees on Tilewright's tile data is what `tw.tune(cost_model=)` takes."""
        if isinstance(self._scorer, learned.LearnedRanker):
            self._scorer.save(path)
            return
        data = heading(FORMAT) | {"learner": self.learner, **self.kind._asdict(), "widths": self.widths}
        data |= {"provenance": self.provenance.to_json(), "model": self._scorer.to_json()}
        if self.kind == _SCHEDULES:
            data["formula_terms"] = FEATURES
        save_model(path, data)

    @staticmethod
    def load(path: FileName) -> Predictor:
        """Read a file that `save` or `tilewright dataset train` wrote. A damaged one is a `tw.StorageError`."""
        parsers = {FORMAT: _parsed, learned.FORMAT: lambda data: _ranking(learned.LearnedRanker.from_json(data))}
        return load_model(path, "model", parsers, "`tilewright dataset train` did not write it")


def check_learner(learner: str) -> None:
    """Refuse now what `train` would refuse once the data is read."""
    if learner not in tuple(LEARNERS):
        raise CallError(f"the learners are 'trees' and 'network', not {learner!r}")
    require(LEARNERS[learner], f"the learner {learner!r}")


def train(samples: Sequence[Sample], learner: str = "trees", seed: int = 0, steps: int | None = None) -> Predictor:
    """Learn to order configurations from `samples`, which `merged` or a split gives. All must be of one kind.

    `learner` is "trees" (LightGBM) or "network" (PyTorch). `steps` counts the trees, or the network's batches.
    """
    check_learner(learner)
    if not samples or not all(sample.has_order for sample in samples):
        raise CallError("training needs graphs whose configurations differ in time; `merged` gives those")
    if not 0 <= seed < 2**31 or (steps is not None and steps < 1):
        raise CallError("the seed must lie from 0 to 2**31 - 1, and there must be at least one step")
    graphs = [sample.graph for sample in samples]
    kind, provenance = Kind.of(_alike(graphs)), Provenance.union(graph.provenance for graph in graphs)
    if learner == "network":
        from tilewright.dataset.learn.network import train_network

        return Predictor(learner, kind, graphs[0].widths, provenance, train_network(samples, seed, steps))
    if kind == _SCHEDULES:
        groups = [(sample.graph.estimates(sample.rows), sample.times.tolist()) for sample in samples]
        return _ranking(learned.train_ranker(groups, seed, provenance, steps or learned.ROUNDS))
    boosted = boosting.Boosted.train(samples, seed, steps or boosting.ROUNDS)
    return Predictor(learner, kind, graphs[0].widths, provenance, boosted)


def describe(graph: ConfigurableGraph) -> str:
    return _described(Kind.of(graph), graph.widths if graph.source == "tpugraphs" else None)


def _described(kind: Kind, widths: tuple[int, int] | None) -> str:
    return f"{kind} with {widths[0]} features to a node and {widths[1]} to a configuration" if widths else str(kind)


def _alike(graphs: Sequence[ConfigurableGraph]) -> ConfigurableGraph:
    first, *others = {describe(graph): graph for graph in graphs}.values()
    if others:
        advice = "; choose one with --collection" if first.collection != others[0].collection else ""
        raise CallError(
            f"a model learns one kind of data, but {first.name} is from {describe(first)}, "
            f"and {others[0].name} from {describe(others[0])}{advice}"
        )
    return first


def _ranking(ranker: learned.LearnedRanker) -> Predictor:
    return Predictor("trees", _SCHEDULES, None, ranker.provenance, ranker)


def _parsed(data: Any) -> Predictor:
    learner, kind = data["learner"], Kind(data["source"], data["collection"])
    widths = decoded(tuple[Positive, Positive], data["widths"], "widths")
    if learner not in LEARNERS or kind.source not in _SOURCES or kind.collection not in COLLECTIONS:
        raise ValueError("its learner or its kind of data is unknown")
    if kind == _SCHEDULES and tuple(data["formula_terms"]) != FEATURES:
        raise StorageError("it reads other terms of the formula than this release has; train it again")
    scorer: _Scorer
    if learner == "network":
        from tilewright.dataset.learn.network import network_from_json

        scorer = network_from_json(data["model"], kind.collection, widths)
    else:
        scorer = boosting.Boosted.from_json(data["model"])
    return Predictor(learner, kind, widths, Provenance.from_json(data["provenance"]), scorer)
