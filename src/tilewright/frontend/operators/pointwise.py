"""Arithmetic, comparisons, activations and casts."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

from tilewright import ops, te
from tilewright.errors import ModelImportError
from tilewright.frontend.registry import translation
from tilewright.graph import Value, call
from tilewright.graph.values import Op
from tilewright.ir import DType
from tilewright.ir import dtype as dt
from tilewright.ir.arith import reinterpreted
from tilewright.ops import activations, pointwise
from tilewright.ops.quantization import saturated

# fmt: off
_UNARY: dict[str, Op] = {
    "Abs": ops.abs, "Acos": ops.acos, "Acosh": ops.acosh, "Asin": ops.asin, "Asinh": ops.asinh, "Atan": ops.atan,
    "Atanh": ops.atanh, "BitwiseNot": ops.bitwise_not, "Ceil": ops.ceil, "Cos": ops.cos, "Cosh": ops.cosh,
    "Exp": ops.exp, "Expm1": ops.expm1, "Floor": ops.floor, "HardSwish": ops.hard_swish, "Identity": ops.identity,
    "IsNaN": ops.isnan, "Log": ops.log, "Log1p": ops.log1p, "Mish": ops.mish, "Neg": ops.negative,
    "Not": ops.logical_not, "Reciprocal": ops.reciprocal, "Relu": ops.relu, "Round": ops.round, "Sigmoid": ops.sigmoid,
    "Sign": ops.sign, "Sin": ops.sin, "Sinh": ops.sinh, "Softplus": ops.softplus, "Softsign": activations.softsign,
    "Sqrt": ops.sqrt, "Tan": ops.tan, "Tanh": ops.tanh,
}
_BINARY: dict[str, Op] = {
    "Add": ops.add, "And": ops.logical_and, "BitwiseAnd": ops.bitwise_and, "BitwiseOr": ops.bitwise_or,
    "BitwiseXor": ops.bitwise_xor, "Equal": ops.equal, "Greater": ops.greater, "GreaterOrEqual": ops.greater_equal,
    "Less": ops.less, "LessOrEqual": ops.less_equal, "Mul": ops.multiply, "Or": ops.logical_or,
    "PRelu": ops.leaky_relu, "Sub": ops.subtract, "Xor": ops.logical_xor,
}
# fmt: on

for _op_type, _op in _UNARY.items():
    translation(_op_type, _op)(lambda op, x: call(op, x))
for _op_type, _op in _BINARY.items():
    translation(_op_type, _op)(lambda op, a, b: call(op, a, b))


def formula(name: str, function: Callable[..., Any], *values: Value) -> Value:
    """`function` of corresponding elements, for a meaning that only ONNX has."""
    return call(ops.elementwise, function, *values, name=name)


def scalar(x: Value | None) -> Value | None:
    """Exporters give a single number any rank."""
    return x and call(ops.reshape, x, shape=())


def wide(x: Value) -> Value:
    """A 16-bit float as float32."""
    return cast(x, to=x.dtype.widened)


def widening(converter: Callable[..., Value]) -> Callable[..., Value]:
    """Runs a converter in float32 when its first input has 16 bits, and gives the result that input's type."""

    @functools.wraps(converter)
    def widened(x: Value, *rest: Any, **attributes: Any) -> Value:
        return cast(converter(wide(x), *rest, **attributes), to=x.dtype)

    return widened


@translation("Div")
def div(a: Value, b: Value) -> Value:
    return call(ops.divide if a.dtype.is_float else pointwise.truncated_divide, a, b)


@translation("Mod")
def mod(a: Value, b: Value, *, fmod: Literal[0, 1] = 0) -> Value:
    return call(ops.fmod if fmod else ops.mod, a, b)


@translation("Sum", te.sum)
@translation("Min", te.min)
@translation("Max", te.max)
def combined(function: Callable[..., Any], first: Value, *rest: Value) -> Value:
    return formula(function.__name__, lambda *elements: functools.reduce(function, elements), first, *rest)


@translation("Mean")
@widening
def mean(first: Value, *rest: Value) -> Value:
    return formula("mean", lambda *terms: sum(terms[1:], terms[0]) / len(terms), first, *rest)


