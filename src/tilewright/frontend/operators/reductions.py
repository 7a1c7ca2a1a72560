"""Reductions and running totals."""

from collections.abc import Callable
from functools import partial
from typing import Any

from tilewright import ops
from tilewright.frontend.registry import Numbers, translation
from tilewright.graph import Value, call
from tilewright.graph.values import Op
from tilewright.ir import dtype as dt
from tilewright.ops.reductions import truncated_mean
from tilewright.ops.running import logcumsumexp


def _floats(x: Value) -> Value:
    return call(ops.cast, x, dtype=dt.FLOAT32 if x.dtype.widened == dt.FLOAT32 else dt.FLOAT64, name="widen")


def _sum_of_squares(x: Value, **over: Any) -> Value:
    return call(ops.sum, call(ops.square, call(ops.cast, x, dtype=x.dtype.arithmetic, name="widen")), **over)


#: Each takes a value, and `axis` and `keepdims` by keyword.
_REDUCTIONS: dict[str, Callable[..., Value]] = {
    "ReduceSum": partial(call, ops.sum),
    "ReduceProd": partial(call, ops.prod),
    "ReduceMin": partial(call, ops.min),
    "ReduceMax": partial(call, ops.max),
    "ReduceMean": lambda x, **over: call(ops.mean if x.dtype.is_float else truncated_mean, x, **over),
    "ReduceL1": lambda x, **over: call(ops.sum, call(ops.abs, x), **over),
    "ReduceL2": lambda x, **over: call(ops.sqrt, _sum_of_squares(_floats(x), **over)),
    "ReduceSumSquare": _sum_of_squares,
    "ReduceLogSum": lambda x, **over: call(ops.log, call(ops.sum, _floats(x), **over)),
    "ReduceLogSumExp": lambda x, **over: call(ops.logsumexp, _floats(x), **over),
}


def reduce(
    function: Op, x: Value, axes: Numbers | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Value:
    if not axes:
        axes = [] if noop_with_empty_axes else None
    return call(ops.cast, function(x, axis=axes, keepdims=bool(keepdims)), dtype=x.dtype, name="narrow")


for _op_type, _function in _REDUCTIONS.items():
    translation(_op_type, _function)(reduce)


@translation("ArgMax", ops.argmax)
@translation("ArgMin", ops.argmin)
def position(op: Op, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
    return call(op, x, axis=axis, keepdims=bool(keepdims), last=bool(select_last_index))


@translation("CumSum", ops.cumsum)
@translation("CumProd", ops.cumprod)
def running(op: Op, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    return call(op, x, axis=axis.number(), exclusive=bool(exclusive), reverse=bool(reverse), dtype=x.dtype)


@translation("LogCumSumExp")
def running_logsumexp(x: Value, *, axis: int = 0) -> Value:
    return call(logcumsumexp, x, axis=axis)
