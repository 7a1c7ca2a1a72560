"""What a data set holds, and how far its timings can be trusted."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from tilewright.dataset.rows import COLLECTIONS, ORIGIN, Row
from tilewright.dataset.store import Dataset, GraphEntry
from tilewright.measure.paired import NOISY

VERSION = 1
PERCENTILES = (50, 75, 90, 99)


def info(dataset: str | os.PathLike[str]) -> dict[str, Any]:
    """What `tilewright dataset info --json` prints: a summary of each collection that has rows."""
    dataset, collections = Dataset(dataset), {}
    for collection in COLLECTIONS:
        if graphs := dataset.graphs(collection):
            collections[collection] = _summary(dataset, graphs)
    return {"version": VERSION, "collections": collections}


@dataclass
class _Duplicates:
    """Rows that repeat an earlier one of their graph. Each was timed on its own, so they show how well times repeat."""

    sameness: Callable[[Row], object]
    disagreements: list[float] = field(default_factory=list)

    def add(self, rows: Iterable[Row]) -> None:
        groups = defaultdict(list)
        for row in rows:
            groups[self.sameness(row)].append(row.relative)
        for times in groups.values():
            self.disagreements += [max(pair) / min(pair) - 1 for pair in pairwise(times)]

    def summary(self) -> dict[str, Any]:
        return {"rows": len(self.disagreements), "disagreement": _distribution(self.disagreements)}


def _summary(dataset: Dataset, graphs: Sequence[GraphEntry]) -> dict[str, Any]:
    statuses, samplings, origins, counts = Counter[str](), Counter[str](), Counter[Any](), Counter[str]()
    same_steps, same_binary = _Duplicates(lambda row: row.identity), _Duplicates(lambda row: row.binary)
    noises: list[float] = []
    for graph in graphs:  # one at a time, so that memory does not grow with the data set's schedules
        rows = dataset.rows(graph)
        timed = [row for row in rows if row.ok]
        statuses.update(row.status for row in rows)
        samplings.update(row.sampling for row in rows)
        origins.update(row.origin for row in rows)
        noises += [row.noise for row in timed if len(row.attempt.seconds) > 1]
        counts["timings"] += sum(len(attempt.seconds) for row in timed for attempt in row.attempts)
        counts["timed_again"] += sum(len(row.attempts) > 1 for row in timed)
        counts["noisy"] += sum(row.noisy for row in timed)
        same_steps.add(timed)
        same_binary.add(row for row in timed if row.binary)
    return {
        "graphs": len(graphs),
        "families": dict(Counter(graph.family for graph in graphs)),
        "rows": statuses.total(),
        "statuses": dict(statuses),
        "samplings": dict(samplings),
        **counts,
        "timed_once": statuses["ok"] - len(noises),
        "noise": _distribution(noises),
        "noisy_above": NOISY,
        "same_steps": same_steps.summary(),
        "same_binary": same_binary.summary(),
        "origins": [{**dict(zip(ORIGIN, origin, strict=True)), "rows": count} for origin, count in origins.items()],
    }


def _distribution(values: Sequence[float]) -> dict[str, float] | None:
    if not values:
        return None
    return {**{f"p{each}": float(np.percentile(values, each)) for each in PERCENTILES}, "max": max(values)}
