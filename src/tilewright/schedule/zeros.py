"""Drops the terms of a sum that are zero by the indices alone, as in a product with a one-hot tensor."""

from dataclasses import replace

from tilewright.ir import TRUE, ZERO, ComputeOp, Expr, Op, arith, index
from tilewright.ir import dtype as dt
from tilewright.ir.ranges import within
from tilewright.ir.walk import Rewriter, Substitution, reads, substitute

_MAX_STAGES = 8  # Through which a factor is followed.


def without_zero_terms(op: ComputeOp) -> ComputeOp | None:
    """`op` less the reduction axes that an equation in a factor decides, or None if there is no such factor."""
    reducer = op.reducer
    if not reducer or reducer.operators != (Op.ADD,) or not reducer.reorderable or op.where is not TRUE or op.init:
        return None
    if not all(axis.begin is ZERO and axis.extent.is_const for axis in op.reduce_axis):
        return None
    term = op.body[0]
    widened = term.op is Op.CAST and not any(dt.is_float(node.dtype) for node in (term, *term.args))
    product = term.args[0] if widened else term  # Integers are summed in 64 bits.
    for factor in product.args if product.op is Op.MUL else [term]:
        choice = _spelled_out(factor)
        while choice.op is Op.CAST:
            choice = choice.args[0]
        if choice.op is Op.SELECT and choice.args[2].is_const and not choice.args[2].value:
            choice = choice.args[0]
        if choice.op is Op.EQ and choice.args[0].dtype == dt.INDEX and (solved := _solve(op, index.sub(*choice.args))):
            values, exists = solved
            kept = substitute(term, {factor: substitute(_spelled_out(factor), {choice: TRUE})})
            body = arith.select(exists, Substitution(values)(kept), 0)
            remaining = tuple(axis for axis in op.reduce_axis if axis.var not in values)
            return replace(op, body=(body,), reducer=reducer if remaining else None, reduce_axis=remaining)
    return None


def _spelled_out(value: Expr) -> Expr:
    """`value` with the formulas of the tensors that it reads, if they come down to arithmetic on indices."""

    def formula(node: Expr) -> Expr | None:
        op = node.value.op if node.op is Op.LOAD else None
        if not isinstance(op, ComputeOp) or op.reducer:
            return None
        return substitute(op.body[node.value.value_index], {a.var: x for a, x in zip(op.axis, node.args, strict=True)})

    spelled = value
    for _ in range(_MAX_STAGES):
        if len(reads([spelled])) == 1:
            spelled = Rewriter(formula, lambda node: node.reads_data)(spelled)
    return value if spelled.reads_data else spelled


def _solve(op: ComputeOp, difference: Expr) -> tuple[dict[Expr, Expr], Expr] | None:
    """The one point where `difference` is zero, if the reduction axes in it are the digits of a number."""
    extents = {axis.var: axis.extent.value for axis in op.reduce_axis}
    digits = {term: factor for term, factor in index.terms_of(difference)[0].items() if term in extents}
    number = index.sub(index.linear(digits.items()), difference)
    if not digits or difference.reads_data or not number.vars.isdisjoint(extents):
        return None
    sign = 1 if all(factor > 0 for factor in digits.values()) else -1
    number, place, values = index.mul(number, sign), 1, {}
    for digit in sorted(digits, key=lambda digit: (abs(digits[digit]), extents[digit])):
        if digits[digit] * sign != place:
            return None
        values[digit] = index.floormod(index.floordiv(number, place), extents[digit])
        place *= extents[digit]
    return values, within(number, place)
