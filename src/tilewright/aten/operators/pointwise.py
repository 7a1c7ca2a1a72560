"""Functions of corresponding elements. Operands are first given the type that PyTorch computes in."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from tilewright import ops, te
from tilewright.aten.registry import Result, converts, refuse_if, typed
from tilewright.aten.tensors import TYPES
from tilewright.graph import Value, call
from tilewright.ir import DType, Expr
from tilewright.ir import dtype as dt
from tilewright.ops.pointwise import truncated_divide

Operator = Callable[..., Any]


def _applied(op: Operator, result: Result, *operands: Any, **settings: Any) -> Value:
    return call(op, *(typed(each, result.wide) for each in operands), **settings)


def _formula(function: Operator, result: Result, *operands: Any) -> Value:
    return call(ops.elementwise, function, *(typed(each, result.wide) for each in operands))


def _rounded(op: Operator, result: Result, x: Value) -> Value:
    return _applied(op, result, x) if x.dtype.is_float else x


def _tested(op: Operator, result: Result, *operands: Value) -> Value:
    return call(op, *operands)


def _compared(op: Operator, result: Result, a: Value, b: Any) -> Value:
    common = _common_type(a, b)
    refuse_if(isinstance(b, int) and not common.is_float and common.convert(b) != b, f"{b} does not fit in {common}")
    return call(op, typed(a, common), typed(b, common))


def _common_type(*operands: Any) -> DType:
    def sample(operand: Any) -> Any:
        if not isinstance(operand, Value):
            return 0 if isinstance(operand, Expr) else operand
        return torch.empty((1,) * min(operand.ndim, 1), dtype=getattr(torch, operand.dtype), device="meta")

    return TYPES[torch.result_type(*map(sample, operands))]


def _divided(op: Operator, result: Result, a: Any, b: Any) -> Value:
    is_safe = result.dtype.is_float or (isinstance(b, int) and result.dtype.convert(b) != 0) or isinstance(b, Expr)
    refuse_if(not is_safe, "dividing integers by zero must raise an error")
    return _applied(op, result, a, typed(b, result.dtype))


_SAME_NAMES = (
    "abs acos acosh asin asinh atan atanh cos cosh erf exp expm1 log log10 log1p log2 reciprocal relu rsqrt sigmoid "
    "sin sinh sqrt tan tanh silu mish bitwise_not atan2 minimum maximum"
)
for _name in _SAME_NAMES.split():
    converts(_name)(partial(_applied, getattr(ops, _name)))
for _name, _op in {"neg": ops.negative, "hardswish": ops.hard_swish, "hardsigmoid": ops.hard_sigmoid}.items():
    converts(_name)(partial(_applied, _op))
for _name in ("mul", "bitwise_and", "bitwise_or", "bitwise_xor"):
    converts(f"{_name}.Tensor", f"{_name}.Scalar")(partial(_applied, getattr(ops, _name, ops.multiply)))
for _name in ("ceil", "floor", "round", "trunc"):
    converts(_name)(partial(_rounded, getattr(ops, _name)))
for _name in ("isnan", "isinf", "logical_not", "logical_and", "logical_or", "logical_xor"):
    converts(_name)(partial(_tested, getattr(ops, _name)))
for _name, _ours in zip(
    ("eq", "ne", "lt", "le", "gt", "ge"),
    (ops.equal, ops.not_equal, ops.less, ops.less_equal, ops.greater, ops.greater_equal),
    strict=True,
):
    converts(f"{_name}.Tensor", f"{_name}.Scalar")(partial(_compared, _ours))
converts("remainder.Tensor", "remainder.Scalar", "remainder.Scalar_Tensor")(partial(_divided, ops.mod))
converts("fmod.Tensor", "fmod.Scalar")(partial(_divided, ops.fmod))
converts("floor_divide")(partial(_divided, ops.floor_divide))


def _summed(op: Operator, result: Result, a: Any, b: Any, alpha: Any) -> Value:
    is_plain = not isinstance(alpha, Expr) and alpha == 1
    return _applied(op, result, a, b if is_plain else _applied(ops.multiply, result, b, alpha))


converts("add.Tensor", "add.Scalar")(partial(_summed, ops.add))
converts("sub.Tensor", "sub.Scalar")(partial(_summed, ops.subtract))


@converts("div.Tensor", "div.Scalar", "div.Tensor_mode", "div.Scalar_mode")
def _div(result: Result, a: Any, b: Any, mode: str | None = None) -> Value:
    if mode is None:
        return _applied(ops.divide, result, a, b)
    refuse_if(result.dtype.is_narrow_float, "PyTorch rounds a 16-bit quotient twice")
    if mode == "trunc" and result.dtype.is_float:
        return call(ops.trunc, _applied(ops.divide, result, a, b))
    return _divided(ops.floor_divide if mode == "floor" else truncated_divide, result, a, b)


@converts("pow.Tensor_Scalar", "pow.Tensor_Tensor", "pow.Scalar")
def _pow(result: Result, base: Any, exponent: Any) -> Value:
    is_natural = isinstance(exponent, int) and 0 <= exponent == result.dtype.convert(exponent)
    refuse_if(not (result.dtype.is_float or is_natural) or result.dtype == dt.BOOL, "a power of integers")
    if isinstance(exponent, float) and abs(exponent) == 0.5:  # As PyTorch does, which shows at -0 and at -inf.
        return _applied(ops.sqrt if exponent > 0 else ops.rsqrt, result, base)
    return _applied(ops.power, result, base, exponent)


@converts("sign")
def _sign(result: Result, x: Value) -> Value:
    return x if x.dtype == dt.BOOL else _formula(_sign_or_zero, result, x)


def _sign_or_zero(x: Expr) -> Any:
    return te.cast(x > 0, x.dtype) - te.cast(x < 0, x.dtype)


@converts("where.self")
def _where(result: Result, condition: Value, a: Value, b: Value) -> Value:
    return call(ops.where, typed(condition, dt.BOOL), typed(a, result.dtype), typed(b, result.dtype))


@converts("clamp", "clamp.Tensor", "hardtanh")
def _clamp(result: Result, x: Value, low: Any, high: Any) -> Value:
    for limit in (low, high) if not result.dtype.is_float else ():
        refuse_if(isinstance(limit, int | float) and result.dtype.convert(limit) != limit, f"the limit is {limit}")
    return call(ops.clip, *(None if each is None else typed(each, result.wide) for each in (x, low, high)))


@converts("leaky_relu")
def _leaky_relu(result: Result, x: Value, slope: float) -> Value:
    return _applied(ops.leaky_relu, result, x, slope=float(slope))


@converts("elu")
def _elu(result: Result, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    return _formula(_scaled_elu, result, x, alpha * scale, scale, input_scale)


def _scaled_elu(x: Expr, below: Expr, above: Expr, inner: Expr) -> Expr:
    return te.if_then_else(x > 0, x * above, te.expm1(x * inner) * below)


@converts("gelu")
def _gelu(result: Result, x: Value, approximate: str) -> Value:
    return _applied(ops.gelu, result, x, approximate=approximate)


@converts("_to_copy", "clone", "lift_fresh_copy", "alias", "detach", "prims::convert_element_type")
def _same(result: Result, x: Value, *_: Any) -> Value:
    return x
