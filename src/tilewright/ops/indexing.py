"""Operators whose positions come from data. A negative index counts from the end."""

from collections.abc import Callable, Sequence
from typing import Any

from tilewright import te
from tilewright.ir import Expr, Tensor, define, index, vouched_for, within
from tilewright.ir import dtype as dt
from tilewright.ir.ranges import from_end
from tilewright.ops.arguments import one_axis, replaced
from tilewright.ops.sources import Array, full
from tilewright.ops.stages import stage
from tilewright.te.tensors import check_tensors


def in_range(indices: Array, size: Any) -> Expr:
    """The condition on `size` under which all these indices are valid."""
    needed = max(-int(indices.min()), int(indices.max()) + 1) if indices.size else 0
    return index.less_equal(min(needed, 2**62), size)


def take(x: Tensor, indices: Tensor, axis: int = 0, *, name: str = "take") -> Tensor:
    """The slices of `x` at `indices` along `axis`.

    Negative indices count from the end. One that is out of range is an error of the call.
    """
    check_tensors(name, x, indices)
    axis = one_axis(name, axis, x.ndim)
    end = axis + indices.ndim
    shape = replaced(x.shape, axis, *indices.shape)
    return stage(shape, lambda *i: x(*i[:axis], from_end(indices(*i[axis:end]), x.shape[axis]), *i[end:]), name)


def take_along_axis(x: Tensor, indices: Tensor, axis: int, *, name: str = "take_along_axis") -> Tensor:
    """The result has the shape of `indices`, which are treated as in `take`."""
    check_tensors(name, x, indices)
    axis = one_axis(name, axis, x.ndim)
    return stage(indices.shape, lambda *i: x(*_moved_along(axis, x, indices, i)), name)


def gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0, *, name: str = "gather_nd") -> Tensor:
    """Each row of `indices` picks a slice of `x`. The first `batch_dims` dimensions are common to both."""
    *outer, depth = indices.shape
    shape = (*outer, *x.shape[batch_dims + depth :])
    return stage(shape, lambda *i: x(*i[:batch_dims], *_picked(x.shape[batch_dims:], indices, i)), name)


def one_hot(indices: Tensor, off_on: Tensor, classes: int, axis: int = -1, *, name: str = "one_hot") -> Tensor:
    axis = one_axis(name, axis, indices.ndim + 1)

    def element(*i: Expr) -> Expr:
        is_hot = from_end(te.cast(indices(*replaced(i, axis)), dt.INT64), classes) == i[axis]
        return te.if_then_else(is_hot, off_on(1), off_on(0))

    return stage((*indices.shape[:axis], classes, *indices.shape[axis:]), element, name)


def scatter_along_axis(x: Tensor, indices: Tensor, updates: Tensor, axis: int, combine: str | None = None) -> Tensor:
    """Writes where `take_along_axis` would read. `combine` is "mean", or as in `te.update`."""
    axis = one_axis("scatter", axis, x.ndim)
    _check_fit(indices.shape if indices.ndim == x.ndim else (*updates.shape, 1), x, indices, updates)
    return _scatter(x, updates, lambda *i: _moved_along(axis, x, indices, i), combine)


def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, combine: str | None = None) -> Tensor:
    """Writes where `gather_nd` would read."""
    *outer, depth = indices.shape
    _check_fit((*outer, *x.shape[depth:]), x, indices, updates)
    return _scatter(x, updates, lambda *i: _picked(x.shape, indices, i), combine)


def _moved_along(axis: int, x: Tensor, indices: Tensor, subscripts: Sequence[Expr]) -> Sequence[Expr]:
    return replaced(subscripts, axis, from_end(indices(*subscripts), x.shape[axis]))


def _picked(sizes: Sequence[Any], indices: Tensor, subscripts: Sequence[Expr]) -> Sequence[Expr]:
    """The row of `indices` that the first subscripts name, followed by the other subscripts."""
    row, rest = subscripts[: indices.ndim - 1], subscripts[indices.ndim - 1 :]
    return [*(from_end(indices(*row, n), sizes[n]) for n in range(indices.shape[-1])), *rest]


def _check_fit(shape: Sequence[Any], x: Tensor, indices: Tensor, updates: Tensor) -> None:
    misfit = f"indices {indices.shape} and updates {updates.shape} do not fit the data {x.shape}"
    define.check_sizes(updates.shape, shape, lambda: misfit)


def _scatter(x: Tensor, updates: Tensor, place: Callable[..., Sequence[Expr]], combine: Any) -> Tensor:
    if updates.size == 0:
        return x
    if combine != "mean":
        return te.update(x, updates.shape, lambda *i: (place(*i), updates(*i)), combine, "scatter")
    total = _scatter(x, updates, place, "add")
    counts = te.update(full(x.shape, 1, dt.INT64), updates.shape, lambda *i: (place(*i), 1), "add", "count")

    def mean(*i: Expr) -> Expr:
        count = te.cast(counts(*i), x.dtype.arithmetic)
        return te.cast(total(*i) / count if x.dtype.is_float else total(*i) // count, x.dtype)

    return stage(x.shape, mean, "scatter_mean")


def checked_positions(positions: Tensor, *, size: Any) -> Tensor:
    """The same integers. One that is negative, or not below `size`, is an error of the call."""
    counting = stage((size,), lambda i: te.cast(i, positions.dtype), "positions")
    return stage(positions.shape, lambda *i: counting(positions(*i)), "checked")


def centred(x: Tensor, *, shape: Sequence[Any]) -> Tensor:
    """The middle of `x`, or `x` amid zeros. An odd element is cropped or added at the end."""

    def element(*i: Expr) -> Expr:
        pairs = zip(i, x.shape, shape, strict=True)
        place = [at + index.maximum(old - new, 0) // 2 - index.maximum(new - old, 0) // 2 for at, old, new in pairs]
        return te.if_then_else(te.all(True, *map(within, place, x.shape)), x(*place), te.const(0, x.dtype))

    return stage(shape, element, "centred")


def reversed_within(x: Tensor, lengths: Tensor, *, time_axis: int) -> Tensor:
    """Turns the first so many steps of each sample around. Time and samples are the first two dimensions."""

    def element(*i: Expr) -> Expr:
        length, time = lengths(i[1 - time_axis]), te.cast(i[time_axis], lengths.dtype)
        return x(*replaced(i, time_axis, te.if_then_else(time < length, length - 1 - time, time)))

    return stage(x.shape, element, "reversed")


def written_from(cache: Tensor, update: Tensor, starts: Tensor | None, *, axis: int, wraps: bool) -> Tensor:
    """`cache`, with each sample's update along `axis` from its own start."""

    def write(*i: Expr) -> tuple[Any, Expr]:
        place = i[axis] if starts is None else starts(i[0]) + te.cast(i[axis], starts.dtype)
        return replaced(i, axis, place % cache.shape[axis] if wraps else place), update(*i)

    return cache if update.size == 0 else te.update(cache, update.shape, write, name="cache")


def grouped_matmul(x: Tensor, weights: Tensor, groups: Tensor) -> Tensor:
    """(row, choice, column): each row of `x` times the matrices that it has chosen."""
    k = te.reduce_axis((0, x.shape[1]), "k")
    define.check_sizes(x.shape, (groups.shape[0], weights.shape[1]), lambda: f"{x.shape} does not fit {weights.shape}")
    shape = (*groups.shape, weights.shape[2])
    return vouched_for(stage(shape, lambda i, s, j: te.sum(x(i, k) * weights(groups(i, s), k, j), axis=k), "grouped"))
