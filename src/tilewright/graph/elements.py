"""Works out single elements of tensors that follow from sizes and constants, by evaluating the operators' own formulas.

This is how shape arithmetic folds, whatever operators it is written with. At a loop's subscripts it also turns
positions that a model computes as data, such as a range plus an offset, into indices that can be reasoned about.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tilewright.graph.assumptions import assume, require
from tilewright.ir import (
    FALSE,
    TRUE,
    ComputeOp,
    Expr,
    Op,
    Substitution,
    Tensor,
    UpdateOp,
    all_of,
    arith,
    as_formula,
    const,
    index,
    is_open,
    postorder,
    reads,
    rewriting_reads,
    within,
)
from tilewright.ir import dtype as dt
from tilewright.ir.ranges import READS_IN_RANGE, conditions_on_sizes, doubtful_subscripts
from tilewright.ir.transform import REQUIRES
from tilewright.ops.sources import Array, contents

MAX_ELEMENTS = 64  # Of a list of sizes. It also bounds the terms of a reduction, and the reads in one element.
_MAX_STAGES = 64  # One behind the other.
_WHOLE_IN_FLOATS = 2**23  # Below it, float32 holds every integer, and no quotient is rounded onto one.
_SMALL_FACTOR = 2**12
_HARMLESS_FACTOR = 2**31  # Beside a size that memory allows, it does not overflow 64 bits.
_ON_INDICES = {Op.ADD, Op.SUB, Op.MUL, Op.FLOORDIV, Op.FLOORMOD, Op.MIN, Op.MAX, Op.NEG, Op.SELECT, *arith.COMPARISONS}


class _Fraction(NamedTuple):
    """The exact value of a float, provided that `conditions` hold."""

    numerator: Expr
    denominator: int
    conditions: tuple[Expr, ...] = ()

    @property
    def is_rounded(self) -> bool:
        """Then only the whole part of the float is exact."""
        return self.denominator.bit_count() > 1


class Elements:
    def __init__(self) -> None:
        #: The conditions on sizes that the stages themselves need. Each comes with what is wrong otherwise.
        self.required: dict[Expr, str] = {}
        #: Those under which the results equal what the stages compute.
        self.assumed: dict[Expr, str] = {}

    def of(self, tensor: Tensor, subscripts: Sequence[index.Index]) -> Expr | None:
        return self.closed(tensor(*subscripts))

    def closed(self, value: Expr) -> Expr | None:
        """`value` with no reads, and with its integers as indices wherever that is exact. None if it needs data."""
        value = self.unfolded(value)
        return None if value.reads_data else self.with_indices(value)

    def unfolded(self, value: Expr) -> Expr:
        """`value` with formulas in place of its reads, as far as that goes."""
        for _ in range(_MAX_STAGES):
            before, value = value, rewriting_reads(self._unfolded)(value)
            if value is before or len(reads([value])) > MAX_ELEMENTS:
                break
        return value

    def rely_on(self) -> None:
        """Makes the graph's own what the results so far take for granted."""
        for condition, reason in self.required.items():
            require(condition, reason)
        for condition, reason in self.assumed.items():
            assume(condition, reason)

    def whole(self, value: Expr) -> Expr | None:
        """An index that equals `value`, which reads nothing. A float has one if it is surely a whole number."""
        if value.dtype.is_float:
            fraction = self._exactly(value)[1].get(value)
            return self._converted(value, fraction, dt.INT64) if fraction and fraction.denominator == 1 else None
        return value if is_index_formula(value) else None

    def _unfolded(self, load: Expr) -> Expr | None:
        if any(subscript.reads_data for subscript in load.args):
            return None
        tensor, subscripts = load.value, [self.with_indices(subscript) for subscript in load.args]
        if any(each is FALSE for each in map(within, subscripts, tensor.shape)):
            return None  # It is under a guard that has yet to fold, or else an error for the call to report.
        if tensor in contents:
            return _from_table(contents[tensor], subscripts)
        op = as_formula(tensor.op).op if isinstance(tensor.op, UpdateOp) and tensor.op.base is None else tensor.op
        if not isinstance(op, ComputeOp) or (value := _spelt_out(op, tensor.value_index, subscripts)) is None:
            return None
        if not op.attrs.get(READS_IN_RANGE) and doubtful_subscripts(op):
            # Its check must not be lost, so each position has to be a number, which the next step then judges.
            positions = (self.closed(each) for inner in reads([value]) for each in inner.args)
            if not all(each is not None and each.is_const for each in positions):
                return None
        self.required |= required_by(op)
        return value

    def with_indices(self, value: Expr) -> Expr:
        """An equal expression, in which the integers that need no data are indices. So the result may be one."""
        return self._exactly(value)[0]

    def _exactly(self, value: Expr) -> tuple[Expr, dict[Expr, _Fraction | None]]:
        done: dict[Expr, Expr] = {}
        fractions: dict[Expr, _Fraction | None] = {}
        for node in postorder([value]):
            args = [done[arg] for arg in node.args]
            operands = [fractions.get(arg) for arg in node.args]
            if node.reads_data:
                pass
            elif node.dtype.is_float:
                fractions[node] = _fraction(node, args, operands)
            elif (exact := self._as_index(node, args, operands)) is not None and self._fits(exact, node.dtype):
                done[node] = exact
                continue
            typed = [arith.cast(old.dtype, new) for old, new in zip(node.args, args, strict=True)]
            is_same = all(new is old for new, old in zip(typed, node.args, strict=True))
            done[node] = node if is_same else arith.rebuild(node, tuple(typed))
        return done[value], fractions

    def _as_index(self, node: Expr, args: Sequence[Expr], fractions: Sequence[_Fraction | None]) -> Expr | None:
        if node.is_const:
            return const(node.value) if node.dtype != dt.BOOL and node.value < 2**63 else None
        if node.op is Op.CAST:
            return self._converted(args[0], fractions[0], node.dtype)
        if not args or any(arg.dtype != dt.INDEX for arg in args[node.op is Op.SELECT :]):
            return None
        if node.op is Op.DIV:
            return self._truncated_quotient(*args)
        return arith.rebuild(node, tuple(args)) if node.op in _ON_INDICES else None

    def _converted(self, value: Expr, fraction: _Fraction | None, dtype: dt.DType) -> Expr | None:
        if value.dtype == dt.INDEX:
            return ~index.equal(value, 0) if dtype == dt.BOOL else value
        if dtype == dt.BOOL:
            return None
        if value.dtype == dt.BOOL:
            return arith.select(value, 1, 0) if is_index_formula(value) else None
        if fraction is None or not all(is_open(each) or each is TRUE for each in fraction.conditions):
            return None
        self._assume(all_of(fraction.conditions), "a size is too large for the floats that it is computed in")
        return self._truncated_quotient(fraction.numerator, const(fraction.denominator))

    def _truncated_quotient(self, a: Expr, b: Expr) -> Expr:
        if is_open(b) and (exact := index.exact_quotient(a, b)) is not None:
            self._assume(~index.equal(b, 0), f"the size {b} is a divisor, so it cannot be 0")
            return exact
        magnitude = index.floordiv(*(arith.select(each < 0, -each, each) for each in (a, b)))
        return arith.select((a < 0) ^ (b < 0), -magnitude, magnitude)

    def _fits(self, value: Expr, dtype: dt.DType) -> bool:
        """Whether an index can stand for an integer of this type, which might wrap around."""
        if dtype in (dt.BOOL, dt.INDEX):
            return True
        terms, constant = index.terms_of(value)
        if dtype == dt.INT64:
            return not terms or max(map(abs, (constant, *terms.values()))) <= _HARMLESS_FACTOR
        inside = (value >= dtype.limits[0]) & (value <= min(dtype.limits[1], 2**62))
        if is_open(inside):
            self._assume(inside, f"the size {value} does not fit in {dtype}")
        return inside is TRUE or is_open(inside)

    def _assume(self, condition: Expr, reason: str) -> None:
        if condition is not TRUE:
            self.assumed.setdefault(condition, reason)


