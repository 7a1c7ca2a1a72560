"""`tw.build`, `tw.lower` and `tw.partition`. None of them measures anything or writes a file."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from tilewright.api.definition import Definition, check_placeholders, checked_constants
from tilewright.api.preference import current_preference
from tilewright.api.specializing import ModelKernel, Symbolic, SymbolicKernel
from tilewright.compiler import plain_loops
from tilewright.errors import CallError, ScheduleError, needing_memory
from tilewright.forking import delaying_forks
from tilewright.frontend import Model
from tilewright.graph.layout.stages import Wish, checked_wish, resolve_layouts
from tilewright.ir import Dag, Expr, Tensor
from tilewright.ir.symbolic import Signature
from tilewright.lower import format_function
from tilewright.machine import Target
from tilewright.program import Program, ProgramSchedule
from tilewright.program.choose import Chooser, Preference, default_program, schedule_program
from tilewright.program.link import link
from tilewright.records import Database
from tilewright.runtime import Kernel
from tilewright.schedule import Schedule
from tilewright.target import resolve_target

Computation = Sequence[Tensor | Expr] | Model
Wanted = Schedule | ProgramSchedule | Literal["naive", "default"] | None
Path = str | os.PathLike[str]


@needing_memory("to build the kernel")
@delaying_forks()
def build(
    tensors: Computation,
    schedule: Wanted = None,
    *,
    db: Path | None = None,
    target: str | Target | None = None,
    threads: int | None = None,
    constants: Mapping[Tensor, Any] | None = None,
    layouts: Wish = "auto",
) -> Any:
    """Compile a list of tensors or a model to a kernel: `kernel(*inputs, out=None)` or `kernel.run({name: input})`.

    With no `schedule`, each task takes its best record for this machine in `db`, and else its default schedule.
    A placeholder named in `constants` is no longer an argument, and may be repacked now.
    If some sizes are symbolic, code is made at the first call with each shape.
    `layouts` is "auto", or for all nodes "defined", "channels_first" or "channels_last", or a dict by node.
    """
    builder = Builder(_checked(schedule, layouts), Database(db).path, resolve_target(target, threads), layouts)
    if isinstance(tensors, Model):
        refuse_constants(constants)
        if not tensors.is_concrete:
            return builder.model_kernel(tensors)
        return builder.taking_optional_inputs(builder.kernel(Definition.of_graph(tensors.specialize())), tensors)
    signature = Signature(tensors)
    fixed = checked_constants(constants, signature.dag)
    if signature.is_symbolic:
        return builder.symbolic_kernel(Symbolic(signature, fixed))
    return builder.kernel(Definition.of_dag(signature.dag, fixed))


@needing_memory("to lower the computation")
@delaying_forks()
def lower(
    tensors: Computation,
    schedule: Wanted = "naive",
    *,
    db: Path | None = None,
    target: str | Target | None = None,
    threads: int | None = None,
    constants: Collection[Tensor] = (),
    layouts: Wish = "auto",
) -> str:
    """The loop nest as text, before tails are peeled and loops unrolled. `schedule` means what it does to `build`."""
    builder = Builder(_checked(schedule, layouts), Database(db).path, resolve_target(target, threads), layouts)
    dag, fixed = _outline(tensors, constants)
    if dag.sizes and not (isinstance(schedule, Schedule) or schedule == "naive"):
        raise ScheduleError("an automatic schedule needs fixed sizes; lower these tensors with 'naive' or a Schedule")
    plan = builder.schedule(dag, fixed)
    scheduled = plan.scheduled_tasks(builder.target)
    functions = [plain_loops(task, steps) for task, steps in scheduled]
    return format_function(link(plan.program, functions) if plan.cuts else functions[0])


@needing_memory("to cut the computation into tasks")
@delaying_forks()
def partition(
    tensors: Computation,
    *,
    cuts: Iterable[int] | None = None,
    constants: Collection[Tensor | int] = (),
    layouts: Wish = "defined",
    target: str | Target | None = None,
) -> ProgramSchedule:
    """The tasks that a computation is cut into, each with its plain schedule, to be inspected or scheduled by hand.

    `cuts` are positions in `tw.Dag(tensors).ops`, or with `layouts` in the `ops` of the result's `program.dag`.
    `constants` are placeholders, or their positions in `tensors`. `layouts="auto"` chooses them for `target`.
    """
    if not isinstance(cuts, Iterable | None):
        raise CallError(f"cuts must be a list of stages' positions, not {cuts!r}")
    dag, fixed = _outline(tensors, constants)
    if dag.sizes:
        raise CallError(f"only fixed sizes can be cut into tasks, and {dag.sizes[0].name!r} is symbolic")
    if checked_wish(layouts) != "auto":
        return ProgramSchedule(Program(dag, fixed, cuts, resolve_layouts(dag, layouts)))
    if cuts is not None:
        raise ScheduleError("cuts depend on the layouts, so they cannot go with layouts='auto'")
    return ProgramSchedule(default_program(dag, fixed, resolve_target(target)))


@dataclass(frozen=True)
class Builder:
    wanted: Wanted
    db: Path
    target: Target
    layouts: Wish = "auto"
    preference: Preference = field(default_factory=current_preference)

    @needing_memory("to build the kernel")
    @delaying_forks()
    def kernel(self, definition: Definition, from_nearest: bool = False) -> Kernel:
        return definition.kernel(self.schedule(definition.dag, definition.constants, from_nearest), self.target)

    def schedule(self, dag: Dag, constants: Collection[int], from_nearest: bool = False) -> ProgramSchedule:
        """The user's own schedule is copied, so that they are free to change it afterwards."""
        if isinstance(self.wanted, ProgramSchedule):
            return self.wanted.carried_to(dag, constants)
        if isinstance(self.wanted, Schedule):
            return ProgramSchedule(Program(dag, constants, ()), [_copy(self.wanted)])
        if self.wanted is None:
            with Database(self.db) as db:
                chooser = Chooser(self.target, db, self.preference)
                return chooser.schedules(chooser.program(dag, constants, self.layouts), from_nearest)
        if self.wanted == "naive":
            cuts = () if dag.sizes else None
            return ProgramSchedule(Program(dag, constants, cuts, resolve_layouts(dag, self.layouts)))
        return schedule_program(default_program(dag, constants, self.target, self.layouts), self.target)

    def model_kernel(self, model: Model) -> ModelKernel:
        return ModelKernel(model, lambda graph: self.kernel(Definition.of_graph(graph), from_nearest=True))

    def taking_optional_inputs(self, kernel: Kernel, model: Model) -> Kernel:
        """`kernel` has the model's initializers built in, so a call that replaces one goes to other code."""
        if model.optional_inputs:
            by_hand = isinstance(self.wanted, Schedule | ProgramSchedule)  # It fits only the graph it was made for.
            kernel.optional_inputs = frozenset(entry.name for entry in model.optional_inputs)
            kernel.run_with_optional = (replace(self, wanted=None) if by_hand else self).model_kernel(model).run
        return kernel

    def symbolic_kernel(self, symbolic: Symbolic) -> SymbolicKernel:
        if isinstance(self.wanted, ProgramSchedule):
            raise ScheduleError("a program's schedule is for fixed sizes, and these tensors have symbolic ones")
        by_hand = _copy(self.wanted) if isinstance(self.wanted, Schedule) else None

        def at(sizes: Mapping[Expr, int]) -> Kernel:
            definition, schedule = symbolic.at(sizes, by_hand)
            return replace(self, wanted=schedule or self.wanted).kernel(definition, from_nearest=True)

        listings = {"dag": symbolic.signature.dag.__str__}
        if by_hand:
            loops = lower(symbolic.signature.arguments, by_hand, target=self.target, constants=symbolic.constants)
            listings |= {"loops": lambda: loops, "schedule": by_hand.to_python}
        return SymbolicKernel(symbolic, at, listings)


