"""Which of a definition's arithmetic rounds, given what its inputs look like.

A value is exact if it is a multiple of some power of two, and few enough of those fit its type. Every right
schedule then computes the same bits, in whatever order it sums.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tilewright.ir import ComputeOp, Dag, DType, Expr, Op, ScanOp, Tensor, UpdateOp, postorder
from tilewright.ir import dtype as dt
from tilewright.ir.arith import COMPARISONS, ROUNDINGS
from tilewright.ir.update import most_collisions
from tilewright.lower.long_sums import is_folded_in_blocks, roundings_in_a_row


class Grid(NamedTuple):
    """Multiples of `step`, a power of two, no larger in magnitude than `bound`."""

    bound: float
    step: float = 1.0


Known = Grid | None  # None: rounded, so that right schedules may disagree


@dataclass
class Exactness:
    outputs: list[bool] = field(default_factory=list)  # for each, whether it is exact
    exact_sums: int = 0  # how many floating-point sums are exact
    rounded_terms: int = 0  # the most roundings in a row of each reduction, summed
    longest_sum: int = 0  # the most terms of a sum that rounds, and is folded in blocks
    cancels: bool = False  # whether positive inputs can lead to a difference, or to a function that magnifies errors
    arithmetic_epsilon: float = 0.0  # of the coarsest type in which something rounds
    storage_epsilon: float = 0.0  # of the coarsest type to which a rounded value is narrowed
    largest_factor: float = 0  # of the floats that a sum multiplies, in steps of their grid
    jumps: bool = False  # whether a rounding error can flip a comparison or a conversion


def analyse(dag: Dag, inputs: Sequence[Known]) -> Exactness:
    found = Exactness()
    tensors: dict[Tensor, Known] = dict(zip(dag.inputs, inputs, strict=True))
    longest = max((tensor.size for tensor in dag.inputs), default=1)
    for op in dag.ops:
        if isinstance(op, ComputeOp):
            tensors.update(zip(op.outputs, _compute(op, tensors, longest, found), strict=True))
        elif isinstance(op, ScanOp):
            for output, *parts in zip(op.outputs, op.init, op.update, strict=True):
                tensors[output] = _union([tensors[part] for part in parts])
        elif isinstance(op, UpdateOp):
            tensors[op.output()] = _update(op, tensors, longest, found)
    found.outputs = [tensors[tensor] is not None for tensor in dag.outputs]
    return found


def _compute(op: ComputeOp, tensors: Mapping[Tensor, Known], longest: int, found: Exactness) -> list[Known]:
    known: dict[Expr, Known] = {}
    for node in postorder(op.expressions):
        known[node] = _node(node, [known[arg] for arg in node.args], tensors)
        found.cancels |= _may_cancel(node)
        if known[node] is None:
            _note_rounding(node, found)
    if op.reducer is None:
        return [known[value] for value in op.body]
    for factor in (known[x] for value in op.body if value.op is Op.MUL and value.dtype.is_float for x in value.args):
        found.largest_factor = max(found.largest_factor, factor.bound / factor.step if factor else math.inf)
    terms = math.prod(longest if axis.extent.reads_data else max(axis.extent.hi, 1) for axis in op.reduce_axis)
    settled = all(known[value] is not None for value in op.expressions)
    results: list[Known] = []
    for position, (value, operator) in enumerate(zip(op.body, op.reducer.operators, strict=True)):
        parts = _union([known[each] for each in (value, *op.init[position : position + 1])]) if settled else None
        result = parts
        if operator not in (Op.MIN, Op.MAX):
            arithmetic = value.dtype.arithmetic
            summed = Grid(parts.bound * (terms + len(op.init)), parts.step) if parts and operator is Op.ADD else None
            result = _fitted(summed, arithmetic) if settled else None
            if arithmetic.is_float and result is None:
                in_blocks = operator is Op.ADD and is_folded_in_blocks(op)
                found.rounded_terms += roundings_in_a_row(terms) if in_blocks else terms
                found.longest_sum = max(found.longest_sum, terms * in_blocks)
                found.cancels |= operator is not Op.ADD
                found.arithmetic_epsilon = max(found.arithmetic_epsilon, arithmetic.epsilon)
            found.exact_sums += arithmetic.is_float and result is not None
        results.append(result)
    found.jumps |= not settled and None in op.reducer.operators
    for tensor, result in zip(op.outputs, results, strict=True):
        if result is None and tensor.dtype.is_narrow_float:
            found.storage_epsilon = max(found.storage_epsilon, tensor.dtype.epsilon)
    return results


def _update(op: UpdateOp, tensors: Mapping[Tensor, Known], longest: int, found: Exactness) -> Known:
    parts = [part for patch in op.patches for part in _compute(patch, tensors, longest, found)]
    values = _union([*parts[:: len(op.shape) + 1], *([] if op.base is None else [tensors[op.base]])])
    if values is None or None in parts or op.combine not in (Op.ADD, Op.MUL):
        return None if None in parts else values
    terms = 1 + sum(map(most_collisions, op.patches))
    result = _fitted(Grid(values.bound * terms, values.step) if op.combine is Op.ADD else None, op.dtype)
    if result is None:
        found.rounded_terms += int(terms)
        found.arithmetic_epsilon = max(found.arithmetic_epsilon, op.dtype.epsilon)
    return result


def _may_cancel(node: Expr) -> bool:
    if not node.dtype.is_float:
        return False
    if node.op is Op.CALL:
        return node.value not in ("abs", "sqrt")
    return node.op in (Op.SUB, Op.NEG) or (node.is_const and node.value < 0)


def _note_rounding(node: Expr, found: Exactness) -> None:
    if node.dtype.is_float:
        found.arithmetic_epsilon = max(found.arithmetic_epsilon, node.dtype.arithmetic.epsilon)
        if node.op is Op.CAST and node.dtype.is_narrow_float:
            found.storage_epsilon = max(found.storage_epsilon, node.dtype.epsilon)
    stepped = node.op in (Op.FLOORDIV, Op.FLOORMOD) or (node.op is Op.CALL and node.value in (*ROUNDINGS, "fmod"))
    found.jumps |= stepped or not node.dtype.is_float


def _node(node: Expr, operands: list[Known], tensors: Mapping[Tensor, Known]) -> Known:
    grids = [grid for grid in operands if grid is not None]
    if len(grids) < len(operands):
        return None
    match node.op:
        case Op.CONST:
            return _constant(node.value)
        case Op.LOAD:  # only a scan's state is not known yet
            return tensors[node.value] if node.value in tensors else _fitted(None, node.dtype)
        case _ if node.dtype == dt.INDEX or node.op in COMPARISONS:
            return Grid(max(abs(node.lo), abs(node.hi)))
        case Op.SELECT:
            return _union(grids[1:])
        case Op.MIN | Op.MAX | Op.NEG:
            return _union(grids)
        case Op.CALL if node.value == "abs":
            return grids[0]
        case Op.CAST if node.dtype.is_float:  # it may round, but in the same way under every schedule
            return Grid(grids[0].bound * (1 + node.dtype.epsilon), grids[0].step)
        case Op.CAST:
            return _fitted(Grid(grids[0].bound), node.dtype)
        case Op.ADD | Op.SUB:
            return _fitted(Grid(grids[0].bound + grids[1].bound, min(grids[0].step, grids[1].step)), node.dtype)
        case Op.MUL:
            return _fitted(Grid(grids[0].bound * grids[1].bound, grids[0].step * grids[1].step), node.dtype)
    return _fitted(None, node.dtype)


def _constant(value: float) -> Grid:
    if value == 0 or not math.isfinite(value):
        return Grid(0.0, math.inf)  # on every grid
    numerator, denominator = abs(float(value)).as_integer_ratio()
    return Grid(abs(value), (numerator & -numerator) / denominator)


def _union(parts: Sequence[Known]) -> Known:
    grids = [grid for grid in parts if grid is not None]
    if len(grids) < len(parts):
        return None
    return Grid(max(grid.bound for grid in grids), min(grid.step for grid in grids))


def _fitted(grid: Known, dtype: DType) -> Known:
    """The result of arithmetic on exact operands. Integers are exact even when they wrap."""
    if dtype.is_float:
        return grid if grid and grid.bound <= 2 * grid.step / dtype.arithmetic.epsilon else None
    least, most = dtype.limits
    return grid if grid and grid.bound <= most and least < 0 else Grid(max(-least, most))
