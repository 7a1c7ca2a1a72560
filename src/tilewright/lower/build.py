"""A schedule's plain loop IR: guards explicit, nothing peeled or unrolled yet."""

from collections.abc import Collection

from tilewright.ir import Dag, Tensor
from tilewright.ir.facts import Facts
from tilewright.lower.attempts import attempted_nests
from tilewright.lower.gpu.reduction import build_gpu_reduction
from tilewright.lower.loops import Allocate, Block, Buffer, Function, Role, accessed
from tilewright.lower.plan import plan_schedule
from tilewright.lower.reduction import build_reduction
from tilewright.lower.statements import Builder
from tilewright.lower.storage import plain_storage
from tilewright.schedule import Schedule
from tilewright.schedule.safeguards import safeguarded
from tilewright.target import Target


def build_loops(dag: Dag, schedule: Schedule, target: Target, constants: Collection[Tensor] = ()) -> Function:
    """The parameters are the DAG's arguments, then a prepared buffer for each result of `setup` that a call reads."""
    schedule = safeguarded(schedule, target)
    plan = plan_schedule(schedule, dag.outputs, constants, target.vector_bytes, bool(target.device))
    storages = {tensor: plain_storage(tensor, dag.name_of(tensor)) for tensor in dag.arguments}
    roles: dict[Tensor, Role] = dict.fromkeys(dag.inputs, "input")
    roles.update(dict.fromkeys(constants, "constant"))
    parameters: list[tuple[Buffer, Role]] = [(storages[t].buffer, roles.get(t, "output")) for t in dag.arguments]

    attempted = attempted_nests([nest for nest in plan.roots if nest not in plan.once], target)
    reduce = build_gpu_reduction if target.device else build_reduction
    builder = Builder(storages, reduce, not target.device, attempted, plan.overwritten)
    blocks = {nest: builder.produce(nest, Facts()) for nest in plan.roots}
    setup: Block = tuple(stmt for nest in plan.roots if nest in plan.once for stmt in blocks[nest])
    body: Block = tuple(stmt for nest in plan.roots if nest not in plan.once for stmt in blocks[nest])

    used = set(accessed(body)) if setup else set()
    prepared = [stmt for stmt in setup if isinstance(stmt, Allocate) and stmt.buffer in used]
    parameters += [(stmt.buffer, "prepared") for stmt in prepared]
    return Function(tuple(parameters), tuple(stmt for stmt in setup if stmt not in prepared), body)
