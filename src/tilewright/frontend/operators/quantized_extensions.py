"""ONNX Runtime's own operators on quantised tensors."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from tilewright import ops
from tilewright.errors import ModelImportError
from tilewright.frontend.operators import normalization, spatial
from tilewright.frontend.operators.pointwise import cast, wide
from tilewright.frontend.operators.quantization import (
    along,
    broadcast_dequantize,
    dequantize,
    dynamic_quantize,
    matmul_integer,
    qlinear_conv,
    quantize,
    real_bias,
)
from tilewright.frontend.registry import MICROSOFT, translation
from tilewright.graph import Value, call, constant
from tilewright.graph.quantized import combined, reshaped
from tilewright.ir import Op
from tilewright.ir import dtype as dt
from tilewright.ops import integer, linear, quantization
from tilewright.ops.arguments import one_axis

_ROUNDS_TO_INT8 = 4  # The accuracy level at which activations may be.
_LEAST_BLOCK, _LARGEST_ROUNDED_BLOCK = 16, 2**15  # A longer block's sum could pass int32.

Bits = Literal[2, 4, 8]


def _check_block(size: int) -> None:
    if size < _LEAST_BLOCK or size & size - 1:
        raise ModelImportError(f"its block size must be a power of two from {_LEAST_BLOCK} on, not {size}")


def _shaped(value: Value, what: str, is_of_type: bool, *shape: int) -> Value:
    """Files give these flat, or with their dimensions."""
    if not is_of_type or value.size != np.prod(shape) or (value.ndim > 1 and value.shape[0] != shape[0]):
        raise ModelImportError(
            f"its {what} cannot be {value.dtype}{list(value.shape)}: its sizes ask for {list(shape)}"
        )
    return reshaped(value, *shape)


def _fields(x: Value, bits: int, length: int) -> Value:
    return x if bits == 8 else call(quantization.unpack, x, bits=bits, axis=-1, length=length)


def _middle_code(bits: int) -> Value:
    return constant(np.uint8(1 << bits - 1))


@translation("MatMulNBits", domain=MICROSOFT)
def matmul_nbits(
    a: Value,
    b: Value,
    scales: Value,
    zeros: Value | None = None,
    g_idx: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: Bits = 4,
    accuracy_level: Literal[0, 1, 2, 3, 4] = 0,
    weight_prepacked: Literal[0] = 0,
) -> Value:
    _check_block(block_size)
    if g_idx:
        raise ModelImportError("its input g_idx is not supported")
    if not a.dtype.is_float or a.shape[-1:] != (K,) or min(K, N) < 1:
        raise ModelImportError(f"with K={K} and N={N}, it cannot multiply {a.dtype}{list(a.shape)}")
    blocks, is_packed = -(-K // block_size), not zeros or zeros.dtype == dt.UINT8
    b = _shaped(b, "weights", b.dtype == dt.UINT8, N, blocks, block_size * bits // 8)
    scales = _shaped(scales, "scales", scales.dtype.is_float, N, blocks)
    length = -(-blocks * bits // 8) if is_packed else blocks
    zeros = zeros and _shaped(zeros, "zero points", is_packed or zeros.dtype.is_float, N, length)
    if accuracy_level == _ROUNDS_TO_INT8 and is_packed and block_size <= _LARGEST_ROUNDED_BLOCK:
        product = call(integer.block_matmul, a, b, scales, zeros, bits=bits)
    else:
        codes = _fields(reshaped(b, N, b.size // N), bits, blocks * block_size)
        zero = _middle_code(bits) if not zeros else _fields(zeros, bits, blocks) if is_packed else zeros
        weights = call(quantization.dequantize, codes, scales, zero, dtype=dt.FLOAT32, block=(1, block_size))
        product = call(ops.matmul, wide(a), call(ops.strided_slice, weights, key=np.s_[:, :K]), transpose_b=True)
    if bias:
        product = call(ops.add, product, _shaped(bias, "bias", bias.dtype == a.dtype, N))
    return cast(product, to=a.dtype)


@translation("GatherBlockQuantized", domain=MICROSOFT)
def gather_blocks(
    data: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: Bits = 4,
) -> Value:
    """An index that is out of range is an error, as it is everywhere."""
    axis = one_axis(data.name, quantize_axis, data.ndim)
    if scales.ndim != data.ndim or not scales.dtype.is_float:
        raise ModelImportError(
            f"its scales cannot be {scales.dtype}{list(scales.shape)}, for data of shape {data.shape}"
        )
    if block_size or not data.dtype.is_float:
        _check_block(block_size)
    if data.dtype == dt.UINT8:
        zeros = _fields(zeros, bits, scales.shape[-1]) if zeros else _middle_code(bits)
        data = _fields(data, bits, data.shape[-1] * 8 // bits)
    table = call(quantization.dequantize, data, scales, zeros, block=(axis, block_size or data.shape[axis]))
    return call(ops.take, table, indices, axis=gather_axis)


@translation("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_to_float(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    scale = combined(Op.MUL, wide(a_scale), wide(b_scale))
    sums = matmul_integer(a, b, a_zero, b_zero)
    if (result := call(quantization.scaled_sums, sums, scale, bias and wide(bias))).shape != sums.shape:
        raise ModelImportError(f"its scales of shape {scale.shape} or its bias do not fit a product of {sums.shape}")
    return cast(result, to=a_scale.dtype)


@translation("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_matmul(a: Value, b: Value, scale: Value, zero: Value | None = None, bias: Value | None = None) -> Value:
    codes, a_scale, a_zero = dynamic_quantize(a)
    return matmul_to_float(codes, b, a_scale, scale, a_zero, zero, bias)


@translation("QGemm", domain=MICROSOFT)
def gemm(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    bias: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    columns = 0 if transB else 1
    right = broadcast_dequantize(b, along(b, b_scale, columns, "scale"), along(b, b_zero, columns, "zero point"))
    bias = bias and real_bias(bias, a_scale, combined(Op.MUL, b_scale, constant(np.float32(alpha))))
    turns = {"transpose_a": bool(transA), "transpose_b": bool(transB)}
    result = call(linear.gemm, dequantize(a, a_scale, a_zero), right, bias, alpha=alpha, beta=1.0, **turns)
    return quantize(result, scale, zero, output_dtype=zero.dtype if zero else a.dtype) if scale else result


def _on_codes(op: Callable[..., Value], scale: Value, zero: Value | None, *operands: Any) -> Value:
    """`op` of the real values. Each operand is three inputs: the codes, their scale and their zero point."""
    if not operands or len(operands) % 3 or not all((*operands[::3], *operands[1::3])):
        raise ModelImportError("each of its operands needs a scale and a zero point")
    values = [dequantize(*operands[n : n + 3]) for n in range(0, len(operands), 3)]
    return quantize(op(*values), scale, zero, output_dtype=operands[0].dtype)


@translation("QLinearAdd", ops.add, domain=MICROSOFT)
@translation("QLinearMul", ops.multiply, domain=MICROSOFT)
def binary(
    op: Any,
    a: Value,
    a_scale: Value,
    a_zero: Value | None = None,
    b: Value | None = None,
    b_scale: Value | None = None,
    b_zero: Value | None = None,
    scale: Value | None = None,
    zero: Value | None = None,
) -> Value:
    return _on_codes(lambda x, y: call(op, x, y), _given(scale), zero, a, a_scale, a_zero, b, b_scale, b_zero)


def _given(scale: Value | None) -> Value:
    """It follows an input that may be omitted, so no signature can ask for it."""
    if scale is None:
        raise ModelImportError("the scale of its result cannot be omitted")
    return scale


def _unary(op: Callable[[Value], Value], x: Value, x_scale: Value, *rest: Value | None) -> Value:
    x_zero, scale, zero = [*rest, None, None, None][:3]
    return _on_codes(op, _given(scale), zero, x, x_scale, x_zero)


def _channels_first(op: Callable[[Value], Value], channels_last: int) -> Callable[[Value], Value]:
    def turned(x: Value) -> Value:
        result = op(call(ops.transpose, x, axes=[0, x.ndim - 1, *range(1, x.ndim - 1)]))
        return call(ops.transpose, result, axes=[0, *range(2, x.ndim), 1])

    return turned if channels_last else op


Maybe = Value | None


@translation("QLinearSigmoid", domain=MICROSOFT)
def sigmoid(x: Value, x_scale: Value, x_zero: Maybe = None, scale: Maybe = None, zero: Maybe = None) -> Value:
    return _unary(lambda real: call(ops.sigmoid, real), x, x_scale, x_zero, scale, zero)


@translation("QLinearLeakyRelu", domain=MICROSOFT)
def leaky_relu(
    x: Value, x_scale: Value, x_zero: Maybe = None, scale: Maybe = None, zero: Maybe = None, *, alpha: float = 0.01
) -> Value:
    return _unary(lambda real: call(ops.leaky_relu, real, alpha), x, x_scale, x_zero, scale, zero)


@translation("QLinearSoftmax", domain=MICROSOFT)
def softmax(
    x: Value,
    x_scale: Value,
    x_zero: Maybe = None,
    scale: Maybe = None,
    zero: Maybe = None,
    *,
    opset: int,
    axis: int = -1,
) -> Value:
    over = normalization.over_one_axis if opset >= 13 else normalization.over_trailing_axes
    return _unary(lambda real: over(ops.softmax, real, axis=axis), x, x_scale, x_zero, scale, zero)


@translation("QLinearReduceMean", domain=MICROSOFT)
def mean(
    x: Value,
    x_scale: Value,
    x_zero: Maybe = None,
    scale: Maybe = None,
    zero: Maybe = None,
    *,
    axes: Sequence[int],
    keepdims: int,
) -> Value:
    return _unary(
        lambda real: call(ops.mean, real, axis=axes, keepdims=bool(keepdims)), x, x_scale, x_zero, scale, zero
    )


@translation("QLinearGlobalAveragePool", domain=MICROSOFT)
def global_pool(x: Value, x_scale: Value, x_zero: Value, scale: Value, zero: Value, *, channels_last: int = 0) -> Value:
    op = _channels_first(lambda real: spatial.over_space(ops.mean, real), channels_last)
    return _unary(op, x, x_scale, x_zero, scale, zero)


@translation("QLinearAveragePool", domain=MICROSOFT, shared=spatial.Pooling)
def pool(
    x: Value,
    x_scale: Value,
    x_zero: Maybe = None,
    scale: Maybe = None,
    zero: Maybe = None,
    *,
    channels_last: int = 0,
    count_include_pad: int = 0,
    **window: Any,
) -> Value:
    op = _channels_first(
        lambda real: spatial.average_pool(real, count_include_pad=count_include_pad, **window), channels_last
    )
    return _unary(op, x, x_scale, x_zero, scale, zero)


@translation("QLinearConv", domain=MICROSOFT, shared=spatial.Sliding)
def conv(x: Value, *rest: Value, channels_last: int = 0, group: int = 1, **window: Any) -> Value:
    if len(rest) not in (7, 8):
        raise ModelImportError(f"it takes 8 or 9 inputs, not {len(rest) + 1}")
    return _channels_first(lambda image: qlinear_conv(image, *rest, group=group, **window), channels_last)(x)


@translation("QLinearConcat", domain=MICROSOFT)
def concat(scale: Value, zero: Value, *operands: Value, axis: int) -> Value:
    return _on_codes(lambda *parts: call(ops.concatenate, list(parts), axis=axis), scale, zero, *operands)


@translation("QLinearWhere", domain=MICROSOFT)
def where(condition: Value, *rest: Value) -> Value:
    if len(rest) != 8:
        raise ModelImportError(f"it takes 9 inputs, not {len(rest) + 1}")
    return _on_codes(lambda x, y: call(ops.where, condition, x, y), rest[6], rest[7], *rest[:6])
