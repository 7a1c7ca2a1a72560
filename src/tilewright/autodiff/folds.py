"""How much of a reduction's gradient each of its terms gets."""

import math
from collections.abc import Sequence
from functools import lru_cache

from tilewright.autodiff.derivatives import Flow
from tilewright.errors import DefinitionError
from tilewright.ir import (
    TRUE,
    Axis,
    ComputeOp,
    DType,
    Expr,
    Op,
    PlaceholderOp,
    Reducer,
    all_of,
    arith,
    builtin_reducer,
    const,
    index,
    is_open,
    postorder,
    within,
)
from tilewright.ir import dtype as dt
from tilewright.ir.arith import select
from tilewright.ir.reach import highest, lowest
from tilewright.ir.reducer import define_reducer
from tilewright.ir.transform import rewritten
from tilewright.ir.update import axes_over

_ROUNDED_ALIKE = (Op.LOAD, Op.ADD, Op.SUB, Op.NEG, Op.MIN, Op.MAX, Op.SELECT, Op.CAST, Op.CONST)


def shares(op: ComputeOp, position: int, flow: Flow) -> tuple[Flow, Flow]:
    """Given that of one of its results: the gradient of each term, and of the start value."""
    assert op.reducer
    operator = op.reducer.operators[position]
    start = (op.init or op.reducer.identity)[position]
    if operator is Op.ADD:
        return flow, flow
    if operator is Op.MUL:
        return _of_product(op, op.body[position], start, flow)
    if operator in (Op.MIN, Op.MAX):
        return _of_extreme(op, position, start, flow)
    raise DefinitionError(
        f"the stage {op.name!r} cannot be differentiated: its reducer {op.reducer.name!r} is no sum, product, "
        "minimum or maximum"
    )


def as_box(op: ComputeOp) -> tuple[list[Axis], Expr]:
    """Its reduction's loops with ranges that depend on nothing but sizes, and which of their points it takes."""
    box, conditions = [], []
    for axis in op.reduce_axis:
        if all(limit.is_const or is_open(limit) for limit in (axis.begin, axis.extent)):
            box.append(axis)
            continue
        first, end = _limits(op, axis)
        box.append(wide := Axis(axis.name, index.maximum(index.sub(end, first), 0), first, reduces=True))
        wide.var = axis.var
        conditions.append(within(index.sub(axis.var, axis.begin), axis.extent))
    return box, all_of([*conditions, op.where])


def _limits(op: ComputeOp, axis: Axis) -> tuple[Expr, Expr]:
    """A range from data can reach no further than a dimension that each of its steps reads along."""
    end = index.add(axis.begin, axis.extent)
    first, last = (None, None) if end.reads_data or axis.begin.reads_data else (lowest(axis.begin), highest(end))
    if first is not None and last is not None:
        return first, last

    def always_needed(node: Expr) -> Sequence[Expr]:
        return node.args[:1] if node.op in (Op.SELECT, Op.AND, Op.OR) else node.args

    for node in postorder(op.body if axis.var not in op.where.vars else [op.where], operands=always_needed):
        for subscript, size in zip(node.args, node.value.shape, strict=True) if node.op is Op.LOAD else ():
            if subscript is axis.var:
                return const(max(axis.var.lo, 0)), index.minimum(size, min(axis.var.hi + 1, 2**62))
    raise DefinitionError(f"the stage {op.name!r} cannot be differentiated: nothing bounds its range {axis.name!r}")


def _folded(op: ComputeOp, name: str, reducer: Reducer, terms: Sequence[Expr], init: Sequence[Expr] = ()) -> list[Expr]:
    """Another reduction over the same points, as each of the stage's own reads it."""
    axes = axes_over(op.output().shape)
    draft = ComputeOp(f"{op.name}.{name}", op.axis, tuple(terms), reducer, op.reduce_axis, op.where, tuple(init))
    renamed = {old.var: new.var for old, new in zip(op.axis, axes, strict=True)}
    made = rewritten(draft, lambda value: value, renamed, axis=axes)
    return [tensor.load([axis.var for axis in op.axis]) for tensor in made.outputs]


