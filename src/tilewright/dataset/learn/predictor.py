"""Training a predictor, and its file."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from tilewright.cost import learned
from tilewright.cost.provenance import Provenance
from tilewright.dataset.learn import boosting
from tilewright.dataset.learn.graphs import Graph, Sample
from tilewright.dataset.learn.stored import TileGraph
from tilewright.dataset.rows import COLLECTIONS
from tilewright.devices.cpu.cost.formula import FEATURES
from tilewright.errors import CallError, StorageError
from tilewright.files.protection import Role, protect
from tilewright.files.writing import write_text

FORMAT = "tilewright-predictor"
VERSION = 1
LEARNERS = ("trees", "network")
_SOURCES = {"tilewright": "Tilewright's {} data", "tpugraphs": "TpuGraphs' {} files"}


class Kind(NamedTuple):
    source: str
    collection: str

    @staticmethod
    def of(graph: Graph) -> Kind:
        return Kind(graph.source, graph.collection)

    def __str__(self) -> str:
        return _SOURCES[self.source].format(self.collection)


_SCHEDULES = Kind("tilewright", "tile")


class _Scorer(Protocol):
    def scores(self, graph: Graph, rows: np.ndarray) -> np.ndarray: ...
    def to_json(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class _Ranker:
    """The search's own ranker, whose file `tw.tune` takes."""

    ranker: learned.LearnedRanker

    def scores(self, graph: Graph, rows: np.ndarray) -> np.ndarray:
        assert isinstance(graph, TileGraph)
        return self.ranker.scores(graph.estimates(rows))

    def to_json(self) -> dict[str, Any]:
        return self.ranker.to_json()


@dataclass(frozen=True, eq=False)
class Predictor:
    learner: str
    kind: Kind
    widths: tuple[int, int] | None  # None for the search's ranker, which finds its features by name.
    provenance: Provenance
    _scorer: _Scorer

    def takes(self, graph: Graph) -> bool:
        return Kind.of(graph) == self.kind and (self.widths is None or self.widths == graph.widths)

    def scores(self, graph: Graph, rows: np.ndarray | None = None) -> np.ndarray:
        """For each of the graph's configurations, or for `rows`, which ascend. Lower is faster."""
        if not self.takes(graph):
            raise CallError(f"the model is for {self}, and {graph.name} is from {describe(graph)}")
        rows = np.arange(graph.count) if rows is None else np.asarray(rows)
        if not len(rows) or rows[0] < 0 or rows[-1] >= graph.count or (np.diff(rows) < 0).any():
            raise CallError(f"rows of {graph.name} must ascend, within 0 to {graph.count - 1}")
        self.provenance.warn(graph.provenance)
        return self._scorer.scores(graph, rows)

    def __str__(self) -> str:
        return _described(self.kind, self.widths)

    def save(self, path: str | os.PathLike[str]) -> None:
        data = self._scorer.to_json()
        if not isinstance(self._scorer, _Ranker):
            heading = {"format": FORMAT, "version": VERSION, "learner": self.learner, **self.kind._asdict()}
            data = {**heading, "widths": self.widths, "provenance": self.provenance.to_json(), "model": data}
            data |= {"formula_terms": FEATURES} if self.kind == _SCHEDULES else {}
        write_text(path, json.dumps(data, separators=(",", ":")) + "\n", Role.PREDICTOR)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Predictor:
        try:
            with open(path, "rb") as file:
                text = file.read(learned.MAX_FILE_BYTES + 1)
            if len(text) > learned.MAX_FILE_BYTES:
                raise StorageError(f"it is over {learned.MAX_FILE_BYTES >> 20} MB")
            predictor = _parsed(json.loads(text))
        except OSError as error:
            raise StorageError(f"cannot read the model {path}: {error.strerror}") from error
        except StorageError as error:
            raise StorageError(f"cannot read the model {path}: {error}") from error
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise StorageError(f"cannot read the model {path}: it is damaged, or no model ({error})") from error
        protect(path, Role.PREDICTOR)
        return predictor


