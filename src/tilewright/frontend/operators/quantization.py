"""ONNX's operators on quantised tensors. Most are written with floats here, and the graph finds the integers again."""

from typing import Any

import numpy as np

from tilewright import ops
from tilewright.errors import ModelImportError
from tilewright.frontend.operators.pointwise import cast
from tilewright.frontend.operators.spatial import Sliding, conv
from tilewright.frontend.registry import MICROSOFT, translation
from tilewright.graph import Value, call, call_several
from tilewright.graph.quantized import combined, integer_product, reshaped
from tilewright.ir import DType, Op
from tilewright.ir import dtype as dt
from tilewright.ops import integer, quantization
from tilewright.ops.arguments import one_axis


def along(x: Value, parameter: Value, axis: int, what: str) -> Value:
    """A parameter for the whole tensor or for each position along `axis`, shaped to broadcast against `x`."""
    if parameter.size == 1:
        return reshaped(parameter)
    axis = one_axis(x.name, axis, x.ndim)
    if parameter.ndim != 1:
        raise ModelImportError(f"its {what} must be one number or a list of them, but has shape {parameter.shape}")
    return reshaped(parameter, parameter.size, *[1] * (x.ndim - 1 - axis))


def _parameters(x: Value, scale: Value, zero: Value | None, axis: int, block_size: int) -> tuple[Value, Value | None]:
    if zero and zero.shape != scale.shape and not zero.size == scale.size == 1:
        raise ModelImportError(f"its zero point has shape {zero.shape}, and its scale {scale.shape}")
    if block_size < 0:
        raise ModelImportError(f"its block size cannot be {block_size}")
    if block_size and scale.ndim != x.ndim:
        raise ModelImportError(f"with blocks, its scale needs the {x.ndim} dimensions of {x.name!r}, not {scale.shape}")
    return (
        (scale, zero) if block_size else (along(x, scale, axis, "scale"), zero and along(x, zero, axis, "zero point"))
    )


def _check_scale(scale: Value) -> None:
    if scale.array is not None and not np.isfinite(scale.array.astype(np.float32, copy=False)).all():
        raise ModelImportError(f"its scale {scale.name!r} is not finite")


@translation("QuantizeLinear", domain=MICROSOFT)
@translation("QuantizeLinear")
def quantize(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    saturate: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
    precision: DType | None = None,
) -> Value:
    _check_scale(scale)
    if scale.array is not None and not scale.array.astype(np.float64).all():
        raise ModelImportError(f"it would divide by its scale {scale.name!r}, which has a zero")
    scale, zero = _parameters(x, scale, zero, axis, block_size)
    scale, block = cast(scale, to=precision) if precision else scale, (axis, block_size) if block_size else None
    return call(quantization.quantize, x, scale, zero, dtype=output_dtype, block=block, saturate=bool(saturate))


@translation("DequantizeLinear", domain=MICROSOFT)
@translation("DequantizeLinear")
def dequantize(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: DType | None = None,
) -> Value:
    _check_scale(scale)
    scale, zero = _parameters(x, scale, zero, axis, block_size)
    if zero and zero.dtype == x.dtype and zero.array is not None and not zero.array.astype(np.float32).any():
        zero = None
    return call(
        quantization.dequantize, x, scale, zero, dtype=output_dtype, block=(axis, block_size) if block_size else None
    )


@translation("DynamicQuantizeLinear")
def dynamic_quantize(x: Value) -> list[Value]:
    return call_several(quantization.dynamic_quantize, x)


def by_rows(parameter: Value) -> Value:
    """A list of parameters for a left operand has one for each row."""
    return reshaped(parameter, parameter.size, 1) if parameter.ndim == 1 and parameter.size != 1 else parameter


def _plain(parameter: Value) -> Value:
    return reshaped(parameter) if parameter.size == 1 else parameter


@translation("MatMulInteger")
def matmul_integer(a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    return integer_product(integer.integer_matmul, a, b, a_zero and _plain(by_rows(a_zero)), b_zero and _plain(b_zero))


@translation("ConvInteger", shared=Sliding)
def conv_integer(
    x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None, *, group: int = 1, **window: Any
) -> Value:
    sliding = Sliding(**window)
    settings = sliding.settings(sliding.edges(x, sliding.taps_of(w)))
    zeros = x_zero and _plain(x_zero), w_zero and along(w, w_zero, 0, "zero point")
    return integer_product(integer.integer_conv, x, w, *zeros, groups=group, **settings)


def broadcast_dequantize(x: Value, scale: Value, zero: Value | None) -> Value:
    _check_scale(scale)
    return call(quantization.dequantize, x, _plain(_wide(scale)), zero and _plain(zero))


def _wide(scale: Value) -> Value:
    return cast(scale, to=dt.FLOAT32)


@translation("QLinearMatMul")
def qlinear_matmul(
    a: Value, a_scale: Value, a_zero: Value, b: Value, b_scale: Value, b_zero: Value, scale: Value, zero: Value
) -> Value:
    left, right = broadcast_dequantize(a, by_rows(a_scale), by_rows(a_zero)), broadcast_dequantize(b, b_scale, b_zero)
    return quantize(call(ops.matmul, left, right), _wide(scale), zero, axis=-2)


@translation("QLinearConv", shared=Sliding)
def qlinear_conv(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    scale: Value,
    zero: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    **window: Any,
) -> Value:
    image = dequantize(x, x_scale, x_zero)
    weights = broadcast_dequantize(w, along(w, w_scale, 0, "scale"), along(w, w_zero, 0, "zero point"))
    return quantize(
        conv(image, weights, bias and real_bias(bias, x_scale, w_scale), group=group, **window), scale, zero
    )


def real_bias(bias: Value, first_scale: Value, second_scale: Value) -> Value:
    """An int32 bias is in the units of the products."""
    return call(quantization.dequantize, bias, combined(Op.MUL, _plain(first_scale), _plain(second_scale)), None)
