"""Bounds of an integer that data decides, as a formula's own clipping or wrapping limits it."""

from tilewright.ir.expr import Expr, Op
from tilewright.ir.promotion import fits
from tilewright.ir.tensor import ComputeOp
from tilewright.ir.walk import postorder

Interval = tuple[float, float]


def interval(value: Expr, stages: int = 2) -> Interval:
    """Inclusive bounds, found by looking through at most so many stages."""
    known: dict[Expr, Interval] = {}
    for node in postorder([value], lambda node: not node.dtype.is_float):
        low, high = _of_node(node, [known.get(arg, (arg.lo, arg.hi)) for arg in node.args], stages)
        may_wrap = not (fits(low, node.dtype) and fits(high, node.dtype))
        known[node] = (node.lo, node.hi) if may_wrap else (max(low, node.lo), min(high, node.hi))
    return known.get(value, (value.lo, value.hi))


def _of_node(node: Expr, args: list[Interval], stages: int) -> Interval:
    if node.op is Op.CAST and not node.args[0].dtype.is_float:
        return args[0]
    if node.op in (Op.MIN, Op.MAX):
        pick = min if node.op is Op.MIN else max
        return pick(low for low, _ in args), pick(high for _, high in args)
    if node.op is Op.FLOORMOD and args[1][0] > 0:
        return 0, args[1][1] - 1
    if node.op is Op.FLOORDIV and args[0][0] >= 0 and args[1][0] > 0:
        return 0, args[0][1] // args[1][0]
    if node.op is Op.LOAD and stages and isinstance(op := node.value.op, ComputeOp) and not op.reducer:
        return interval(op.body[node.value.value_index], stages - 1)
    return node.lo, node.hi
