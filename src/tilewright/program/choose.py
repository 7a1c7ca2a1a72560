"""A program's layouts and cuts, and schedules for its tasks, chosen without measuring."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from random import Random

import cachetools

from tilewright.caching import cached_property
from tilewright.graph.layout.choice import fastest_layouts, promising_layouts
from tilewright.graph.layout.stages import Layouts, Wish, resolve_layouts
from tilewright.ir import Dag
from tilewright.machine import Target
from tilewright.program.cases import Cases, alone, default_cases, tuned_cases
from tilewright.program.extents import Case
from tilewright.program.forms import Rivalry, Verdicts, with_joins
from tilewright.program.program import Part, Program
from tilewright.program.recorded import Gaps, approved_records, best_records, gaps_of, program_key
from tilewright.program.schedule import ProgramSchedule
from tilewright.records import Candidate, Database, Trial
from tilewright.schedule import Schedule
from tilewright.search import Choices, estimate, task_space
from tilewright.search.points import Explorer
from tilewright.task import Task

MAX_WHOLE_STAGES = 256

#: A task's schedule from somewhere other than the records, or None to leave the task to them.
Preference = Callable[[Part, Target], Candidate | None]


def no_preference(part: Part, target: Target) -> None:
    return None


@dataclass(frozen=True)
class Chooser:
    """Takes each task's schedule from `preference`, else from the records in `db`, else from its defaults."""

    target: Target
    db: Database
    preference: Preference = no_preference

    @cached_property
    def _defaults(self) -> "Defaults":
        return Defaults(self.target)

    def program(self, dag: Dag, constants: Collection[int], layouts: Wish = "auto") -> Program:
        """As `Defaults.program`, unless another form of the program has records that make it the faster one.

        A whole that has a record of its own, as it does once a user's space for it has won, is not cut.
        """
        plain = Program(dag, constants, layouts=resolve_layouts(dag, layouts))
        if plain.cuts and len(dag.ops) <= MAX_WHOLE_STAGES:
            whole = Program(dag, constants, (), plain.layouts)
            if best_records(whole, self.target, self.db):
                return whole
        verdicts = Verdicts(self.db, self.target)
        laid_out, *close = _with_chosen_layouts(plain, self._defaults) if layouts == "auto" else [plain]
        if close and verdicts and verdicts.gain(Rivalry(laid_out, *close)):
            [laid_out] = close
        elif laid_out is not plain and self._stays_as_defined(plain, laid_out):
            laid_out = plain
        return with_joins(laid_out, self.target, verdicts)

    def layout_rivalry(self, dag: Dag, constants: Collection[int]) -> Rivalry | None:
        forms = _with_chosen_layouts(Program(dag, constants), self._defaults)
        return Rivalry(*forms) if len(forms) > 1 else None

    def estimated_seconds(self, program: Program) -> float:
        return self._defaults.total_with({}, program.tunable)

    def schedules(self, program: Program, from_nearest: bool = False) -> ProgramSchedule:
        """With `from_nearest`, what was never timed here first tries the choices that won at other sizes."""
        records = approved_records(program, self.target, self.db)
        from_nearest = from_nearest and not self.db.wholes(program_key(program, self.target), self.target)
        chosen: dict[Part, Candidate] = dict(records)
        for part in program.parts:
            candidate = self.preference(part, self.target) or records.get(part)
            if candidate is None and from_nearest and not part.dag.sizes:
                candidate = self._from_nearest(part.task(self.target))
            if candidate is not None:
                chosen[part] = candidate
        return self._defaults.schedules(program, chosen, gaps_of(program, records, self.target, self.db))

    def _stays_as_defined(self, plain: Program, laid_out: Program) -> bool:
        """A program that was tuned as defined does, if its records gain more than the other layouts are expected to."""
        plain_parts, laid_out_parts = self._own_parts(plain, laid_out), self._own_parts(laid_out, plain)
        if any(self.preference(part, self.target) for part in plain_parts):
            return True
        records = approved_records(plain, self.target, self.db)
        if not any(part.original in plain_parts for part in records):
            return False
        records |= approved_records(laid_out, self.target, self.db)
        return self._defaults.total_with(records, plain_parts) <= self._defaults.total_with(records, laid_out_parts)

    def _own_parts(self, program: Program, other: Program) -> list[Part]:
        shared = {part.task(self.target).key for part in other.tunable}
        return [part for part in program.tunable if part.task(self.target).key not in shared]

    def _from_nearest(self, task: Task) -> Candidate | None:
        nearest = next((hint.source for hint in self.db.hints(task, limit=1)), None)
        if nearest is None or self.db.best(task):
            return None
        wanted = next((winner.choices for winner in self.db.winners(nearest)), None)
        # What was legal at other sizes need not be at these.
        point = Explorer(task, [task_space(task)], Random(0)).at(wanted) if wanted else None
        return point.candidate if point else None


