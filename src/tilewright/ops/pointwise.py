"""Functions of corresponding elements, with NumPy's broadcasting. Any operand but one may be a number."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, Protocol

import numpy as np

from tilewright import te
from tilewright.errors import DefinitionError
from tilewright.ir import Expr, Op, Tensor, arith, define, promotion
from tilewright.ir import dtype as dt
from tilewright.ir.dtype import DType
from tilewright.ops.arguments import is_integer
from tilewright.ops.stages import stage


class Unary(Protocol):
    def __call__(self, x: Tensor, *, name: str = ...) -> Tensor: ...


class Binary(Protocol):
    def __call__(self, a: Any, b: Any, *, name: str = ...) -> Tensor: ...


def elementwise(function: Callable[..., Any], *operands: Any, name: str = "elementwise") -> Tensor:
    """`function` of corresponding elements, written with `te`'s functions of single values."""
    return define.broadcast(function, *operands, name=name)


def _unary(default: str, function: Callable[[Any], Any]) -> Unary:
    def operator(x: Tensor, *, name: str = default) -> Tensor:
        return elementwise(function, x, name=name)

    operator.__name__ = operator.__qualname__ = default
    return operator


def _binary(default: str, function: Op | Callable[[Any, Any], Any]) -> Binary:
    def operator(a: Any, b: Any, *, name: str = default) -> Tensor:
        if isinstance(function, Op):
            return elementwise(lambda x, y: arith.binary(function, x, y), a, b, name=name)
        return elementwise(function, a, b, name=name)

    operator.__name__ = operator.__qualname__ = default
    return operator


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


def _in_floats(function: Callable[[Expr], Any]) -> Callable[[Any], Expr]:
    """An activation. Its constants and all its steps have at least 32 bits, whatever the type of its result."""

    def formula(x: Any) -> Expr:
        dtype = promotion.NUMPY.function_type(arith.operands(x))
        return te.cast(function(te.cast(x, dtype.arithmetic)), dtype)

    return formula


def _square(x: Any) -> Any:
    return te.power(x, np.int8(2) if arith.as_expr(x).dtype == dt.BOOL else 2)


def _sign(x: Expr) -> Expr:
    one = te.const(1, x.dtype)
    return te.if_then_else(x > 0, one, te.if_then_else(x < 0, -one, x))


def _softplus(x: Expr) -> Any:
    return te.max(x, 0.0) + te.log1p(te.exp(-te.abs(x)))


def _truth(x: Any) -> Expr:
    return te.cast(x, dt.BOOL)


add, subtract, multiply = _binary("add", Op.ADD), _binary("subtract", Op.SUB), _binary("multiply", Op.MUL)
divide, floor_divide = _binary("divide", _true_divide), _binary("floor_divide", _floor_divide)
mod, fmod, power = _binary("mod", _mod), _binary("fmod", te.truncmod), _binary("power", te.power)
minimum, maximum, atan2 = _binary("minimum", Op.MIN), _binary("maximum", Op.MAX), _binary("atan2", te.atan2)
equal, not_equal = _binary("equal", Op.EQ), _binary("not_equal", Op.NE)
less, less_equal = _binary("less", Op.LT), _binary("less_equal", Op.LE)
greater, greater_equal = _binary("greater", Op.GT), _binary("greater_equal", Op.GE)
bitwise_and, bitwise_or = _binary("bitwise_and", Op.AND), _binary("bitwise_or", Op.OR)
bitwise_xor, bitwise_not = _binary("bitwise_xor", Op.XOR), _unary("bitwise_not", lambda x: ~x)
left_shift, right_shift = _binary("left_shift", Op.SHL), _binary("right_shift", Op.SHR)
logical_and = _binary("logical_and", lambda a, b: _truth(a) & _truth(b))
logical_or = _binary("logical_or", lambda a, b: _truth(a) | _truth(b))
logical_xor = _binary("logical_xor", lambda a, b: _truth(a) ^ _truth(b))
logical_not = _unary("logical_not", lambda x: ~_truth(x))

identity, negative, sign = _unary("identity", lambda x: x), _unary("negative", lambda x: -x), _unary("sign", _sign)
abs, square = _unary("abs", te.abs), _unary("square", _square)
sqrt, rsqrt = _unary("sqrt", te.sqrt), _unary("rsqrt", te.rsqrt)
reciprocal, erf = _unary("reciprocal", lambda x: 1.0 / x), _unary("erf", te.erf)
exp, expm1 = _unary("exp", te.exp), _unary("expm1", te.expm1)
log, log1p = _unary("log", te.log), _unary("log1p", te.log1p)
log2, log10 = _unary("log2", te.log2), _unary("log10", te.log10)
sin, cos, tan = _unary("sin", te.sin), _unary("cos", te.cos), _unary("tan", te.tan)
asin, acos, atan = _unary("asin", te.asin), _unary("acos", te.acos), _unary("atan", te.atan)
sinh, cosh, tanh = _unary("sinh", te.sinh), _unary("cosh", te.cosh), _unary("tanh", te.tanh)
asinh, acosh, atanh = _unary("asinh", te.asinh), _unary("acosh", te.acosh), _unary("atanh", te.atanh)
floor, ceil, trunc = _unary("floor", te.floor), _unary("ceil", te.ceil), _unary("trunc", te.trunc)
round = _unary("round", te.nearbyint)  # Halves go to the even neighbour, as in NumPy.
isnan, isinf, isfinite = _unary("isnan", te.isnan), _unary("isinf", te.isinf), _unary("isfinite", te.isfinite)

