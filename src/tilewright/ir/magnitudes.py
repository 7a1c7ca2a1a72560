"""The sizes for which a definition's index arithmetic fits in 64 bits, as the simplifier assumes that it does."""

import math
from collections.abc import Iterable, Mapping
from functools import reduce

from tilewright.ir import dtype as dt
from tilewright.ir import index
from tilewright.ir.dag import Dag
from tilewright.ir.expr import Expr, Op, const, is_size
from tilewright.ir.sizes import MAX_SIZE, Requirement
from tilewright.ir.tensor import Axis, ComputeOp
from tilewright.ir.walk import Substitution, postorder

_LARGEST = 2**61  # It leaves room for the sums that lowering adds.


def magnitude_limits(dag: Dag) -> list[Requirement]:
    """One for each sum or product that could overflow at sizes which a call may have."""
    at_most = Substitution({size: const(MAX_SIZE) for size in dag.sizes if size.dtype == dt.INDEX})
    found: dict[Expr, str] = {}
    for op in dag.ops:
        for formula in op.formulas if op.sizes else ():
            for node, magnitude in _magnitudes(formula).items():
                if node.op in (Op.LINEAR, Op.MUL) and magnitude.vars and at_most(magnitude).lo > _LARGEST:
                    reason = f"`{node}` in {dag.name_of(op)!r} could overflow 64 bits"
                    found.setdefault(index.less_equal(magnitude, _LARGEST), reason)
    return [Requirement(*each) for each in found.items()]


def _magnitudes(op: ComputeOp) -> dict[Expr, Expr]:
    """For each index that sizes leave unbounded, an expression of sizes that its absolute value never exceeds."""
    axes = {axis.var: axis for axis in (*op.axis, *op.reduce_axis)}
    folding = (*op.reducer.combined, *op.reducer.identity) if op.reducer else ()
    found: dict[Expr, Expr] = {}
    for node in postorder([*(axis.extent for axis in op.axis), *op.expressions, *folding]):
        if node.dtype == dt.INDEX and node.hi - node.lo == math.inf:
            found[node] = _magnitude(node, axes, found)
    return found


def _magnitude(node: Expr, axes: Mapping[Expr, Axis], known: Mapping[Expr, Expr]) -> Expr:
    def of(values: Iterable[Expr]) -> list[Expr]:
        return [known[value] if value in known else const(int(max(-value.lo, value.hi))) for value in values]

    if is_size(node):
        return index.maximum(node, index.mul(node, -1))
    if node in axes:
        return index.add(*of([axes[node].begin, axes[node].extent]))
    if node.op is Op.LINEAR:
        return index.linear(zip(of(node.args), map(abs, node.value[0]), strict=True), abs(node.value[1]))
    if node.op is Op.MUL:
        return index.mul(*of(node.args))
    operands = {Op.FLOORDIV: node.args[:1], Op.FLOORMOD: node.args[1:], Op.SELECT: node.args[1:]}
    return reduce(index.maximum, of(operands.get(node.op, node.args)))
