"""Elementwise and broadcast operators, one stage each."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tilewright import adapter, te
from tilewright.adapter import Op
from tilewright.legacy.te.operation import broadcast, elementwise, stage
from tilewright.te import Tensor


def _binary(name: str, function: Op | Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    combine = functools.partial(adapter.binary, function) if isinstance(function, Op) else function
    return lambda lhs, rhs: broadcast(combine, lhs, rhs, name=f"T_{name}")


def _unary(function: Callable[[Any], Any]) -> Callable[[Tensor], Tensor]:
    return lambda x: elementwise(function, x)


def _floor_divide(a: Any, b: Any) -> Any:
    quotient = te.div(a, b)
    return te.floor(quotient) if quotient.dtype.is_float else te.floordiv(a, b)


add, subtract, multiply = _binary("add", Op.ADD), _binary("subtract", Op.SUB), _binary("multiply", Op.MUL)
divide, mod, power = _binary("divide", te.div), _binary("mod", te.truncmod), _binary("power", te.power)
floor_divide = _binary("floor_divide", _floor_divide)
floor_mod = _binary("floor_mod", lambda a, b: a - _floor_divide(a, b) * b)
maximum, minimum = _binary("maximum", Op.MAX), _binary("minimum", Op.MIN)
left_shift, right_shift = _binary("left_shift", Op.SHL), _binary("right_shift", Op.SHR)
greater, greater_equal = _binary("greater", Op.GT), _binary("greater_equal", Op.GE)
less, less_equal = _binary("less", Op.LT), _binary("less_equal", Op.LE)
equal, not_equal = _binary("equal", Op.EQ), _binary("not_equal", Op.NE)
logical_and, logical_or = _binary("logical_and", Op.AND), _binary("logical_or", Op.OR)

exp, log, sqrt, rsqrt, erf = map(_unary, (te.exp, te.log, te.sqrt, te.rsqrt, te.erf))
tanh, sigmoid, sin, cos, tan = map(_unary, (te.tanh, te.sigmoid, te.sin, te.cos, te.tan))
abs, floor, ceil, round, trunc = map(_unary, (te.abs, te.floor, te.ceil, te.round, te.trunc))
negative, logical_not, identity = _unary(operator.neg), _unary(operator.invert), _unary(lambda x: x)


def cast(x: Any, dtype: Any) -> Any:
    return elementwise(lambda v: v.astype(dtype), x) if isinstance(x, Tensor) else te.cast(x, dtype)


def clip(x: Tensor, a_min: Any, a_max: Any) -> Any:
    return elementwise(lambda v: te.max(te.min(v, te.cast(a_max, x.dtype)), te.cast(a_min, x.dtype)), x)


def where(condition: Any, x: Any, y: Any) -> Any:
    return broadcast(lambda c, a, b: te.if_then_else(te.cast(c, "bool"), a, b), condition, x, y, name="T_where")


def elemwise_sum(xs: Sequence[Tensor]) -> Tensor:
    return stage(xs[0].shape, lambda *i: sum((x(*i) for x in xs[1:]), xs[0](*i)), "T_elemwise_sum", "elemwise")


def full(shape: Sequence[Any], dtype: Any, fill_value: Any) -> Tensor:
    return stage(shape, lambda *_: te.cast(fill_value, dtype), "T_full", "elemwise")


def full_like(x: Tensor, fill_value: Any) -> Tensor:
    return stage(x.shape, lambda *_: te.cast(fill_value, x.dtype), "T_full_like", "elemwise")
