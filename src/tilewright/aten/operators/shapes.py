"""Views, operators that move elements, and those that read no tensor."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from tilewright import ops, te
from tilewright.aten.registry import Result, axes_of, axis_of, converts, refuse_if, reshaped, typed
from tilewright.graph import Value, call
from tilewright.ir import DType, Expr, Tensor, arith, index, vouched_for
from tilewright.ir import dtype as dt
from tilewright.ops import extents
from tilewright.ops.arguments import replaced
from tilewright.ops.extents import Run
from tilewright.ops.stages import stage


@converts("view", "_unsafe_view", "unsqueeze", "squeeze", "squeeze.dim", "squeeze.dims")
def _view(result: Result, x: Value, *_: Any) -> Value:
    return reshaped(x, result.shape)


@converts("permute")
def _permute(result: Result, x: Value, dims: Sequence[int]) -> Value:
    return call(ops.transpose, x, axes=axes_of(x, dims)) if x.ndim > 1 else x


@converts("expand")
def _expand(result: Result, x: Any, *_: Any) -> Value:
    return call(ops.broadcast_to, typed(x, result.dtype), shape=result.shape)


@converts("scalar_tensor")
def _scalar(result: Result, value: Any, *_: Any) -> Value:
    return typed(value, result.dtype)


@converts("full", "full_like", "fill.Scalar", "fill.Tensor", "copy")
def _filled(result: Result, like: Any, value: Any, *_: Any) -> Value:
    return _expand(result, value)


@converts("empty.memory_format", "empty_permuted", "empty_strided")
def _empty(result: Result, *_: Any) -> Value:
    return _expand(result, 0)


@converts("arange.start_step")
def _arange(result: Result, start: Any, end: Any, step: Any, *_: Any) -> Value:
    refuse_if(not result.dtype.is_float and float in (type(start), type(step)), "it counts integers by fractions")
    return call(counted, length=result.shape[0], start=start, step=step, dtype=result.dtype)


@converts("prims::iota")
def _iota(result: Result, length: Any, start: Any, step: Any, *_: Any) -> Value:
    return call(counted, length=length, start=start, step=step, dtype=result.dtype)


def counted(*, length: Any, start: Any, step: Any, dtype: DType, name: str = "arange") -> Tensor:
    exact = dt.FLOAT64 if dtype.is_float else dt.INT64
    return stage((length,), lambda i: te.cast(te.cast(i, exact) * te.cast(step, exact) + start, dtype), name)


def _position(place: Any, size: Any) -> Any:
    """A negative one counts from the end."""
    place = index.as_index(place or 0)
    return index.as_size(arith.select(index.less(place, 0), index.maximum(index.add(place, size), 0), place))


def _cut(x: Value, dim: int, cut: Any) -> Value:
    return call(ops.strided_slice, x, key=tuple(replaced([slice(None)] * x.ndim, axis_of(x, dim), cut)))


def _run(x: Value, dim: int, start: Any, step: Any, length: Any) -> Run:
    refuse_if(isinstance(step, Expr), "its step varies")
    return Run(_position(start, x.shape[dim]), step, length)


@converts("slice.Tensor")
def _slice(result: Result, x: Value, dim: int, start: Any, end: Any, step: int) -> Value:
    return _cut(x, dim, _run(x, dim, start, step, result.shape[dim]))


@converts("select.int")
def _select(result: Result, x: Value, dim: int, place: Any) -> Value:
    return _cut(x, dim, _position(place, x.shape[dim]))


@converts("split_with_sizes")
def _split(result: Result, x: Value, sizes: Sequence[Any], dim: int) -> list[Value]:
    return [_cut(x, dim, Run(sum(sizes[:n]), 1, size)) for n, size in enumerate(sizes)]


@converts("slice_scatter")
def _slice_scatter(result: Result, x: Value, part: Value, dim: int, start: Any, end: Any, step: int) -> Value:
    run = _run(x, dim, start, step, part.shape[dim])
    return call(overlaid, x, typed(part, x.dtype), axis=axis_of(x, dim), start=run.start, step=step)


@converts("select_scatter")
def _select_scatter(result: Result, x: Value, part: Value, dim: int, place: Any) -> Value:
    return _slice_scatter(result, x, reshaped(part, replaced(x.shape, axis_of(x, dim), 1)), dim, place, None, 1)


def overlaid(x: Tensor, part: Tensor, *, axis: int, start: Any, step: int, name: str = "overlaid") -> Tensor:
    def element(*i: Expr) -> Expr:
        offset = i[axis] - start
        is_covered = te.all(offset >= 0, offset % step == 0, offset // step < part.shape[axis])
        return te.if_then_else(is_covered, part(*replaced(i, axis, offset // step)), x(*i))

    return stage(x.shape, element, name)


def strided(flat: Tensor, *, shape: Sequence[int], strides: Sequence[int], name: str = "strided") -> Tensor:
    """What `torch.as_strided` sees."""
    return vouched_for(stage(shape, lambda *i: flat(index.linear(zip(i, strides, strict=True))), name))


@converts("cat")
def _cat(result: Result, tensors: Sequence[Value], dim: int) -> Value:
    parts = [typed(each, result.dtype) for each in tensors if each.ndim == len(result.shape) and each.size != 0]
    return call(ops.concatenate, parts, axis=dim) if len(parts) > 1 else _expand(result, parts[0] if parts else 0)


@converts("flip")
def _flip(result: Result, x: Value, dims: Sequence[int]) -> Value:
    return call(ops.flip, x, axis=axes_of(x, dims)) if dims and x.ndim else x


@converts("repeat")
def _repeat(result: Result, x: Value, repeats: Sequence[Any]) -> Value:
    return call(ops.tile, x, reps=tuple(repeats)) if repeats else x


def _pad(mode: str, result: Result, x: Value, widths: Sequence[Any], value: Any = 0) -> Value:
    """PyTorch lists the last dimension first."""
    crops = any(extents.may_be_positive(-width) for width in widths)
    refuse_if(crops and mode != "constant", "it crops after it pads")
    pairs = [(0, 0)] * (x.ndim - len(widths) // 2) + list(zip(widths[::2], widths[1::2], strict=True))[::-1]
    refuse_if(isinstance(value, Expr), "its value varies")
    return call(ops.pad, x, widths=tuple(pairs), value=x.dtype.convert(value), mode=mode) if widths else x


converts("constant_pad_nd")(partial(_pad, "constant"))
converts(*(f"reflection_pad{n}d" for n in (1, 2, 3)))(partial(_pad, "reflect"))
converts(*(f"replication_pad{n}d" for n in (1, 2, 3)))(partial(_pad, "edge"))