relu, sigmoid = _unary("relu", lambda x: te.max(x, 0)), _unary("sigmoid", te.sigmoid)
silu, softplus = _unary("silu", _in_floats(lambda x: x * te.sigmoid(x))), _unary("softplus", _in_floats(_softplus))
mish = _unary("mish", _in_floats(lambda x: x * te.tanh(_softplus(x))))
hard_swish = _unary("hard_swish", _in_floats(lambda x: x * te.max(te.min(x * (1 / 6) + 0.5, 1.0), 0.0)))


def leaky_relu(x: Tensor, slope: Tensor | float = 0.01, *, name: str = "leaky_relu") -> Tensor:
    if isinstance(slope, float | np.floating):
        return elementwise(_in_floats(lambda v: te.if_then_else(v < 0, v * float(slope), v)), x, name=name)
    return elementwise(lambda v, s: te.if_then_else(v < 0, v * s, v), x, slope, name=name)


def elu(x: Tensor, alpha: float = 1.0, *, name: str = "elu") -> Tensor:
    return elementwise(_in_floats(lambda v: te.if_then_else(v < 0, alpha * te.expm1(v), v)), x, name=name)


def hard_sigmoid(x: Tensor, alpha: float = 1 / 6, beta: float = 0.5, *, name: str = "hard_sigmoid") -> Tensor:
    return elementwise(_in_floats(lambda v: te.max(te.min(v * alpha + beta, 1.0), 0.0)), x, name=name)


def gelu(x: Tensor, approximate: str = "none", *, name: str = "gelu") -> Tensor:
    """`x` times the normal distribution function of `x`; or, with `approximate="tanh"`, the usual fit to it."""
    if approximate == "none":
        return elementwise(_in_floats(lambda v: v * (0.5 * te.erf(v * math.sqrt(0.5)) + 0.5)), x, name=name)
    if approximate != "tanh":
        raise DefinitionError(f"{name!r} takes approximate='none' or 'tanh', not {approximate!r}")
    scale = 2 * math.sqrt(2 / math.pi)  # (1 + tanh(u)) / 2 is sigmoid(2 u).
    return elementwise(_in_floats(lambda v: v * te.sigmoid(v * (scale + scale * 0.044715 * (v * v)))), x, name=name)


def where(condition: Any, a: Any, b: Any, *, name: str = "where") -> Tensor:
    return elementwise(te.if_then_else, condition, a, b, name=name)


def clip(x: Tensor, low: Any = None, high: Any = None, *, name: str = "clip") -> Tensor:
    """Where the limits cross, `high` wins, as in NumPy."""
    limits = [(op, limit) for op, limit in ((Op.MAX, low), (Op.MIN, high)) if limit is not None]

    def limited(value: Expr, *bounds: Any) -> Expr:
        value = arith.widen(value, promotion.NUMPY.common_type(arith.operands(value, *bounds)))
        for (op, _), bound in zip(limits, bounds, strict=True):
            value = arith.binary(op, value, bound)
        return value

    return elementwise(limited, x, *(limit for _, limit in limits), name=name)


def cast(x: Tensor, dtype: Any, *, name: str = "cast") -> Tensor:
    return elementwise(lambda v: te.cast(v, dtype), x, name=name)


def as_dtype(x: Tensor, dtype: DType, name: str) -> Tensor:
    """`x` itself if it has that type already."""
    return x if x.dtype == dtype else cast(x, dtype, name=name)


def full(shape: Any, value: float, dtype: Any = None, *, name: str = "full") -> Tensor:
    return stage(shape, lambda *_: te.const(value, dtype), name)


def arange(
    start: float, stop: float | None = None, step: float = 1, dtype: Any = None, *, name: str = "arange"
) -> Tensor:
    start, stop = (0, start) if stop is None else (start, stop)
    if not step or not all(map(math.isfinite, (start, stop, step))):
        raise DefinitionError(f"{name!r} cannot count from {start} to {stop} in steps of {step}")
    if not all(map(is_integer, (start, stop, step))):
        count = math.ceil((stop - start) / step)
        return stage(max(count, 0), lambda i: te.cast(te.cast(i, dt.FLOAT64) * step + start, dtype or dt.FLOAT32), name)
    values = range(int(start), int(stop), int(step))
    ends = [values[0], values[-1]] if values else [0]
    dtype = dtype or reduce(dt.promote, (te.const(end).dtype for end in ends))
    for end in ends:
        te.const(end, dtype)  # Refuses a type that is too narrow.
    first, stride = te.cast(values.start, dt.INT64), te.cast(values.step, dt.INT64)
    return stage(len(values), lambda i: te.cast(te.cast(i, dt.INT64) * stride + first, dtype), name)
