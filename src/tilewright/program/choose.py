"""A program's layouts and cuts, and schedules for its tasks, chosen without measuring."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar

from tilewright.errors import ScheduleError
from tilewright.ir import Dag
from tilewright.machine import Target
from tilewright.program.layout_choice import fastest_layout, promising_layouts
from tilewright.program.layouts import Wish, resolve_layouts
from tilewright.program.program import Part, Program
from tilewright.program.recorded import approved_records, best_record, program_key
from tilewright.program.schedule import ProgramSchedule
from tilewright.records import Candidate, Database, Trial
from tilewright.schedule import Schedule
from tilewright.search import Choices, Space, estimate, task_space
from tilewright.task import Task

MAX_WHOLE_STAGES = 256

#: Records from elsewhere, such as another tuner's log, which come before the database's while this is set.
preferred: ContextVar[Callable[[Part, Target], Candidate | None]] = ContextVar("preferred", default=lambda *_: None)


class Defaults:
    """Tasks' default schedules and their estimated seconds, each worked out once however many programs share it."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._candidates: dict[object, Candidate] = {}
        self._seconds: dict[object, float] = {}

    def candidate(self, part: Part) -> Candidate:
        task = part.task(self._target)
        if (key := (task.key, part.template)) not in self._candidates:
            self._candidates[key] = default_candidate(task)
        return self._candidates[key]

    def seconds(self, part: Part) -> float:
        task = part.task(self._target)
        if (key := (task.key, part.template)) not in self._seconds:
            self._seconds[key] = estimate(*self.candidate(part).apply(task)).seconds
        return self._seconds[key]


def default_program(dag: Dag, constants: Collection[int], target: Target, layouts: Wish = "auto") -> Program:
    """Laid out and cut without a look at any record."""
    if layouts != "auto":
        return Program(dag, constants, layouts=resolve_layouts(dag, layouts))
    return _with_chosen_layouts(Program(dag, constants), target)


def choose_program(
    dag: Dag, constants: Collection[int], target: Target, db: Database, layouts: Wish = "auto"
) -> Program:
    """As `default_program`, unless another form of the program has records that make it the faster one.

    A whole that has a record of its own, as it does once a user's space for it has won, is not cut. A program that
    was tuned as defined stays so if its records gain more than the other layouts are expected to.
    """
    plain = default_program(dag, constants, target, "defined" if layouts == "auto" else layouts)
    if plain.cuts and len(dag.ops) <= MAX_WHOLE_STAGES and best_record(Task(plain.dag, target, plain.constants), db):
        return Program(dag, constants, (), plain.layouts)
    if layouts != "auto" or (chosen := _with_chosen_layouts(plain, target)) is plain:
        return plain
    as_defined, laid_out = _own_parts(plain, chosen, target), _own_parts(chosen, plain, target)
    if any(preferred.get()(part, target) for part in as_defined):
        return plain
    plain_records, chosen_records = (approved_records(program, target, db) for program in (plain, chosen))
    if not any(part in plain_records for part in as_defined):
        return chosen
    defaults = Defaults(target)

    def expected(parts: Sequence[Part], records: Mapping[Part, Trial]) -> float:
        """Seconds from different runs cannot be compared, so the records count by their ratios to the default."""
        ratios = {part: record.relative or 1.0 for part, record in records.items()}
        return sum(part.count * defaults.seconds(part) * ratios.get(part, 1.0) for part in parts)

    return plain if expected(as_defined, plain_records) <= expected(laid_out, chosen_records) else chosen


def _own_parts(program: Program, other: Program, target: Target) -> list[Part]:
    shared = {part.task(target).key for part in other.tunable}
    return [part for part in program.tunable if part.task(target).key not in shared]


def _with_chosen_layouts(plain: Program, target: Target) -> Program:
    """A single kernel keeps its stages, which its schedule is written for."""
    promising = promising_layouts(plain.source, target) if plain.cuts else {}
    return fastest_layout(plain, promising, Defaults(target).seconds) if promising else plain


def default_schedules(program: Program, target: Target) -> ProgramSchedule:
    return schedules_from(program, target, (default_candidate(part.task(target)) for part in program.parts))


def recorded_schedules(program: Program, target: Target, db: Database, from_nearest: bool = False) -> ProgramSchedule:
    """Each task's approved record, else its default.

    With `from_nearest`, what was never timed here first tries the choices that won at other sizes.
    """
    records = approved_records(program, target, db)
    from_nearest = from_nearest and not db.wholes(program_key(program, target), target)

    def choose(part: Part, task: Task) -> Candidate:
        record = preferred.get()(part, target) or records.get(part)
        return record or (from_nearest and _nearest(task, db)) or default_candidate(task)

    return schedules_from(program, target, (choose(part, part.task(target)) for part in program.parts))


def schedules_from(program: Program, target: Target, candidates: Iterable[Candidate]) -> ProgramSchedule:
    pairs = zip(program.parts, candidates, strict=True)
    return ProgramSchedule(program, [schedule_of(candidate, part.task(target)) for part, candidate in pairs])


def schedule_of(candidate: Candidate, task: Task) -> Schedule:
    defined, schedule = candidate.apply(task)
    if candidate.variant is not None:
        schedule.arguments = defined.dag.arguments
    return schedule


def default_candidate(task: Task) -> Candidate:
    return _candidate(task, task_space(task), Choices())


def _nearest(task: Task, db: Database) -> Candidate | None:
    nearest = next((hint.source for hint in db.hints(task, limit=1)), None)
    if nearest is None or db.best(task):
        return None
    with suppress(ScheduleError):  # What was legal at other sizes need not be at these.
        if wanted := next((winner.choices for winner in db.winners(nearest)), None):
            candidate = _candidate(task, task_space(task), Choices(wanted))
            estimate(*candidate.apply(task))
            return candidate
    return None


def _candidate(task: Task, space: Space, choices: Choices) -> Candidate:
    schedule = space(choices)
    own = Dag(schedule.arguments) if schedule.arguments else task.dag
    variant = None if own.structural_hash == task.dag.structural_hash else own.to_json()
    return Candidate(schedule.steps, variant, choices.made)
