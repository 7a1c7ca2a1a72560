"""Activations: functions of corresponding elements that layers end in."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tilewright import te
from tilewright.errors import DefinitionError
from tilewright.ir import Expr, Tensor, arith, promotion
from tilewright.ir import dtype as dt
from tilewright.ops.pointwise import elementwise, unary


def _in_floats(function: Callable[[Expr], Any]) -> Callable[[Any], Expr]:
    """Its constants and all its steps have at least 32 bits, whatever the type of its result."""

    def formula(x: Any) -> Expr:
        dtype = promotion.NUMPY.function_type(arith.operands(x))
        return te.cast(function(te.cast(x, dtype.arithmetic)), dtype)

    return formula


def _softplus(x: Expr) -> Any:
    return te.max(x, 0.0) + te.log1p(te.exp(-te.abs(x)))


def _ramp(x: Expr, slope: float, offset: float) -> Any:
    return te.max(te.min(x * slope + offset, 1.0), 0.0)


relu = unary("relu", lambda x: te.max(x, 0), "`max(x, 0)`")
sigmoid = unary("sigmoid", te.sigmoid, "`1 / (1 + exp(-x))`")
silu = unary("silu", _in_floats(lambda x: x * te.sigmoid(x)), "`x * sigmoid(x)`")
softplus = unary("softplus", _in_floats(_softplus), "`log(1 + exp(x))`")
softsign = unary("softsign", lambda x: x / (1 + te.abs(x)), "`x / (1 + abs(x))`")
mish = unary("mish", _in_floats(lambda x: x * te.tanh(_softplus(x))), "`x * tanh(softplus(x))`")
hard_swish = unary("hard_swish", _in_floats(lambda x: x * _ramp(x, 1 / 6, 0.5)), "`x * hard_sigmoid(x)`")


def leaky_relu(x: Tensor, slope: Tensor | float = 0.01, *, name: str = "leaky_relu") -> Tensor:
    """`x * slope` where `x` is negative, and elsewhere `x`. A tensor of slopes is broadcast."""
    if isinstance(slope, float | np.floating):
        return elementwise(_in_floats(lambda v: te.if_then_else(v < 0, v * float(slope), v)), x, name=name)
    return elementwise(lambda v, factor: te.if_then_else(v < 0, v * factor, v), x, slope, name=name)


def thresholded_relu(x: Tensor, threshold: float, *, name: str = "thresholded_relu") -> Tensor:
    return elementwise(lambda v: te.if_then_else(v > threshold, v, 0), x, name=name)


def elu(x: Tensor, alpha: float = 1.0, *, name: str = "elu") -> Tensor:
    """`alpha * (exp(x) - 1)` where `x` is negative, and elsewhere `x`."""
    return elementwise(_in_floats(lambda v: te.if_then_else(v < 0, alpha * te.expm1(v), v)), x, name=name)


def selu(x: Tensor, alpha: float, gamma: float, *, name: str = "selu") -> Tensor:
    return elementwise(lambda v: gamma * te.if_then_else(v < 0, alpha * te.expm1(v), v), x, name=name)


def celu(x: Tensor, alpha: float, *, name: str = "celu") -> Tensor:
    return elementwise(lambda v: te.if_then_else(v < 0, alpha * te.expm1(v / alpha), v), x, name=name)


def hard_sigmoid(x: Tensor, alpha: float = 1 / 6, beta: float = 0.5, *, name: str = "hard_sigmoid") -> Tensor:
    """`alpha * x + beta`, clipped to the range from 0 to 1."""
    return elementwise(_in_floats(lambda v: _ramp(v, alpha, beta)), x, name=name)


def gelu(x: Tensor, approximate: str = "none", *, name: str = "gelu") -> Tensor:
    """`x` times the normal distribution function of `x`; or, with `approximate="tanh"`, the usual fit to it."""
    if approximate == "none":
        return elementwise(_in_floats(lambda v: v * (0.5 * te.erf(v * math.sqrt(0.5)) + 0.5)), x, name=name)
    if approximate != "tanh":
        raise DefinitionError(f"{name!r} takes approximate='none' or 'tanh', not {approximate!r}")
    scale = 2 * math.sqrt(2 / math.pi)  # (1 + tanh(u)) / 2 is sigmoid(2 u).
    return elementwise(_in_floats(lambda v: v * te.sigmoid(v * (scale + scale * 0.044715 * (v * v)))), x, name=name)


def swish(x: Tensor, alpha: float, *, name: str = "swish") -> Tensor:
    return elementwise(lambda v: v * te.sigmoid(alpha * v), x, name=name)


def swiglu(gate: Tensor, x: Tensor, alpha: float, *, name: str = "swiglu") -> Tensor:
    return elementwise(lambda opening, v: opening * te.sigmoid(alpha * opening) * v, gate, x, name=name)


def shrink(x: Tensor, threshold: float, bias: float, *, name: str = "shrink") -> Tensor:
    """Zero up to `threshold` on either side, and beyond it `x` moved toward zero by `bias`."""

    def shifted(v: Expr, by: float) -> Any:
        """An integer stays one, since no float holds every int64. A fraction is cut off toward zero."""
        total = v + te.const(x.dtype.convert(math.floor(by)), x.dtype)
        return total if by == math.floor(by) else total + te.cast(total < 0, x.dtype)

    def element(v: Expr) -> Expr:
        if x.dtype.is_float:
            level, raised, lowered = v, v + bias, v - bias
        else:
            level, raised, lowered = te.cast(v, dt.FLOAT64), shifted(v, bias), shifted(v, -bias)
        return te.if_then_else(level < -threshold, raised, te.if_then_else(level > threshold, lowered, 0))

    return elementwise(element, x, name=name)
