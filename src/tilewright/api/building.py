"""`tw.build`, `tw.lower` and `tw.partition`. None of them measures anything or writes a file."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from tilewright.api.builder import Builder, Path, Wanted, compiling
from tilewright.api.definition import Definition, positions_in
from tilewright.api.specializing import ModelKernel, Symbolic, SymbolicKernel, accept_optional_inputs
from tilewright.errors import CallError, ScheduleError
from tilewright.frontend import Model
from tilewright.graph.layout.stages import Wish, checked_wish, resolve_layouts
from tilewright.ir import Dag, Expr, Tensor
from tilewright.ir.symbolic import Signature
from tilewright.machine import Target
from tilewright.program import Program, ProgramSchedule
from tilewright.program.choose import default_program
from tilewright.schedule import Schedule
from tilewright.target import resolve_target
from tilewright.task import Task

Computation = Sequence[Tensor | Expr] | Model
#: A computation together with its constants.
Defined = Definition | Symbolic | Model


@compiling()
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
    """Compile a computation to native code. Nothing is measured, and no file is written.

    ::

        kernel = tw.build([a, b, c])
        z = kernel(x, y)

    :param tensors: A model from `tw.load_onnx`, or a list of tensors. The list's placeholders are the inputs, in
        order, and its other tensors the outputs. A `te.var` in it is a number that each call passes.
    :param schedule: How the loops are arranged. With None, each task takes its best record for this machine, and
        else its default schedule. "default" ignores the records, and "naive" is the definition's plain serial loops.
        A `Schedule` or a `ProgramSchedule` is used as it stands now: changing it later does not change the kernel.
    :param db: The file of records. By default it is `$TILEWRIGHT_DB`, and else one in the user's data folder.
    :param target: What to compile for, such as "llvm", "cuda" or a `Target`. By default it is this machine's CPU.
    :param threads: How many threads the kernel uses on a CPU. By default, one for each core that the process may use.
    :param constants: Arrays for some of the placeholders, as in `{b: y}`. These are no longer arguments: they are
        copied or repacked once, now. Records depend on which they are, so give `tw.tune` the same ones.
        A model's constants are its initializers.
    :param layouts: The order of the dimensions of the tensors between layers. "auto" chooses by estimated time.
        "defined", "channels_first" or "channels_last" applies to all nodes. A dict gives some nodes, by name,
        one of those three or an order of their dimensions.
    :return: A `Kernel`. If some sizes are not fixed, an object that is called like one, and compiles at the first
        call with each shape. Its `specialize(*inputs)` gives the `Kernel` for one shape.
    """
    builder = Builder.checked(target, threads, db, schedule, layouts)
    return kernel_of(define(tensors, constants), builder)


@compiling("to lower the computation")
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
    """The loops that a schedule makes of a computation, as text, before tails are peeled and loops unrolled.

    Nothing is compiled, so the target need not be present.

    :param tensors: A list of tensors or a model, as for `tw.build`.
    :param schedule: As for `tw.build`, but by default the plain loops. Symbolic sizes need "naive" or a `Schedule`.
    :param db: The file of records, which is read only if `schedule` is None.
    :param target: The machine to schedule for. By default it is this machine's CPU.
    :param threads: How many threads to schedule for.
    :param constants: The placeholders that would be constants. Their values are not needed.
    :param layouts: The order of the dimensions of the tensors between layers, as for `tw.build`.
    """
    builder = Builder.checked(target, threads, db, schedule, layouts)
    dag, fixed = _outline(tensors, constants)
    if dag.sizes and not (isinstance(schedule, Schedule) or schedule == "naive"):
        raise ScheduleError("an automatic schedule needs fixed sizes; lower these tensors with 'naive' or a Schedule")
    return builder.loops(Task(dag, builder.target, fixed))


@compiling("to cut the computation into tasks")
def partition(
    tensors: Computation,
    *,
    cuts: Iterable[int] | None = None,
    constants: Collection[Tensor | int] = (),
    layouts: Wish = "defined",
    target: str | Target | None = None,
) -> ProgramSchedule:
    """Cut a computation into tasks, to read them or to schedule them by hand.

    :param tensors: A list of tensors or a model, with fixed sizes.
    :param cuts: The stages whose results are stored between tasks, by their positions in `tw.Dag(tensors).ops`, or
        with `layouts` in the result's `program.dag.ops`. By default they are chosen as `tw.build` chooses them.
    :param constants: The placeholders that would be constants, or their positions in `tensors`.
    :param layouts: As for `tw.build`, but by default nothing is moved. "auto" cannot go with `cuts`.
    :param target: The machine that `layouts="auto"` chooses for.
    :return: A schedule that `tw.build` accepts, in which each task has its plain loops.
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


def define(tensors: Computation, constants: object) -> Defined:
    """The door through which a user's constants come."""
    if isinstance(tensors, Model):
        if constants:
            raise CallError("constants= is for lists of tensors; a model's constants are its initializers")
        return tensors
    signature = Signature(tensors)
    if constants is None:
        constants = {}
    if not isinstance(constants, Mapping):
        raise CallError(f"constants must map placeholders to arrays, as in {{b: y}}, not be {type(constants).__name__}")
    _check_placeholders(constants, signature.dag)
    return Symbolic(signature, constants) if signature.is_symbolic else Definition.of_dag(signature.dag, constants)


def kernel_of(defined: Defined, builder: Builder) -> Any:
    if isinstance(defined, Definition):
        return builder.kernel(defined)
    if isinstance(defined, Symbolic):
        return SymbolicKernel(defined, builder)
    if not defined.is_concrete:
        return ModelKernel(defined, builder)
    kernel = builder.kernel(Definition.of_formulas(defined.specialize()))
    accept_optional_inputs(kernel, defined, builder)
    return kernel


def _outline(tensors: Computation, constants: Collection[Tensor | int]) -> tuple[Dag, frozenset[int]]:
    """The DAG and the positions of its constants, for those who do not need their values."""
    if isinstance(constants, Tensor) or not isinstance(constants, Iterable | None):
        raise CallError(f"constants must be a list of placeholders, not {constants!r}")
    if isinstance(tensors, Model):
        formulas = tensors.specialize()
        dag, constants = Dag(formulas.tensors), [*(constants or ()), *formulas.constants]
    else:
        dag = Signature(tensors).dag
    by_position = dict(enumerate(dag.arguments))
    placeholders = [by_position.get(entry, entry) if isinstance(entry, int) else entry for entry in constants or ()]
    _check_placeholders(placeholders, dag)
    return dag, positions_in(dag, set(placeholders))


def _check_placeholders(constants: Iterable[object], dag: Dag) -> None:
    inputs = set(dag.inputs)
    for tensor in constants:
        if not isinstance(tensor, Tensor) or tensor not in inputs:
            raise CallError(f"the constant {tensor!r} is not one of the placeholders in the list of tensors")
