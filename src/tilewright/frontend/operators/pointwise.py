"""Arithmetic, comparisons, activations and casts. All keep the layout of their input."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from tilewright import ops, te
from tilewright.errors import ModelImportError
from tilewright.frontend.registry import operator
from tilewright.frontend.value import Value, broadcasting
from tilewright.ir import Expr, Tensor
from tilewright.ir import dtype as dt
from tilewright.ir.dtype import DType

# fmt: off
_UNARY = {
    "Abs": ops.abs, "Acos": ops.acos, "Acosh": ops.acosh, "Asin": ops.asin, "Asinh": ops.asinh, "Atan": ops.atan,
    "Atanh": ops.atanh, "BitwiseNot": ops.bitwise_not, "Ceil": ops.ceil, "Cos": ops.cos, "Cosh": ops.cosh,
    "Exp": ops.exp, "Expm1": ops.expm1, "Floor": ops.floor, "HardSwish": ops.hard_swish, "IsNaN": ops.isnan,
    "Log": ops.log, "Log1p": ops.log1p, "Mish": ops.mish, "Neg": ops.negative, "Not": ops.logical_not,
    "Reciprocal": ops.reciprocal, "Relu": ops.relu, "Round": ops.round, "Sigmoid": ops.sigmoid, "Sign": ops.sign,
    "Sin": ops.sin, "Sinh": ops.sinh, "Softplus": ops.softplus, "Sqrt": ops.sqrt, "Tan": ops.tan, "Tanh": ops.tanh,
}
_BINARY = {
    "Add": ops.add, "And": ops.logical_and, "BitwiseAnd": ops.bitwise_and, "BitwiseOr": ops.bitwise_or,
    "BitwiseXor": ops.bitwise_xor, "Equal": ops.equal, "Greater": ops.greater, "GreaterOrEqual": ops.greater_equal,
    "Less": ops.less, "LessOrEqual": ops.less_equal, "Mul": ops.multiply, "Or": ops.logical_or,
    "PRelu": ops.leaky_relu, "Sub": ops.subtract, "Xor": ops.logical_xor,
}
# fmt: on


def _register_unary(op_type: str, function: Callable[[Tensor], Tensor]) -> None:
    operator(op_type)(lambda x: x.like(function(x.stored)))


def _register_binary(op_type: str, function: Callable[..., Tensor]) -> None:
    operator(op_type)(lambda a, b: broadcasting(function, a, b))


def _register_variadic(op_type: str, function: Callable[..., Any]) -> None:
    def fold(*elements: Any) -> Any:
        return functools.reduce(function, elements)

    operator(op_type)(lambda first, *rest: formula(op_type.lower(), fold, first, *rest))


for _op_type, _unary in _UNARY.items():
    _register_unary(_op_type, _unary)
for _op_type, _binary in _BINARY.items():
    _register_binary(_op_type, _binary)
for _op_type, _variadic in (("Sum", te.sum), ("Min", te.min), ("Max", te.max)):
    _register_variadic(_op_type, _variadic)


def formula(name: str, function: Callable[..., Any], *values: Value) -> Value:
    """`function` of corresponding elements."""
    return broadcasting(lambda *tensors: ops.elementwise(function, *tensors, name=name), *values)


def wide(x: Value) -> Value:
    """A 16-bit float as float32."""
    return cast(x, to=dt.FLOAT32) if x.dtype.is_narrow_float else x


def widening(converter: Callable[..., Value]) -> Callable[..., Value]:
    """Runs a converter in float32 when its first input has 16 bits, and gives the result that input's type."""

    @functools.wraps(converter)
    def widened(x: Value, *rest: Any, **attributes: Any) -> Value:
        return cast(converter(wide(x), *rest, **attributes), to=x.dtype)

    return widened


@operator("Div")
def div(a: Value, b: Value) -> Value:
    return formula("divide", te.truncdiv, a, b)


@operator("Mod")
def mod(a: Value, b: Value, *, fmod: Literal[0, 1] = 0) -> Value:
    return broadcasting(ops.fmod if fmod else ops.mod, a, b)


@operator("Mean")
@widening
def mean(first: Value, *rest: Value) -> Value:
    return formula("mean", lambda *xs: sum(xs[1:], xs[0]) / len(xs), first, *rest)


