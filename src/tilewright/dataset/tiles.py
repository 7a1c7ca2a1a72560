"""The tile collection: many schedules of each task, each checked and then timed beside the default."""

from collections.abc import Callable, Iterable, Iterator, Set
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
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


@dataclass(frozen=True)
class TileCollector:
    plan: SamplingPlan
    measurer: Measurer
    known: Callable[[Task], Set[object]]  # The identities of a task's rows that are stored already.
    skipped: dict[str, str]  # It gets each task whose default or space fails, with the reason.

    def rows(self, tasks: Iterable[NamedTask]) -> Iterator[tuple[int, list[Row]]]:
        """A few new rows at a time, with their task's position."""
        failed: set[int] = set()
        batches = self._batches(tasks, failed)
        batch, bench = next(batches, None), None
        with ThreadPoolExecutor(1) as drawing:
            while batch:
                position, named, draws = batch
                if bench is None or bench.task is not named.task:
                    try:
                        bench = self.measurer.open(named.task, default_candidate(named.task))
                    except TuningError as error:
                        self.skipped[named.name] = str(error)
                        failed.add(position)
                        batch = next(batches, None)
                        continue
                candidates = [draw.point.candidate for draw in draws]
                upcoming = drawing.submit(next, batches, None)  # drawn while these compile, and never beside a timing
                builds = bench.compile(candidates)
                batch = upcoming.result()
                step = STORED_TOGETHER * self.measurer.hosts
                for start in range(0, len(draws), step):
                    some = slice(start, start + step)
                    outcomes = bench.time_pairs(candidates[some], builds[some])
                    yield position, _rows(named, draws[some], outcomes, self.plan)

    def _batches(self, tasks: Iterable[NamedTask], failed: Set[int]) -> Iterator[Batch]:
        for position, named in enumerate(tasks):
            stored = self.known(named.task)
            draws = draw_schedules(named.task, task_space, self.plan.scaled(named.share))
            new = (draw for draw in draws if (_schedules(draw), draw.point.candidate.variant) not in stored)
            try:
                while position not in failed and (some := list(islice(new, COMPILED_TOGETHER * self.measurer.hosts))):
                    yield Batch(position, named, some)
            except Exception as error:  # one faulty space must not end a run of hours
                self.skipped[named.name] = f"its space fails with {type(error).__name__}: {error}"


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
