"""Convolutions in NumPy, summed in float64."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tilewright.legacy.topi.windows import get_pad_tuple, per_dimension


def dilate_python(input_np: Any, strides: Sequence[int], dilation_value: float = 0.0) -> Any:
    shape = [(size - 1) * stride + 1 for size, stride in zip(input_np.shape, strides, strict=True)]
    result = np.full(shape, dilation_value, input_np.dtype)
    result[tuple(slice(None, None, stride) for stride in strides)] = input_np
    return result


def conv2d_nchw_python(a_np: Any, w_np: Any, stride: Any, padding: Any, groups: int = 1) -> Any:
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
