"""Rewrites that keep a quantised model in its integers.

A product of dequantised operands becomes an integer product and a scaling. Quantising that becomes the product's
epilogue, and moving codes about needs no floats at all. Each rule looks at one value and what made it.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tilewright import ops
from tilewright.graph import matching
from tilewright.graph.building import call
from tilewright.graph.values import Op as Function
from tilewright.graph.values import Value, constant
from tilewright.ir import Op
from tilewright.ir import dtype as dt
from tilewright.ir.structure import MIN_KEPT_NARROW
from tilewright.ops import integer, linear, quantization

_SEVEN_BITS = 64
_MOVES = (ops.reshape, ops.transpose, ops.strided_slice, ops.identity, ops.max_pool)
_ARITHMETIC = {Op.MUL: np.multiply, Op.DIV: np.divide}

FUSIONS: list[matching.Rule] = []
#: For the weights that no fusion has taken.
PACKINGS: list[matching.Rule] = []


def _rule(rules: list[matching.Rule], op: Function) -> Callable[[Callable[..., Value | None]], None]:
    """The function gets the call's result. What led to that stays for its other readers, so none of it is taken."""

    def is_call(match: matching.Match, subject: Value) -> Iterator[matching.Match]:
        return match.of("made", subject) if _is(subject, op) else iter(())

    return lambda replacement: rules.append((is_call, replacement))


def _is(value: Value | None, *functions: Function) -> bool:
    return bool(value and value.node and value.node.op in functions)


def _parts(value: Value, count: int) -> list[Any]:
    assert value.node
    return [*value.node.arguments, *[None] * count][:count]


def _settings(value: Value) -> dict[str, Any]:
    assert value.node
    return dict(value.node.attributes)


class Coded(NamedTuple):
    codes: Value
    scale: Value
    zero: Value | None

    def varies_only_along(self, *axes: int) -> bool:
        """The axes count from the end."""
        shapes = [each.shape for each in (self.scale, self.zero) if each]
        return all(size == 1 for shape in shapes for axis, size in enumerate(shape, -len(shape)) if axis not in axes)


def _coded(value: Value | None, most_bits: int = 8) -> Coded | None:
    """What a float32 value was dequantised from, if that is small integers and has no blocks."""
    while value and _is(value, ops.identity):
        (value,) = value.operands
    if not value or not _is(value, quantization.dequantize) or _settings(value)["block"] or value.dtype != dt.FLOAT32:
        return None
    found = Coded(*_parts(value, 3))
    is_whole = not any(each.dtype.is_float for each in (found.codes, found.zero) if each)
    return found if is_whole and found.codes.dtype.bits <= most_bits and found.scale.dtype == dt.FLOAT32 else None


def combined(op: Op, a: Value, b: Value) -> Value:
    if a.array is None or b.array is None:
        return call(quantization.combined, op, a, b)
    with np.errstate(all="ignore"):
        return constant(_ARITHMETIC[op](a.array, b.array), a.name)


def reshaped(value: Value, *shape: Any) -> Value:
    return (
        call(ops.reshape, value, shape=shape)
        if value.array is None
        else constant(value.array.reshape(shape), value.name)
    )


def integer_product(
    op: Function, a: Value, b: Value, a_zero: Value | None, b_zero: Value | None, **settings: Any
) -> Value:
    """Constant weights lose their zero point if they can do without, and tell how small they are."""
    a_zero, b_zero = (
        None if each and each.array is not None and not each.array.any() else each for each in (a_zero, b_zero)
    )
    result = call(op, a, b, a_zero, b_zero, **settings)  # It checks the shapes.
    if b.array is None or b.dtype.bits != 8 or not b.size or (b_zero and b_zero.array is None):
        return result
    weights = b.array if b_zero is None else b.array.astype(np.int16) - b_zero.constant()
    low, high = int(weights.min()), int(weights.max())
    if not dt.INT8.limits[0] <= low <= high <= dt.INT8.limits[1]:
        return result
    b = b if weights.dtype == np.int8 else constant(weights.astype(np.int8), b.name)
    return call(op, a, b, a_zero, None, limit=_SEVEN_BITS if max(-low, high) <= _SEVEN_BITS else None, **settings)


