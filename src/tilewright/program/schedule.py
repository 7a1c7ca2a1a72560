"""A program's schedule: its layouts, its cuts, and a schedule for each distinct task."""

import textwrap
from collections.abc import Iterable, Sequence

from tilewright import display
from tilewright.errors import ScheduleError
from tilewright.graph.layout.stages import configurable_nodes
from tilewright.graph.layout.stored import Order
from tilewright.ir import Dag
from tilewright.machine import Target
from tilewright.program.program import Part, Program
from tilewright.schedule import Schedule
from tilewright.schedule.python_text import schedule_statements, variant_statements
from tilewright.task import Task


class ProgramSchedule:
    """The schedule of a computation that is cut into tasks: its layouts, its cuts, and a `Schedule` for each task.

    `tw.partition` and `tw.tune` give one, and `tw.build` takes it. `schedules[n]` is an ordinary schedule over
    `tasks[n].dag`, which can be changed or replaced.
    """

    def __init__(self, program: Program, schedules: Iterable[Schedule] | None = None) -> None:
        self.program = program
        self.schedules = list(schedules or (Schedule(part.dag.outputs) for part in program.parts))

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

    def simplest(self) -> "Schedule | ProgramSchedule":
        """The one task's schedule if the DAG is neither cut nor laid out anew."""
        return self if self.cuts or self.program.layouts else self.schedules[0]

    def scheduled_tasks(self, target: Target) -> list[tuple[Task, Schedule]]:
        """What to compile for each part. A schedule may bring its own definition, as a template's may."""
        return [(Task(_variant(part, each) or part.dag, target, part.constants), each) for part, each in self._by_task]

    def carried_to(self, dag: Dag, constants: Iterable[int]) -> "ProgramSchedule":
        """The same layouts, cuts and steps for an equal DAG, whose constants may be others."""
        if dag is not self.program.source and dag.structural_hash != self.program.source.structural_hash:
            raise ScheduleError("the schedule was made for another computation, or for other sizes")
        program = Program(dag, constants, self.cuts, self.program.layouts)
        known: dict[object, Schedule] = {}
        for part, schedule in self._by_task:
            known[part.dag.structural_hash] = known[_identity(part)] = schedule
        schedules = []
        for part in program.parts:
            # Other constants can turn a reshape that shared its source's memory into a task of its own.
            old = known.get(_identity(part)) or known.get(part.dag.structural_hash) or Schedule(part.dag.outputs)
            schedules.append(old if old.arguments else Schedule.replay(part.dag.outputs, old.steps))
        return ProgramSchedule(program, schedules)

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
        return "def schedule(tensors):\n" + textwrap.indent("\n".join([*lines, "return program\n"]), "    ")

    def __str__(self) -> str:
        numbers = {part: f"{number} " for number, part in enumerate(self.program.tunable, 1)}
        return "\n".join(
            f"task {numbers.get(part, '')}{_heading(part)}:\n{textwrap.indent(str(schedule), '  ')}"
            for part, schedule in self._by_task
        )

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


def _identity(part: Part) -> object:
    return part.dag.structural_hash, part.constants, part.runs_once, part.template is None


def _variant(part: Part, schedule: Schedule) -> Dag | None:
    if not schedule.arguments:
        return None
    variant = Dag(schedule.arguments)
    if _signature(variant) != _signature(part.dag):
        raise ScheduleError(f"the schedule of {part.name!r} brings a definition with other arguments")
    return variant


def _signature(dag: Dag) -> list[object]:
    return [(tensor.shape, tensor.dtype, tensor in dag.inputs) for tensor in dag.arguments]


def _heading(part: Part) -> str:
    return f"{part.name!r}, " + ("when the kernel is built" if part.runs_once else f"{part.count}x")


def _assignment(name: str, numbers: Sequence[int]) -> list[str]:
    return textwrap.wrap(f"{name} = {list(numbers)}", 112, subsequent_indent="    ")
