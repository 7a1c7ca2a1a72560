"""Reductions and running totals."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tilewright import ops, te
from tilewright.frontend.registry import operator
from tilewright.frontend.value import Value
from tilewright.ir import Expr, Tensor
from tilewright.ir import dtype as dt
from tilewright.ir.dtype import DType
from tilewright.ops.arguments import some_axes
from tilewright.ops.pointwise import as_dtype

Reduce = Callable[[Tensor, Any, bool], Tensor]  # From a tensor, its axes and keepdims.


def _wide(x: Tensor) -> Tensor:
    return as_dtype(x, dt.FLOAT32 if x.dtype.widened == dt.FLOAT32 else dt.FLOAT64, "widen")


def _mean(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    if x.dtype.is_float:
        return ops.mean(x, axes, keepdims)
    count = math.prod(x.shape[n] for n in axes)
    if x.dtype.bytes < 8:
        return ops.elementwise(te.truncdiv, ops.sum(ops.cast(x, dt.INT64), axes, keepdims), count, name="mean")
    # A sum of 64-bit integers may overflow where their mean does not, so each is divided first.
    quotients = ops.sum(ops.floor_divide(x, count), axes, keepdims)
    remainders = ops.sum(ops.mod(x, count), axes, keepdims)

    def toward_zero(whole: Expr, rest: Expr) -> Any:
        floor = whole + rest // count
        return floor + te.cast(te.all(floor < 0, rest % count != 0), x.dtype)

    return ops.elementwise(toward_zero, quotients, remainders, name="mean")


_REDUCTIONS: dict[str, Reduce] = {
    "ReduceSum": ops.sum,
    "ReduceProd": ops.prod,
    "ReduceMin": ops.min,
    "ReduceMax": ops.max,
    "ReduceMean": _mean,
    "ReduceL1": lambda x, *how: ops.sum(ops.abs(x), *how),
    "ReduceL2": lambda x, *how: ops.sqrt(ops.sum(ops.square(_wide(x)), *how)),
    "ReduceSumSquare": lambda x, *how: ops.sum(ops.square(as_dtype(x, x.dtype.arithmetic, "widen")), *how),
    "ReduceLogSum": lambda x, *how: ops.log(ops.sum(_wide(x), *how)),
    "ReduceLogSumExp": lambda x, *how: ops.logsumexp(_wide(x), *how),
}


def reduced(function: Reduce, x: Value, axes: Sequence[int] | None, keepdims: int, dtype: DType | None = None) -> Value:
    """Reduce in the layout that `x` has. The dimensions that remain keep their order."""
    gone = some_axes(x.name, axes, x.ndim)
    result = function(x.stored, [x.position(n) for n in gone], bool(keepdims))
    order = x.order if keepdims else [n - sum(axis < n for axis in gone) for n in x.order if n not in gone]
    return Value(as_dtype(result, dtype or x.dtype, "narrow"), order)


def _register(op_type: str, function: Reduce) -> None:
    @operator(op_type)
    def axes_as_attribute(x: Value, *, axes: Sequence[int] | None = None, keepdims: int = 1) -> Value:
        return reduced(function, x, axes or None, keepdims)

    @operator(op_type, since=13 if op_type == "ReduceSum" else 18)
    def axes_as_input(
        x: Value, axes: Value | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        listed = axes.numbers() if axes and axes.size else []
        return reduced(function, x, listed if listed or noop_with_empty_axes else None, keepdims)


for _op_type, _function in _REDUCTIONS.items():
    _register(_op_type, _function)


@operator("ArgMax")
def argmax(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
    return reduced(lambda t, a, k: ops.argmax(t, a, k, bool(select_last_index)), x, [axis], keepdims, dt.INT64)


@operator("ArgMin")
def argmin(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
    return reduced(lambda t, a, k: ops.argmin(t, a, k, bool(select_last_index)), x, [axis], keepdims, dt.INT64)


@operator("CumSum")
def cumsum(x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    totals = ops.cumsum(x.stored, x.position(axis.number()), bool(exclusive), bool(reverse), dtype=x.dtype)
    return x.like(totals)


@operator("CumProd")
def cumprod(x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    totals = ops.cumprod(x.stored, x.position(axis.number()), bool(exclusive), bool(reverse), dtype=x.dtype)
    return x.like(totals)
