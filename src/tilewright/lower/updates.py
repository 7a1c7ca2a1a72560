"""The loops of an update: a nest for each patch, which writes straight into the result."""

import math
from dataclasses import replace

from tilewright.ir import ComputeOp, Op, PlaceholderOp, Tensor, arith, const
from tilewright.ir.update import UpdateOp, free_axes, may_pile_up
from tilewright.lower.nests import Nest, plan_nest
from tilewright.lower.regions import whole
from tilewright.schedule import Schedule, Stage, loop_steps, steps
from tilewright.schedule.formulas import Formulas
from tilewright.schedule.state import StageState

_PARALLEL_ELEMENTS = 50_000  # Fewer do not pay for waking other threads.
_BLOCK_ELEMENTS = 4096
_GPU_THREADS = 128


def plan_update(schedule: Schedule, stage: Stage, formulas: Formulas, vector_bytes: int, on_gpu: bool) -> Nest:
    """Its prologue has the nests of `UpdateOp.formulas`. The loops are not the schedule's to choose."""
    op = stage.op
    assert isinstance(op, UpdateOp)
    result = Nest(stage, op.outputs, whole(op.shape), (), [])
    if 0 in op.shape:
        return result

    def plan_write(write: ComputeOp) -> Nest:
        part = Stage(schedule, stage.name, write)
        free = set(free_axes(write.axis, write.body[1].args))
        positions = [n for n, axis in enumerate(write.axis) if axis in free]
        if all(axis.extent.is_const for axis in write.axis):
            (_bind_threads if on_gpu else _vectorize)(part, write, positions)
        nest = plan_nest(part, whole(write.output().shape), (), formulas, vector_bytes)
        value, element = nest.values
        return replace(nest, tensors=op.outputs, region=result.region, subscripts=element.args, values=(value,))

    writes = [plan_write(write) for write in op.formulas]
    copies, patches = (writes[:1], writes[1:]) if op.base is not None else ([], writes)
    if op.combine is Op.ADD and op.dtype.is_float and any(map(may_pile_up, op.patches)):
        lost = PlaceholderOp(f"{stage.name}.lost", op.shape, op.dtype).output()
        clearing = replace(plan_write(op.formulas[0]), tensors=(lost,), values=(const(0, op.dtype),))
        patches = [clearing, *(_adding_with_carry(patch, lost) for patch in patches)]
    elif op.combine:
        patches = [_combining(patch, op.combine) for patch in patches]
    result.prologue += [*copies, *patches]
    return result


def _combining(patch: Nest, operator: Op) -> Nest:
    element = patch.tensors[0].load(patch.subscripts)
    return replace(patch, values=(arith.combine(operator, element, patch.values[0]),))


def _adding_with_carry(patch: Nest, lost: Tensor) -> Nest:
    """Values arrive in any order, so a long sum cannot go in blocks. What an addition rounds away joins the next."""
    total = patch.tensors[0].load(patch.subscripts)
    addend = patch.values[0] + lost.load(patch.subscripts)
    new_total = total + addend
    rounded_away = addend - (new_total - total)
    carried = arith.select(abs(rounded_away) < math.inf, rounded_away, const(0, lost.dtype))
    return replace(patch, tensors=(*patch.tensors, lost), values=(new_total, carried))


def _vectorize(stage: StageState, write: ComputeOp, free: list[int]) -> None:
    """Vectors along the last loop and threads across the first ones, as far as those are free."""
    extents = [axis.extent.value for axis in write.axis]
    last = max((n for n, extent in enumerate(extents) if extent > 1), default=None)
    if last is None:
        return
    leading = next((n for n in range(len(extents)) if n not in free), len(extents))
    shared_out = leading > 0 and math.prod(extents) >= _PARALLEL_ELEMENTS
    if last in free:
        loop_steps.mark(stage, steps.Mark(stage.number, last, "vectorize"))
        if shared_out and leading > last:
            loop_steps.split(stage, steps.Split(stage.number, last, _BLOCK_ELEMENTS))
            leading = last + 1
    if shared_out:
        loop_steps.fuse(stage, steps.Fuse(stage.number, 0, leading))
        loop_steps.mark(stage, steps.Mark(stage.number, 0, "parallel"))


def _bind_threads(stage: StageState, write: ComputeOp, free: list[int]) -> None:
    """A thread for each point of the free loops, which runs the others in order."""
    order = (*free, *(n for n in range(len(write.axis)) if n not in free))
    loop_steps.reorder(stage, steps.Reorder(stage.number, order))
    loop_steps.fuse(stage, steps.Fuse(stage.number, 0, len(free)))
    loop_steps.split(stage, steps.Split(stage.number, 0, _GPU_THREADS))
    loop_steps.mark(stage, steps.Mark(stage.number, 0, "blockIdx.x"))
    loop_steps.mark(stage, steps.Mark(stage.number, 1, "threadIdx.x"))
