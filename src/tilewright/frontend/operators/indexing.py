"""Operators whose positions come from data. A gather clamps an index that is out of range; a scatter drops it."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from tilewright import ops, te
from tilewright.errors import ModelImportError
from tilewright.frontend.registry import operator
from tilewright.frontend.value import Value
from tilewright.ir import Axis, Expr, Tensor
from tilewright.ir import dtype as dt
from tilewright.ops.arguments import one_axis, replaced
from tilewright.ops.shapes import from_end, unravel
from tilewright.ops.stages import stage

Combination = Literal["none", "add", "mul", "max", "min", "mean"]

_REDUCERS = {"add": te.sum, "mul": te.prod, "max": te.max, "min": te.min, "mean": te.sum}


@operator("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = one_axis(x.name, axis, x.ndim)
    size = x.shape[axis]
    if indices.array is not None and indices.size and not -size <= indices.array.min() <= indices.array.max() < size:
        raise ModelImportError(f"its constant indices go outside the {size} elements of {x.name!r}")
    if indices.array is not None and indices.ndim == 0:
        # A slice, and so affine. The dimensions that remain keep their order.
        key = x.arranged(replaced([slice(None)] * x.ndim, axis, indices.number()))
        return Value(ops.strided_slice(x.stored, key), [n - (n > axis) for n in x.order if n != axis])
    if indices.ndim == 1:
        return x.like(ops.take(x.stored, indices.tensor(), x.position(axis)))
    return Value(ops.take(x.tensor(), indices.tensor(), axis))


@operator("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Tensor:
    return ops.take_along_axis(x.tensor(), indices.tensor(), axis)


@operator("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Tensor:
    data, table = x.tensor(), indices.tensor()
    *outer, depth = indices.shape

    def element(*i: Expr) -> Expr:
        picked = [from_end(table(*i[: len(outer)], n), x.shape[batch_dims + n]) for n in range(depth)]
        return data(*i[:batch_dims], *picked, *i[len(outer) :])

    return stage((*outer, *x.shape[batch_dims + depth :]), element, "gather_nd")


@operator("OneHot")
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Tensor:
    axis, count = one_axis(indices.name, axis, indices.ndim + 1), int(depth.number())
    classes, off_on = indices.tensor(), values.tensor()

    def element(*i: Expr) -> Expr:
        hot = from_end(te.cast(classes(*replaced(i, axis)), "int64"), count) == i[axis]
        return te.if_then_else(hot, off_on(1), off_on(0))

    return stage((*indices.shape[:axis], count, *indices.shape[axis:]), element, "one_hot")


@operator("Scatter")
@operator("ScatterElements")
def scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: Combination = "none"
) -> Tensor:
    axis = one_axis(x.name, axis, x.ndim)
    if indices.ndim != x.ndim or indices.shape != updates.shape:
        raise ModelImportError(f"indices {indices.shape} and updates {updates.shape} do not fit the data {x.shape}")
    table, new = indices.tensor(), updates.tensor()

    def within(i: Sequence[Expr], u: Any) -> list[Any]:
        return [u if n == axis else te.min(v, indices.shape[n] - 1) for n, v in enumerate(i)]

    def hits(i: Sequence[Expr], u: Any) -> Expr:
        covered = [v < indices.shape[n] for n, v in enumerate(i) if n != axis]
        return te.all(*covered, from_end(table(*within(i, u)), x.shape[axis]) == i[axis])

    return _scatter(x, updates, x.ndim, indices.shape[axis], hits, lambda i, u: new(*within(i, u)), reduction)


@operator("ScatterND")
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: Combination = "none") -> Tensor:
    *outer, depth = indices.shape
    if updates.shape != (*outer, *x.shape[depth:]):
        raise ModelImportError(f"indices {indices.shape} and updates {updates.shape} do not fit the data {x.shape}")
    table, new = indices.tensor(), updates.tensor()

    def hits(i: Sequence[Expr], u: Any) -> Expr:
        return te.all(True, *(from_end(table(*unravel(u, outer), n), x.shape[n]) == i[n] for n in range(depth)))

    def update(i: Sequence[Expr], u: Any) -> Expr:
        return new(*unravel(u, outer), *i[depth:])

    if indices.array is None or reduction != "none" or not indices.size:
        return _scatter(x, updates, depth, math.prod(outer), hits, update, reduction)
    # This is how PyTorch assigns to a slice. With the indices known, nothing has to be searched.
    winners = np.full(x.shape[:depth], -1)
    winners[tuple(indices.array.reshape(-1, depth).T)] = np.arange(math.prod(outer))
    return _overwrite(x, Value(winners).tensor(), update)


Lookup = Callable[[Sequence[Expr], Any], Expr]  # From an index into the result, and the number of an update.


def _scatter(x: Value, updates: Value, depth: int, count: int, hits: Lookup, update: Lookup, reduction: str) -> Tensor:
    """Each element searches the `count` updates for those that hit its first `depth` indices."""
    data = x.tensor()
    if not updates.size:
        return data
    u: Axis = te.reduce_axis((0, count), "u")
    if reduction == "none":
        last = stage(
            x.shape[:depth], lambda *i: te.max(te.if_then_else(hits(i, u.var), u, -1), axis=u, init=-1), "last"
        )
        return _overwrite(x, last, update)
    reducer = _REDUCERS[reduction]
    total = stage(x.shape, lambda *i: reducer(update(i, u.var), axis=u, where=hits(i, u.var), init=data(*i)), "scatter")
    if reduction != "mean":
        return total
    counts = stage(x.shape[:depth], lambda *i: te.sum(te.cast(hits(i, u.var), "int32"), axis=u, init=1), "count")
    divide = te.truncdiv if dt.is_float(x.dtype) else te.floordiv
    return stage(x.shape, lambda *i: te.cast(divide(total(*i), counts(*i[:depth])), x.dtype), "scatter_mean")


def _overwrite(x: Value, winners: Tensor, update: Lookup) -> Tensor:
    def element(*i: Expr) -> Expr:
        winner = winners(*i[: winners.ndim])
        return te.if_then_else(winner < 0, x.tensor()(*i), update(i, winner))

    return stage(x.shape, element, "scatter")
