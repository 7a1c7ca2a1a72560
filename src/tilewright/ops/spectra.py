"""Fourier transforms, windows and mel filters. A complex number is its two parts, along the last dimension.

A transform is a chain of small products with constant matrices, so it is scheduled like any layer.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tilewright import te
from tilewright.ir import DType, Expr, Tensor
from tilewright.ir import dtype as dt
from tilewright.ops.shapes import pad, reshape, strided_slice
from tilewright.ops.stages import ranges, stage

_DENSE, _RADIX = 64, 32  # Up to the first length, one product is quicker than two.
_LARGEST_PRIME = 256  # Past it, a length is turned into a convolution.


def _turn(numerator: Any, denominator: int, part: Any, dtype: DType) -> Expr:
    """One part of exp(-2 pi i numerator / denominator). A quarter turn gives exactly 0."""
    quarters = (4 * te.cast(numerator, dt.INT64) + te.cast(part, dt.INT64) * denominator) % (4 * denominator)
    value = te.cos(te.cast(quarters, dt.FLOAT64) * (math.pi / 2 / denominator))
    return te.cast(te.if_then_else(quarters % (2 * denominator) == denominator, 0, value), dtype)


def _dense(shape: Sequence[Any], read: Callable[..., Expr], length: int, parts: int, dtype: DType) -> Tensor:
    """(*shape, frequency and part), of the signals `read(*subscripts, time, part)`."""

    def entry(time: Expr, part: Expr, column: Expr) -> Expr:
        return _turn(time * (column // 2), length, column % 2 - part, dtype)

    matrix, (time, part) = stage((length, parts, 2 * length), entry, "roots"), ranges([length, parts], ["t", "part"])
    return stage(
        (*shape, 2 * length),
        lambda *i: te.sum(read(*i[:-1], time, part) * matrix(time, part, i[-1]), axis=[time, part]),
        "spectrum",
    )


def _times(x: Callable[[Any], Any], y: Callable[[Any], Any], part: Expr) -> Expr:
    return te.if_then_else(part == 0, x(0) * y(0) - x(1) * y(1), x(0) * y(1) + x(1) * y(0))


def _part_of(x: Tensor, subscripts: Sequence[Any]) -> Callable[[Any], Any]:
    return lambda part: x(*subscripts, part) if part < x.shape[-1] else 0


def transform(x: Tensor) -> Tensor:
    """The transform along the last dimension but one, whose length is a number. Real input has one part."""
    *rows, length, parts = x.shape
    divisors = [n for n in range(2, min(length, _LARGEST_PRIME) + 1) if length % n == 0]
    if length <= _DENSE or divisors == [length]:
        return reshape(_dense(rows, x, length, parts, x.dtype), (*rows, length, 2))
    if not divisors:
        return _by_convolution(x)
    radix = max((n for n in divisors if n <= _RADIX), default=divisors[0])
    rest = length // radix
    first = _dense((*rows, rest), lambda *i: x(*i[:-3], i[-2] * rest + i[-3], i[-1]), radix, parts, x.dtype)
    roots = stage((radix, rest, 2), lambda k, t, part: _turn(k * t, length, part, x.dtype), "twiddles")

    def twiddled(*i: Expr) -> Expr:
        *row, k, t, part = i
        return _times(lambda n: first(*row, t, 2 * k + n), _part_of(roots, (k, t)), part)

    second = transform(stage((*rows, radix, rest, 2), twiddled, "twiddled"))
    turned = stage((*rows, rest, radix, 2), lambda *i: second(*i[:-3], i[-2], i[-3], i[-1]), "spectrum")
    return reshape(turned, (*rows, length, 2))


def inverse_transform(x: Tensor) -> Tensor:
    return _conjugate(transform(_conjugate(x, 1)), 1 / x.shape[-2])


def _conjugate(x: Tensor, scale: float) -> Tensor:
    return stage(x.shape, lambda *i: x(*i) * te.if_then_else(i[-1] == 0, te.const(scale, x.dtype), -scale), "conjugate")


def _product(x: Tensor, factors: Tensor) -> Tensor:
    """Of each signal and one other."""
    shape = (*x.shape[:-2], *factors.shape)
    return stage(shape, lambda *i: _times(_part_of(x, i[:-1]), _part_of(factors, i[-2:-1]), i[-1]), "product")


def _by_convolution(x: Tensor) -> Tensor:
    """Bluestein's algorithm."""
    length = x.shape[-2]
    padded = 1 << (2 * length - 2).bit_length()

    def chirp(size: int, sign: int) -> Tensor:
        def entry(t: Expr, part: Expr) -> Expr:
            distance = te.cast(te.min(t, padded - t), dt.INT64)
            return _turn(sign * distance * distance, 2 * length, part, x.dtype)

        return stage((size, 2), entry, "chirp")

    spread = _product(transform(with_length(_product(x, chirp(length, 1)), padded)), transform(chirp(padded, -1)))
    return _product(inverse_transform(spread), chirp(length, 1))