@translation("BitShift")
def bit_shift(x: Value, y: Value, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    return call(ops.left_shift if direction == "LEFT" else ops.right_shift, x, y)


@translation("Where")
def where(condition: Value, a: Value, b: Value) -> Value:
    return call(ops.where, condition, a, b)


@translation("Erf")
def erf(x: Value) -> Value:
    if x.dtype.is_float:
        return call(ops.erf, x)
    return formula("erf", lambda v: te.cast(te.erf(te.cast(v, dt.promote(v.dtype, dt.FLOAT32))), v.dtype), x)


@translation("IsInf")
def is_inf(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    wanted = [infinity for infinity, detect in ((-math.inf, detect_negative), (math.inf, detect_positive)) if detect]
    return formula("isinf", lambda v: te.any(False, *(v == infinity for infinity in wanted)), x)


@translation("Clip")
@widening
def clip_6(x: Value, *, min: float = dt.FLOAT32.limits[0], max: float = dt.FLOAT32.limits[1]) -> Value:
    return call(ops.clip, x, low=min, high=max)


@translation("Clip", since=11)
def clip(x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    return call(ops.clip, x, scalar(low), scalar(high))


_SELU_ALPHA, _SELU_GAMMA = 1.67326319217681884765625, 1.05070102214813232421875

_ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "Celu": lambda x, *, alpha=1.0: call(activations.celu, x, alpha=alpha),
    "Elu": lambda x, *, alpha=1.0: call(ops.elu, x, alpha=alpha),
    "HardSigmoid": lambda x, *, alpha=0.2, beta=0.5: call(ops.hard_sigmoid, x, alpha=alpha, beta=beta),
    "LeakyRelu": lambda x, *, alpha=0.01: call(ops.leaky_relu, x, slope=alpha),
    "Selu": lambda x, *, alpha=_SELU_ALPHA, gamma=_SELU_GAMMA: call(activations.selu, x, alpha=alpha, gamma=gamma),
    "Shrink": lambda x, *, bias=0.0, lambd=0.5: call(activations.shrink, x, threshold=lambd, bias=bias),
    "SwiGLU": lambda gate, x, *, alpha=1.0: call(activations.swiglu, gate, x, alpha=alpha),
    "Swish": lambda x, *, alpha=1.0: call(activations.swish, x, alpha=alpha),
    "ThresholdedRelu": lambda x, *, alpha=1.0: call(activations.thresholded_relu, x, threshold=alpha),
}
for _op_type, _activation in _ACTIVATIONS.items():
    translation(_op_type)(widening(_activation))


@translation("Gelu")
@widening
def gelu(x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return call(ops.gelu, x, approximate=approximate)


@translation("GeGLU")
@widening
def geglu(gate: Value, x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return call(ops.multiply, gelu(gate, approximate=approximate), x)


@translation("Cast")
def cast(x: Value, *, to: DType, saturate: int = 1, round_mode: str = "up") -> Value:
    """`round_mode` concerns only float8e8m0, which is refused."""
    if saturate and to.is_float and to in dt.CODED:
        return formula("cast", functools.partial(saturated, dtype=to), x)
    return call(ops.cast, x, dtype=to)


@translation("BitCast")
def bit_cast(x: Value, *, to: DType) -> Value:
    """A bool is a byte that holds 0 or 1."""
    source = call(ops.cast, x, dtype=dt.UINT8) if x.dtype == dt.BOOL else x
    return call(
        ops.cast, formula("bits", functools.partial(reinterpreted, dt.UINT8 if to == dt.BOOL else to), source), dtype=to
    )


@translation("CastLike")
def cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return cast(x, to=like.dtype, saturate=saturate)


@translation("Dropout")
def dropout_7(x: Value, *, ratio: float = 0.5) -> list[Value]:
    """At inference nothing is dropped, whatever the ratio."""
    return [x, call(ops.full, shape=x.shape, value=1, dtype=x.dtype)]


@translation("Dropout", since=10)
def dropout_10(x: Value, *, ratio: float = 0.5) -> list[Value]:
    return [x, call(ops.full, shape=x.shape, value=1, dtype=dt.BOOL)]


@translation("Dropout", since=12)
def dropout(x: Value, ratio: Value | None = None, training: Value | None = None, *, seed: int = 0) -> list[Value]:
    if training and training.number() and (ratio is None or ratio.number()):
        raise ModelImportError("training mode, which drops elements at random, is not supported")
    return dropout_10(x)
