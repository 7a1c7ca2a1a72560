"""The tile collection: many schedules of each task, each checked and then timed beside the default."""

from collections.abc import Callable, Iterable, Iterator, Set
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

from tilewright.dataset.draws import Draw, draw_schedules
from tilewright.dataset.rows import Row
from tilewright.dataset.sampling import SamplingPlan
from tilewright.dataset.sources import NamedTask
from tilewright.errors import TuningError
from tilewright.measure import Measurer
from tilewright.measure.bench import Paired
from tilewright.program.choose import default_candidate
from tilewright.schedule import steps_to_json
from tilewright.search import task_space
from tilewright.task import Task

COMPILED_TOGETHER = 48
STORED_TOGETHER = 16  # the most timed rows that a killed run loses, for each host


class Batch(NamedTuple):
    position: int  # of its task
    named: NamedTask
    draws: list[Draw]


def tile_rows(
    tasks: Iterable[NamedTask],
    plan: SamplingPlan,
    measurer: Measurer,
    known: Callable[[Task], Set[object]],
    skipped: dict[str, str],
) -> Iterator[tuple[int, list[Row]]]:
    """A few new rows at a time, with their task's position. A task whose default or space fails goes into `skipped`."""
    failed: set[int] = set()
    batches = _batches(tasks, plan, measurer, known, skipped, failed)
    batch, bench = next(batches, None), None
    with ThreadPoolExecutor(1) as drawing:
        while batch:
            position, named, draws = batch
            if bench is None or bench.task is not named.task:
                try:
                    bench = measurer.open(named.task, default_candidate(named.task))
                except TuningError as error:
                    skipped[named.name] = str(error)
                    failed.add(position)
                    batch = next(batches, None)
                    continue
            candidates = [draw.point.candidate for draw in draws]
            upcoming = drawing.submit(next, batches, None)  # drawn while these compile, and never beside a timing
            builds = bench.compile(candidates)
            batch = upcoming.result()
            for start in range(0, len(draws), step := STORED_TOGETHER * measurer.hosts):
                some = slice(start, start + step)
                outcomes = bench.time_pairs(candidates[some], builds[some])
                yield position, _rows(named, draws[some], outcomes, plan)


def _batches(
    tasks: Iterable[NamedTask],
    plan: SamplingPlan,
    measurer: Measurer,
    known: Callable[[Task], Set[object]],
    skipped: dict[str, str],
    failed: Set[int],
) -> Iterator[Batch]:
    for position, named in enumerate(tasks):
        stored = known(named.task)
        draws = draw_schedules(named.task, task_space, plan.scaled(named.share))
        new = (draw for draw in draws if (_schedules(draw), draw.point.candidate.variant) not in stored)
        try:
            while position not in failed and (some := list(islice(new, COMPILED_TOGETHER * measurer.hosts))):
                yield Batch(position, named, some)
        except Exception as error:  # one faulty space must not end a run of hours
            skipped[named.name] = f"its space fails with {type(error).__name__}: {error}"


def _schedules(draw: Draw) -> tuple[str]:
    return (steps_to_json(draw.point.candidate.steps),)


def _rows(named: NamedTask, draws: list[Draw], outcomes: list[Paired], plan: SamplingPlan) -> list[Row]:
    task, definition = named.task, named.task.to_json()
    return [
        Row(
            collection="tile",
            sampling=draw.sampling,
            name=named.name,
            key=task.key,
            family=named.family,
            definition=definition,
            configuration=draw.point.choices,
            schedules=_schedules(draw),
            variant=draw.point.candidate.variant,
            formula_seconds=draw.point.estimate.seconds,
            machine=task.target.machine,
            threads=task.target.threads,
            seed=plan.seed,
            **outcome._asdict(),
        )
        for draw, outcome in zip(draws, outcomes, strict=True)
    ]
