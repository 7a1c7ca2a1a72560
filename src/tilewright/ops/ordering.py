"""Sorting, and picking the elements that a mask keeps."""

from typing import Any

from tilewright import te
from tilewright.errors import DefinitionError
from tilewright.ir import Expr, Tensor, const, index, vouched_for
from tilewright.ir import dtype as dt
from tilewright.ir.define import converted
from tilewright.ir.flow import SortOp
from tilewright.ir.sizes import requiring
from tilewright.ops.arguments import as_whole, is_whole, one_axis, replaced
from tilewright.ops.running import cumsum
from tilewright.ops.sources import full
from tilewright.ops.stages import stage
from tilewright.te.tensors import check_tensors


def argsort(x: Tensor, axis: int = -1, descending: bool = False, *, first: Any = None, name: str = "argsort") -> Tensor:
    """The int64 positions that sort `x` along `axis`, or only the `first` so many of them.

    Equal elements keep their order, and NaN counts as the largest. It runs on CPUs only.
    """
    check_tensors(name, x, min_rank=1)
    axis = one_axis(name, axis, x.ndim)
    others, length = replaced(x.shape, axis), x.shape[axis]
    if not is_whole(count := length if first is None else first):
        raise DefinitionError(f"{name!r} needs a whole number of elements, not {first!r}")
    keys = converted(x, dt.UINT8 if x.dtype == dt.BOOL else x.dtype.arithmetic, f"{name}.keys")
    is_last = axis == x.ndim - 1
    rows = keys if is_last else stage((*others, length), lambda *i: keys(*i[:axis], i[-1], *i[axis:-1]), f"{name}.rows")
    types = (((*others, as_whole(count)), dt.INT64),)
    order = SortOp(str(name), ((rows,),), types, values=(const(int(bool(descending))),)).output()
    fits = index.less_equal(0, count) & index.less_equal(count, length)
    requiring(order, fits, f"{name!r} cannot pick {count} of {length} elements")
    return (
        order if is_last else stage(replaced(x.shape, axis, count), lambda *i: order(*replaced(i, axis), i[axis]), name)
    )


def sort(x: Tensor, axis: int = -1, descending: bool = False, *, name: str = "sort") -> Tensor:
    """`x` in the order of `argsort`."""
    return arranged(x, argsort(x, axis, descending, name=f"{name}.order"), axis=axis, name=name)


def top_k(x: Tensor, k: Any, axis: int = -1, largest: bool = True, *, name: str = "top_k") -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest elements in order, and their positions. A small `k` costs about one pass."""
    positions = argsort(x, axis, largest, first=k, name=f"{name}.positions")
    return arranged(x, positions, axis=axis, name=name), positions


def arranged(x: Tensor, order: Tensor, *, axis: int, name: str = "arranged") -> Tensor:
    """The elements at positions that are known to exist. With one dimension, `order` picks whole slices."""
    axis = one_axis(name, axis, x.ndim)
    if order.ndim == 1:
        shape = replaced(x.shape, axis, *order.shape)
        return _picking(x, shape, lambda i: replaced(i, axis, order(i[axis])), name)
    return _picking(x, order.shape, lambda i: replaced(i, axis, order(*i)), name)


def _picking(x: Tensor, shape: Any, place: Any, name: str) -> Tensor:
    return (
        full(shape, 0, x.dtype, name=name) if 0 in x.shape else vouched_for(stage(shape, lambda *i: x(*place(i)), name))
    )


def kept_positions(mask: Tensor, *, count: Any) -> Tensor:
    """Where a vector that has `count` true elements has them. The others all go to one spare place."""
    ranks = cumsum(mask, 0, exclusive=True, dtype=dt.INT64, name="ranks")

    def write(i: Expr) -> tuple[Expr, Expr]:
        return te.if_then_else(mask(i), ranks(i), te.cast(count, dt.INT64)), te.cast(i, dt.INT64)

    places = vouched_for(te.update(full((count + 1,), 0, dt.INT64), mask.shape, write, name="places"))
    return stage((count,), lambda i: places(i), "kept")


def inverse_order(order: Tensor, values: Tensor) -> Tensor:
    """The vector that a permutation arranges into `values`."""
    if 0 in order.shape:
        return values
    blank = full(order.shape, 0, values.dtype)
    return vouched_for(te.update(blank, order.shape, lambda i: (order(i), values(i)), name="unsorted"))
