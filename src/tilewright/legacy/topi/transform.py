"""Operators that move elements. Most take their formula from `tilewright.ops`, under TVM's stage names."""

from collections.abc import Sequence
from typing import Any

from tilewright import ops, te
from tilewright.adapter import Expr, formula_of, ravel, replaced, some_axes, unravel
from tilewright.legacy.error import ArgumentError
from tilewright.legacy.te.operation import stage
from tilewright.te import Tensor


def _renamed(native: Tensor, name: str, tag: str = "injective") -> Tensor:
    """The last stage of a native operator as one of topi's."""
    return stage(native.shape, formula_of(native), name, tag)


def reshape(a: Tensor, newshape: Sequence[Any]) -> Tensor:
    """As in TVM, the element count is not checked: positions past the end wrap around."""
    sizes = [int(size) if isinstance(size, float) else size for size in newshape]
    return stage(sizes, lambda *i: a(*unravel(ravel(i, sizes) % a.size, a.shape)), "T_reshape", "injective")


def transpose(a: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    return _renamed(ops.transpose(a, axes), "T_transpose")


def expand_dims(a: Tensor, axis: int, num_newaxis: int = 1) -> Tensor:
    (first,) = some_axes("T_expand_dims", [axis], a.ndim + 1)
    return _renamed(ops.expand_dims(a, range(first, first + num_newaxis)), "T_expand_dims", "broadcast")


def squeeze(a: Tensor, axis: Any = None) -> Tensor:
    return _renamed(ops.squeeze(a, axis), "T_squeeze")


def broadcast_to(data: Tensor, shape: Sequence[Any]) -> Tensor:
    return _renamed(ops.broadcast_to(data, shape), "T_broadcast_to", "broadcast")


def concatenate(a_tuple: Sequence[Tensor], axis: int = 0) -> Tensor:
    return _renamed(ops.concatenate(a_tuple, axis), "T_concat")


def stack(a: Sequence[Tensor], axis: int) -> Tensor:
    (axis,) = some_axes("T_stack", [axis], a[0].ndim + 1)

    def element(*i: Expr) -> Expr:
        value = a[0](*replaced(i, axis))
        for position, part in enumerate(a[1:], 1):
            value = te.if_then_else(i[axis] == position, part(*replaced(i, axis)), value)
        return value

    return stage([*a[0].shape[:axis], len(a), *a[0].shape[axis:]], element, "T_stack", "injective")


def split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    name = "T_split_sections" if isinstance(indices_or_sections, int) else "T_split"
    return [_renamed(part, name) for part in ops.split(ary, indices_or_sections, axis)]


def strided_slice(
    a: Tensor,
    begin: Sequence[int],
    end: Sequence[int],
    strides: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    slice_mode: str = "end",
    assume_inbound: bool = True,
) -> Tensor:
    key = [slice(None)] * a.ndim
    for n, (axis, first, last) in enumerate(zip(axes or range(a.ndim), begin, end, strict=False)):
        if slice_mode == "size":
            key[axis] = slice(first, None if last < 0 or first + last == 0 else first + last)
        else:
            key[axis] = slice(first, last, strides[n] if strides and n < len(strides) else 1)
    return _renamed(ops.strided_slice(a, tuple(key)), "T_strided_slice")


def take(a: Tensor, indices: Tensor, axis: int | None = None, batch_dims: int = 0, mode: str = "clip") -> Tensor:
    if mode not in ("clip", "wrap", "fast"):
        raise ArgumentError(f"take has the modes clip, wrap and fast, not {mode!r}")

    def inside(position: Expr, size: Any) -> Any:
        if mode == "fast":
            return position
        return position % size if mode == "wrap" else te.min(te.max(position, 0), size - 1)

    if axis is None:
        return stage(indices.shape, lambda *i: a(*unravel(inside(indices(*i), a.size), a.shape)), "T_take", "injective")
    (first,) = some_axes("T_take", [axis], a.ndim)
    end = first + indices.ndim - batch_dims

    def element(*i: Expr) -> Expr:
        return a(*i[:first], inside(indices(*i[:batch_dims], *i[first:end]), a.shape[first]), *i[end:])

    return stage(replaced(a.shape, first, *indices.shape[batch_dims:]), element, "T_take", "injective")


def gather(data: Tensor, axis: int, indices: Tensor) -> Tensor:
    return _renamed(ops.take_along_axis(data, indices, axis), "T_gather")


def tile(a: Tensor, reps: Sequence[int]) -> Tensor:
    return _renamed(ops.tile(a, reps), "T_tile", "broadcast")


def repeat(a: Tensor, repeats: int, axis: int) -> Tensor:
    return _renamed(ops.repeat(a, repeats, axis), "T_repeat", "broadcast")


def flip(a: Tensor, axis: int = 0) -> Tensor:
    return _renamed(ops.flip(a, axis), "T_reverse_sequence")
