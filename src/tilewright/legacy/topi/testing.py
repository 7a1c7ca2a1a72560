"""`tvm.topi.testing`: what scripts test their kernels with.

That is NumPy versions of the operators, which share no formula with them, and topi's schedule for a target.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tilewright.adapter import importing
from tilewright.legacy.error import ArgumentError
from tilewright.legacy.target import Target
from tilewright.legacy.topi import cuda, generic, x86
from tilewright.legacy.topi.image.sampling import method_named
from tilewright.legacy.topi.windows import get_pad_tuple, per_dimension, space_axes


def dense(x: Any, y: Any, bias: Any, use_bias: bool = False, use_relu: bool = False, out_dtype: Any = None) -> Any:
    dtype = out_dtype or x.dtype
    result = x.astype(dtype) @ y.astype(dtype).T
    result = result + bias if use_bias else result
    return np.maximum(result, 0) if use_relu else result


def batch_matmul(x: Any, y: Any, out_dtype: Any = None, trans_x: bool = False, trans_y: bool = True) -> Any:
    left, right = x.swapaxes(1, 2) if trans_x else x, y.swapaxes(1, 2) if trans_y else y
    return left.astype(out_dtype or x.dtype) @ right.astype(out_dtype or x.dtype)


def softmax_python(a_np: Any, axis: int = 1) -> Any:
    powers = np.exp(a_np - a_np.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def log_softmax_python(a_np: Any, axis: int = 1) -> Any:
    shifted = a_np - a_np.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def random_bsr_matrix(m: int, n: int, bs_r: int, bs_c: int, density: float, dtype: Any) -> Any:
    with importing("scipy", "random_bsr_matrix"):
        from scipy.sparse import bsr_matrix

    count = (m // bs_r) * (n // bs_c)
    kept = (np.random.permutation(count) <= density * count).reshape(m // bs_r, n // bs_c)
    dense = np.kron(kept, np.ones((bs_r, bs_c))) * np.random.randn(m, n)
    return bsr_matrix(dense.astype(dtype), blocksize=(bs_r, bs_c))


def dilate_python(input_np: Any, strides: Sequence[int], dilation_value: float = 0.0) -> Any:
    shape = [(size - 1) * stride + 1 for size, stride in zip(input_np.shape, strides, strict=True)]
    result = np.full(shape, dilation_value, input_np.dtype)
    result[tuple(slice(None, None, stride) for stride in strides)] = input_np
    return result


def conv2d_nchw_python(a_np: Any, w_np: Any, stride: Any, padding: Any, groups: int = 1) -> Any:
    """In any number of dimensions, summed in float64."""
    rank = a_np.ndim - 2
    edges = get_pad_tuple(padding, w_np.shape[2:])
    padded = np.pad(a_np, [(0, 0), (0, 0), *zip(edges[:rank], edges[rank:], strict=True)])
    windows = sliding_window_view(padded, w_np.shape[2:], tuple(range(2, a_np.ndim)))
    windows = windows[:, :, *(slice(None, None, step) for step in per_dimension(stride, rank))]
    places, taps = "dhw"[:rank], "zyx"[:rank]
    pairs = zip(np.split(windows, groups, 1), np.split(w_np.astype(np.float64), groups), strict=True)
    parts = [np.einsum(f"nc{places}{taps},fc{taps}->nf{places}", x, w, optimize=True) for x, w in pairs]
    return np.concatenate(parts, 1).astype(a_np.dtype, order="C")


def conv2d_nhwc_python(a_np: Any, w_np: Any, stride: Any, padding: Any, groups: int = 1) -> Any:
    weight = np.moveaxis(w_np, (-1, -2), (0, 1))
    result = conv2d_nchw_python(np.moveaxis(a_np, -1, 1), weight, stride, padding, groups)
    return np.ascontiguousarray(np.moveaxis(result, 1, -1))


conv3d_ncdhw_python, conv3d_ndhwc_python = conv2d_nchw_python, conv2d_nhwc_python


def conv2d_hwcn_python(a_np: Any, w_np: Any, stride: Any, padding: Any) -> Any:
    result = conv2d_nhwc_python(np.moveaxis(a_np, -1, 0), w_np, stride, padding)
    return np.ascontiguousarray(np.moveaxis(result, 0, -1))


def conv1d_ncw_python(a_np: Any, w_np: Any, stride: Any, padding: Any, dilation: Any) -> Any:
    return conv2d_nchw_python(a_np, dilate_python(w_np, [1, 1, *per_dimension(dilation, 1)]), stride, padding, 1)


def depthwise_conv2d_python_nchw(input_np: Any, filter_np: Any, stride: Any, padding: Any) -> Any:
    weight = filter_np.reshape(-1, 1, *filter_np.shape[2:])
    return conv2d_nchw_python(input_np, weight, stride, padding, input_np.shape[1])


def depthwise_conv2d_python_nhwc(input_np: Any, filter_np: Any, stride: Any, padding: Any) -> Any:
    weight = filter_np.reshape(*filter_np.shape[:2], 1, -1)
    return conv2d_nhwc_python(input_np, weight, stride, padding, input_np.shape[3])


def conv2d_transpose_nchw_python(a_np: Any, w_np: Any, stride: Any, padding: Any, output_padding: Any = 0) -> Any:
    top, left, bottom, right = get_pad_tuple(padding, w_np.shape[2:])
    (rows, columns), (below, beside) = w_np.shape[2:], per_dimension(output_padding, 2)
    spread = dilate_python(a_np, [1, 1, *per_dimension(stride, 2)])
    edges = (rows - 1, columns - 1, rows - 1 + below, columns - 1 + beside)
    full = conv2d_nchw_python(spread, w_np.swapaxes(0, 1)[..., ::-1, ::-1], 1, edges, 1)
    return np.ascontiguousarray(full[:, :, top : full.shape[2] - bottom, left : full.shape[3] - right])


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


def dispatch(target: Any, dispatch_map: Mapping[str, Any]) -> Any:
    """The entry for the first of the target's keys that has one, else that for "generic"."""
    for key in (*Target(target).keys, "generic"):
        if key in dispatch_map:
            return dispatch_map[key]
    raise ArgumentError(f'there is no entry for the target {target}, and none for "generic"')


def _schedules_for(target: Any) -> Any:
    return dispatch(target, {"cpu": x86, "gpu": cuda, "generic": generic})


def get_injective_schedule(target: Any) -> Any:
    return _schedules_for(target).schedule_injective


get_broadcast_schedule = get_elemwise_schedule = get_injective_schedule


def get_reduce_schedule(target: Any) -> Any:
    return _schedules_for(target).schedule_reduce


def get_conv2d_nchw_implement(target: Any) -> tuple[Any, Any]:
    return dispatch(target, {"gpu": cuda, "generic": x86}).conv2d_nchw, _schedules_for(target).schedule_conv2d_nchw
