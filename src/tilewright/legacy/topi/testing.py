"""`tvm.topi.testing`: NumPy versions of some operators, and random sparse matrices."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tilewright.legacy.topi.nn.utils import get_pad_tuple, per_dimension


def conv2d_nchw_python(a_np: Any, w_np: Any, stride: Any, padding: Any, groups: int = 1) -> Any:
    top, left, bottom, right = get_pad_tuple(padding, w_np.shape[2:])
    down, across = per_dimension(stride, 2)
    padded = np.pad(a_np, [(0, 0), (0, 0), (top, bottom), (left, right)])
    windows = sliding_window_view(padded, w_np.shape[2:], (2, 3))[:, :, ::down, ::across]
    pairs = zip(np.split(windows, groups, 1), np.split(w_np.astype(np.float64), groups), strict=True)
    parts = [np.einsum("nchwyx,fcyx->nfhw", x, w, optimize=True) for x, w in pairs]
    return np.concatenate(parts, 1).astype(a_np.dtype, order="C")


def conv2d_nhwc_python(a_np: Any, w_np: Any, stride: Any, padding: Any, groups: int = 1) -> Any:
    result = conv2d_nchw_python(a_np.transpose(0, 3, 1, 2), w_np.transpose(3, 2, 0, 1), stride, padding, groups)
    return np.ascontiguousarray(result.transpose(0, 2, 3, 1))


def dilate_python(input_np: Any, strides: Sequence[int], dilation_value: float = 0.0) -> Any:
    shape = [(size - 1) * stride + 1 for size, stride in zip(input_np.shape, strides, strict=True)]
    result = np.full(shape, dilation_value, input_np.dtype)
    result[tuple(slice(None, None, stride) for stride in strides)] = input_np
    return result


def softmax_python(a_np: Any, axis: int = 1) -> Any:
    powers = np.exp(a_np - a_np.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def random_bsr_matrix(m: int, n: int, bs_r: int, bs_c: int, density: float, dtype: Any) -> Any:
    from scipy.sparse import bsr_matrix

    count = (m // bs_r) * (n // bs_c)
    kept = (np.random.permutation(count) <= density * count).reshape(m // bs_r, n // bs_c)
    dense = np.kron(kept, np.ones((bs_r, bs_c))) * np.random.randn(m, n)
    return bsr_matrix(dense.astype(dtype), blocksize=(bs_r, bs_c))