def with_length(x: Tensor, length: Any) -> Tensor:
    """The signals cut short, or with zeros after them."""
    if x.shape[-2] == length:
        return x
    return reshape(pad(x, [*[0] * (x.ndim - 2), (0, length - x.shape[-2]), 0]), (*x.shape[:-2], length, x.shape[-1]))


def real_transform(x: Tensor) -> Tensor:
    """The half of the spectrum that the other half mirrors."""
    return with_length(transform(x), x.shape[-2] // 2 + 1)


def inverse_real_transform(x: Tensor, length: int) -> Tensor:
    half = with_length(x, length // 2 + 1)

    def mirrored(*i: Expr) -> Expr:
        value = half(*i[:-2], te.min(i[-2], length - i[-2]), i[-1])
        return te.if_then_else((2 * i[-2] > length) & (i[-1] == 1), -value, value)

    return strided_slice(inverse_transform(stage((*x.shape[:-2], length, 2), mirrored, "mirrored")), (..., slice(1)))


def frames(x: Tensor, window: Tensor | None, *, length: int, step: Any) -> Tensor:
    """(signal, frame, time, part)."""

    def element(n: Expr, frame: Expr, t: Expr, part: Expr) -> Any:
        value = x(n, frame * step + t, part)
        return value if window is None else value * window(t)

    return stage((x.shape[0], (x.shape[1] - length) // step + 1, length, x.shape[2]), element, "frames")


def cosine_window(*, size: Any, coefficients: Sequence[float], is_periodic: bool, dtype: DType) -> Tensor:
    def element(i: Expr) -> Expr:
        angle = 2 * math.pi * te.cast(i, dt.FLOAT64) / te.cast(size - (not is_periodic), dt.FLOAT64)
        return te.cast(
            sum((each * te.cos(n * angle) for n, each in enumerate(coefficients) if n), coefficients[0]), dtype
        )

    return stage((size,), element, "window")


def mel_filters(rate: Tensor, lowest: Tensor, highest: Tensor, *, bands: Any, length: Any, dtype: DType) -> Tensor:
    """(frequency, band): triangles whose corners are at whole frequencies, evenly spread on the mel scale."""

    def corner(n: Expr) -> Expr:
        low, high = (te.log1p(te.cast(each(), dt.FLOAT64) / 700) for each in (lowest, highest))
        hertz = 700 * te.expm1(low + (high - low) * te.cast(n, dt.FLOAT64) / te.cast(bands + 2, dt.FLOAT64))
        return te.floor(te.cast(length + 1, dt.FLOAT64) * hertz / te.cast(rate(), dt.FLOAT64))

    corners = stage((bands + 2,), corner, "corners")

    def weight(frequency: Expr, band: Expr) -> Expr:
        at, (left, top, right) = te.cast(frequency, dt.FLOAT64), (corners(band + n) for n in range(3))
        slope = te.if_then_else(at < top, (at - left) / (top - left), (right - at) / (right - top))
        return te.cast(te.if_then_else(at == top, 1, te.if_then_else((at > left) & (at < right), slope, 0)), dtype)

    return stage((length // 2 + 1, bands), weight, "mel")
