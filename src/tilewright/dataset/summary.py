"""What a data set holds, and how far its timings can be trusted."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tilewright.dataset.rows import COLLECTIONS, ORIGIN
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


def _summary(dataset: Dataset, graphs: Sequence[GraphEntry]) -> dict[str, Any]:
    statuses, samplings, origins, counts = Counter[str](), Counter[str](), Counter[Any](), Counter[str]()
    noises, same_steps, same_binary = [], [], []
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
        same_steps += _disagreements((row.identity, row.relative) for row in timed)
        same_binary += _disagreements((row.binary, row.relative) for row in timed if row.binary)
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
        "same_steps": {"rows": len(same_steps), "disagreement": _distribution(same_steps)},
        "same_binary": {"rows": len(same_binary), "disagreement": _distribution(same_binary)},
        "origins": [{**dict(zip(ORIGIN, origin, strict=True)), "rows": count} for origin, count in origins.items()],
    }


def _disagreements(labelled_times: Iterable[tuple[object, float]]) -> list[float]:
    """One for each row that repeats an earlier one. Each was timed on its own, so they show how well times repeat."""
    groups = defaultdict(list)
    for label, time in labelled_times:
        groups[label].append(time)
    return [max(pair) / min(pair) - 1 for times in groups.values() for pair in pairwise(times)]


def _distribution(values: Sequence[float]) -> dict[str, float] | None:
    if not values:
        return None
    return {**{f"p{each}": float(np.percentile(values, each)) for each in PERCENTILES}, "max": max(values)}
