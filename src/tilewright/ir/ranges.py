"""Keeps reads inside their tensors: refuses those that surely leave, and clamps those that might.

The clamp only keeps memory safe: `checks` reports the index. Where sizes alone decide, a call is refused instead.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

from tilewright.errors import DefinitionError
from tilewright.ir import dtype as dt
from tilewright.ir import index
from tilewright.ir.arith import all_of, cast, combine, conjuncts, logical_not, rebuild, select
from tilewright.ir.expr import FALSE, TRUE, Expr, Op, const, is_open, is_size
from tilewright.ir.facts import Facts
from tilewright.ir.reach import highest, is_plain, lowest
from tilewright.ir.tensor import Axis, ComputeOp, Tensor
from tilewright.ir.walk import Substitution, postorder, reads

READS_IN_RANGE = "reads_in_range"  # A key of an operation's attrs.
_MAX_CORNERS = 256


class _Doubt(NamedTuple):
    load: int  # A position, not a node: a value must not keep its key alive.
    dimension: int
    fits: Expr | None  # The condition on sizes that settles it, if there is one.


_known_doubts: WeakKeyDictionary[ComputeOp, dict[int, list[_Doubt]]] = WeakKeyDictionary()


def within(subscript: Expr, extent: index.Index) -> Expr:
    return all_of([index.less_equal(0, subscript), index.less(subscript, extent)])


def from_end(position: Expr, size: index.Index) -> Expr:
    """An index that data supplied, with negative ones counting from the end."""
    if position.lo >= 0:
        return position
    wide = position if position.dtype == dt.INDEX else cast(dt.INT64, position)
    return select(position < 0, wide + size, position)


def before_wrapping(subscript: Expr, size: index.Index) -> Expr:
    """The position that `from_end` made into `subscript`, or else the subscript itself."""
    choice = subscript.args[0] if subscript.op is Op.CAST else subscript
    compared = choice.args[0].args if choice.op is Op.SELECT and choice.args[0].op is Op.LT else ()
    if compared and not compared[0].dtype.is_float and from_end(compared[0], size) is choice:
        return compared[0]
    return subscript


def vouched_for(tensor: Tensor) -> Tensor:
    """Marks a stage whose maker knows that its reads stay in range, so that no call need check them."""
    tensor.op.attrs = {**tensor.op.attrs, READS_IN_RANGE: True}
    return tensor


def check_reads(op: ComputeOp, first_row: int = 0) -> None:
    """Raise if some point of `op`, from `first_row` on, reads outside a tensor whatever the data."""
    for load, dimension, facts in _unproven_reads(op, first_row, _is_concrete):
        subscript, extent = load.args[dimension], load.value.shape[dimension]
        if extent == 0 and not facts.conditions:
            raise DefinitionError(f"{op.name!r} reads {load.value.name!r}, which has no elements")
        if (point := _counterexample(subscript, extent, facts)) is not None:
            place = ", ".join(f"{variable.name} = {value}" for variable, value in point.items())
            raise DefinitionError(
                f"{op.name!r} reads `{load}` out of range: index {dimension} is {Substitution(point)(subscript)}"
                f"{' at ' + place if place else ''}, but {load.value.name!r} has shape {load.value.shape}. "
                "Negative indices do not wrap; guard an edge with te.if_then_else"
            )


def doubtful_subscripts(op: ComputeOp, first_row: int = 0) -> list[tuple[Expr, int]]:
    """(load, dimension) for each that may be out of range where its value is used, in order of evaluation."""
    return [(op.loads[each.load], each.dimension) for each in _doubts(op, first_row) if each.fits is None]


def conditions_on_sizes(op: ComputeOp, first_row: int = 0) -> list[tuple[Expr, int, Expr]]:
    """(load, dimension, condition) for each subscript that is in range exactly where a condition on sizes holds."""
    return [
        (op.loads[each.load], each.dimension, each.fits) for each in _doubts(op, first_row) if each.fits is not None
    ]


def _doubts(op: ComputeOp, first_row: int) -> list[_Doubt]:
    known = _known_doubts.setdefault(op, {})
    if first_row not in known:
        position = {load: n for n, load in enumerate(op.loads)}
        known[first_row] = [
            _Doubt(position[load], dimension, None if first_row else _fitting_sizes(op, load, dimension, facts))
            for load, dimension, facts in _unproven_reads(op, first_row, lambda *_: True)
        ]
    return known[first_row]


def _fitting_sizes(op: ComputeOp, load: Expr, dimension: int, facts: Facts) -> Expr | None:
    """A subscript that is read at every point of a box, and moves evenly, is worst at the box's corners."""
    subscript, extent, axes = load.args[dimension], load.value.shape[dimension], (*op.axis, *op.reduce_axis)
    if _is_concrete(subscript, extent) or not is_plain(subscript, *(axis.extent for axis in axes)):
        return None
    is_box = all(axis.begin.is_const and (axis.extent.is_const or is_open(axis.extent)) for axis in axes)
    strides = (index.open_stride_along(subscript, axis.var) for axis in axes)
    is_even = all(stride is not None and (stride.lo >= 0 or stride.hi <= 0) for stride in strides)
    is_unguarded = facts.conditions <= set(conjuncts(*map(_in_domain, op.reduce_axis)))
    limits = {axis.var: index.add(axis.begin, axis.extent) for axis in axes if is_open(axis.extent)}
    first, last = lowest(subscript, limits), highest(subscript, limits)
    if not (is_box and is_even and is_unguarded) or first is None or last is None:
        return None
    # A start value is read even if the reduction takes no step.
    around = op.axis if load in set(reads(op.init)) else axes
    runs = all_of(index.less(0, axis.extent) for axis in around)
    return combine(Op.OR, logical_not(runs), all_of([index.less_equal(0, first), index.less(last, extent)]))


