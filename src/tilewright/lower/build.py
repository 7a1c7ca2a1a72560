"""A schedule's plain loop IR: guards explicit, nothing peeled or unrolled yet."""

from collections.abc import Collection

from tilewright.ir import FALSE, Dag, Tensor
from tilewright.ir.facts import Facts
from tilewright.ir.walk import reads
from tilewright.lower.loops import Allocate, Block, Buffer, Function, Role, accessed
from tilewright.lower.lowering import Lowering
from tilewright.lower.statements import Builder
from tilewright.lower.storage import Storage, plain_storage
from tilewright.schedule import Schedule
from tilewright.schedule.safeguards import safeguarded


def build_loops(dag: Dag, schedule: Schedule, lowering: Lowering, constants: Collection[Tensor] = ()) -> Function:
    """The parameters are the DAG's arguments, then a prepared buffer for each result of `setup` that a call reads."""
    storages = {tensor: plain_storage(tensor, dag.name_of(tensor)) for tensor in dag.arguments}
    roles: dict[Tensor, Role] = dict.fromkeys(dag.inputs, "input")
    roles.update(dict.fromkeys(constants, "constant"))
    parameters: list[tuple[Buffer, Role]] = [
        (storages[tensor].buffer, roles.get(tensor, "output")) for tensor in dag.arguments
    ]

    guarded_schedule, is_wild = safeguarded(schedule, lowering)
    tests = [load.value for load in reads([is_wild])]
    builder, setup, body = _build(guarded_schedule, [*dag.outputs, *tests], constants, dict(storages), lowering)
    if is_wild is not FALSE:
        _, once, again = _build(lowering.plain_way(schedule), dag.outputs, (), dict(storages), lowering)
        body += lowering.only_if(builder.lower(is_wild, Facts()), once + again)

    used = set(accessed(body)) if setup else set()
    prepared = [stmt for stmt in setup if isinstance(stmt, Allocate) and stmt.buffer in used]
    parameters += [(stmt.buffer, "prepared") for stmt in prepared]
    return Function(tuple(parameters), tuple(stmt for stmt in setup if stmt not in prepared), body)


def _build(
    schedule: Schedule,
    outputs: Collection[Tensor],
    constants: Collection[Tensor],
    storages: dict[Tensor, Storage],
    lowering: Lowering,
) -> tuple[Builder, Block, Block]:
    """What runs once, and what runs at each call."""
    plan = lowering.plan(schedule, outputs, constants)
    builder = lowering.builder(plan, storages, lowering.target)
    blocks = {nest: builder.produce(nest, Facts()) for nest in plan.roots}
    setup = tuple(stmt for nest in plan.roots if nest in plan.once for stmt in blocks[nest])
    return builder, setup, tuple(stmt for nest in plan.roots if nest not in plan.once for stmt in blocks[nest])
