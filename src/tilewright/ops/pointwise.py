"""Functions of corresponding elements, with NumPy's broadcasting. Any operand but one may be a number."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from tilewright import te
from tilewright.ir import DType, Expr, Op, Tensor, arith, define, promotion
from tilewright.ir import dtype as dt


class Unary(Protocol):
    def __call__(self, x: Tensor, *, name: str = ...) -> Tensor: ...


class Binary(Protocol):
    def __call__(self, a: Any, b: Any, *, name: str = ...) -> Tensor: ...


def elementwise(function: Callable[..., Any], *operands: Any, name: str = "elementwise") -> Tensor:
    """`function` of corresponding elements, written with `te`'s functions of single values."""
    return define.broadcast(function, *operands, name=name)


def unary(default: str, function: Callable[[Any], Any], meaning: str) -> Unary:
    def operator(x: Tensor, *, name: str = default) -> Tensor:
        return elementwise(function, x, name=name)

    operator.__name__ = operator.__qualname__ = default
    operator.__doc__ = f"{meaning}, for each element."
    return operator


def _binary(default: str, function: Op | Callable[[Any, Any], Any], meaning: str) -> Binary:
    def operator(a: Any, b: Any, *, name: str = default) -> Tensor:
        if isinstance(function, Op):
            return elementwise(lambda x, y: arith.binary(function, x, y), a, b, name=name)
        return elementwise(function, a, b, name=name)

    operator.__name__ = operator.__qualname__ = default
    operator.__doc__ = f"{meaning}, for corresponding elements. Shapes broadcast, and either operand may be a number."
    return operator


def _mapped(name: str) -> Unary:
    """The function of single values that `te` has under the same name."""
    function = getattr(te, name)
    return unary(name, function, (function.__doc__ or name).rstrip("."))


def _true_divide(a: Any, b: Any) -> Any:
    without_data = not promotion.data_types(arith.operands(a, b))
    return arith.binary(Op.DIV, te.cast(a, dt.FLOAT32) if without_data else a, b)


def _floor_divide(a: Any, b: Any) -> Expr:
    a, b = arith.alike(a, b)
    quotient = te.truncdiv(a, b)
    if not quotient.dtype.is_float:
        return te.floordiv(a, b)
    # The rounded quotient can land on the wrong side of a whole number; the remainder is exact.
    whole = te.nearbyint((a - te.fmod(a, b)) / b) - te.cast(_signs_differ(te.fmod(a, b), b), quotient.dtype)
    return te.if_then_else(arith.binary(Op.EQ, b, 0), quotient, whole)


def _mod(a: Any, b: Any) -> Expr:
    a, b = arith.alike(a, b)
    rest = te.truncmod(a, b)
    if not rest.dtype.is_float:
        return te.floormod(a, b)
    zero = te.if_then_else(arith.binary(Op.LT, b, 0), -0.0, 0.0).astype(rest.dtype)
    return te.if_then_else(_signs_differ(rest, b), rest + b, te.if_then_else(rest == 0, zero, rest))


def _signs_differ(rest: Expr, divisor: Any) -> Expr:
    return te.all(rest != 0, (rest < 0) ^ arith.binary(Op.LT, divisor, 0))


def _square(x: Any) -> Any:
    return te.power(x, np.int8(2) if arith.as_expr(x).dtype == dt.BOOL else 2)


def _sign(x: Expr) -> Expr:
    one = te.const(1, x.dtype)
    return te.if_then_else(x > 0, one, te.if_then_else(x < 0, -one, x))


def _truth(x: Any) -> Expr:
    return te.cast(x, dt.BOOL)


