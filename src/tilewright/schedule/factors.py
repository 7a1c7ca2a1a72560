"""Finds the two factors of a sum of products, and fits them to the operands of an instruction.

An integer factor is split into a *core* that the instruction can take, and an *offset* that no term changes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tilewright.instructions import Instruction
from tilewright.ir import (
    TRUE,
    ZERO,
    ComputeOp,
    DType,
    Expr,
    Op,
    arith,
    const,
)
from tilewright.ir import dtype as dt
from tilewright.ir.intervals import Interval, Intervals, contains
from tilewright.schedule.formulas import Formulas
from tilewright.schedule.state import StageState

WORD_BITS = 32


@dataclass(frozen=True, eq=False)
class Factor:
    core: Expr
    offset: Expr | None = None  # In the type of the sum.
    range: Interval = (0, 0)  # Of an integer core.


class Product(NamedTuple):
    op: ComputeOp
    factors: tuple[Factor, Factor]


class _WideIntegers:
    """The stages to see through, as they may only have widened narrower ones."""

    def __contains__(self, stage: object) -> bool:
        op = getattr(stage, "op", None)
        is_map = isinstance(op, ComputeOp) and not op.reducer and op.num_outputs == 1 and len(op.loads) <= 2
        return is_map and isinstance(op, ComputeOp) and not op.body[0].dtype.is_float and op.body[0].dtype.bytes > 1


def find_product(stage: StageState, takes_where: bool = False) -> Product | None:
    """None unless the stage adds up, from nothing, products of two factors that both change from term to term.

    With `takes_where`, floats may have a test of the indices that they share. Both are then zero where it fails.
    """
    op = stage.op
    if not isinstance(op, ComputeOp) or not op.reducer or op.reducer.operators != (Op.ADD,) or not op.is_reorderable:
        return None
    spatial, summed = ({axis.var for axis in axes} for axes in (op.axis, op.reduce_axis))
    is_box = all(x.begin is ZERO and not x.extent.reads_data for x in op.reduce_axis)
    is_box = is_box and all(x.extent.vars.isdisjoint(spatial | summed) for x in op.reduce_axis)
    dtype = op.body[0].dtype
    is_filtered = op.where is not TRUE and (op.where.reads_data or not (takes_where and dtype.is_float))
    if op.init or is_filtered or not is_box or (dtype.bits < WORD_BITS) or dtype == dt.FLOAT64:
        return None
    formulas, intervals = Formulas(stage.schedule, () if dtype.is_float else _WideIntegers()), Intervals()
    term = formulas.own(stage, op.body[0])
    if not dtype.is_float:
        term = _bare(formulas.expand(term), dtype, intervals)
    if term.op is not Op.MUL or any(not side.reads_data or side.vars.isdisjoint(summed) for side in term.args):
        return None
    if dtype.is_float:
        if any(not op.where.vars & (spatial | summed) <= side.vars for side in term.args):
            return None
        first, second = (Factor(arith.select(op.where, side, const(0, dtype))) for side in term.args)
    elif _is_exact_in(dtype, term, intervals):
        first, second = (_split(side, dtype, summed, intervals) for side in term.args)
    else:
        return None
    return Product(op if op.where is TRUE else replace(op, where=TRUE), (first, second))


def _is_exact_in(dtype: DType, node: Expr, intervals: Intervals) -> bool:
    """Arithmetic may wrap if it is at least as wide as the sum, which wraps in the same way."""
    return node.dtype != dt.INDEX and (node.dtype.bits >= dtype.bits or intervals.is_exact(node))


def _bare(node: Expr, dtype: DType, intervals: Intervals) -> Expr:
    while node.op is Op.CAST and not node.args[0].dtype.is_float and _is_exact_in(dtype, node, intervals):
        node = node.args[0]
    return node


def _split(value: Expr, dtype: DType, summed: set[Expr], intervals: Intervals) -> Factor:
    core, offset = _bare(value, dtype, intervals), None
    while core.op in (Op.ADD, Op.SUB) and _is_exact_in(dtype, core, intervals):
        if core.args[1].vars.isdisjoint(summed):
            rest, moved = core.args
        elif core.op is Op.ADD and core.args[0].vars.isdisjoint(summed):
            moved, rest = core.args
        else:
            break
        offset = arith.combine(core.op, const(0, dtype) if offset is None else offset, arith.cast(dtype, moved))
        core = _bare(rest, dtype, intervals)
    return Factor(core, None if offset is const(0, dtype) else offset, intervals(core))


class Plan(NamedTuple):
    """The factors in the order of the instruction's operands, with cores of their types."""

    factors: tuple[Factor, ...]
    weights: int  # The position of the factor that is prepared once, or -1.
    extra_passes: int  # Over data that each call brings.


def plan_for(product: Product, instruction: Instruction, weights: int) -> Plan | None:
    """The better way round, if the factors fit at all. `weights` is a position among the product's factors."""
    dtype, plans = product.op.body[0].dtype, []
    if not instruction.is_product or dtype.is_float != instruction.dtype.is_float:
        return None
    for order in ((0, 1), (1, 0)):
        given = [product.factors[n] for n in order]
        found = map(_fitted, given, (load.dtype for load in instruction.operands), instruction.ranges, (dtype, dtype))
        if len(factors := [each for each in found if each]) < 2 or not _sum_fits(product.op, factors):
            continue
        called = [n for n in (0, 1) if order[n] != weights]
        passes = sum(2 * (factors[1 - n].offset is not None) + (factors[n].core.op is not Op.LOAD) for n in called)
        plans.append(Plan(tuple(factors), order.index(weights) if weights in order else -1, passes))
    return min(plans, key=lambda plan: plan.extra_passes, default=None)


def _fitted(factor: Factor, narrow: DType, limits: Interval, dtype: DType) -> Factor | None:
    core, (low, high) = factor.core, factor.range
    if narrow.is_float:
        is_widened = core.op is Op.CAST and core.args[0].dtype == narrow
        return Factor(core.args[0] if is_widened else arith.cast(narrow, core))
    if high - low > limits[1] - limits[0] or core.dtype == dt.INDEX:
        return None
    if contains(limits, factor.range):
        return replace(factor, core=arith.cast(narrow, core))
    shift = limits[0] - low
    moved = arith.combine(Op.ADD, arith.cast(narrow, core), const(shift, narrow))
    offset = arith.combine(Op.SUB, const(0, dtype) if factor.offset is None else factor.offset, const(shift, dtype))
    return Factor(moved, None if offset is const(0, dtype) else offset, (low + shift, high + shift))


def _sum_fits(op: ComputeOp, factors: Sequence[Factor]) -> bool:
    """A sum that is wider than the instruction's must never need its upper bits."""
    largest = math.prod(max(map(abs, each.range)) for each in factors)
    terms = math.prod(axis.extent.hi for axis in op.reduce_axis)
    return op.body[0].dtype.bits == WORD_BITS or largest * terms <= dt.INT32.limits[1]


def stored_bits(factor: Factor) -> int:
    """The fewest bits that hold its core, as a power of two."""
    if factor.core.dtype.is_float:
        return factor.core.dtype.bits
    low, high = factor.range
    needed = max(high, ~low).bit_length() + (low < 0)
    return min(max(1 << (needed - 1).bit_length(), 2), factor.core.dtype.bits)
