"""Dense layers, activations and normalisations, with TVM's stages."""

import math
from collections.abc import Sequence
from typing import Any

from tilewright import te
from tilewright.adapter import Expr, broadcast_read, broadcast_shape, replaced, some_axes, unravel
from tilewright.legacy.error import ArgumentError
from tilewright.legacy.te import operation
from tilewright.legacy.te.operation import compute, elementwise, reduce_axis, stage
from tilewright.legacy.topi import pointwise, reduction
from tilewright.legacy.topi.transform import reshape
from tilewright.legacy.topi.windows import flipped
from tilewright.te import Tensor


def _product(a: Tensor, b: Tensor, out_dtype: Any, flip_a: bool, flip_b: bool, kind: str, axes: str = "") -> Any:
    name, dtype = f"T_{kind}_{'T' if flip_a else 'N'}{'T' if flip_b else 'N'}", out_dtype or a.dtype
    (rows, inner), (other, columns) = flipped(a.shape[-2:], flip_a), flipped(b.shape[-2:], flip_b)
    if isinstance(inner, int) and isinstance(other, int) and inner != other:
        raise ArgumentError(f"{name} cannot multiply {a} by {b}")
    k = reduce_axis((0, inner), "k")

    def element(*i: Expr) -> Any:
        *batch, row, column = i
        left = broadcast_read(a, [*batch, *flipped((row, k.var), flip_a)])
        right = broadcast_read(b, [*batch, *flipped((k.var, column), flip_b)])
        return operation.sum(left.astype(dtype) * right.astype(dtype), k)

    shape = (*broadcast_shape([a.shape[:-2], b.shape[:-2]], name), rows, columns)
    tag = "dense" if name == "T_matmul_NT" else kind
    return compute(shape, element, name, tag, {"layout_free_placeholders": [b]}, axes.split())


def matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    bias: Tensor | None = None,
    out_dtype: Any = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Any:
    product = _product(tensor_a, tensor_b, out_dtype, transpose_a, transpose_b, "matmul")
    return product if bias is None else pointwise.add(product, pointwise.cast(bias, product.dtype))


def dense(data: Tensor, weight: Tensor, bias: Tensor | None = None, out_dtype: Any = None) -> Any:
    return matmul(data, weight, bias, out_dtype, transpose_b=True)


def batch_matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    oshape: Any = None,
    out_dtype: Any = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Any:
    return _product(tensor_a, tensor_b, out_dtype, transpose_a, transpose_b, "batch_matmul", "b i j")


