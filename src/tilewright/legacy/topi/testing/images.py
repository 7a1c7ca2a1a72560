"""Pooling and resizing in NumPy, one axis at a time."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright.legacy.error import ArgumentError
from tilewright.legacy.topi.image.sampling import method_named
from tilewright.legacy.topi.windows import per_dimension, space_axes


def _pool_axis(data: Any, axis: int, windows: Sequence[Sequence[int]], pool_type: str) -> Any:
    """Indices outside the data count as zeros in a mean, and not at all in a maximum."""
    if pool_type not in ("max", "avg"):
        raise ArgumentError(f'pool_type is "max" or "avg", not {pool_type!r}')
    pooled = []
    for window in windows:
        values = data.take([index for index in window if 0 <= index < data.shape[axis]], axis).astype(np.float64)
        count = len(window) or 1
        pooled.append(values.max(axis, initial=-np.inf) if pool_type == "max" else values.sum(axis) / count)
    return np.stack(pooled, axis)


def poolnd_python(
    np_data: Any,
    kernel: Sequence[int],
    strides: Sequence[int],
    dilation: Sequence[int],
    padding_before: Sequence[int],
    padding_after: Sequence[int],
    pool_type: str,
    count_include_pad: bool = True,
    ceil_mode: bool = False,
    dtype: Any = "float32",
    layout: str | None = None,
) -> Any:
    for n, axis in enumerate(space_axes(layout) if layout else range(2, np_data.ndim)):
        size, reach = np_data.shape[axis], (kernel[n] - 1) * dilation[n] + 1
        padded = range(-padding_before[n], size + padding_after[n])
        steps = (len(padded) - reach) / strides[n]
        last = math.ceil(steps) if ceil_mode else int(steps)
        starts = [padded.start + step * strides[n] for step in range(last + 1)]
        counted = padded if count_include_pad else range(size)
        windows = [[at for at in range(start, start + reach, dilation[n]) if at in counted] for start in starts]
        np_data = _pool_axis(np_data, axis, windows, pool_type)
    return np_data.astype(dtype)


def adaptive_pool(np_data: Any, out_size: Any, pool_type: str, layout: str) -> Any:
    result, axes = np_data, space_axes(layout)
    for axis, new in zip(axes, per_dimension(out_size, len(axes)), strict=True):
        old = np_data.shape[axis]
        windows = [range(n * old // new, math.ceil((n + 1) * old / new)) for n in range(new)]
        result = _pool_axis(result, axis, windows, pool_type)
    return result.astype(np_data.dtype)


def _places(old: int, new: int, mode: str) -> Any:
    index = np.arange(new)
    places = {
        "asymmetric": index * old / new,
        "half_pixel": (index + 0.5) * old / new - 0.5,
        "align_corners": index * (old - 1) / max(new - 1, 1),
    }
    if mode not in places:
        raise ArgumentError(f"the coordinate modes are {', '.join(places)}, not {mode!r}")
    return places[mode]


def _weight(distance: Any, method: str) -> Any:
    if method == "linear":
        return 1 - distance
    return np.where(distance <= 1, np.polyval([1.5, -2.5, 0, 1], distance), np.polyval([-0.5, 2.5, -4, 2], distance))


def _resize_axis(data: Any, axis: int, new: int, method: str, mode: str) -> Any:
    places = _places(data.shape[axis], new, mode)
    rows = np.moveaxis(data, axis, -1)
    if method == "nearest":
        chosen = np.floor(places + (0.5 if mode == "align_corners" else 0))
        return data.take(chosen.astype(int), axis, mode="clip")
    neighbours = [np.floor(places).astype(int) + offset for offset in ((0, 1) if method == "linear" else range(-1, 3))]
    terms = [rows.take(each, -1, mode="clip") * _weight(abs(places - each), method) for each in neighbours]
    return np.moveaxis(np.sum(terms, axis=0), -1, axis)


def _resized(data: Any, sizes: Sequence[int], layout: str, method: str, mode: str) -> Any:
    result = data
    for axis, size in zip(space_axes(layout), sizes, strict=True):
        result = _resize_axis(result, axis, size, method_named(method), mode)
    return result.astype(data.dtype, order="C")


def _resize_by_scale(default_layout: str) -> Callable[..., Any]:
    def resize(
        data: Any,
        scale: Sequence[float],
        layout: str = default_layout,
        method: str = "nearest_neighbor",
        coordinate_transformation_mode: str = "align_corners",
    ) -> Any:
        sizes = [round(data.shape[axis] * factor) for axis, factor in zip(space_axes(layout), scale, strict=True)]
        return _resized(data, sizes, layout, method, coordinate_transformation_mode)

    return resize


resize1d_python, resize2d_python, resize3d_python = map(_resize_by_scale, ("NCW", "NCHW", "NCDHW"))


def bilinear_resize_python(
    image: Any, out_size: Sequence[int], layout: str, coordinate_transformation_mode: str = "align_corners"
) -> Any:
    return _resized(image, out_size, layout, "linear", coordinate_transformation_mode)


def upsampling_python(data: Any, scale: Sequence[float], layout: str = "NCHW") -> Any:
    return resize2d_python(data, scale, layout, "nearest_neighbor", "asymmetric")