def required_by(op: ComputeOp) -> dict[Expr, str]:
    """The conditions on sizes that must outlive a stage when its formula is written into another."""
    name = op.attrs.get("node") or op.name
    reads_fit = {fits: f"{name!r} would read outside {load.value.name!r}" for load, _, fits in conditions_on_sizes(op)}
    return {**op.attrs.get(REQUIRES, {}), **reads_fit}


def is_index_formula(value: Expr) -> bool:
    """Whether it is exact arithmetic on indices throughout, as a shape or a condition on sizes must be."""
    return all(node.dtype in (dt.INDEX, dt.BOOL) and node.op is not Op.CAST for node in postorder([value]))


def _from_table(array: Array, subscripts: Sequence[Expr]) -> Expr | None:
    """At unknown subscripts, only a table whose entries go up evenly has a formula."""
    dtype = dt.parse(array.dtype)
    at = [each if size > 1 else index.as_index(0) for each, size in zip(subscripts, array.shape, strict=True)]
    if all(each.is_const for each in at):
        return const(array[tuple(each.value for each in at)].item(), dtype)
    if (
        dtype.is_float
        or dtype == dt.BOOL
        or not array.size
        or max(-int(array.min()), int(array.max())) > _HARMLESS_FACTOR
    ):
        return None
    parts = []
    for axis, subscript in enumerate(at):
        steps = np.diff(array.astype(np.int64), axis=axis)
        if steps.size and steps.min() != steps.max():
            return None
        parts.append((subscript, int(steps.max()) if steps.size else 0))
    return arith.cast(dtype, index.linear(parts, int(array.flat[0])))