def clamp_reads(op: ComputeOp, first_row: int = 0) -> Substitution:
    """Rewrites `op`'s expressions so that no read leaves its tensor where its value is used."""
    done: dict[Expr, Expr] = {}
    doubtful = set(doubtful_subscripts(op, first_row))
    for node in postorder(op.expressions if doubtful else (), lambda node: node.reads_data):
        args = [done.get(arg, arg) for arg in node.args]
        for dimension, subscript in enumerate(args):
            if (node, dimension) in doubtful:
                args[dimension] = index.clamp(subscript, 0, index.sub(node.value.shape[dimension], 1))
        nothing_to_read = node.op is Op.LOAD and any(isinstance(size, int) and not size for size in node.value.shape)
        done[node] = const(0, node.dtype) if nothing_to_read else rebuild(node, tuple(args))
    return Substitution(done)


def _unproven_reads(
    op: ComputeOp, first_row: int, matters: Callable[[Expr, index.Index], bool]
) -> Iterator[tuple[Expr, int, Facts]]:
    """(load, dimension, what holds there) for each subscript that cannot be proven in range."""
    if any(axis.extent.hi <= 0 for axis in op.axis):
        return
    suspects = [
        (load, dimension)
        for load in op.loads
        for dimension, (subscript, extent) in enumerate(zip(load.args, load.value.shape, strict=True))
        if not _is_plainly_within(subscript, index.as_index(extent)) and matters(subscript, extent)
    ]
    if not suspects:
        return
    guards = _guards(op)
    rows = [index.less_equal(first_row, op.axis[0].var)] if op.axis else []
    has_points = [index.less(0, axis.extent) for axis in op.axis]
    for load, dimension in suspects:
        facts = Facts().assuming([*rows, *guards[load]])
        is_inside = within(load.args[dimension], load.value.shape[dimension])
        if FALSE not in facts.conditions and not facts.assuming(has_points).prove(is_inside):
            yield load, dimension, facts


def _is_plainly_within(subscript: Expr, extent: Expr) -> bool:
    return bool(
        subscript.lo >= 0 and (subscript.hi < extent.lo or (subscript.op is Op.VAR and subscript.limit is extent))
    )


def _is_concrete(subscript: Expr, extent: index.Index) -> bool:
    return (
        isinstance(extent, int)
        and not any(is_size(free) for free in subscript.vars)
        and math.isfinite(subscript.hi - subscript.lo)
    )


def _in_domain(axis: Axis) -> Expr:
    return within(index.sub(axis.var, axis.begin), axis.extent)


def _guards(op: ComputeOp) -> dict[Expr, tuple[Expr, ...]]:
    """For each node, the conditions that hold wherever its value matters."""
    guards: dict[Expr, tuple[Expr, ...]] = {}

    def reach(node: Expr, conditions: tuple[Expr, ...]) -> None:
        common = set(guards.get(node, conditions))
        guards[node] = tuple(condition for condition in conditions if condition in common)

    domain: tuple[Expr, ...] = ()
    for axis in op.reduce_axis:
        reach(axis.begin, domain)
        reach(axis.extent, domain)
        domain += tuple(conjuncts(_in_domain(axis)))
    for start in op.init:
        reach(start, ())
    reach(op.where, domain)
    for value in op.body:
        reach(value, (*domain, *conjuncts(op.where)))
    for node in reversed(list(postorder(op.expressions, lambda node: node.reads_data))):
        extra: list[Expr] = [TRUE] * len(node.args)
        if node.op is Op.SELECT:
            extra = [TRUE, node.args[0], logical_not(node.args[0])]
        elif node.dtype == dt.BOOL and node.op in (Op.AND, Op.OR):
            extra = [TRUE, node.args[0] if node.op is Op.AND else logical_not(node.args[0])]
        for arg, condition in zip(node.args, extra, strict=True):
            if arg.reads_data:
                reach(arg, (*guards[node], *conjuncts(condition)))
    return guards


def _counterexample(subscript: Expr, extent: int, facts: Facts) -> dict[Expr, Expr] | None:
    """A corner of the iteration space where the conditions hold and the subscript is out of range."""
    condition = all_of([*facts.conditions, logical_not(within(subscript, extent))])
    variables = sorted(condition.vars, key=lambda variable: variable.rank)
    if condition.reads_data or any(is_size(variable) for variable in variables):
        return None
    ends = [dict.fromkeys((facts.upper(variable), facts.lower(variable))) for variable in variables]
    for corner in itertools.islice(itertools.product(*ends), _MAX_CORNERS):
        if all(
            variable.lo <= value <= variable.hi < math.inf for variable, value in zip(variables, corner, strict=True)
        ):
            point = dict(zip(variables, map(const, corner), strict=True))
            if Substitution(point)(condition) is TRUE:
                return {variable: value for variable, value in point.items() if variable in subscript.vars}
    return None
