"""Random numbers. Each is a hash of a key and its own position, so any schedule and thread count gives the same."""

import math
from collections.abc import Sequence
from typing import Any

from tilewright import te
from tilewright.ir import DType, Expr, Shape, Tensor, ravel
from tilewright.ir import dtype as dt
from tilewright.ops.stages import stage

# The constants of SplitMix64, from Steele, Lea and Flood, "Fast splittable pseudorandom number generators".
_GAMMA, _FACTORS, _SHIFTS = 0x9E3779B97F4A7C15, (0xBF58476D1CE4E5B9, 0x94D049BB133111EB), (30, 27, 31)


def _word(value: Any) -> Expr:
    return te.cast(te.cast(value, dt.INT64), dt.UINT64) if isinstance(value, Expr) else te.const(value, dt.UINT64)


def _mixed(key: Expr, number: Any) -> Any:
    x = key + (_word(number) + _word(1)) * _word(_GAMMA)
    for factor, shift in zip(_FACTORS, _SHIFTS, strict=False):
        x = (x ^ x >> _word(shift)) * _word(factor)
    return x ^ x >> _word(_SHIFTS[-1])


def key_of(draw: Tensor, stream: Tensor, steps: Sequence[Tensor]) -> Tensor:
    """`draw` is a `DrawOp`'s. `stream` is whether there is a seed, the seed, and a number for the node."""

    def key() -> Expr:
        found = _word(te.if_then_else(stream(0) > 0, stream(1), draw(0)))
        for number in (stream(2), draw(1), *(each() for each in steps)):
            found = _mixed(found, number)
        return found

    return stage((), key, "key")


def _fraction(bits: Any, dtype: DType) -> Any:
    """From 0 up to but not including 1, with as many of the highest bits as the type holds."""
    digits = {dt.FLOAT64: 53, dt.FLOAT32: 24, dt.FLOAT16: 11}.get(dtype, 8)
    whole = te.cast(bits >> _word(64 - digits), dt.INT64 if digits > 24 else dt.INT32)
    return te.cast(whole, dtype.widened) * 2.0**-digits


def uniform(key: Tensor, *, shape: Shape, dtype: DType, low: float = 0.0, high: float = 1.0) -> Tensor:
    def element(*i: Expr) -> Expr:
        return te.cast(_fraction(_mixed(key(), ravel(i, shape)), dtype) * (high - low) + low, dtype)

    return stage(shape, element, "uniform")


def normal(key: Tensor, *, shape: Shape, dtype: DType, mean: float = 0.0, scale: float = 1.0) -> Tensor:
    """By the transform of Box and Muller."""

    def element(*i: Expr) -> Expr:
        bits = _mixed(key(), ravel(i, shape))
        other = _mixed(bits, 0) if dtype == dt.FLOAT64 else bits << _word(32)
        radius = te.sqrt(-2 * te.log(1 - _fraction(bits, dtype.widened)))
        return te.cast(radius * te.cos(2 * math.pi * _fraction(other, dtype.widened)) * scale + mean, dtype)

    return stage(shape, element, "normal")


def classes_at(totals: Tensor, fractions: Tensor, *, dtype: DType) -> Tensor:
    """For running sums of weights and fractions of their whole, the class that each falls in."""
    last, k = totals.shape[1] - 1, te.reduce_axis((0, totals.shape[1] - 1), "k")

    def passed(b: Expr, s: Expr) -> Any:
        return te.sum(te.cast(totals(b, k) <= fractions(b, s) * totals(b, last), dtype), axis=k, dtype=dtype)

    return stage(fractions.shape, passed, "classes")
