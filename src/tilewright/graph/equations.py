"""What one condition on open sizes says about them."""

from tilewright.ir import FALSE, ONE, TRUE, ZERO, Expr, Op, const, index, postorder, substitute, variable
from tilewright.ir import dtype as dt
from tilewright.ir.expr import size_variable
from tilewright.ir.sizes import MAX_SIZE


def solution(condition: Expr) -> tuple[Expr, Expr] | None:
    """A size and its value, from an equation that is linear in it. The newest size is tried first."""
    if condition.op is not Op.EQ or condition.args[0].dtype != dt.INDEX:
        return None
    difference = index.sub(*condition.args)
    for size in sorted(condition.vars, key=lambda each: each.rank, reverse=True):
        rest = substitute(difference, {size: ZERO})
        slope = index.sub(substitute(difference, {size: ONE}), rest)
        is_linear = index.add(index.mul(slope, size), rest) is difference
        value = index.exact_quotient(index.mul(rest, -1), slope) if is_linear else None
        # That a product is zero says nothing of one factor.
        if value is not None and value.lo >= 0 and (value is not ZERO or slope.is_const):
            return size, value
    return None


def with_least(condition: Expr) -> tuple[Expr, Expr] | None:
    """A size and a new one with a higher least value, from a condition that rules out all below that."""
    if len(condition.vars) != 1:
        return None
    (size,) = condition.vars

    def rules_out(most: int) -> bool:
        return substitute(condition, {size: variable(size.name, bounds=(size.lo, most))}) is FALSE

    if substitute(condition, {size: const(size.lo)}) is not FALSE or rules_out(MAX_SIZE):
        return None
    low, high = size.lo, size.lo + 1
    while rules_out(high):
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if rules_out(middle) else (low, middle)
    return size, size_variable(size.name, least=high)


def without_clamping(condition: Expr) -> Expr | None:
    """An ordering under which an equation holds, as n <= 512 is for min(n, 512) == n."""
    for node in postorder([condition] if condition.op is Op.EQ else []):
        for kept, other in (node.args, node.args[::-1]) if node.op in (Op.MIN, Op.MAX) else ():
            if substitute(condition, {node: kept}) is TRUE:
                return index.less_equal(*((kept, other) if node.op is Op.MIN else (other, kept)))
    return None
