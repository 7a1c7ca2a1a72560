"""Conditions, constants and mathematical functions of single values."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright.errors import DefinitionError
from tilewright.ir import DType, Expr, Op, arith, expr, powers
from tilewright.ir import dtype as dt


def const(value: float, dtype: Any = None) -> Expr:
    """A number of the given type, which must have room for it. By default bool, float32, or int32 if that has room."""
    if dtype is None:
        return arith.storable(arith.as_expr(value))
    (number,) = arith.operands(value.item() if isinstance(value, np.integer) else value)
    return cast(number, dtype) if isinstance(number, Expr) else arith.literal(number, _parse(dtype))


def _parse(dtype: Any) -> DType:
    return dt.INDEX if isinstance(dtype, str) and dtype == dt.INDEX else dt.parse(dtype)


def min_value(dtype: Any) -> Expr:
    """The lowest finite value."""
    return expr.const(dt.parse(dtype).limits[0], dt.parse(dtype))


def max_value(dtype: Any) -> Expr:
    """The largest finite value."""
    return expr.const(dt.parse(dtype).limits[1], dt.parse(dtype))


def cast(value: Any, dtype: Any) -> Expr:
    """As `astype`: an integer wraps, and a float made an integer truncates and saturates."""
    (number,) = arith.operands(value)
    element = _parse(dtype)
    if not isinstance(number, Expr) and (isinstance(number, float) or element.is_float):
        number = arith.literal(number, element if element.is_float else dt.FLOAT64)
    return arith.cast(element, arith.as_expr(number))


def if_then_else(cond: Any, t: Any, f: Any) -> Expr:
    """`t` where `cond` holds, else `f`. The branch not taken may read out of range."""
    return arith.select(cond, t, f)


def _join(op: Op, conditions: tuple[Any, ...]) -> Expr:
    if not conditions:
        raise DefinitionError("te.all and te.any need at least one condition")
    return functools.reduce(lambda a, b: arith.combine(op, a, b), map(arith.as_condition, conditions))


def all(*conditions: Any) -> Expr:
    """Whether every condition holds. Use it in place of Python's `and`."""
    return _join(Op.AND, conditions)


def any(*conditions: Any) -> Expr:
    """Whether some condition holds. Use it in place of Python's `or`."""
    return _join(Op.OR, conditions)


def floordiv(a: Any, b: Any) -> Expr:
    """Division that rounds down, as `//` does."""
    return arith.binary(Op.FLOORDIV, a, b)


def floormod(a: Any, b: Any) -> Expr:
    """The remainder with the sign of `b`, as `%` gives."""
    return arith.binary(Op.FLOORMOD, a, b)


def truncdiv(a: Any, b: Any) -> Expr:
    """Division that rounds integers toward zero, as in C."""
    return arith.truncating_divide(a, b)


def truncmod(a: Any, b: Any) -> Expr:
    """The remainder with the sign of `a`, as in C."""
    a, b = arith.alike(a, b)
    if a.dtype.is_float:
        return arith.call("fmod", a, b)
    return arith.select(b == 0, 0, a - truncdiv(a, b) * b)


indexdiv, indexmod, div, fmod = floordiv, floormod, truncdiv, truncmod
power = powers.power


def atan2(y: Any, x: Any) -> Expr:
    """The angle of the point (x, y), in radians from -pi to pi."""
    return arith.call("atan2", y, x)


def rsqrt(x: Any) -> Expr:
    """One over the square root."""
    return arith.binary(Op.DIV, 1.0, sqrt(x))


def isnan(x: Any) -> Expr:
    """Whether `x` is NaN."""
    return arith.binary(Op.NE, x, x)


def isinf(x: Any) -> Expr:
    """Whether `x` is infinite, of either sign."""
    return arith.binary(Op.EQ, abs(x), float("inf"))


def isfinite(x: Any) -> Expr:
    """Whether `x` is neither infinite nor NaN."""
    return arith.binary(Op.LT, abs(x), float("inf"))


def _intrinsic(name: str, doc: str) -> Callable[[Any], Expr]:
    def function(x: Any) -> Expr:
        return arith.call(name, x)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


abs = _intrinsic("abs", "The absolute value.")
popcount = _intrinsic("popcount", "The number of bits that are set in an integer.")
sqrt = _intrinsic("sqrt", "The square root.")
erf = _intrinsic("erf", "The error function.")
sigmoid = _intrinsic("sigmoid", "1 / (1 + exp(-x)).")
exp = _intrinsic("exp", "e to the power `x`.")
expm1 = _intrinsic("expm1", "exp(x) - 1, accurate near zero.")
log = _intrinsic("log", "The natural logarithm.")
log1p = _intrinsic("log1p", "log(1 + x), accurate near zero.")
log2 = _intrinsic("log2", "The logarithm to base 2.")
log10 = _intrinsic("log10", "The logarithm to base 10.")
sin = _intrinsic("sin", "The sine of an angle in radians.")
cos = _intrinsic("cos", "The cosine of an angle in radians.")
tan = _intrinsic("tan", "The tangent of an angle in radians.")
asin = _intrinsic("asin", "The inverse sine, in radians.")
acos = _intrinsic("acos", "The inverse cosine, in radians.")
atan = _intrinsic("atan", "The inverse tangent, in radians.")
sinh = _intrinsic("sinh", "The hyperbolic sine.")
cosh = _intrinsic("cosh", "The hyperbolic cosine.")
tanh = _intrinsic("tanh", "The hyperbolic tangent.")
asinh = _intrinsic("asinh", "The inverse hyperbolic sine.")
acosh = _intrinsic("acosh", "The inverse hyperbolic cosine.")
atanh = _intrinsic("atanh", "The inverse hyperbolic tangent.")
floor = _intrinsic("floor", "Rounded down to a whole number.")
ceil = _intrinsic("ceil", "Rounded up to a whole number.")
trunc = _intrinsic("trunc", "Rounded toward zero.")
round = _intrinsic("round", "The nearest whole number, with halves rounded away from zero.")
nearbyint = _intrinsic("nearbyint", "The nearest whole number, with halves rounded to the even one.")
