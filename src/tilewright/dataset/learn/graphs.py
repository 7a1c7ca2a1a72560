"""What the learners see of a graph and its configurations, whichever kind of file they come from."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilewright.cost.provenance import Provenance
from tilewright.errors import CallError
from tilewright.space import Estimate

OPCODES = 256


class Structure(NamedTuple):
    features: np.ndarray  # (nodes, width)
    opcodes: np.ndarray  # (nodes,), each below OPCODES
    edges: np.ndarray  # (edges, 2): consumer, producer
    configurable: np.ndarray  # Node numbers. Empty for a tile graph, whose configuration belongs to the whole.


class ConfigurableGraph(ABC):
    """Nothing large is read before it is asked for."""

    name: str
    family: str
    source: str  # "tilewright" or "tpugraphs"
    collection: str  # "tile" or "layout"
    provenance = Provenance()  # Unknown, unless the data records it.
    count: int  # Of configurations, duplicates included.
    key: str  # Equal for duplicate graphs.
    widths: tuple[int, int]  # Of a node's features and of a configuration's.

    @abstractmethod
    def identifier(self) -> str:
        """The ID of its row in a submission."""

    @abstractmethod
    def structure(self) -> Structure: ...

    @abstractmethod
    def times(self) -> np.ndarray:
        """Each configuration's time, in any one unit. NaN where it has none."""

    @abstractmethod
    def digests(self) -> np.ndarray:
        """A 64-bit number for each configuration, equal for duplicates."""

    @abstractmethod
    def configurations(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """The features of `rows`, which ascend, in chunks: (rows, width), or (rows, configurable nodes, width)."""

    def formula(self, rows: np.ndarray) -> np.ndarray | None:
        """The seconds that Tilewright's formula expects, where it applies."""
        return None

    def log_formula(self, rows: np.ndarray) -> np.ndarray:
        """Where a learner's scores start from: zero, without a formula."""
        formula = self.formula(rows)
        return np.zeros(len(rows)) if formula is None else np.log(formula)

    def estimates(self, rows: np.ndarray) -> list[Estimate]:
        """The formula's terms for each loop nest, which the search's ranker reads."""
        raise CallError(f"{self.name} is not from Tilewright's tile data, so it has no schedules")


@dataclass(frozen=True, eq=False)
class Sample:
    """Distinct, timed configurations of one graph."""

    graph: ConfigurableGraph
    rows: np.ndarray  # Ascending. Each is the first of its duplicates.
    times: np.ndarray  # The mean over those duplicates.
    digests: np.ndarray

    @staticmethod
    def of(graph: ConfigurableGraph) -> Sample:
        times = graph.times()
        timed = np.flatnonzero(~np.isnan(times))
        if not len(timed):
            return Sample(graph, timed, times[timed], np.zeros(0, np.uint64))
        digests, first, group = np.unique(graph.digests()[timed], return_index=True, return_inverse=True)
        means = np.bincount(group, times[timed]) / np.bincount(group)
        order = np.argsort(first)
        return Sample(graph, timed[first[order]], means[order], digests[order])

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def has_order(self) -> bool:
        return len(self) > 1 and bool(self.times.min() < self.times.max())

    def where(self, mask: np.ndarray) -> Sample:
        return Sample(self.graph, self.rows[mask], self.times[mask], self.digests[mask])

    def at_most(self, count: int, seed: int) -> Sample:
        return self.where(np.random.default_rng(seed).permutation(len(self)) < count)


def digests_of(contents: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(hashlib.sha256(content).digest()[:8] for content in contents), "<u8")


def merged(graphs: Iterable[ConfigurableGraph]) -> list[Sample]:
    """Prepare what `read` found for training or scoring: a sample of each graph whose configurations differ in time.

    Duplicate configurations become one, with their mean time.
    """
    samples = [Sample.of(graph) for graph in graphs]
    if not any(map(len, samples)):
        raise CallError("the data is unlabelled (it has no run times), so it serves only for `dataset predict`")
    if not any(sample.has_order for sample in samples):
        raise CallError("no graph has two distinct configurations with different times, so there is nothing to rank")
    return [sample for sample in samples if sample.has_order]
