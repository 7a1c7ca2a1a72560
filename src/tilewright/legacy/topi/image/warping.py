"""Sampling an image at the points of a grid, whose coordinates run from -1 to 1."""

from collections.abc import Sequence
from typing import Any

from tilewright import te
from tilewright.adapter import Expr
from tilewright.legacy.error import ArgumentError
from tilewright.legacy.te.operation import compute
from tilewright.legacy.topi.image import sampling
from tilewright.te import Tensor

_CUBIC_ALPHA = -0.75


def affine_grid(data: Tensor, target_shape: Sequence[Any]) -> Any:
    """`data` is a 2 x 3 matrix for each image."""

    def element(n: Expr, dim: Expr, i: Expr, j: Expr) -> Any:
        y, x = (
            te.cast(2 * index, data.dtype) / te.cast(te.max(size - 1, 1), data.dtype) - 1
            for index, size in zip((i, j), target_shape, strict=True)
        )
        return data[n, dim, 0] * x + data[n, dim, 1] * y + data[n, dim, 2]

    return compute((data.shape[0], 2, *target_shape), element, tag="affine_grid")


def _reflected(index: Any, size: Any, align_corners: bool) -> Any:
    """The mirror stands on the outermost elements, or half an element beyond them."""
    period = te.max(2 * (size - 1), 1) if align_corners else 2 * size
    folded = index % period
    return te.min(folded, period - folded - (0 if align_corners else 1))


def grid_sample(
    data: Tensor,
    grid: Tensor,
    method: str = "bilinear",
    layout: str = "NCHW",
    padding_mode: str = "zeros",
    align_corners: bool = True,
) -> Any:
    """The grid's second axis lists the coordinates from the last axis of the data back."""
    if layout not in ("NCHW", "NCDHW") or not data.ndim == grid.ndim == len(layout):
        raise ArgumentError(f"grid_sample takes data and a grid in the layout NCHW or NCDHW, not {layout}")
    if padding_mode not in ("zeros", "border", "reflection"):
        raise ArgumentError(f"the padding modes are zeros, border and reflection, not {padding_mode!r}")
    sizes, dtype = data.shape[2:], sampling.working_type(data.dtype)

    def place(coordinate: Expr, size: Any) -> Any:
        along = (coordinate.astype(dtype) + 1) / 2
        return along * te.cast(size - 1, dtype) if align_corners else along * te.cast(size, dtype) - 0.5

    def element(n: Expr, c: Expr, *point: Expr) -> Any:
        def read(at: Sequence[Any]) -> Expr:
            if padding_mode == "reflection":
                at = [_reflected(index, size, align_corners) for index, size in zip(at, sizes, strict=True)]
            value = data(n, c, *map(sampling.clamped, at, sizes)).astype(dtype)
            is_inside = te.all(*map(sampling.is_inside, at, sizes))
            return te.if_then_else(is_inside, value, 0) if padding_mode == "zeros" else value

        places = [place(grid(n, len(sizes) - 1 - axis, *point), size) for axis, size in enumerate(sizes)]
        if sampling.method_named(method) == "nearest":
            return read([te.cast(te.nearbyint(each), "int32") for each in places]).astype(data.dtype)
        taps = [sampling.taps_at(sampling.Position.of_float(each), method, _CUBIC_ALPHA) for each in places]
        return sampling.weighted_sum(read, taps).astype(data.dtype)

    return compute((*data.shape[:2], *grid.shape[2:]), lambda *i: element(*i), tag="grid_sample")
