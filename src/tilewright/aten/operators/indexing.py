"""Operators whose positions come from data. Only `x[indices]` counts negative ones from the end."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

from tilewright import ops, te
from tilewright.aten.registry import Result, axis_of, converts, refuse_if, reshaped, typed
from tilewright.graph import Value, call
from tilewright.ir import Expr, Tensor, define
from tilewright.ir import dtype as dt
from tilewright.ir.ranges import from_end
from tilewright.ops.arguments import replaced
from tilewright.ops.stages import stage

Combination = Literal["add"] | None


def _with_axis(x: Value) -> Value:
    return x if x.ndim else reshaped(x, (1,))


@converts("embedding")
def _embedding(result: Result, table: Value, indices: Value, *_: Any) -> Value:
    return call(picked, table, [indices, None], wraps=False)


@converts("index_select")
def _index_select(result: Result, x: Value, dim: int, indices: Value) -> Value:
    listed = replaced([None] * max(x.ndim, 1), axis_of(x, dim), _with_axis(indices))
    return reshaped(call(picked, _with_axis(x), list(listed), wraps=False), result.shape)


def _integers(indices: Sequence[Value | None]) -> list[Value | None]:
    refuse_if(any(each and each.dtype in (dt.BOOL, dt.UINT8) for each in indices), "an index is a mask")
    return list(indices)


@converts("index.Tensor", "_unsafe_index.Tensor")
def _index(result: Result, x: Value, indices: Sequence[Value | None]) -> Value:
    return call(picked, x, _integers(indices), wraps=True)


@converts("index_put", "_unsafe_index_put")
def _index_put(result: Result, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool) -> Value:
    refuse_if(accumulate and x.dtype == dt.BOOL, "it adds truth values")
    return call(written, x, _integers(indices), typed(values, x.dtype), combine="add" if accumulate else None)


def _selection(
    x: Tensor, indices: Sequence[Tensor | None], wraps: bool
) -> tuple[list[Any], Callable[..., Sequence[Expr]]]:
    """The shape of `x[indices]`, and the subscripts in `x` of each of its elements."""
    given = {axis: each for axis, each in enumerate(indices) if each is not None}
    common = define.broadcast_shape([each.shape for each in given.values()], "index")
    whole = [axis for axis in range(x.ndim) if axis not in given]
    first = min(given) if max(given) - min(given) < len(given) else 0  # Indices that are apart go to the front.
    end = first + len(common)

    def place(*i: Expr) -> list[Expr]:
        at = dict(zip(whole, (*i[:first], *i[end:]), strict=True))
        for axis, each in given.items():
            position = define.broadcast_read(each, i[first:end])
            at[axis] = from_end(position, x.shape[axis]) if wraps else position
        return [at[axis] for axis in range(x.ndim)]

    sizes = [x.shape[axis] for axis in whole]
    return [*sizes[:first], *common, *sizes[first:]], place


def picked(x: Tensor, indices: Sequence[Tensor | None], *, wraps: bool, name: str = "index") -> Tensor:
    shape, place = _selection(x, indices, wraps)
    return stage(shape, lambda *i: x(*place(*i)), name)


def written(x: Tensor, indices: Sequence[Tensor | None], values: Tensor, *, combine: Combination) -> Tensor:
    shape, place = _selection(x, indices, True)
    return te.update(x, shape, lambda *i: (place(*i), define.broadcast_read(values, i)), combine, "index_put")


@converts("gather")
def _gather(result: Result, x: Value, dim: int, indices: Value, sparse_grad: bool) -> Value:
    return reshaped(call(gathered, _with_axis(x), _with_axis(indices), axis=axis_of(x, dim)), result.shape)


def gathered(x: Tensor, indices: Tensor, *, axis: int, name: str = "gather") -> Tensor:
    return stage(indices.shape, lambda *i: x(*replaced(i, axis, indices(*i))), name)


def _scatter(combine: Combination, result: Result, x: Value, dim: int, indices: Value, source: Any) -> Value:
    refuse_if(combine and x.dtype == dt.BOOL, "it adds truth values")
    if indices.size == 0:
        return x
    values = typed(source, x.dtype)
    values = values if values.ndim else call(ops.broadcast_to, values, shape=_with_axis(indices).shape)
    made = call(scattered, _with_axis(x), _with_axis(indices), values, axis=axis_of(x, dim), combine=combine)
    return reshaped(made, result.shape)


converts("scatter.src", "scatter.value")(partial(_scatter, None))
converts("scatter_add")(partial(_scatter, "add"))


def scattered(x: Tensor, indices: Tensor, values: Tensor, *, axis: int, combine: Combination) -> Tensor:
    return te.update(x, indices.shape, lambda *i: (replaced(i, axis, indices(*i)), values(*i)), combine, "scatter")
