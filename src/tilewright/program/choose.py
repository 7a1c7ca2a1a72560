"""Schedules for a program's tasks, chosen without measuring."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from contextvars import ContextVar

from tilewright.errors import ScheduleError
from tilewright.ir import Dag
from tilewright.program.cuts import choose_cuts
from tilewright.program.program import Part, Program
from tilewright.program.schedule import ProgramSchedule
from tilewright.records import Candidate, Database, Trial
from tilewright.schedule import Schedule
from tilewright.search import Choices, Space, automatic_space, estimate
from tilewright.target import Target
from tilewright.task import Task

MAX_WHOLE_STAGES = 256

#: Records from elsewhere, such as another tuner's log, which come before the database's while this is set.
preferred: ContextVar[Callable[[Part, Target], Candidate | None]] = ContextVar("preferred", default=lambda *_: None)


def choose_program(dag: Dag, constants: Collection[int], target: Target, db: Database) -> Program:
    """Cut as usual, unless the whole has a record of its own, as it does once a user's space for it was searched."""
    cuts = choose_cuts(dag, constants)
    if cuts and len(dag.ops) <= MAX_WHOLE_STAGES and best_record(Task(dag, target, frozenset(constants)), db):
        cuts = ()
    return Program(dag, constants, cuts)


def default_schedules(program: Program, target: Target) -> ProgramSchedule:
    return schedules_from(program, target, (default_candidate(part, part.task(target)) for part in program.parts))


def recorded_schedules(program: Program, target: Target, db: Database, from_nearest: bool = False) -> ProgramSchedule:
    """Each task's best record, else its default. `from_nearest` first tries the choices that won at other sizes."""

    def choose(part: Part, task: Task) -> Candidate:
        record = preferred.get()(part, target) or best_record(task, db)
        return record or (from_nearest and _nearest(part, task, db)) or default_candidate(part, task)

    return schedules_from(program, target, (choose(part, part.task(target)) for part in program.parts))


def schedules_from(program: Program, target: Target, candidates: Iterable[Candidate]) -> ProgramSchedule:
    pairs = zip(program.parts, candidates, strict=True)
    return ProgramSchedule(program, [schedule_of(candidate, part.task(target)) for part, candidate in pairs])


def schedule_of(candidate: Candidate, task: Task) -> Schedule:
    defined, schedule = candidate.apply(task)
    if candidate.variant is not None:
        schedule.arguments = defined.dag.arguments
    return schedule


def default_candidate(part: Part, task: Task) -> Candidate:
    return _candidate(task, _space(part, task), Choices())


def best_record(task: Task, db: Database) -> Trial | None:
    with suppress(ScheduleError):  # Another release may have written steps that this one refuses.
        if record := db.best(task):
            estimate(*record.apply(task))
            return record
    return None


def _nearest(part: Part, task: Task, db: Database) -> Candidate | None:
    with suppress(ScheduleError):  # What was legal at other sizes need not be at these.
        if wanted := next((hint.trial.choices for hint in db.hints(task, limit=1)), None):
            candidate = _candidate(task, _space(part, task), Choices(wanted))
            estimate(*candidate.apply(task))
            return candidate
    return None


def _space(part: Part, task: Task) -> Space:
    return part.template(task) if part.template else automatic_space(task)


def _candidate(task: Task, space: Space, choices: Choices) -> Candidate:
    schedule = space(choices)
    own = Dag(schedule.arguments) if schedule.arguments else task.dag
    variant = None if own.structural_hash == task.dag.structural_hash else own.to_json()
    return Candidate(schedule.steps, variant, choices.made)
