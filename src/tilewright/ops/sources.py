"""Tensors that read no others."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any
from weakref import WeakKeyDictionary

from numpy.typing import NDArray

from tilewright import te
from tilewright.errors import DefinitionError
from tilewright.ir import Expr, PlaceholderOp, Tensor, arith, index, is_open, ravel
from tilewright.ir import dtype as dt
from tilewright.ir.sizes import requiring
from tilewright.ops.arguments import is_integer, is_whole
from tilewright.ops.stages import stage

Array = NDArray[Any]

#: What each placeholder that `table` made holds.
contents: WeakKeyDictionary[Tensor, Array] = WeakKeyDictionary()


def table(array: Array, name: str) -> Tensor:
    """A placeholder that stands for `array`. It becomes one of the constants of the graph that reads it."""
    tensor = PlaceholderOp(name, array.shape, dt.parse(array.dtype)).output()
    contents[tensor] = array
    return tensor


def full(shape: Any, value: float, dtype: Any = None, *, name: str = "full") -> Tensor:
    """A tensor whose elements are all `value`."""
    return stage(shape, lambda *_: te.const(value, dtype), name)


def listing(shape: Any, elements: Sequence[Expr], dtype: Any, *, name: str = "sizes") -> Tensor:
    """A small tensor of these expressions of sizes, in row-major order."""

    def element(*i: Expr) -> Expr:
        position, (*others, chosen) = ravel(i, shape), (te.cast(each, dtype) for each in elements)
        for n, other in reversed(list(enumerate(others))):
            chosen = arith.select(position <= n, other, chosen)
        return chosen

    return stage(shape, element, name)


def eye(shape: Any, dtype: Any, diagonal: int = 0, *, name: str = "eye") -> Tensor:
    return stage(shape, lambda i, j: te.cast(j - i == diagonal, dtype), name)


def arange(
    start: float, stop: float | None = None, step: float = 1, dtype: Any = None, *, name: str = "arange"
) -> Tensor:
    """The numbers from `start` up to but not including `stop`. With one argument, it counts from 0."""
    start, stop = (0, start) if stop is None else (start, stop)
    if any(map(is_open, (start, stop, step))):
        return _open_range(start, stop, step, dtype, name)
    if not step or not all(map(math.isfinite, (start, stop, step))):
        raise DefinitionError(f"{name!r} cannot count from {start} to {stop} in steps of {step}")
    if not all(map(is_integer, (start, stop, step))):
        count = math.ceil((stop - start) / step)
        return stage(max(count, 0), lambda i: te.cast(te.cast(i, dt.FLOAT64) * step + start, dtype or dt.FLOAT32), name)
    values = range(int(start), int(stop), int(step))
    ends = [values[0], values[-1]] if values else [0]
    dtype = dtype or reduce(dt.promote, (te.const(end).dtype for end in ends))
    for end in ends:
        te.const(end, dtype)  # Refuses a type that is too narrow.
    first, stride = te.cast(values.start, dt.INT64), te.cast(values.step, dt.INT64)
    return stage(len(values), lambda i: te.cast(te.cast(i, dt.INT64) * stride + first, dtype), name)


def _open_range(start: Any, stop: Any, step: Any, dtype: Any, name: str) -> Tensor:
    misfit = f"{name!r} cannot count from {start} to {stop} in steps of {step}"
    if not all(map(is_whole, (start, stop, step))):
        raise DefinitionError(f"{misfit}: beside a symbolic size, all three must be whole numbers")
    distance = index.sub(stop, start)
    count = arith.select(index.less(step, 0), index.ceildiv(-distance, -step), index.ceildiv(distance, step))
    first, stride, dtype = te.cast(start, dt.INT64), te.cast(step, dt.INT64), dt.parse(dtype or dt.INT32)
    result = stage(index.maximum(count, 0), lambda i: te.cast(te.cast(i, dt.INT64) * stride + first, dtype), name)
    if not dtype.is_float and dtype != dt.INT64:
        ends = index.as_index(start), start + (count - 1) * step
        fit = arith.all_of((end >= dtype.limits[0]) & (end <= min(dtype.limits[1], 2**62)) for end in ends)
        requiring(result, fit | (count <= 0), f"{misfit}: that does not fit in {dtype}")
    return requiring(result, ~index.equal(step, 0), misfit)
