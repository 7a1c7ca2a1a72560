"""A schedule's plain loop IR: guards explicit, nothing peeled or unrolled yet."""

from collections.abc import Collection

from tilewright.devices.cpu.passes.attempts import attempted_nests
from tilewright.devices.gpu.passes.reduction import build_gpu_reduction
from tilewright.ir import FALSE, Dag, Expr, Tensor
from tilewright.ir.facts import Facts
from tilewright.ir.walk import reads
from tilewright.lower.loops import Allocate, Block, Buffer, Function, Role, Stmt, Store, accessed, guarded, map_blocks
from tilewright.lower.plan import plan_schedule
from tilewright.lower.reduction import build_reduction
from tilewright.lower.statements import Builder
from tilewright.lower.storage import Storage, plain_storage
from tilewright.machine import Target
from tilewright.schedule import Schedule
from tilewright.schedule.safeguards import plain_way, safeguarded


def build_loops(dag: Dag, schedule: Schedule, target: Target, constants: Collection[Tensor] = ()) -> Function:
    """The parameters are the DAG's arguments, then a prepared buffer for each result of `setup` that a call reads."""
    storages = {tensor: plain_storage(tensor, dag.name_of(tensor)) for tensor in dag.arguments}
    roles: dict[Tensor, Role] = dict.fromkeys(dag.inputs, "input")
    roles.update(dict.fromkeys(constants, "constant"))
    parameters: list[tuple[Buffer, Role]] = [(storages[t].buffer, roles.get(t, "output")) for t in dag.arguments]

    guarded_schedule, is_wild = safeguarded(schedule, target)
    tests = [load.value for load in reads([is_wild])]
    builder, setup, body = _build(guarded_schedule, [*dag.outputs, *tests], constants, dict(storages), target)
    if is_wild is not FALSE:
        _, once, again = _build(plain_way(schedule, target), dag.outputs, (), dict(storages), target)
        body += _only_if(builder.lower(is_wild, Facts()), once + again, target)

    used = set(accessed(body)) if setup else set()
    prepared = [stmt for stmt in setup if isinstance(stmt, Allocate) and stmt.buffer in used]
    parameters += [(stmt.buffer, "prepared") for stmt in prepared]
    return Function(tuple(parameters), tuple(stmt for stmt in setup if stmt not in prepared), body)


def _build(
    schedule: Schedule,
    outputs: Collection[Tensor],
    constants: Collection[Tensor],
    storages: dict[Tensor, Storage],
    target: Target,
) -> tuple[Builder, Block, Block]:
    """What runs once, and what runs at each call."""
    plan = plan_schedule(schedule, outputs, constants, target.vector_bytes, bool(target.device))
    attempted = attempted_nests([nest for nest in plan.roots if nest not in plan.once], target)
    reduce = build_gpu_reduction if target.device else build_reduction
    builder = Builder(storages, reduce, not target.device, attempted, plan.overwritten)
    blocks = {nest: builder.produce(nest, Facts()) for nest in plan.roots}
    setup = tuple(stmt for nest in plan.roots if nest in plan.once for stmt in blocks[nest])
    return builder, setup, tuple(stmt for nest in plan.roots if nest not in plan.once for stmt in blocks[nest])


def _only_if(condition: Expr, block: Block, target: Target) -> Block:
    """A GPU's launches are decided before any data is seen, so there the test goes inside them."""
    if not target.device:
        return guarded(condition, block)
    result: list[Stmt] = []
    for stmt in block:
        if isinstance(stmt, Store):
            result += guarded(condition, (stmt,))
        else:
            result.append(map_blocks(stmt, lambda body: _only_if(condition, body, target)))
    return tuple(result)
