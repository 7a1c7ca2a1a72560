"""Operators whose positions come from data."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from tilewright import ops, te
from tilewright.errors import ModelImportError
from tilewright.frontend.registry import operator
from tilewright.frontend.value import Value
from tilewright.ir import Expr, Tensor
from tilewright.ir import dtype as dt
from tilewright.ir.ranges import from_end, vouched_for
from tilewright.ops.arguments import one_axis, replaced
from tilewright.ops.stages import stage

Combination = Literal["none", "add", "mul", "max", "min", "mean"]

_COMBINATIONS: dict[str, Any] = {
    "none": None,
    "add": "add",
    "mul": "multiply",
    "max": "max",
    "min": "min",
    "mean": "add",
}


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
        result = x.like(ops.take(x.stored, indices.tensor(), x.position(axis)))
    else:
        result = Value(ops.take(x.tensor(), indices.tensor(), axis))
    if indices.array is not None:
        vouched_for(result.stored)
    return result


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
        hot = from_end(te.cast(classes(*replaced(i, axis)), dt.INT64), count) == i[axis]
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

    def place(*i: Expr) -> Sequence[Expr]:
        return replaced(i, axis, from_end(table(*i), x.shape[axis]))

    return _scatter(x.tensor(), new, place, reduction)


@operator("ScatterND")
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: Combination = "none") -> Tensor:
    *outer, depth = indices.shape
    if updates.shape != (*outer, *x.shape[depth:]):
        raise ModelImportError(f"indices {indices.shape} and updates {updates.shape} do not fit the data {x.shape}")
    table = indices.tensor()

    def place(*i: Expr) -> list[Expr]:
        return [*(from_end(table(*i[: len(outer)], n), x.shape[n]) for n in range(depth)), *i[len(outer) :]]

    return _scatter(x.tensor(), updates.tensor(), place, reduction)


def _scatter(data: Tensor, new: Tensor, place: Callable[..., Sequence[Expr]], reduction: Combination) -> Tensor:
    if not new.size:
        return data
    total = te.update(data, new.shape, lambda *i: (place(*i), new(*i)), _COMBINATIONS[reduction], "scatter")
    if reduction != "mean":
        return total
    counts = te.update(ops.full(data.shape, 1, dt.INT64), new.shape, lambda *i: (place(*i), 1), "add", "count")

    def mean(*i: Expr) -> Expr:
        count = te.cast(counts(*i), data.dtype.arithmetic)
        return te.cast(total(*i) / count if data.dtype.is_float else total(*i) // count, data.dtype)

    return stage(data.shape, mean, "scatter_mean")
