"""Reductions and running totals."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tilewright import ops
from tilewright.frontend.registry import translation
from tilewright.graph import Value, call
from tilewright.ir import dtype as dt
from tilewright.ops.reductions import truncated_mean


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


def _register(op_type: str, function: Callable[..., Value]) -> None:
    def reduced(x: Value, axes: Sequence[int] | None, keepdims: int) -> Value:
        return call(ops.cast, function(x, axis=axes, keepdims=bool(keepdims)), dtype=x.dtype, name="narrow")

    @translation(op_type)
    def axes_as_attribute(x: Value, *, axes: Sequence[int] | None = None, keepdims: int = 1) -> Value:
        return reduced(x, axes or None, keepdims)

    @translation(op_type, since=13 if op_type == "ReduceSum" else 18)
    def axes_as_input(
        x: Value, axes: Value | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Value:
        listed = axes.numbers() if axes and axes.size else []
        return reduced(x, listed if listed or noop_with_empty_axes else None, keepdims)


def _register_position(op_type: str, op: Callable[..., Any]) -> None:
    @translation(op_type)
    def position(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
        return call(op, x, axis=axis, keepdims=bool(keepdims), last=bool(select_last_index))


def _register_running(op_type: str, op: Callable[..., Any]) -> None:
    @translation(op_type)
    def running(x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
        return call(op, x, axis=axis.number(), exclusive=bool(exclusive), reverse=bool(reverse), dtype=x.dtype)


for _op_type, _function in _REDUCTIONS.items():
    _register(_op_type, _function)
_register_position("ArgMax", ops.argmax)
_register_position("ArgMin", ops.argmin)
_register_running("CumSum", ops.cumsum)
_register_running("CumProd", ops.cumprod)