def sparse_dense(
    dense_data: Tensor, sparse_data: Tensor, sparse_indices: Tensor, sparse_indptr: Tensor, sparse_lhs: bool = False
) -> Any:
    """The dense matrix times the transpose of a CSR or BSR one; or, with `sparse_lhs`, the transpose of that."""
    rows, groups = dense_data.shape[0], sparse_indptr.shape[0] - 1
    side = "lhs" if sparse_lhs else "rhs"

    def stored(group: Expr) -> tuple[Any, Any]:
        offset = reduce_axis((0, sparse_indptr[group + 1] - sparse_indptr[group]), "elem_idx")
        return offset, sparse_indptr[group] + offset

    def plain(*i: Expr) -> Any:
        row, group = flipped(i, sparse_lhs)
        offset, entry = stored(group)
        return operation.sum(sparse_data[entry] * dense_data[row, sparse_indices[entry]], offset)

    if sparse_data.ndim == 1:
        return stage(flipped((rows, groups), sparse_lhs), plain, "compute", f"sparse_dense_sp_{side}_csrmm", "i row")
    _, height, width = sparse_data.shape

    def block(*i: Expr) -> Any:
        row, group, j = (i[2], *i[:2]) if sparse_lhs else i
        (offset, entry), c = stored(group), reduce_axis((0, width), "c")
        return operation.sum(sparse_data[entry, j, c] * dense_data[row, width * sparse_indices[entry] + c], [offset, c])

    def merged(*i: Expr) -> Any:
        row, n = flipped(i, sparse_lhs)
        return blocks[n // height, n % height, row] if sparse_lhs else blocks[row, n // height, n % height]

    tag, shape = f"sparse_dense_sp_{side}_bsrmm", (groups, height, rows) if sparse_lhs else (rows, groups, height)
    blocks = stage(shape, block, "compute", f"{tag}_block", "nb_j j i" if sparse_lhs else "i nb_j j")
    return stage(flipped((rows, groups * height), sparse_lhs), merged, "compute", tag, "m n")


def relu(x: Tensor) -> Any:
    return elementwise(lambda v: te.max(v, te.const(0, x.dtype)), x)


def leaky_relu(x: Tensor, alpha: float) -> Any:
    return elementwise(lambda v: te.if_then_else(v > 0, v, v * te.const(alpha, x.dtype)), x)


def prelu(x: Tensor, slope: Tensor, axis: int = 1) -> Any:
    return compute(x.shape, lambda *i: te.if_then_else(x(*i) > 0, x(*i), x(*i) * slope[i[axis]]), tag="broadcast")


def scale_shift_nchw(Input: Tensor, Scale: Tensor, Shift: Tensor) -> Tensor:
    return stage(Input.shape, lambda b, c, i, j: Input[b, c, i, j] * Scale[c] + Shift[c], "ScaleShift", "broadcast")


def flatten(data: Tensor) -> Tensor:
    rest = data.shape[1:]
    return stage((data.shape[0], math.prod(rest)), lambda i, j: data(i, *unravel(j, rest)), "compute", "injective")


def _along(x: Tensor, axis: int, reducer: Any, term: Any, name: str, tag: str) -> Any:
    k = reduce_axis((0, x.shape[axis]), "k")
    return compute(replaced(x.shape, axis), lambda *i: reducer(term(*i[:axis], k, *i[axis:]), k), name, tag)


def softmax(x: Tensor, axis: int = -1) -> Any:
    (n,), tag = some_axes("softmax", [axis], x.ndim), "softmax_output"
    peak = _along(x, n, operation.max, x, "T_softmax_maxelem", tag)
    exp = compute(x.shape, lambda *i: te.exp(x(*i) - peak(*replaced(i, n))), "T_softmax_exp", tag)
    total = _along(x, n, operation.sum, exp, "T_softmax_expsum", tag)
    return compute(x.shape, lambda *i: exp(*i) / total(*replaced(i, n)), "T_softmax_norm", tag, {"axis": n})


def log_softmax(x: Tensor, axis: int = -1) -> Any:
    (n,), tag = some_axes("log_softmax", [axis], x.ndim), "log_softmax_output"
    peak = _along(x, n, operation.max, x, "T_softmax_maxelem", tag)
    total = _along(x, n, operation.sum, lambda *i: te.exp(x(*i) - peak(*replaced(i, n))), "compute", tag)
    return compute(x.shape, lambda *i: x(*i) - peak(*replaced(i, n)) - te.log(total(*replaced(i, n))), tag=tag)


def batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Any,
    moving_var: Any,
    axis: int | None = None,
    epsilon: float | None = None,
    center: bool | None = None,
    scale: bool | None = None,
    training: bool | None = None,
    momentum: float | None = None,
) -> list[Any]:
    (channel,) = some_axes("batch_norm", [1 if axis is None else axis], data.ndim)
    shape = [size if n == channel else 1 for n, size in enumerate(data.shape)]
    others, momentum = replaced(range(data.ndim), channel), 0.1 if momentum is None else momentum

    def average(x: Tensor) -> Any:
        return reduction.sum(x, others) / te.cast(math.prod(data.shape[n] for n in others), data.dtype)

    mean = average(data) if training else moving_mean
    centred = pointwise.subtract(data, reshape(mean, shape))
    variance = average(centred * centred) if training else moving_var
    out = centred / pointwise.sqrt(reshape(variance, shape) + (1e-5 if epsilon is None else epsilon))
    out = out if scale is False else out * reshape(gamma, shape)
    out = out if center is False else out + reshape(beta, shape)
    if not training:
        return [out, moving_mean * 1, moving_var * 1]
    return [out, (1 - momentum) * moving_mean + momentum * mean, (1 - momentum) * moving_var + momentum * variance]


def layer_norm(data: Tensor, gamma: Tensor, beta: Tensor | None, axis: Sequence[int], epsilon: float = 1e-5) -> Tensor:
    axes = sorted(some_axes("layer_norm", axis, data.ndim))
    wide = "float64" if data.dtype == "float64" else "float32"
    both = operation.comm_reducer(lambda a, b: (a[0] + b[0], a[1] + b[1]), lambda *_: (0, 0), "sum")

    def offset(*i: Any) -> Any:
        """The two sums cancel in the variance. Taken from the row's first element, and wide, they keep their digits."""
        first = data(*(0 if n in axes else v for n, v in enumerate(i)))
        return data(*i).astype("float64") - first.astype("float64")

    sums = reduction.fold(data, axes, False, lambda v, k: both((v, v * v), k), "_red_temp", "comm_reduce_idx", offset)

    def element(*i: Expr) -> Any:
        row, column = [v for n, v in enumerate(i) if n not in axes], [i[n] for n in axes]
        mean, square = (total(*row) / math.prod(data.shape[n] for n in axes) for total in sums)
        centred, variance = (offset(*i) - mean).astype(wide), (square - mean * mean).astype(wide)
        value = (centred * te.rsqrt(variance + epsilon)).astype(data.dtype) * gamma(*column)
        return value if beta is None else value + beta(*column)

    return stage(data.shape, element, "T_layer_norm", "injective")
