"""A computation as the tuner sees it, and schedules for it that come from outside the records."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Self

import numpy as np

from tilewright.api import builder
from tilewright.api.outlining import partition
from tilewright.caching import cached_property
from tilewright.cost.ranker import Ranker
from tilewright.errors import ScheduleError, StorageError
from tilewright.frontend import Model
from tilewright.ir import Dag, Tensor
from tilewright.machine import Target
from tilewright.measure import sample_inputs
from tilewright.program import Part, Program, ProgramSchedule
from tilewright.program.choose import Defaults, default_candidate
from tilewright.records import Candidate, Database, Trial
from tilewright.runtime import Bound, Kernel
from tilewright.runtime.arrays import Array, allocator
from tilewright.schedule import Schedule, steps_from_json, steps_to_json
from tilewright.search import Estimate, Point, estimate
from tilewright.target import resolve_target
from tilewright.task import Task

_ALL = 1 << 30

Scheduled = Schedule | ProgramSchedule | None


class Workload:
    """A DAG that is one task if `whole`, and else is cut into tasks. A `Candidate` for each task schedules it.

    `constants` are the positions of the arguments that are known when the kernel is built.
    """

    def __init__(self, dag: Dag, whole: bool = True, constants: Iterable[int] = ()) -> None:
        self.dag, self._whole, self._constants = dag, whole, frozenset(constants)

    @classmethod
    def tasks_of(cls, model: Model) -> list[tuple[Self, str, int]]:
        """Each distinct task that runs in a call of the model, with its name and how often it runs."""
        parts = partition(model).program.tunable
        return [(cls(part.dag, constants=part.constants), part.name, part.count) for part in parts]

    @cached_property
    def program(self) -> Program:
        """For the adapter's own use."""
        return Program(self.dag, self._constants, () if self._whole else None)

    @property
    def is_cut(self) -> bool:
        return bool(self.program.cuts)

    @property
    def key(self) -> str:
        """A short text that is equal for workloads that differ only in names."""
        return _key(self.dag, self._constants)

    def defaults(self, target: Target) -> list[Candidate]:
        return [default_candidate(part.task(target)) for part in self.program.parts]

    def schedule(self, candidates: Sequence[Candidate]) -> ProgramSchedule:
        """What `tw.build` takes for these candidates."""
        return Defaults(resolve_target()).schedules(
            self.program, dict(zip(self.program.parts, candidates, strict=True))
        )

    def dump(self, candidates: Sequence[Candidate]) -> dict[str, Any]:
        """The candidates as JSON data. The cuts are not in it: they follow from the DAG."""
        return dump_candidates(self.program.parts, candidates)

    def load(self, dumped: Mapping[str, Any]) -> list[Candidate]:
        """The inverse of `dump`. Each task's steps are found again by the task's structure."""
        try:
            entries = [dumped[_key(part.dag, part.constants)] for part in self.program.parts]
            return [Candidate(steps_from_json(json.dumps(steps)), variant) for steps, variant in entries]
        except (LookupError, TypeError, ValueError) as error:
            message = "the stored schedule is for other tasks than this workload has; tune it again"
            raise StorageError(message) from error

    def rank(
        self, schedules: Sequence[Scheduled], timed: Sequence[tuple[Scheduled, float]], target: Target, seed: int
    ) -> list[float]:
        """A cost for each schedule, learnt from the seconds of those that were `timed`.

        Lower is better, and it is infinite for an illegal schedule and for None.
        """
        whole, ranker = Task(self.dag, target, self._constants), Ranker(seed)
        known = [(point, seconds) for schedule, seconds in timed if (point := _point(whole, schedule))]
        ranker.fit([point for point, _ in known], [seconds for _, seconds in known])
        points = [_point(whole, schedule) for schedule in schedules]
        costs = iter(ranker.predict([point for point in points if point]))
        return [next(costs) if point else math.inf for point in points]

    def bind(self, kernel: Kernel, samples: Mapping[Tensor, Array]) -> Bound:
        """A kernel of this workload, tied to arrays to be timed on. The inputs that `samples` lacks are made up."""
        arrays, _ = sample_inputs(Task(self.dag, kernel.target), [samples.get(tensor) for tensor in self.dag.inputs])
        return kernel.bind(arrays, [allocator(output)() for output in kernel.outputs])


def _point(whole: Task, schedule: Scheduled) -> Point | None:
    """What a ranker reads. Several tasks count as one, with the sum of their times and their features by time."""
    try:
        if not isinstance(schedule, ProgramSchedule):
            return Point(whole, Candidate(), estimate(whole, schedule), {}) if schedule else None
        tasks = [part.task(whole.target) for part in schedule.tasks]
        estimates = list(map(estimate, tasks, schedule.schedules))
    except ScheduleError:
        return None
    seconds = [part.count * each.seconds for part, each in zip(schedule.tasks, estimates, strict=True)]
    features = np.average([each.features for each in estimates], axis=0, weights=seconds)
    return Point(whole, Candidate(), Estimate(sum(seconds), tuple(features)), {})


def _key(dag: Dag, constants: Iterable[int]) -> str:
    return dag.structural_hash[:16] + "".join(f".{position}" for position in sorted(constants))


def dump_candidates(parts: Sequence[Part], candidates: Iterable[Candidate]) -> dict[str, Any]:
    return {
        _key(part.dag, part.constants): [json.loads(steps_to_json(candidate.steps)), candidate.variant]
        for part, candidate in zip(parts, candidates, strict=True)
    }


def preferring(choose: Callable[[Workload, Target], Candidate | None]) -> AbstractContextManager[None]:
    """A context inside which `tw.build` asks `choose` for each task's schedule before it reads the records."""
    return builder.preferring(lambda part, target: choose(Workload(part.dag, constants=part.constants), target))


def import_trials(
    db: Database, target: Target, timed: Iterable[tuple[Workload, Sequence[Candidate], tuple[float, ...]]]
) -> int:
    """Store candidates, with the seconds that they took elsewhere, for a search to start from. Counts the new ones."""
    found: dict[str, tuple[Task, dict[object, Trial]]] = {}
    for workload, candidates, seconds in timed:
        for part, candidate in zip(workload.program.parts, candidates, strict=True):
            task = part.task(target)
            _, trials = found.setdefault(task.key, (task, {}))
            trials.setdefault(candidate.identity, Trial(*candidate.identity, status="imported", samples=seconds))
    added = 0
    for task, trials in found.values():
        known = {hint.trial.identity for hint in db.hints(task, _ALL) if hint.source.key == task.key}
        new = [trial for trial in trials.values() if trial.identity not in known]
        db.add(task, *new)
        added += len(new)
    return added