class Defaults:
    """Tasks' default schedules and their estimated seconds, each worked out once however many programs share it."""

    def __init__(self, target: Target) -> None:
        def identity(part: Part) -> tuple[object, ...]:
            return part.task(target).key, part.template

        @cachetools.cached({}, identity)
        def candidate(part: Part) -> Candidate:
            return default_candidate(part.task(target))

        @cachetools.cached({}, identity)
        def cases(part: Part) -> Cases:
            return default_cases(part, target, candidate(part))

        @cachetools.cached({}, identity)
        def seconds(part: Part) -> float:
            return estimate(*candidate(part).apply(part.task(target))).seconds

        self.target, self.candidate, self.cases, self.seconds = target, candidate, cases, seconds

    def program(self, dag: Dag, constants: Collection[int], layouts: Wish = "auto") -> Program:
        """Laid out and cut without a look at any record."""
        plain = Program(dag, constants, layouts=resolve_layouts(dag, layouts))
        return _with_chosen_layouts(plain, self)[0] if layouts == "auto" else plain

    def schedules(
        self, program: Program, chosen: Mapping[Part, Candidate] = {}, gaps: Gaps | None = None
    ) -> ProgramSchedule:
        """A task that is not in `chosen` gets its default schedules."""
        cases = {part: self.cases_with(part, chosen, gaps or {}) for part in program.parts}
        return schedule_cases(program, self.target, cases)

    def cases_with(self, part: Part, chosen: Mapping[Part, Candidate], gaps: Gaps) -> Cases:
        """What is chosen for a part itself serves all its sizes, and what is for a copy those near the copy's."""
        if part in chosen:
            return alone(part, chosen[part])
        if not (records := {copy: record for copy, record in chosen.items() if copy.original is part}):
            return self.cases(part)
        return tuned_cases(records, gaps.get(part, ()), self.cases(part), self.target)

    def total_with(self, records: Mapping[Part, Trial], parts: Sequence[Part]) -> float:
        """Seconds from different runs cannot be compared, so the records count by their ratios to the default."""
        ratios = {part.original: record.relative or 1.0 for part, record in records.items()}
        return sum(part.count * self.seconds(part) * ratios.get(part, 1.0) for part in parts)


def _with_chosen_layouts(plain: Program, defaults: Defaults) -> list[Program]:
    """And then any close runner-up. A single kernel keeps its stages, which its schedule is written for."""
    promising = promising_layouts(plain.source, defaults.target) if plain.cuts else {}
    if not promising:
        return [plain]

    @cachetools.cached({}, lambda layouts: tuple(layouts.items()))  # The winner has been cut once already.
    def laid_out(layouts: Layouts) -> Program:
        return Program(plain.source, plain.constants, layouts=layouts) if layouts else plain

    def times_with(layouts: Layouts) -> dict[object, float]:
        parts = laid_out(layouts).tunable
        return {(part.dag.structural_hash, part.constants): part.count * defaults.seconds(part) for part in parts}

    return list(map(laid_out, fastest_layouts(plain.source, promising, times_with)))


def schedule_cases(program: Program, target: Target, cases: Mapping[Part, Cases]) -> ProgramSchedule:
    special, general = [], []
    for part in program.parts:
        *others, last = (Case(ranges, schedule_of(each, part.task(target))) for ranges, each in cases[part])
        special.append(others)
        general.append(last.schedule)
    return ProgramSchedule(program, general, special)


def schedule_of(candidate: Candidate, task: Task) -> Schedule:
    defined, schedule = candidate.apply(task)
    if candidate.variant is not None:
        schedule.arguments = defined.dag.arguments
    return schedule


def default_candidate(task: Task) -> Candidate:
    choices = Choices()
    schedule = task_space(task)(choices)
    own = Dag(schedule.arguments) if schedule.arguments else task.dag
    variant = None if own.structural_hash == task.dag.structural_hash else own.to_json()
    return Candidate(schedule.steps, variant, choices.made)
