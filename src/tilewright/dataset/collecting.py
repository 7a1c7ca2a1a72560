"""`collect`: its arguments, checked and turned into rows in a data set."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace

from tilewright.api.status_line import StatusLine
from tilewright.dataset.corpus import standard_corpus
from tilewright.dataset.draws import Graph, SamplingPlan
from tilewright.dataset.layouts import layout_rows
from tilewright.dataset.rows import Collection, Row, check_collection
from tilewright.dataset.sources import Source, graphs_of
from tilewright.dataset.store import Dataset, GraphEntry
from tilewright.dataset.tiles import tile_rows
from tilewright.errors import CallError
from tilewright.frontend import Model
from tilewright.machine import Target
from tilewright.measure import Measurer
from tilewright.measure.cluster.machines import runnable_target

STANDARD = "standard"
ROWS = 128

Place = tuple[str, str, int]  # What tells graphs apart: the key, the machine and the thread count.


@dataclass
class Collected:
    """What one run added to its data set."""

    dataset: Dataset
    rows: int = 0  #: Failed and noisy ones included.
    failed: int = 0
    noisy: int = 0
    graphs: int = 0
    seconds: float = 0.0
    finished: bool = False  #: False if the time ran out, or Ctrl-C ended it.
    skipped: dict[str, str] = field(default_factory=dict)  #: The graphs whose default or space fails, and why.


def collect(
    path: str | os.PathLike[str],
    sources: str | Source | Sequence[str | Source],
    *,
    collection: Collection = "tile",
    rows: int = ROWS,
    sampling: str = "mixed",
    seed: int = 0,
    seconds: float | None = None,
    target: str | Target | None = None,
    threads: int | None = None,
    progress: bool | None = None,
    cluster: object = None,
) -> Collected:
    """Measure `rows` configurations of each graph, and add them to the data set in the folder `path`.

    A source is a `Source`, or "standard" for the built-in corpus. `sampling` is "random", "default" (around the
    default) or "mixed". The run ends early after `seconds` or at Ctrl-C; the same call then measures the rest.
    With `cluster`, a Dask scheduler's address or a client, schedules are compiled and timed on its workers.
    """
    start, plan = time.monotonic(), SamplingPlan(rows, sampling, seed)
    check_collection(collection)
    if seconds is not None and not (isinstance(seconds, int | float) and seconds >= 0):
        raise CallError(f"seconds must be a number from 0 up, not {seconds!r}")
    if collection == "layout" and cluster is not None:
        raise CallError("layouts are timed on this machine; a cluster serves only the tile collection")
    result, deadline = Collected(Dataset(path)), start + (math.inf if seconds is None else seconds)
    with suppress(KeyboardInterrupt), StatusLine(progress) as status, ExitStack() as stack:
        listed = _listed(sources, collection)
        result.dataset.create()
        stored = result.dataset.graphs(collection)
        if collection == "tile":
            measurer = stack.enter_context(Measurer.start(target, threads, cluster))
            graphs = _distinct(listed, collection, measurer.target, plan)
            batches = tile_rows(_resumed(graphs, result.dataset, stored), measurer, result.skipped)
        else:
            graphs = _distinct(listed, collection, runnable_target(target, threads), plan)
            batches = layout_rows(_resumed(graphs, result.dataset, stored), result.skipped)
        measured: set[Place] = set()
        for batch in stack.enter_context(closing(batches)):
            result.dataset.add(batch)
            measured.add(_place(batch[0]))
            result.rows, result.graphs = result.rows + len(batch), len(measured)
            result.failed += sum(not row.ok for row in batch)
            result.noisy += sum(row.noisy for row in batch)
            done = list(graphs).index(_place(batch[0])) / len(graphs)
            counts = f"{result.rows} rows ({result.failed} failed, {result.noisy} noisy)"
            status.draw(done, f"{done:.0%}, {counts} in {time.monotonic() - start:.0f} s", batch[0].name)
            if time.monotonic() >= deadline:
                break
        else:
            result.finished = True
    result.seconds = time.monotonic() - start
    return result


def _listed(sources: object, collection: Collection) -> list[Source]:
    from tilewright.dataset.networks import standard_networks  # It loads ONNX.

    listed: list[Source] = []
    for source in sources if isinstance(sources, list | tuple) else [sources]:
        if isinstance(source, str) and source == STANDARD:
            listed += standard_corpus() if collection == "tile" else standard_networks()
        elif not isinstance(source, Source):
            raise CallError(f"a source is 'standard', or Source(name, model or list of tensors), not {source!r}")
        elif collection == "layout" and not isinstance(source.definition, Model):
            raise CallError(f"the layout collection is made from ONNX models, and {source.name} is a kernel")
        else:
            listed.append(source)
    return listed


def _distinct(sources: list[Source], collection: Collection, machine: Target, plan: SamplingPlan) -> dict[Place, Graph]:
    graphs: dict[Place, Graph] = {}
    for source in sources:
        for graph in graphs_of(source, collection, machine, plan):
            graphs.setdefault((graph.task.key, graph.task.target.machine, graph.task.target.threads), graph)
    return graphs


def _resumed(graphs: dict[Place, Graph], dataset: Dataset, stored: list[GraphEntry]) -> Iterator[Graph]:
    """A graph's stored rows are read only when its turn comes."""
    entries = {_place(entry): entry for entry in stored}
    for place, graph in graphs.items():
        rows = dataset.rows(entries[place]) if place in entries else []
        yield replace(graph, stored={row.identity for row in rows})


def _place(stored: Row | GraphEntry) -> Place:
    return stored.key, stored.machine, stored.threads