def _scaled(sums: Value, terms: Any, scale: Value, bias: Value | None, spread: Callable[[Value], Value]) -> Value:
    """A bias in the sums' own units is added to them, exactly. `spread` shapes one to broadcast."""
    if (
        (coded := _coded(bias, most_bits=32))
        and (codes := coded.codes.array) is not None
        and coded.codes.dtype == dt.INT32
    ):
        own, is_centred = spread(coded.scale), coded.zero is None or _holds(coded.zero, 0)
        is_constant = own.array is not None and scale.array is not None
        is_alike = is_constant and np.allclose(own.constant(), scale.constant(), rtol=2.0**-22, atol=0)
        if is_alike and is_centred and quantization.is_sum_safe(terms, int(abs(codes.astype(np.int64)).max(initial=0))):
            bias = coded.codes
    return call(quantization.scaled_sums, sums, scale, bias and spread(bias))


def _holds(value: Value, number: float) -> bool:
    return value.array is not None and bool((value.array.astype(np.float64) == number).all())


@_rule(FUSIONS, ops.conv)
def _convolution(made: Value) -> Value | None:
    x, weight, bias = _parts(made, 3)
    image, taps, settings = _coded(x), _coded(weight), _settings(made)
    terms = weight.size // max(weight.shape[0], 1) if isinstance(weight.size, int) else None
    if not (image and taps and quantization.is_sum_safe(terms)) or settings["channels_last"]:
        return None
    if not image.varies_only_along() or not taps.varies_only_along(-weight.ndim):
        return None

    def by_channel(value: Value) -> Value:
        return reshaped(value, value.size, *[1] * (made.ndim - 2))

    geometry = {key: settings[key] for key in ("stride", "padding", "dilation", "groups")}
    sums = integer_product(integer.integer_conv, image.codes, taps.codes, image.zero, taps.zero, **geometry)
    return _scaled(sums, terms, combined(Op.MUL, reshaped(image.scale), by_channel(taps.scale)), bias, by_channel)


@_rule(FUSIONS, linear.gemm)
def _general_product(made: Value) -> Value | None:
    settings, (a, b, c) = _settings(made), _parts(made, 3)
    if c and settings["beta"] != 1:
        return None
    return _product(a, b, c, settings["transpose_a"], settings["transpose_b"], settings["alpha"])


@_rule(FUSIONS, ops.matmul)
def _matrix_product(made: Value) -> Value | None:
    settings, (a, b) = _settings(made), _parts(made, 2)
    return _product(a, b, None, settings["transpose_a"], settings["transpose_b"], 1)


def _product(
    a: Value, b: Value, bias: Value | None, transpose_a: bool, transpose_b: bool, alpha: float
) -> Value | None:
    left, right = _coded(a), _coded(b)
    if not (
        left and right and min(a.ndim, b.ndim) > 1 and quantization.is_sum_safe(terms := a.shape[-1 - transpose_a])
    ):
        return None
    rows, columns = (
        [*range(-a.ndim, -2), -2] if not transpose_a else [],
        [-2] if transpose_b else [*range(-b.ndim, -2), -1],
    )
    if not left.varies_only_along(*rows) or not right.varies_only_along(*columns):
        return None
    turns = {"transpose_a": transpose_a, "transpose_b": transpose_b}
    sums = integer_product(integer.integer_matmul, left.codes, right.codes, left.zero, right.zero, **turns)
    scale = combined(Op.MUL, left.scale, reshaped(right.scale, right.scale.size) if transpose_b else right.scale)
    scale = scale if alpha == 1 else combined(Op.MUL, scale, constant(np.float32(alpha)))
    return _scaled(sums, terms, scale, bias, lambda value: value)


@_rule(FUSIONS, ops.multiply)
def _dynamic_scaling(made: Value) -> Value | None:
    """As dynamic quantisation writes it. A weight's scale must not become a number in the formula."""
    floats, scale = _parts(made, 2)
    if not isinstance(floats, Value) or not isinstance(scale, Value) or not _is(floats, ops.cast):
        return None
    if not _is(sums := floats.operands[0], integer.integer_matmul, integer.integer_conv):
        return None
    if _is(scale, ops.multiply) and len(scale.operands) == 2:
        scale = combined(Op.MUL, *scale.operands)
    return call(quantization.scaled_sums, sums, scale, None) if floats.dtype == scale.dtype == dt.FLOAT32 else None


