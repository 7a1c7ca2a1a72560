"""Maxima and averages over windows, in any number of dimensions. The stride defaults to the window."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tilewright import te
from tilewright.ir import Expr, Tensor, index, ravel, unravel
from tilewright.ir import dtype as dt
from tilewright.ir.reach import largest as upper_bound
from tilewright.ops import pointwise, reductions
from tilewright.ops.arguments import check_float, per_dimension
from tilewright.ops.extents import larger
from tilewright.ops.stages import ranges, stage
from tilewright.ops.windows import Image, Window, fitting, slide, space_names


def _fold_windows(reducer: Callable[..., Any], image: Image, windows: Sequence[Window], fill: Any, name: str) -> Tensor:
    """`reducer` over each window of the image, padded with `fill`."""
    padded = image.padded([(window.before, _room_after(window)) for window in windows], fill, name)
    names = space_names(len(windows))
    taps = ranges([window.taps for window in windows], [f"r{axis}" for axis in names])

    def element(*i: Expr) -> Any:
        n, channel, position = image.split(i)
        at = [window.read_at(p, r) for window, p, r in zip(windows, position, taps, strict=True)]
        return reducer(padded(*image.join(n, channel, at)), axis=taps)

    shape = image.join(image.batch, [image.channels], [window.positions for window in windows])
    return fitting(stage(shape, element, name, image.join("n", ["c"], names)), windows, name)


def _room_after(window: Window) -> Any:
    """With open sizes it is the most that any call needs, so that the padding has a constant width."""
    most = upper_bound(index.as_index(window.overhang))
    return max(most, 0) if math.isfinite(most) else larger(window.overhang, 0)


def max_pool(
    x: Tensor,
    window: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    channels_last: bool = False,
    *,
    name: str = "max_pool",
) -> Tensor:
    """The largest element of each window. The stride defaults to the window, and padding never wins."""
    image = Image(name, x, channels_last)
    windows = slide(name, image.space, window, window if stride is None else stride, padding, dilation, ceil_mode)
    lowest = -math.inf if x.dtype.is_float else x.dtype.limits[0]
    return _fold_windows(te.max, image, windows, lowest, name)


def max_pool_with_indices(
    x: Tensor, channels_last: bool = False, column_major: bool = False, **geometry: Any
) -> list[Tensor]:
    """`max_pool`, and where each window's first maximum lies in the flattened channels-first input."""
    image, largest = Image("max_pool", x, channels_last), max_pool(x, channels_last=channels_last, **geometry)
    batch, channels, space = image.batch, image.channels, image.space
    windows = slide("max_pool", space, **geometry)
    taps = ranges([window.taps for window in windows], [f"r{n}" for n in range(len(windows))])

    def first(*i: Expr) -> Any:
        sample, channel, position = image.split(i)
        at = [each.read_at(p, tap) - each.before for each, p, tap in zip(windows, position, taps, strict=True)]
        inside = te.all(*((place >= 0) & (place < size) for place, size in zip(at, space, strict=True)))
        element = x(*image.join(sample, channel, at))
        return te.min(ravel(at, space), axis=taps, where=inside & ((element == largest(*i)) | te.isnan(element)))

    def flattened(*i: Expr) -> Expr:
        sample, channel, _ = image.split(i)
        at, step = unravel(found(*i), space), -1 if column_major else 1
        return te.cast(ravel([sample, *channel, *at[::step]], [batch, channels, *space[::step]]), dt.INT64)

    found = stage(largest.shape, first, "max_pool.first")
    return [largest, stage(largest.shape, flattened, "max_pool.indices")]


def lp_pool(x: Tensor, p: float, channels_last: bool = False, *, name: str = "lp_pool", **geometry: Any) -> Tensor:
    """The `p`-norm of each window."""
    powers = Image(name, pointwise.power(pointwise.abs(x), p), channels_last)
    return pointwise.power(_fold_windows(te.sum, powers, slide(name, powers.space, **geometry), 0, name), 1 / p)


def avg_pool(
    x: Tensor,
    window: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    channels_last: bool = False,
    count_include_pad: bool = True,
    *,
    name: str = "avg_pool",
) -> Tensor:
    """The average of each window. What `ceil_mode` lets a window hang over the padding is never counted."""
    check_float(name, x)
    image = Image(name, x, channels_last)
    windows = slide(name, image.space, window, window if stride is None else stride, padding, dilation, ceil_mode)
    total = _fold_windows(_wide_sum, image, windows, 0, f"{name}.sum")

    def counted(each: Window, position: Expr) -> Any:
        """How many of a window's taps lie between `low` and `high`."""
        input_end = each.before + each.size
        low, high = (0, input_end + each.after) if count_include_pad else (each.before, input_end)
        start = each.read_at(position, 0)
        skipped = te.max(-((start - low) // each.dilation), 0)
        return te.min((high - 1 - start) // each.dilation + 1, each.taps) - skipped

    def element(*i: Expr) -> Expr:
        count = math.prod(map(counted, windows, image.split(i)[2]))
        return te.cast(total(*i) / te.cast(count, total.dtype), x.dtype)

    return stage(total.shape, element, name)


def _wide_sum(value: Expr, axis: Any) -> Any:
    return te.sum(value, axis=axis, dtype=value.dtype.arithmetic)


def global_avg_pool(x: Tensor, channels_last: bool = False, *, name: str = "global_avg_pool") -> Tensor:
    """The dimensions of space stay, with size 1."""
    return reductions.mean(x, Image(name, x, channels_last).space_axes, keepdims=True, name=name)


def global_max_pool(x: Tensor, channels_last: bool = False, *, name: str = "global_max_pool") -> Tensor:
    """The dimensions of space stay, with size 1."""
    return reductions.max(x, Image(name, x, channels_last).space_axes, keepdims=True, name=name)


def adaptive_avg_pool(x: Tensor, size: Any, channels_last: bool = False, *, name: str = "adaptive_avg_pool") -> Tensor:
    """Averages over windows that cover the input as evenly as they can, giving `size` results along each dimension."""
    check_float(name, x)
    image = Image(name, x, channels_last)
    space, sizes = image.space, per_dimension(name, "size", size, len(image.space), may_be_open=True)

    def spans(position: Sequence[Expr]) -> list[tuple[Any, Any]]:
        return [(p * old // new, -(-(p + 1) * old // new)) for p, old, new in zip(position, space, sizes, strict=True)]

    def summed(*i: Expr) -> Any:
        n, channel, position = image.split(i)
        taps = [te.reduce_axis((0, end - begin), "r") for begin, end in spans(position)]
        at = [begin + tap for (begin, _), tap in zip(spans(position), taps, strict=True)]
        return _wide_sum(x(*image.join(n, channel, at)), taps)

    def element(*i: Expr) -> Expr:
        count = math.prod(end - begin for begin, end in spans(image.split(i)[2]))
        return te.cast(total(*i) / te.cast(count, total.dtype), x.dtype)

    total = stage(image.join(image.batch, [image.channels], sizes), summed, f"{name}.sum")
    return stage(total.shape, element, name)
