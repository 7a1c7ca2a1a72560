"""The layers that models spell out, and what each is replaced with. `matching` explains the notation."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright import ops
from tilewright.graph import matching
from tilewright.graph.building import call
from tilewright.graph.matching import about, call_of, copied, either, named, product, reduction, scalar, sum_of, widened
from tilewright.graph.values import Value, constant
from tilewright.ops.arguments import listed
from tilewright.ops.sources import Array
from tilewright.ops.transformers import keeping_nan

_MAX_NORM_FACTOR = 2.0**16  # A larger one would change which values overflow.
_MAX_NORM_OFFSET = 2.0**10  # In deviations. A folded batch norm subtracts it after scaling, and loses so many bits.

RULES: list[matching.Rule] = []


def _replaces(pattern: matching.Pattern) -> Callable[[Callable[..., Value | None]], None]:
    return lambda replacement: RULES.append((pattern, replacement))


_centred = call_of(ops.subtract, "x", reduction(ops.mean, "x"))
_variance = reduction(ops.mean, product(1, _centred, _centred))


@_replaces(call_of(ops.divide, _centred, call_of(ops.sqrt, sum_of(_variance, scalar("eps")))))
def _layer_norm(x: Value, axes: list[int], eps: float) -> Value:
    """Any scale and shift after it stay as they are."""
    return call(ops.layer_norm, x, axis=axes, eps=eps)


_shifted = call_of(ops.subtract, "x", reduction(ops.max, "x"))


@_replaces(call_of(ops.subtract, _shifted, call_of(ops.log, reduction(ops.sum, call_of(ops.exp, _shifted)))))
def _log_softmax(x: Value, axes: list[int]) -> Value:
    return call(ops.log_softmax, x, axis=axes[0] if len(axes) == 1 else axes)


@_replaces(product(0.5, "x", sum_of(1, call_of(ops.erf, product(about(math.sqrt(0.5)), "x")))))
def _gelu(x: Value) -> Value:
    return call(ops.gelu, x)


_cubic = sum_of("x", product(about(0.044715), "x", "x", "x"))


@_replaces(product(0.5, "x", sum_of(1, call_of(ops.tanh, product(about(math.sqrt(2 / math.pi)), _cubic)))))
def _tanh_gelu(x: Value) -> Value:
    return call(ops.gelu, x, approximate="tanh")


def _matmul(left: Any, right: Any) -> matching.Pattern:
    return call_of(ops.matmul, left, right, transpose_a=False, transpose_b=False)


def _weighted_values(scores: Any) -> matching.Pattern:
    """softmax(scores) @ values. The weights may have their NaNs made zero, as for a row that is all masked."""
    weights = call_of(ops.softmax, scores, axis="axis")
    without_nan = named("safe", call_of(ops.where, call_of(ops.isnan, weights), 0, weights))
    return _matmul(copied(either(without_nan, weights)), "values")


_scaled = product(scalar("scale"), named("products", _matmul("query", "key")))


@_replaces(_weighted_values(named("scores", either(sum_of(_scaled, "mask"), _scaled))))
def _attention(
    query: Value,
    key: Value,
    values: Value,
    scale: float,
    products: Value,
    scores: Value,
    axis: Any,
    mask: Value | None = None,
    safe: Value | None = None,
) -> Value | None:
    """Scales on the query and the key stay before their product, which they may be there to keep finite."""
    is_added = mask is None or (isinstance(mask, Value) and mask.dtype.is_float)  # `attention` selects by a bool one.
    if not (_weighs_rows(scores, axis, values) and products.shape == scores.shape and is_added):
        return None
    keys = call(ops.transpose, key, axes=[*range(key.ndim - 2), -1, -2])
    result = call(ops.attention, query, keys, values, mask, scale=scale, safe=bool(safe))
    return call(keeping_nan, result, values) if safe else result


@_replaces(_weighted_values("scores"))
def _softmax_matmul(scores: Value, values: Value, axis: Any, safe: Value | None = None) -> Value | None:
    if not _weighs_rows(scores, axis, values):
        return None
    result = call(ops.softmax_matmul, scores, values, safe=bool(safe))
    return call(keeping_nan, result, values) if safe else result


def _weighs_rows(scores: Value, axis: Any, values: Value) -> bool:
    """Whether the softmax runs along the axis that the product sums over, and that has any elements."""
    return listed(axis) in ([-1], [scores.ndim - 1]) and bool(scores.shape[-1] != 0)


_convolution = either(
    *(call_of(op, "x", "weight", "bias", channels_last=False, dtype=None) for op in (ops.conv, ops.conv_transpose))
)


@_replaces(widened(ops.batch_norm, named("conv", _convolution), "mean", "var", "gain", "shift", axis=1, eps="eps"))
def _convolution_with_norm(conv: Value, x: Value, eps: float, **parameters: Value | None) -> Value | None:
    """Scales the filter and shifts the bias. Both then have at least 32 bits. A second norm stays as it is."""
    assert conv.node
    given = {name: _before_widening(value) for name, value in parameters.items() if value}
    if conv.absorbed or not x.dtype.is_float or any(value.array is None for value in given.values()):
        return None
    arrays = {name: value.constant().astype(np.float64) for name, value in given.items()}
    weight, dtype = arrays["weight"], x.dtype.arithmetic.numpy
    with np.errstate(all="ignore"):
        deviation, offset = np.sqrt(arrays["var"] + eps), arrays.get("bias", 0) - arrays["mean"]
        factor = arrays.get("gain", 1) / deviation
        is_tame = (abs(factor) <= _MAX_NORM_FACTOR).all() and (abs(offset) <= _MAX_NORM_OFFSET * deviation).all()
        groups = conv.node.attributes["groups"] if conv.node.op is ops.conv_transpose else None
        factors = _over_filter(factor, weight.shape, groups)
        scaled, shift = (weight * factors).astype(dtype), (arrays.get("shift", 0) + offset * factor).astype(dtype)
    vanishes = (abs(scaled) < np.finfo(dtype).tiny) & (abs(scaled) < abs(weight)) & (factors != 0)
    if not (is_tame and np.isfinite(scaled).all() and np.isfinite(shift).all()) or vanishes.any():
        return None
    settings = {name: setting for name, setting in conv.node.attributes.items() if name != "bias"}
    result = call(conv.node.op, x, *(constant(each, given["weight"].name) for each in (scaled, shift)), **settings)
    return call(ops.cast, result, dtype=x.dtype, name=settings["name"])


def _before_widening(value: Value) -> Value:
    if value.node and value.node.op is ops.cast and value.dtype.holds(value.operands[0].dtype):
        return value.operands[0]
    return value


def _over_filter(factor: Array, shape: tuple[int, ...], transposed_groups: int | None) -> Array:
    """A number for each output channel, shaped to multiply the filter of a convolution or of a transposed one."""
    if transposed_groups is None:
        spread = factor[:, None]
    else:
        spread = factor.reshape(transposed_groups, -1).repeat(shape[0] // transposed_groups, axis=0)
    return spread.reshape(spread.shape + (1,) * (len(shape) - 2))
