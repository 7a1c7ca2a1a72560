"""The loops of an update: a nest for each patch, which writes straight into the result."""

import math
from collections.abc import Callable
from dataclasses import replace

from tilewright.ir import (
    TRUE,
    ComputeOp,
    Expr,
    Op,
    PlaceholderOp,
    Tensor,
    arith,
    conjuncts,
    const,
    index,
    is_open,
    within,
)
from tilewright.ir.update import UpdateOp, free_axes, may_pile_up
from tilewright.lower.nests import Nest, plan_nest
from tilewright.lower.regions import whole
from tilewright.schedule import Formulas, Schedule, Stage

#: Chooses the loops of one write, given the positions of those whose steps write different elements.
ArrangeWrite = Callable[[Stage, ComputeOp, list[int]], None]


def plan_update(schedule: Schedule, stage: Stage, formulas: Formulas, vector_bytes: int, arrange: ArrangeWrite) -> Nest:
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
        if all(axis.extent.is_const or is_open(axis.extent) for axis in write.axis):
            arrange(part, write, positions)
        nest = plan_nest(part, whole(write.output().shape), (), formulas, vector_bytes)
        value, element = nest.values
        guards = (*nest.guards, *conjuncts(*map(_has_room, element.args, op.shape)))
        return replace(
            nest, values=(value,), guards=guards, tensors=op.outputs, region=result.region, subscripts=element.args
        )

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


def _has_room(subscript: Expr, size: index.Index) -> Expr:
    """A clamp keeps a write inside a fixed size. An open one may be zero."""
    if not is_open(size):
        return TRUE
    return index.less(0, size) if subscript.reads_data else within(subscript, size)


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