def train(samples: Sequence[Sample], learner: str = "trees", seed: int = 0, steps: int | None = None) -> Predictor:
    """`learner` is "trees" or "network". `steps` counts the trees, or the network's batches."""
    if learner not in LEARNERS:
        raise CallError(f"the learners are 'trees' and 'network', not {learner!r}")
    if not samples or not all(sample.has_order for sample in samples):
        raise CallError("training needs graphs whose configurations differ in time; `merged` gives those")
    if not 0 <= seed < 2**31 or (steps is not None and steps < 1):
        raise CallError("the seed must lie from 0 to 2**31 - 1, and there must be at least one step")
    graphs = [sample.graph for sample in samples]
    kind, provenance = Kind.of(_alike(graphs)), _joined(graph.provenance for graph in graphs)
    if learner == "network":
        from tilewright.dataset.learn.network import Network

        return Predictor(learner, kind, graphs[0].widths, provenance, Network.train(samples, seed, steps))
    if kind == _SCHEDULES:
        groups = [(x.graph.estimates(x.rows), x.times.tolist()) for x in samples if isinstance(x.graph, TileGraph)]
        return _ranking(learned.train_ranker(groups, seed, provenance, steps or learned.ROUNDS))
    boosted = boosting.Boosted.train(samples, seed, steps or boosting.ROUNDS)
    return Predictor(learner, kind, graphs[0].widths, provenance, boosted)


def describe(graph: Graph) -> str:
    return _described(Kind.of(graph), graph.widths if graph.source == "tpugraphs" else None)


def _described(kind: Kind, widths: tuple[int, int] | None) -> str:
    return f"{kind} with {widths[0]} features to a node and {widths[1]} to a configuration" if widths else str(kind)


def _alike(graphs: Sequence[Graph]) -> Graph:
    first, *others = {describe(graph): graph for graph in graphs}.values()
    if others:
        advice = "; choose one with --collection" if first.collection != others[0].collection else ""
        raise CallError(
            f"a model learns one kind of data, but {first.name} is from {describe(first)}, "
            f"and {others[0].name} from {describe(others[0])}{advice}"
        )
    return first


def _joined(provenances: Iterable[Provenance]) -> Provenance:
    fields = zip(*map(astuple, provenances), strict=True)
    return Provenance(*(tuple(sorted(set().union(*values))) for values in fields))


def _ranking(ranker: learned.LearnedRanker) -> Predictor:
    return Predictor("trees", _SCHEDULES, None, ranker.provenance, _Ranker(ranker))


def _parsed(data: Any) -> Predictor:
    if data["format"] == learned.FORMAT:
        return _ranking(learned.LearnedRanker.from_json(data))
    if data["format"] != FORMAT:
        raise StorageError("`tilewright dataset train` did not write it")
    if data["version"] != VERSION:
        raise StorageError(f"it has format version {data['version']}, and this release reads version {VERSION}")
    learner, kind, (nodes, configurations) = data["learner"], Kind(data["source"], data["collection"]), data["widths"]
    if learner not in LEARNERS or kind.source not in _SOURCES or kind.collection not in COLLECTIONS:
        raise ValueError("its learner or its kind of data is unknown")
    if not all(type(width) is int and width > 0 for width in data["widths"]):
        raise ValueError("its widths are not positive integers")
    if kind == _SCHEDULES and tuple(data["formula_terms"]) != FEATURES:
        raise StorageError("it reads other terms of the formula than this release has; train it again")
    scorer: _Scorer
    if learner == "network":
        from tilewright.dataset.learn.network import Network

        scorer = Network.from_json(data["model"], kind.collection, (nodes, configurations))
    else:
        scorer = boosting.Boosted.from_json(data["model"])
    return Predictor(learner, kind, (nodes, configurations), Provenance.from_json(data["provenance"]), scorer)
