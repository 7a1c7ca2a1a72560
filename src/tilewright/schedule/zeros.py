"""Drops the terms of a sum that are zero by the indices alone, as in a product with a one-hot tensor."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tilewright.ir import TRUE, ZERO, ComputeOp, Expr, Op, arith, const, index
from tilewright.ir import dtype as dt
from tilewright.ir.ranges import within
from tilewright.ir.walk import Rewriter, reads, substitute
from tilewright.schedule.rewrites import summed_over

_MAX_STAGES = 8  # Through which a factor is followed.


@dataclass(frozen=True, eq=False)
class OneHotSum:
    """A sum in which an equation decides some of the axes."""

    op: ComputeOp
    point: Mapping[Expr, Expr]  # Those axes' values in the one term that is not multiplied by zero.
    exists: Expr  # Whether there is such a term.
    kept: Expr  # The term, before `point` is put in.
    other: Expr | None  # What the zeros multiply, if that could be NaN or infinite.

    def shortened(self) -> ComputeOp:
        """Right wherever `other` is finite."""
        body = arith.select(self.exists, substitute(self.kept, self.point), const(0, self.kept.dtype))
        remaining = tuple(axis for axis in self.op.reduce_axis if axis.var not in self.point)
        return replace(self.op, body=(body,), reducer=self.op.reducer if remaining else None, reduce_axis=remaining)

    @property
    def saves_work(self) -> bool:
        """Every value of `other` must still be looked at, which pays only if several results share it."""
        return self.other is None or any(x.extent.hi > 1 and x.var not in self.other.vars for x in self.op.axis)

    def nan_test(self, name: str) -> tuple[ComputeOp, Expr]:
        """A stage that counts the values of `other` that are not finite, and whether a dropped term has one."""
        assert self.other is not None
        not_finite = arith.logical_not(abs(self.other) < math.inf)
        axes = (*self.op.axis, *self.op.reduce_axis)
        kept = [axis for axis in axes if axis.var in self.other.vars and axis.var not in self.point]
        dropped = [axis for axis in axes if axis.var in self.point]
        counts, count = summed_over(f"{name}.wild", kept, dropped, arith.cast("int32", not_finite))
        in_kept_term = arith.all_of([self.exists, substitute(not_finite, self.point)])
        return counts, count > arith.cast("int32", in_kept_term)


def find_one_hot(op: ComputeOp) -> OneHotSum | None:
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
            kept = substitute(term, {factor: substitute(_spelled_out(factor), {choice: TRUE})})
            multiplies_floats = factor is not term and dt.is_float(term.dtype)
            return OneHotSum(op, *solved, kept, term.args[factor is term.args[0]] if multiplies_floats else None)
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