def _spelt_out(op: ComputeOp, output: int, subscripts: Sequence[Expr]) -> Expr | None:
    """One element of a stage. A short reduction becomes a chain of its terms."""
    at = {axis.var: subscript for axis, subscript in zip(op.axis, subscripts, strict=True)}
    if (reducer := op.reducer) is None:
        return Substitution(at)(op.body[output])
    is_plain = op.where is TRUE and not op.init and all(a.begin.is_const and a.extent.is_const for a in op.reduce_axis)
    if not is_plain or math.prod(axis.extent.value for axis in op.reduce_axis) > MAX_ELEMENTS:
        return None
    totals = reducer.identity
    for point in itertools.product(*(range(a.begin.value, a.begin.value + a.extent.value) for a in op.reduce_axis)):
        here = Substitution(at | {a.var: const(n) for a, n in zip(op.reduce_axis, point, strict=True)})
        totals = reducer.apply(totals, [*map(here, op.body)])
    return totals[output]


def _fraction(node: Expr, args: Sequence[Expr], operands: Sequence[_Fraction | None]) -> _Fraction | None:
    """Exporters scale and divide sizes as floats. With a factor such as 2.0 or 0.25, that rounds nothing."""
    if node.dtype.is_narrow_float:
        return None
    if node.is_const:
        ratio = float(node.value).as_integer_ratio() if math.isfinite(node.value) else None
        return _Fraction(const(ratio[0]), ratio[1]) if ratio and ratio[1] <= _SMALL_FACTOR > abs(ratio[0]) else None
    if node.op is Op.CAST and args[0].dtype == dt.INDEX:
        return _bounded(args[0], 1, ())
    if not (known := [each for each in operands if each]) or len(known) < len(operands):
        return None
    (a, p, _), (b, q, _) = known[0], known[-1]
    before = tuple(condition for each in known for condition in each.conditions)
    if node.op is Op.CALL and node.value in ("floor", "ceil"):
        return _Fraction((index.floordiv if node.value == "floor" else index.ceildiv)(a, p), 1, before)
    if any(each.is_rounded for each in known):
        return None
    if node.op is Op.CAST:
        return known[0]
    if node.op in (Op.ADD, Op.SUB):
        return _bounded(index.linear([(a, q), (b, p if node.op is Op.ADD else -p)]), p * q, before)
    if node.op is Op.MUL:
        return _bounded(index.mul(a, b), p * q, before)
    if node.op is Op.DIV and b.is_const and b.value > 0:
        return _bounded(index.mul(a, q), p * b.value, before)
    return None


def _bounded(numerator: Expr, denominator: int, conditions: tuple[Expr, ...]) -> _Fraction | None:
    is_small = (numerator > -_WHOLE_IN_FLOATS) & (numerator < _WHOLE_IN_FLOATS)
    return _Fraction(numerator, denominator, (*conditions, is_small)) if denominator < _WHOLE_IN_FLOATS else None