def _copy(schedule: Schedule) -> Schedule:
    copy = Schedule.replay(schedule.outputs, schedule.steps)
    copy.arguments = schedule.arguments
    return copy


def refuse_constants(constants: object) -> None:
    if constants:
        raise CallError("constants= is for lists of tensors; a model's constants are its initializers")


def _checked(schedule: Any, layouts: object) -> Wanted:
    named = isinstance(schedule, str) and schedule in ("naive", "default")
    if not (named or isinstance(schedule, Schedule | ProgramSchedule | None)):
        raise ScheduleError(f"schedule must be None, 'naive', 'default' or a Schedule, not {schedule!r}")
    if checked_wish(layouts) != "auto" and isinstance(schedule, Schedule | ProgramSchedule):
        raise ScheduleError("a schedule brings its own layouts; give layouts= to tw.partition, or leave it out")
    wanted: Wanted = schedule
    return wanted


def _outline(tensors: Computation, constants: Collection[Tensor | int]) -> tuple[Dag, frozenset[int]]:
    """The DAG and the positions of its constants, whose values are not needed."""
    if isinstance(constants, Tensor) or not isinstance(constants, Iterable | None):
        raise CallError(f"constants must be a list of placeholders, not {constants!r}")
    if isinstance(tensors, Model):
        graph = tensors.specialize()
        dag, constants = Dag(graph.tensors), [*(constants or ()), *graph.constants]
    else:
        dag = Signature(tensors).dag
    by_position = dict(enumerate(dag.arguments))
    named = [by_position.get(entry, entry) if isinstance(entry, int) else entry for entry in constants or ()]
    check_placeholders(named, dag)
    fixed = set(named)
    return dag, frozenset(position for position, tensor in by_position.items() if tensor in fixed)
