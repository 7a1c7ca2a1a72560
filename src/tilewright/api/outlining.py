"""`tw.lower` and `tw.partition`, which show or arrange a computation without compiling it."""

from collections.abc import Collection, Iterable

from tilewright.api.builder import Builder, Path, Wanted, compiling
from tilewright.api.building import Computation, check_placeholders
from tilewright.api.definition import Definition, positions_in
from tilewright.errors import CallError, ScheduleError
from tilewright.frontend import Model
from tilewright.graph.layout.stages import Wish, checked_wish, resolve_layouts
from tilewright.ir import Tensor
from tilewright.ir.expr import is_open
from tilewright.ir.symbolic import Signature
from tilewright.machine import Target
from tilewright.program import Program, ProgramSchedule
from tilewright.program.choose import Defaults
from tilewright.target import resolve_target


@compiling("to lower the computation")
def lower(
    tensors: Computation,
    schedule: Wanted = "naive",
    *,
    db: Path | None = None,
    target: str | Target | None = None,
    threads: int | None = None,
    precision: str | None = None,
    constants: Collection[Tensor] = (),
    layouts: Wish = "auto",
) -> str:
    """The loops that a schedule makes of a computation, as text, before tails are peeled and loops unrolled.

    Nothing is compiled, so the target need not be present.

    :param tensors: A list of tensors or a model, as for `tw.build`.
    :param schedule: As for `tw.build`, but by default the plain loops.
    :param db: The file of records, which is read only if `schedule` is None.
    :param target: The machine to schedule for. By default it is this machine's CPU.
    :param threads: How many threads to schedule for.
    :param precision: As for `tw.build`.
    :param constants: The placeholders that would be constants. Their values are not needed.
    :param layouts: The order of the dimensions of the tensors between layers, as for `tw.build`.
    """
    builder = Builder.checked(resolve_target(target, threads, precision), None, db, schedule, layouts)
    return builder.loops(*_outline(tensors, constants))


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

    :param tensors: A list of tensors or a model, as for `tw.build`.
    :param cuts: The stages whose results are stored between tasks, by their positions in `tw.Dag(tensors).ops`, or
        with `layouts` in the result's `program.dag.ops`. By default they are chosen as `tw.build` chooses them.
    :param constants: The placeholders that would be constants, or their positions in `tensors`.
    :param layouts: As for `tw.build`, but by default nothing is moved. "auto" cannot go with `cuts`.
    :param target: The machine that `layouts="auto"` chooses for.
    :return: A schedule that `tw.build` accepts, in which each task has its plain loops.
    """
    if not isinstance(cuts, Iterable | None):
        raise CallError(f"cuts must be a list of stages' positions, not {cuts!r}")
    definition, fixed = _outline(tensors, constants)
    dag = definition.dag
    if checked_wish(layouts) != "auto":
        return ProgramSchedule(Program(dag, fixed, cuts, resolve_layouts(dag, layouts)))
    if cuts is not None:
        raise ScheduleError("cuts depend on the layouts, so they cannot go with layouts='auto'")
    return ProgramSchedule(Defaults(resolve_target(target)).program(dag, fixed))


def _outline(tensors: Computation, constants: Collection[Tensor | int]) -> tuple[Definition, frozenset[int]]:
    """The definition and the positions of its constants, for those who do not need their values."""
    if isinstance(constants, Tensor) or not isinstance(constants, Iterable | None):
        raise CallError(f"constants must be a list of placeholders, not {constants!r}")
    if isinstance(tensors, Model):
        formulas = tensors.formulas()
        signature, definition = Signature(formulas.tensors), Definition.of_formulas(formulas)
    else:
        signature = Signature(tensors)
        definition = Definition.of_signature(signature)
    by_position = dict(enumerate(signature.arguments))
    named = [by_position.get(entry, entry) if isinstance(entry, int) else entry for entry in constants or ()]
    # Only its values could say how large a constant of open sizes is.
    fixed = [tensor for tensor in check_placeholders(named, signature.dag) if not any(map(is_open, tensor.shape))]
    own = {definition.copies.get(tensor, tensor) for tensor in fixed}
    return definition, positions_in(definition.dag, {*own, *definition.constants})