def _of_product(op: ComputeOp, term: Expr, start: Expr, flow: Flow) -> tuple[Flow, Flow]:
    """The product of the others. Zeros are counted apart, so that nothing is divided by one."""
    product, count = (builtin_reducer(*each) for each in ((Op.MUL, term.dtype), (Op.ADD, dt.INT32)))
    [nonzero] = _folded(op, "nonzero", product, [select(term == 0, 1, term)], [select(start == 0, 1, start)])
    [zeros] = _folded(op, "zeros", count, [arith.cast(dt.INT32, term == 0)], [arith.cast(dt.INT32, start == 0)])

    def share(factor: Expr) -> Flow:
        others = select(zeros == 0, nonzero / factor, select((zeros == 1) & (factor == 0), nonzero, 0))
        return flow.scaled(others)

    return share(term), share(start)


def _of_extreme(op: ComputeOp, position: int, start: Expr, flow: Flow) -> tuple[Flow, Flow]:
    """Ties share it equally."""
    assert op.reducer
    term, operator = op.body[position], op.reducer.operators[position]
    one, counts_start = const(1, term.dtype), not (start.is_const and math.isinf(start.value))
    if _is_repeatable(term) and _is_repeatable(start):
        best = op.output(position).load([axis.var for axis in op.axis])
        wins, starts_best = _ties(term, best), _ties(start, best)
        init = [arith.cast(term.dtype, starts_best)] if counts_start else []
        [count] = _folded(op, "ties", builtin_reducer(Op.ADD, term.dtype), [arith.cast(term.dtype, wins)], init)
    else:  # A term that is computed again may round otherwise, so the winner is also known by its place.
        place = _place(op)
        init = [start, one, const(-1, place.dtype)] if counts_start else []
        best, count, first = _folded(op, "best", _counting(operator, term.dtype, place.dtype), [term, one, place], init)
        wins, starts_best = (term == best) | (place == first), (start == best) | (first == -1)
    share = flow._replace(value=flow.value / count)
    return share.only_if(wins), share.only_if(starts_best if counts_start else arith.logical_not(TRUE))


def _ties(value: Expr, best: Expr) -> Expr:
    ties: Expr = (value == best) | (value != value)
    return ties


def _is_repeatable(value: Expr) -> bool:
    """Whether it comes from the inputs by operations that no schedule can fuse or reorder."""

    def operands(node: Expr) -> Sequence[Expr]:
        if node.op is Op.LOAD:
            return node.value.op.body if isinstance(node.value.op, ComputeOp) else ()
        return [each for each in node.args if each.dtype.is_float]

    def is_exact(node: Expr) -> bool:
        if node.op is Op.LOAD:
            source = node.value.op
            return isinstance(source, PlaceholderOp) or (isinstance(source, ComputeOp) and source.reducer is None)
        return node.op in _ROUNDED_ALIKE or (node.op is Op.CALL and node.value == "abs")

    return all(map(is_exact, postorder([value], operands=operands)))


def _place(op: ComputeOp) -> Expr:
    """A number from 0 up that differs for each term of one result."""
    first, *others = op.reduce_axis or [Axis("only", 1)]
    place = index.sub(first.var, first.begin) if op.reduce_axis else const(0)
    for axis in others:
        if axis.extent.reads_data or (longest := highest(axis.extent)) is None or lowest(axis.extent) is None:
            raise DefinitionError(f"the stage {op.name!r} cannot be differentiated: nothing bounds {axis.name!r}")
        place = index.add(index.mul(place, longest), index.sub(axis.var, axis.begin))
    return arith.cast(dt.INT32 if place.hi < 2**31 - 1 else dt.INT64, place)


@lru_cache
def _counting(operator: Op, dtype: DType, place_type: DType) -> Reducer:
    """Folds (value, count, place) into the extreme, how often it occurs, and where it first does. NaN wins."""

    def combine(so_far: Sequence[Expr], new: Sequence[Expr]) -> list[Expr]:
        best = arith.combine(operator, so_far[0], new[0])
        stays, comes = _ties(so_far[0], best), _ties(new[0], best)
        count = select(stays, so_far[1], 0) + select(comes, new[1], 0)
        first = select(stays, select(comes, arith.combine(Op.MIN, so_far[2], new[2]), so_far[2]), new[2])
        return [best, count, first]

    identity = [math.inf if operator is Op.MIN else -math.inf, 0, place_type.limits[1]]
    return define_reducer(f"counted {operator.name.lower()}", [dtype, dtype, place_type], combine, identity, True)
