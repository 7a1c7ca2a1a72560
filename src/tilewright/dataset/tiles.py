"""The tile collection: many schedules of each task, each checked and then timed beside the default."""

from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice

from tilewright.dataset.draws import Graph, draw_schedules
from tilewright.dataset.rows import Row
from tilewright.errors import TuningError
from tilewright.measure import Measurer
from tilewright.program.choose import default_candidate

COMPILED_TOGETHER = 48
STORED_TOGETHER = 16  # the most timed rows that a killed run loses, for each host


def tile_rows(graphs: Iterable[Graph], measurer: Measurer, skipped: dict[str, str]) -> Generator[list[Row], None, None]:
    """A few new rows at a time. `skipped` gets each task whose default or space fails, with the reason."""
    failed: set[Graph] = set()

    def drawn() -> Iterator[tuple[Graph, list[Row]]]:
        for graph in graphs:
            new = draw_schedules(graph)
            try:
                while graph not in failed and (rows := list(islice(new, COMPILED_TOGETHER * measurer.hosts))):
                    yield graph, rows
            except Exception as error:  # one faulty space must not end a run of hours
                skipped[graph.name] = f"its space fails with {type(error).__name__}: {error}"

    batches = drawn()
    batch, bench = next(batches, None), None
    with ThreadPoolExecutor(1) as drawing:
        while batch:
            graph, rows = batch
            if bench is None or bench.task is not graph.task:
                try:
                    bench = measurer.open(graph.task, default_candidate(graph.task))
                except TuningError as error:
                    skipped[graph.name] = str(error)
                    failed.add(graph)
                    batch = next(batches, None)
                    continue
            candidates = [row.candidate for row in rows]
            upcoming = drawing.submit(next, batches, None)  # drawn while these compile, and never beside a timing
            builds = bench.compile(candidates)
            batch = upcoming.result()
            step = STORED_TOGETHER * measurer.hosts
            for start in range(0, len(rows), step):
                some = slice(start, start + step)
                outcomes = bench.time_pairs(candidates[some], builds[some])
                yield [replace(row, **outcome._asdict()) for row, outcome in zip(rows[some], outcomes, strict=True)]
