"""`collect`: its arguments, checked and turned into rows in a data set."""

import math
import os
import time
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field

from tilewright.api.status_line import StatusLine
from tilewright.dataset.corpus import standard_corpus
from tilewright.dataset.layouts import layout_graph, layout_rows
from tilewright.dataset.networks import standard_networks
from tilewright.dataset.rows import Collection, Row, check_collection
from tilewright.dataset.sampling import SamplingPlan
from tilewright.dataset.sources import NamedTask, Source, tasks_of
from tilewright.dataset.store import Dataset
from tilewright.dataset.tiles import TileCollector
from tilewright.errors import CallError, ScheduleError
from tilewright.frontend import Model
from tilewright.graph.layout.stages import configurable_nodes
from tilewright.machine import Target
from tilewright.measure import Measurer
from tilewright.measure.cluster.machines import runnable_target
from tilewright.task import Task

STANDARD = "standard"
ROWS = 128

Batches = Generator[tuple[float, list[Row]], None, None]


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
        listed, run = _listed(sources, collection), _Run(result, collection, plan)
        if collection == "tile":
            batches = run.tiles(listed, stack.enter_context(Measurer.start(target, threads, cluster)))
        else:
            batches = run.layouts(listed, runnable_target(target, threads))
        for done, batch in stack.enter_context(closing(batches)):
            run.store(batch)
            counts = f"{result.rows} rows ({result.failed} failed, {result.noisy} noisy)"
            status.draw(done, f"{done:.0%}, {counts} in {time.monotonic() - start:.0f} s", batch[0].name)
            if time.monotonic() >= deadline:
                break
        else:
            result.finished = True
    result.seconds = time.monotonic() - start
    return result


def _listed(sources: object, collection: Collection) -> list[Source]:
    listed: list[Source] = []
    for source in sources if isinstance(sources, list | tuple) else [sources]:
        if isinstance(source, str) and source == STANDARD:
            listed += standard_corpus() if collection == "tile" else _standard_models()
        elif not isinstance(source, Source):
            raise CallError(f"a source is 'standard', or Source(name, model or list of tensors), not {source!r}")
        elif collection == "layout" and not isinstance(source.definition, Model):
            raise CallError(f"the layout collection is made from ONNX models, and {source.name} is a kernel")
        else:
            listed.append(source)
    return listed


def _standard_models() -> list[Source]:
    return [Source(network.name, network.load(), network.family) for network in standard_networks()]


class _Run:
    """Gives new rows a few at a time, with the fraction of the graphs that came before theirs."""

    def __init__(self, result: Collected, collection: Collection, plan: SamplingPlan) -> None:
        self._result, self._plan = result, plan
        result.dataset.create()
        self._stored = {(each.key, each.machine, each.threads): each for each in result.dataset.graphs(collection)}
        self._graphs: set[tuple[str, int]] = set()

    def tiles(self, sources: Sequence[Source], measurer: Measurer) -> Batches:
        distinct: dict[object, NamedTask] = {}
        for source in sources:
            for named in tasks_of(source, measurer.target):
                distinct.setdefault(_place(named.task), named)
        collector = TileCollector(self._plan, measurer, self._known, self._result.skipped)
        for position, rows in collector.rows(distinct.values()):
            yield position / len(distinct), rows

    def layouts(self, sources: Sequence[Source], machine: Target) -> Batches:
        seen = set()
        for position, source in enumerate(sources):
            model, target, plan = source.definition, source.target(machine), self._plan.scaled(source.share)
            assert isinstance(model, Model)
            if _place(graph := layout_graph(model, target)) in seen:
                continue
            seen.add(_place(graph))
            if not configurable_nodes(graph.dag):
                self._result.skipped[source.name] = "it has no product, convolution or pool to give a layout"
            try:
                for row in layout_rows(model, source.name, target, plan, self._known(graph), source.family or None):
                    yield position / len(sources), [row]
            except ScheduleError as error:
                self._result.skipped[source.name] = f"one of its layouts cannot be built: {error}"

    def store(self, rows: Sequence[Row]) -> None:
        result = self._result
        result.dataset.add(rows)
        self._graphs.update((row.key, row.threads) for row in rows)
        result.rows, result.graphs = result.rows + len(rows), len(self._graphs)
        result.failed += sum(not row.ok for row in rows)
        result.noisy += sum(row.noisy for row in rows)

    def _known(self, task: Task) -> set[object]:
        graph = self._stored.get(_place(task))
        return {row.identity for row in self._result.dataset.rows(graph)} if graph else set()


def _place(task: Task) -> tuple[str, str, int]:
    return task.key, task.target.machine, task.target.threads