add, subtract = _binary("add", Op.ADD, "`a + b`"), _binary("subtract", Op.SUB, "`a - b`")
multiply, divide = _binary("multiply", Op.MUL, "`a * b`"), _binary("divide", _true_divide, "`a / b`")
floor_divide = _binary("floor_divide", _floor_divide, "`a / b` rounded down")
truncated_divide = _binary("divide", te.truncdiv, "`a / b`, which for integers is rounded toward zero")
mod = _binary("mod", _mod, "The remainder of `a / b` that has the sign of `b`")
fmod = _binary("fmod", te.truncmod, "The remainder of `a / b` that has the sign of `a`")
power, atan2 = _binary("power", te.power, "`a ** b`"), _binary("atan2", te.atan2, "The angle of the point `(b, a)`")
minimum, maximum = _binary("minimum", Op.MIN, "The smaller one"), _binary("maximum", Op.MAX, "The larger one")
equal, not_equal = _binary("equal", Op.EQ, "`a == b`"), _binary("not_equal", Op.NE, "`a != b`")
less, less_equal = _binary("less", Op.LT, "`a < b`"), _binary("less_equal", Op.LE, "`a <= b`")
greater, greater_equal = _binary("greater", Op.GT, "`a > b`"), _binary("greater_equal", Op.GE, "`a >= b`")
bitwise_and, bitwise_or = _binary("bitwise_and", Op.AND, "`a & b`"), _binary("bitwise_or", Op.OR, "`a | b`")
bitwise_xor, bitwise_not = _binary("bitwise_xor", Op.XOR, "`a ^ b`"), unary("bitwise_not", lambda x: ~x, "`~x`")
left_shift, right_shift = _binary("left_shift", Op.SHL, "`a << b`"), _binary("right_shift", Op.SHR, "`a >> b`")
logical_and = _binary("logical_and", lambda a, b: _truth(a) & _truth(b), "Whether both are nonzero")
logical_or = _binary("logical_or", lambda a, b: _truth(a) | _truth(b), "Whether either is nonzero")
logical_xor = _binary("logical_xor", lambda a, b: _truth(a) ^ _truth(b), "Whether exactly one is nonzero")
logical_not = unary("logical_not", lambda x: ~_truth(x), "Whether `x` is zero")

identity, negative = unary("identity", lambda x: x, "A copy of `x`"), unary("negative", lambda x: -x, "`-x`")
square, reciprocal = unary("square", _square, "`x * x`"), unary("reciprocal", lambda x: 1.0 / x, "`1 / x`")
sign = unary("sign", _sign, "-1, 0 or 1 as `x` is negative, zero or positive")
round = unary("round", te.nearbyint, "The nearest whole number, with halves going to the even one")
abs, sqrt, rsqrt, erf = map(_mapped, ["abs", "sqrt", "rsqrt", "erf"])
exp, expm1, log, log1p, log2, log10 = map(_mapped, ["exp", "expm1", "log", "log1p", "log2", "log10"])
sin, cos, tan, asin, acos, atan = map(_mapped, ["sin", "cos", "tan", "asin", "acos", "atan"])
sinh, cosh, tanh, asinh, acosh, atanh = map(_mapped, ["sinh", "cosh", "tanh", "asinh", "acosh", "atanh"])
floor, ceil, trunc, isnan, isinf, isfinite = map(_mapped, ["floor", "ceil", "trunc", "isnan", "isinf", "isfinite"])


def where(condition: Any, a: Any, b: Any, *, name: str = "where") -> Tensor:
    """`a` where `condition` holds, and elsewhere `b`."""
    return elementwise(te.if_then_else, condition, a, b, name=name)


def clip(x: Tensor, low: Any = None, high: Any = None, *, name: str = "clip") -> Tensor:
    """`x` kept between two limits, either of which may be None. Where they cross, `high` wins, as in NumPy."""
    limits = [(op, limit) for op, limit in ((Op.MAX, low), (Op.MIN, high)) if limit is not None]

    def limited(value: Expr, *bounds: Any) -> Expr:
        value = arith.widen(value, promotion.NUMPY.common_type(arith.operands(value, *bounds)))
        for (op, _), bound in zip(limits, bounds, strict=True):
            value = arith.binary(op, value, bound)
        return value

    return elementwise(limited, x, *(limit for _, limit in limits), name=name)


def cast(x: Tensor, dtype: Any, *, name: str = "cast") -> Tensor:
    """`x` in another type: an integer wraps, and a float made an integer truncates and saturates."""
    return elementwise(lambda v: te.cast(v, dtype), x, name=name)


def scale_and_shift(x: Tensor, gain: Tensor, shift: Tensor | None, dtype: DType, *, name: str) -> Tensor:
    """The end of a norm, rounded to `dtype` once."""
    if shift is None:
        return elementwise(lambda v, factor: te.cast(v * factor, dtype), x, gain, name=name)
    return elementwise(lambda v, factor, addend: te.cast(v * factor + addend, dtype), x, gain, shift, name=name)
