"""Spends nothing on the terms of a sum that are zero by the indices alone.

Those of a product with a one-hot tensor are dropped. Those that a guard leaves out at an edge, where padding makes them
zero anyway, are no longer tested for. Both take zero times anything to be zero, which holds for finite values.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilewright.ir import TRUE, Axis, ComputeOp, Expr, Op, Tensor, arith, const, index, within
from tilewright.ir import dtype as dt
from tilewright.ir.typical import longest
from tilewright.ir.walk import postorder, reads, rewriting_reads, substitute
from tilewright.schedule.rewrites import copy_of, is_plain_sum, summed_over

_MAX_STAGES = 8  # Through which a factor is followed.
_TEST_PARTS = 8  # At least, for threads to share.


@dataclass(frozen=True, eq=False)
class SumWithZeros:
    op: ComputeOp
    shortened: ComputeOp  # It is right wherever `other` is finite.
    other: Expr | None  # What the zeros multiply, if that is a float.

    @property
    def saves_work(self) -> bool:
        """Every value of `other` must still be looked at, which pays only if several results share it."""
        return self.other is None or any(x.extent.hi > 1 and x.var not in self.other.vars for x in self.op.axis)

    def finiteness_tests(self, name: str) -> list[tuple[ComputeOp, ComputeOp]]:
        """Pairs of stages. The second of each gives 0 if some values that `other` takes are all finite, else NaN."""
        assert self.other is not None
        if (sources := _chosen_from(self.other)) is None:
            axes = [axis for axis in (*self.op.axis, *self.op.reduce_axis) if axis.var in self.other.vars]
            return [_finiteness_test(name, axes, self.other)]
        copies = [copy_of(source, name) for source in sources]
        return [_finiteness_test(name, copy.axis, copy.body[0]) for copy in copies]


def _chosen_from(value: Expr) -> list[Tensor] | None:
    """Tensors such that `value` is finite if they are, seen through stages that only move and pad. None if unsure."""

    def only_moves(root: Expr) -> bool:
        nodes = _float_nodes(root)
        return all(x.op in (Op.LOAD, Op.SELECT) or (x.is_const and math.isfinite(x.value)) for x in nodes)

    if not only_moves(value):
        return None
    sources, seen, pending = [], set(), [value]
    while pending:
        for tensor in (x.value for x in _float_nodes(pending.pop()) if x.op is Op.LOAD and x.value not in seen):
            seen.add(tensor)
            op = tensor.op
            if isinstance(op, ComputeOp) and not op.reducer and only_moves(op.body[tensor.value_index]):
                pending.append(op.body[tensor.value_index])
            else:
                sources.append(tensor)
    return sources


def _float_nodes(root: Expr) -> list[Expr]:
    return list(postorder([root], lambda node: node.dtype.is_float))


def _finiteness_test(name: str, axes: Sequence[Axis], value: Expr) -> tuple[ComputeOp, ComputeOp]:
    kept = next((n for n in range(len(axes)) if math.prod(longest(x.extent) for x in axes[:n]) >= _TEST_PARTS), 0)
    times_zero = arith.combine(Op.MUL, value, const(0, value.dtype))
    parts, part = summed_over(f"{name}.finite_parts", axes[:kept], axes[kept:], times_zero)
    return parts, summed_over(f"{name}.finite", (), axes[:kept], part)[0]


def find_zeros(op: ComputeOp) -> SumWithZeros | None:
    return (_without_guard(op) or _without_cold_terms(op)) if is_plain_sum(op) else None


def _without_guard(op: ComputeOp) -> SumWithZeros | None:
    """Matches `a * b if inside else 0`, where `a` is padded with zeros wherever `inside` fails."""
    if not _is_zero_otherwise(op.body[0]) or (product := op.body[0].args[1]).op is not Op.MUL:
        return None
    guard = set(arith.conjuncts(op.body[0].args[0]))
    for factor, other in (product.args, product.args[::-1]):
        padded = _formula_of(factor.args[0] if factor.op is Op.CAST else factor)
        if padded is not None and _is_zero_otherwise(padded) and guard <= set(arith.conjuncts(padded.args[0])):
            return SumWithZeros(op, replace(op, body=(product,)), other if other.dtype.is_float else None)
    return None


def _is_zero_otherwise(value: Expr) -> bool:
    return value.op is Op.SELECT and value.args[2].is_const and not value.args[2].value


def _without_cold_terms(op: ComputeOp) -> SumWithZeros | None:
    """Matches a factor that is zero unless an equation holds, which then decides some of the axes."""
    term = op.body[0]
    widened = term.op is Op.CAST and not any(node.dtype.is_float for node in (term, *term.args))
    product = term.args[0] if widened else term  # Integers are summed in 64 bits.
    for factor in product.args if product.op is Op.MUL else [term]:
        choice = _spelled_out(factor)
        while choice.op is Op.CAST:
            choice = choice.args[0]
        if _is_zero_otherwise(choice):
            choice = choice.args[0]
        if choice.op is Op.EQ and choice.args[0].dtype == dt.INDEX and (solved := _solve(op, index.sub(*choice.args))):
            kept = substitute(term, {factor: substitute(_spelled_out(factor), {choice: TRUE})})
            point, exists = solved
            body = arith.select(exists, substitute(kept, point), const(0, kept.dtype))
            remaining = tuple(axis for axis in op.reduce_axis if axis.var not in point)
            shortened = replace(op, body=(body,), reducer=op.reducer if remaining else None, reduce_axis=remaining)
            multiplies_floats = factor is not term and term.dtype.is_float
            return SumWithZeros(op, shortened, term.args[factor is term.args[0]] if multiplies_floats else None)
    return None


def _formula_of(node: Expr) -> Expr | None:
    """What a read of a stage without a reduction stands for."""
    op = node.value.op
    if not isinstance(op, ComputeOp) or op.reducer:
        return None
    return substitute(op.body[node.value.value_index], {a.var: x for a, x in zip(op.axis, node.args, strict=True)})


def _spelled_out(value: Expr) -> Expr:
    """`value` with the formulas of the tensors that it reads, if they come down to arithmetic on indices."""
    spelled = value
    for _ in range(_MAX_STAGES):
        if len(reads([spelled])) == 1:
            spelled = rewriting_reads(_formula_of)(spelled)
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
