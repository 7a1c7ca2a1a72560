"""Which tensors are used whole, whatever the data."""

from collections.abc import Iterable, Sequence

from tilewright.ir import dtype as dt
from tilewright.ir import index
from tilewright.ir.expr import TRUE, ZERO, Expr, Op
from tilewright.ir.tensor import ComputeOp, Operation, Tensor
from tilewright.ir.update import UpdateOp
from tilewright.ir.walk import postorder


def used_whole(ops: Sequence[Operation], known: Iterable[Tensor]) -> set[Tensor]:
    """`known`, and some tensors of which every element surely goes into those."""
    used = set(known)
    for op in reversed(ops):
        if used.issuperset(op.outputs):
            overwrites_base = isinstance(op, UpdateOp) and op.base is not None and not op.combine
            for formula in op.formulas[1:] if overwrites_base else op.formulas:
                used.update(load.value for load in _sure_reads(formula) if _covers(formula, load))
    return used


def _sure_reads(op: ComputeOp) -> list[Expr]:
    def always_counts(node: Expr) -> bool:
        return node.reads_data and node.op is not Op.SELECT and (node.dtype != dt.BOOL or node.op is Op.LOAD)

    runs = all(axis.extent.is_const and axis.extent.value for axis in (*op.axis, *op.reduce_axis))
    nodes = postorder(op.body if runs and op.where is TRUE else (), always_counts)
    return [node for node in nodes if node.op is Op.LOAD]


def _covers(op: ComputeOp, load: Expr) -> bool:
    """Whether the read's offset counts through all of its tensor, in any order of digits."""
    extents = {axis.var: axis.extent.value for axis in (*op.axis, *op.reduce_axis) if axis.begin is ZERO}
    offset = ZERO
    for subscript, size in zip(load.args, load.value.shape, strict=True):
        offset = index.linear([(offset, size), (subscript, 1)])
    digits, start = index.terms_of(offset)
    covered = 1
    for digit in sorted(digits, key=digits.__getitem__):
        if digit not in extents or (digits[digit] != covered and extents[digit] > 1):
            return False
        covered *= extents[digit]
    return not start and bool(covered == load.value.size)