@operator("BitShift")
def bit_shift(x: Value, y: Value, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    return broadcasting(ops.left_shift if direction == "LEFT" else ops.right_shift, x, y)


@operator("Where")
def where(condition: Value, a: Value, b: Value) -> Value:
    return broadcasting(ops.where, condition, a, b)


@operator("Erf")
def erf(x: Value) -> Value:
    return formula("erf", lambda v: te.cast(te.erf(te.cast(v, dt.promote(x.dtype, dt.FLOAT32))), x.dtype), x)


@operator("IsInf")
def is_inf(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    wanted = [-math.inf] * bool(detect_negative) + [math.inf] * bool(detect_positive)
    return formula("isinf", lambda v: te.any(False, *(v == infinity for infinity in wanted)), x)


@operator("Clip")
@widening
def clip_6(x: Value, *, min: float = float(np.finfo("f").min), max: float = float(np.finfo("f").max)) -> Value:
    return x.like(ops.clip(x.stored, min, max))


@operator("Clip", since=11)
def clip(x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    return x.like(ops.clip(x.stored, low and low.operand(), high and high.operand()))


@operator("LeakyRelu")
@widening
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return x.like(ops.leaky_relu(x.stored, alpha))


@operator("ThresholdedRelu")
@widening
def thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    return formula("thresholded_relu", lambda v: te.if_then_else(v > alpha, v, 0), x)


@operator("Elu")
@widening
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return x.like(ops.elu(x.stored, alpha))


@operator("Selu")
@widening
def selu(x: Value, *, alpha: float = 1.67326319217681884765625, gamma: float = 1.05070102214813232421875) -> Value:
    return formula("selu", lambda v: gamma * te.if_then_else(v < 0, alpha * te.expm1(v), v), x)


@operator("Celu")
@widening
def celu(x: Value, *, alpha: float = 1.0) -> Value:
    return formula("celu", lambda v: te.if_then_else(v < 0, alpha * te.expm1(v / alpha), v), x)


@operator("HardSigmoid")
@widening
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return x.like(ops.hard_sigmoid(x.stored, alpha, beta))


@operator("Softsign")
def softsign(x: Value) -> Value:
    return formula("softsign", lambda v: v / (1 + te.abs(v)), x)


@operator("Shrink")
@widening
def shrink(x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    def of_a_float(v: Expr) -> Expr:
        return te.if_then_else(v < -lambd, v + bias, te.if_then_else(v > lambd, v - bias, 0))

    def shifted(v: Expr, by: float) -> Any:
        """In integers, since no float holds every int64. A fraction is cut off toward zero."""
        total = v + te.const(x.dtype.convert(math.floor(by)), x.dtype)
        return total if by == math.floor(by) else total + te.cast(total < 0, x.dtype)

    def of_an_integer(v: Expr) -> Expr:
        level = te.cast(v, dt.FLOAT64)
        return te.if_then_else(level < -lambd, shifted(v, bias), te.if_then_else(level > lambd, shifted(v, -bias), 0))

    return formula("shrink", of_a_float if x.dtype.is_float else of_an_integer, x)


@operator("Gelu")
@widening
def gelu(x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return x.like(ops.gelu(x.stored, approximate))


@operator("Swish")
@widening
def swish(x: Value, *, alpha: float = 1.0) -> Value:
    return formula("swish", lambda v: v * te.sigmoid(alpha * v), x)


@operator("GeGLU")
@widening
def geglu(gate: Value, x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return broadcasting(ops.multiply, gelu(gate, approximate=approximate), x)


@operator("SwiGLU")
@widening
def swiglu(gate: Value, x: Value, *, alpha: float = 1.0) -> Value:
    return formula("swiglu", lambda g, v: g * te.sigmoid(alpha * g) * v, gate, x)


@operator("Cast")
def cast(x: Value, *, to: DType, saturate: int = 1, round_mode: str = "up") -> Value:
    """`saturate` and `round_mode` concern only the 8-bit floats, which are refused."""
    return x if x.dtype == to else x.like(ops.cast(x.stored, to))


@operator("CastLike")
def cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return cast(x, to=like.dtype)


@operator("Identity")
def identity(x: Value) -> Value:
    return x


@operator("Dropout")
def dropout_7(x: Value, *, ratio: float = 0.5) -> list[Any]:
    """At inference nothing is dropped, whatever the ratio."""
    return [x, ops.full(x.shape, 1, x.dtype)]


@operator("Dropout", since=10)
def dropout_10(x: Value, *, ratio: float = 0.5) -> list[Any]:
    return [x, ops.full(x.shape, True)]


@operator("Dropout", since=12)
def dropout(x: Value, ratio: Value | None = None, training: Value | None = None, *, seed: int = 0) -> list[Any]:
    if training and training.number() and (ratio is None or ratio.number()):
        raise ModelImportError("training mode, which drops elements at random, is not supported")
    return dropout_10(x)
