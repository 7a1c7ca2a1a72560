"""Products and softmax in NumPy, and random sparse matrices."""

from typing import Any

import numpy as np

from tilewright.adapter import importing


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
