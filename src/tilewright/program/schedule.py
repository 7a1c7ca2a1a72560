"""A program's schedule: its layouts, its cuts, and a schedule for each distinct task."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from tilewright import display
from tilewright.display import printable
from tilewright.errors import ScheduleError
from tilewright.graph.layout.stages import configurable_nodes
from tilewright.graph.layout.stored import Order
from tilewright.ir import Dag
from tilewright.ir.sizes import MAX_SIZE
from tilewright.machine import Target
from tilewright.program.extents import Case, Ranges, everywhere, ranges_text
from tilewright.program.program import Part, Program
from tilewright.records.trial import sized_like
from tilewright.schedule import Schedule
from tilewright.schedule.python_text import schedule_statements, variant_statements
from tilewright.task import Task


class ProgramSchedule:
    """The schedule of a computation that is cut into tasks: its layouts, its cuts, and a `Schedule` for each task.

    `tw.partition` and `tw.tune` give one, and `tw.build` takes it. `schedules[n]` is an ordinary schedule over
    `tasks[n].dag`, which can be changed or replaced.

    A task with open sizes may have more, in `cases[n]`: pairs of ranges and a schedule. The ranges are a least and a
    most, which may be None, for each of `tasks[n].extents`. A call runs the first case that holds its sizes, and else
    `schedules[n]`.
    """

    def __init__(
        self,
        program: Program,
        schedules: Iterable[Schedule] | None = None,
        cases: Iterable[Iterable[tuple[Ranges, Schedule]]] | None = None,
    ) -> None:
        self.program = program
        self.schedules = list(schedules or (Schedule(part.dag.outputs) for part in program.parts))
        self.cases = [list(each) for each in cases or [()] * len(program.parts)]

    @property
    def cuts(self) -> tuple[int, ...]:
        """The stages whose results are stored between tasks, by their positions in `program.dag.ops`."""
        return self.program.cuts

    @property
    def layouts(self) -> dict[str, Order]:
        """The order of every node that has a choice of layout, by its name."""
        nodes = configurable_nodes(self.program.source)
        return {node.name: self.program.layouts.get(node.position, node.order("defined")) for node in nodes}

    @property
    def tasks(self) -> list[Part]:
        """The distinct tasks. Each has a `name`, a `dag`, and a `count` of the calls that the whole makes to it."""
        return self.program.parts

    @property
    def _by_task(self) -> list[tuple[Part, Schedule]]:
        return list(zip(self.tasks, self.schedules, strict=True))

    def cases_of(self, number: int) -> list[Case[Schedule]]:
        """All of a task's schedules, in the order in which they are tried. The last holds every size."""
        part = self.tasks[number]
        special = [_checked_case(part, case) for case in self.cases[number]]
        return [*special, Case(everywhere(len(part.extents)), self.schedules[number])]

    def simplest(self) -> "Schedule | ProgramSchedule":
        """The one task's one schedule if the DAG is neither cut nor laid out anew."""
        return self if self.cuts or self.program.layouts or self.cases[0] else self.schedules[0]

    def scheduled_tasks(self, target: Target) -> list[tuple[Task, Schedule]]:
        """What to compile for each part, apart from its `cases`."""
        return [scheduled_task(part, schedule, target) for part, schedule in self._by_task]

    def carried_to(self, dag: Dag, constants: Iterable[int]) -> "ProgramSchedule":
        """The same layouts, cuts and steps for an equal DAG, whose constants may be others."""
        if dag is not self.program.source and dag.structural_hash != self.program.source.structural_hash:
            raise ScheduleError("the schedule was made for another computation, or for other sizes")
        program = Program(dag, constants, self.cuts, self.program.layouts)
        known: dict[object, list[Case[Schedule]]] = {}
        for number, part in enumerate(self.tasks):
            known[part.dag.structural_hash] = known[_identity(part)] = self.cases_of(number)
        carried = ProgramSchedule(program)
        for number, part in enumerate(program.parts):
            # Other constants can turn a reshape that shared its source's memory into a task of its own.
            if cases := known.get(_identity(part)) or known.get(part.dag.structural_hash):
                *special, general = (Case(ranges, _replayed(old, part)) for ranges, old in cases)
                carried.cases[number], carried.schedules[number] = [*special], general.schedule
        return carried

    def to_python(self) -> str:
        """The source of `def schedule(tensors)`, which builds this schedule again. It takes a model too."""
        lines = ["import tilewright as tw", "from tilewright import te", ""]
        lines += [*_assignment("cuts", self.cuts), *_assignment("constants", sorted(self.program.constants))]
        arguments = "cuts=cuts, constants=constants"
        if layouts := self.program.layouts:
            lines += ["layouts = {", *(f"    {position}: {order}," for position, order in layouts.items()), "}"]
            arguments += ", layouts=layouts"
        lines += [f"program = tw.partition(tensors, {arguments})"]
        for number, (part, schedule) in enumerate(self._by_task):
            lines += ["", f"# {_heading(part)}", f"s = program.schedules[{number}]"]
            if variant := _variant(part, schedule):
                lines[-1:] = [*variant_statements(variant.arguments), f"program.schedules[{number}] = s"]
            lines += schedule_statements(schedule)
            for ranges, special in self.cases_of(number)[:-1]:
                lines += ["", f"# where {printable(ranges_text(part.extents, ranges))}"]
                fresh = [f"s = te.create_schedule(program.tasks[{number}].dag.outputs)"]
                lines += variant_statements(variant.arguments) if (variant := _variant(part, special)) else fresh
                lines += [*schedule_statements(special), f"program.cases[{number}].append(({ranges}, s))"]
        return "def schedule(tensors):\n" + textwrap.indent("\n".join([*lines, "return program\n"]), "    ")

    def __str__(self) -> str:
        numbers = {part: f"{number} " for number, part in enumerate(self.program.tunable, 1)}
        return "\n".join(
            f"task {numbers.get(part, '')}{_heading(part)}:\n{textwrap.indent(self._outline(number), '  ')}"
            for number, part in enumerate(self.tasks)
        )

    def _outline(self, number: int) -> str:
        *special, general = self.cases_of(number)
        extents = self.tasks[number].extents
        headed = [(f"where {ranges_text(extents, ranges)}", schedule) for ranges, schedule in special]
        headed.append(("at other sizes", general.schedule))
        outlines = (f"{printable(heading)}:\n{textwrap.indent(str(schedule), '  ')}" for heading, schedule in headed)
        return "\n".join(outlines) if special else str(general.schedule)

    def __repr__(self) -> str:
        return f"<ProgramSchedule of {len(self.tasks)} tasks in {len(self.program.calls)} calls>"

    def _repr_html_(self) -> str:
        numbers = {part: number for number, part in enumerate(self.program.tunable, 1)}
        rows = [
            (numbers.get(part, ""), part.name, "at build" if part.runs_once else part.count, len(schedule.steps))
            for part, schedule in self._by_task
        ]
        tasks = display.table(("", "task", "calls", "steps"), rows)
        return display.panel(repr(self)[1:-1], tasks, display.listing("loops", str(self)))