@_rule(FUSIONS, quantization.quantize)
def _requantization(made: Value) -> Value | None:
    """Clipping before it is the same as clipping the codes, and mostly the codes' own range does that."""
    x, scale, zero = _parts(made, 3)
    if _settings(made)["block"] or made.dtype.is_float or scale.size != 1 or scale.dtype != dt.FLOAT32:
        return None
    low, high = -np.inf, np.inf
    if _is(x, ops.relu):
        x, low = x.operands[0], 0
    elif _is(x, ops.clip) and all(each is None or _is_number(each) for each in _parts(x, 3)[1:]):
        x, *limits = _parts(x, 3)
        low, high = (bound if each is None else each.number() for each, bound in zip(limits, (low, high), strict=True))
    is_clipped = (low, high) != (-np.inf, np.inf)
    if not _is(x, quantization.scaled_sums) or (
        is_clipped and not (_is_ordinary(scale) and (not zero or _is_number(zero)))
    ):
        return None
    sums, step, bias = _parts(x, 3)
    bias = combined(Op.DIV, bias, scale) if bias and bias.dtype.is_float else bias
    codes = call(quantization.requantize, sums, combined(Op.DIV, step, scale), bias, zero, dtype=made.dtype)
    for op, bound, own in zip((Op.MAX, Op.MIN), (low, high), made.dtype.limits, strict=True) if is_clipped else ():
        code = np.clip(
            np.rint(np.float32(bound) / np.float32(scale.number())) + (zero.number() if zero else 0), *made.dtype.limits
        )
        codes = codes if code == own else combined(op, codes, constant(np.array(int(code), made.dtype.numpy)))
    return codes


def _is_number(value: Any) -> bool:
    return isinstance(value, Value) and value.array is not None and value.size == 1 and value.number() == value.number()


def _is_ordinary(scale: Value) -> bool:
    """Whether it is one positive number, by which no code overflows or vanishes."""
    return _is_number(scale) and 2.0**-100 < scale.number() < 2.0**100


@_rule(FUSIONS, quantization.quantize)
def _moved_codes(made: Value) -> Value | None:
    x, scale, zero = _parts(made, 3)
    moves = []
    while _is(x, *_MOVES):
        moves.append(x)
        x = x.operands[0]
    source = _coded(x, most_bits=16)
    if not source or source.codes.dtype != made.dtype or not _is_ordinary(scale) or scale.dtype != dt.FLOAT32:
        return None
    origin = zero.number() if _is_number(zero) else 0 if zero is None else np.nan
    if not _holds(source.scale, scale.number()) or not (_holds(source.zero, origin) if source.zero else origin == 0):
        return None
    codes = source.codes
    for move in reversed(moves):
        assert move.node
        codes = call(move.node.op, codes, *move.node.arguments[1:], **move.node.attributes)
    return codes if moves or codes.array is not None else call(ops.identity, codes)


@_rule(PACKINGS, quantization.dequantize)
def _packed_weights(made: Value) -> Value | None:
    """An array of 4-bit integers has a byte for each. They are packed along the axis that a product will sum over."""
    (codes, scale, zero), settings = _parts(made, 3), _settings(made)
    if codes.array is None or codes.dtype.is_float or codes.dtype.bits >= 8 or codes.size < MIN_KEPT_NARROW:
        return None
    spread = [1] * (codes.ndim - scale.ndim) + list(scale.shape)
    even = (n for n in range(codes.ndim) if spread[n] == 1 < codes.shape[n])
    axis = settings["block"][0] % codes.ndim if settings["block"] else next(even, codes.ndim - 1)
    bits, wide = codes.dtype.bits, dt.INT8 if codes.dtype.is_signed else dt.UINT8
    fields = np.moveaxis(codes.array.view(np.uint8), axis, 0) & (1 << bits) - 1
    packed = np.zeros((-(-len(fields) * bits // 8), *fields.shape[1:]), np.uint8)
    for n in range(8 // bits):
        packed[: len(fields[n :: 8 // bits])] |= fields[n :: 8 // bits] << n * bits
    stored = constant(np.moveaxis(packed, 0, axis), codes.name)
    unpacked = call(quantization.unpack, stored, bits=bits, axis=axis, length=len(fields), is_signed=wide.is_signed)
    if zero:
        zero = (
            call(ops.cast, zero, dtype=wide)
            if zero.array is None
            else constant(zero.array.astype(wide.numpy), zero.name)
        )
    return call(quantization.dequantize, unpacked, scale, zero, **settings)
