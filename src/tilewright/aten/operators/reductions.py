"""Folds along some dimensions, and the norms that are made of them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tilewright import ops
from tilewright.aten.registry import Result, axes_of, axis_of, converts, refuse_if, reshaped, typed
from tilewright.graph import Value, call
from tilewright.graph.building import call_several
from tilewright.ir import dtype as dt
from tilewright.ops.normalization import standardize

Operator = Callable[..., Any]
Dims = Sequence[int] | int | None


def _folded(op: Operator, x: Value, dims: Dims, keepdim: bool, **settings: Any) -> Value:
    if not x.ndim:
        return call(op, reshaped(x, (1,)), axis=[0], **settings)
    return call(op, x, axis=axes_of(x, dims), keepdims=bool(keepdim), **settings)


def _total(op: Operator, result: Result, x: Value, dims: Dims = None, keepdim: bool = False, *_: Any) -> Value:
    refuse_if(result.dtype == dt.BOOL and op in (ops.sum, ops.prod), "it adds truth values")
    return _folded(op, typed(typed(x, result.dtype), result.wide), dims, keepdim)


def _whole(op: Operator, result: Result, x: Value, *_: Any) -> Value:
    return _total(op, result, x)


for _op, _along, _all in [
    (ops.sum, "sum.dim_IntList", "sum"),
    (ops.mean, "mean.dim", "mean"),
    (ops.prod, "prod.dim_int", "prod"),
    (ops.max, "amax", "max"),
    (ops.min, "amin", "min"),
]:
    converts(_along)(partial(_total, _op))
    converts(_all)(partial(_whole, _op))


@converts("any", "any.dim", "any.dims")
def _any(result: Result, x: Value, dims: Dims = None, keepdim: bool = False) -> Value:
    return typed(x, dt.BOOL) if dims == [] else _folded(ops.any, x, dims, keepdim)


def _place(op: Operator, result: Result, x: Value, dim: int | None, keepdim: bool) -> Value:
    if dim is None or not x.ndim:
        return reshaped(call(op, reshaped(x, (x.size,)), axis=0), result.shape)
    return call(op, x, axis=axis_of(x, dim), keepdims=keepdim)


def _extreme(op: Operator, where: Operator, result: Result, x: Value, dim: int, keepdim: bool) -> list[Value]:
    return [_total(op, result, x, dim, keepdim), _place(where, result, x, dim, keepdim)]


converts("argmax")(partial(_place, ops.argmax))
converts("argmin")(partial(_place, ops.argmin))
converts("max.dim")(partial(_extreme, ops.max, ops.argmax))
converts("min.dim")(partial(_extreme, ops.min, ops.argmin))


@converts("var.correction")
def _var(result: Result, x: Value, dims: Dims, correction: float | None, keepdim: bool) -> Value:
    return _folded(ops.var, typed(x, result.wide), dims, keepdim, ddof=1 if correction is None else correction)


@converts("prims::var")
def _plain_var(result: Result, x: Value, dims: Dims, correction: float | None, *_: Any) -> Value:
    refuse_if(not dims, "it has no dimensions")
    return _var(result, x, dims, correction, False)


@converts("var_mean.correction")
def _var_mean(result: Result, x: Value, dims: Dims, correction: float | None, keepdim: bool) -> list[Value]:
    return [_var(result, x, dims, correction, keepdim), _total(ops.mean, result, x, dims, keepdim)]


def _along_one(op: Operator, result: Result, x: Value, dim: int, *_: Any) -> Value:
    refuse_if(result.dtype == dt.BOOL, "it adds truth values")
    wide = typed(typed(x, result.dtype), result.wide)
    return reshaped(call(op, wide if x.ndim else reshaped(wide, (1,)), axis=axis_of(x, dim)), result.shape)


converts("_softmax")(partial(_along_one, ops.softmax))
converts("_log_softmax")(partial(_along_one, ops.log_softmax))
converts("cumsum")(partial(_along_one, ops.cumsum))


def _widened(result: Result, *operands: Value | None) -> list[Value | None]:
    return [each and typed(each, result.wide) for each in operands]


@converts("native_layer_norm")
def _layer_norm(
    result: Result, x: Value, shape: Sequence[Any], weight: Value | None, bias: Value | None, eps: float
) -> list[Value]:
    refuse_if(x.size == 0, "it has no elements")
    axes, (wide, *parameters) = list(range(x.ndim - len(shape), x.ndim)), _widened(result, x, weight, bias)
    _, *statistics = call_several(standardize, wide, axis=axes, eps=eps)
    return [call(ops.layer_norm, wide, *parameters, axis=axes, eps=eps), *statistics]


@converts("native_group_norm")
def _group_norm(result: Result, x: Value, weight: Value | None, bias: Value | None, *sizes: Any) -> list[Value]:
    refuse_if(x.size == 0, "it has no elements")
    (samples, channels, space, groups, eps), wide = sizes, typed(x, result.wide)
    grouped = reshaped(wide, (samples, groups, channels // groups * space))
    _, *statistics = call_several(standardize, grouped, axis=[2], eps=eps)
    normal = call(ops.group_norm, wide, groups, *_widened(result, weight, bias), axis=1, eps=eps)
    return [normal, *(reshaped(each, (samples, groups)) for each in statistics)]


@converts("_native_batch_norm_legit_no_training")
def _batch_norm(result: Result, x: Value, *parameters: Any) -> list[Value]:
    """It saves no statistics."""
    weight, bias, mean, var, _, eps = parameters
    nothing = call(ops.full, shape=(0,), value=0, dtype=result.wide)
    return [call(ops.batch_norm, *_widened(result, x, mean, var, weight, bias), axis=1, eps=eps), nothing, nothing]