def scheduled_task(part: Part, schedule: Schedule, target: Target) -> tuple[Task, Schedule]:
    """What to compile. A schedule may bring its own definition, as a template's may."""
    if (variant := _variant(part, schedule)) is None:
        return part.task(target), schedule
    is_same = variant.arguments == tuple(schedule.arguments or ())
    return Task(variant, target, part.constants), schedule if is_same else Schedule.replay(
        variant.outputs, schedule.steps
    )


def _checked_case(part: Part, case: Any) -> Case[Schedule]:
    match case:
        case ([*limits], Schedule() as schedule) if len(limits) == len(part.extents) and all(map(_is_range, limits)):
            return Case(tuple((least, most) for least, most in limits), schedule)
    extents = ", ".join(map(str, part.extents))
    raise ScheduleError(
        f"a case of {part.name!r} must be a pair of ranges and a Schedule, with a (least, most) for each of its "
        f"extents [{extents}], not {case!r}"
    )


def _is_range(limits: object) -> bool:
    match limits:
        case (int(least), int() | None as most):
            return 0 <= least <= MAX_SIZE and (most is None or 0 <= most <= MAX_SIZE)
    return False


def _replayed(schedule: Schedule, part: Part) -> Schedule:
    return schedule if schedule.arguments else Schedule.replay(part.dag.outputs, schedule.steps)


def _identity(part: Part) -> object:
    return part.dag.structural_hash, part.constants, part.runs_once, part.template is None


def _variant(part: Part, schedule: Schedule) -> Dag | None:
    if not schedule.arguments:
        return None
    variant = sized_like(Dag(schedule.arguments), part.dag)
    if _signature(variant) != _signature(part.dag):
        raise ScheduleError(f"the schedule of {part.name!r} brings a definition with other arguments")
    return variant


def _signature(dag: Dag) -> list[object]:
    return [(tensor.shape, tensor.dtype, tensor in dag.inputs) for tensor in dag.arguments]


def _heading(part: Part) -> str:
    return f"{part.name!r}, " + ("when the kernel is built" if part.runs_once else f"{part.count}x")


def _assignment(name: str, numbers: Sequence[int]) -> list[str]:
    return textwrap.wrap(f"{name} = {list(numbers)}", 112, subsequent_indent="    ")
