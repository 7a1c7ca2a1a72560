"""Maxima and averages over windows, in any number of dimensions. The stride defaults to the window."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tilewright import te
from tilewright.ir import Expr, Tensor
from tilewright.ops import reductions
from tilewright.ops.arguments import check_float, per_dimension
from tilewright.ops.stages import ranges, stage
from tilewright.ops.windows import Layout, Window, image_parts, slide, space_names


def fold_windows(
    reducer: Callable[..., Any], x: Tensor, windows: Sequence[Window], layout: Layout, fill: Any, name: str
) -> Tensor:
    """`reducer` over each window of `x` padded with `fill`."""
    padded = layout.padded(x, [(window.before, _room_after(window)) for window in windows], fill, name)
    names = space_names(len(windows))
    taps = ranges([window.taps for window in windows], [f"r{axis}" for axis in names])

    def element(*i: Expr) -> Any:
        n, channel, position = layout.split(i)
        at = [window.read_at(p, r) for window, p, r in zip(windows, position, taps, strict=True)]
        return reducer(padded(*layout.join(n, channel, at)), axis=taps)

    batch, channels, _ = layout.split(x.shape)
    shape = layout.join(batch, channels, [window.positions for window in windows])
    return stage(shape, element, name, layout.join("n", ["c"], names))


def _room_after(window: Window) -> int:
    return max(window.overhang, 0) if isinstance(window.overhang, int) else window.after + window.stride - 1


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
    layout = Layout(channels_last)
    space = image_parts(name, x, layout)[2]
    windows = slide(name, space, window, window if stride is None else stride, padding, dilation, ceil_mode)
    lowest = -math.inf if x.dtype.is_float else x.dtype.limits[0]
    return fold_windows(te.max, x, windows, layout, lowest, name)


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
    """What `ceil_mode` lets a window hang over the padding is never counted."""
    check_float(name, x)
    layout = Layout(channels_last)
    space = image_parts(name, x, layout)[2]
    windows = slide(name, space, window, window if stride is None else stride, padding, dilation, ceil_mode)
    total = fold_windows(_wide_sum, x, windows, layout, 0, f"{name}.sum")

    def counted(w: Window, position: Expr) -> Any:
        low, high = (0, w.before + w.size + w.after) if count_include_pad else (w.before, w.before + w.size)
        start = w.read_at(position, 0)
        return te.min((high - 1 - start) // w.dilation + 1, w.taps) - te.max(-((start - low) // w.dilation), 0)

    def element(*i: Expr) -> Expr:
        count = math.prod(counted(w, position) for w, position in zip(windows, layout.split(i)[2], strict=True))
        return te.cast(total(*i) / te.cast(count, total.dtype), x.dtype)

    return stage(total.shape, element, name)


def _wide_sum(value: Expr, axis: Any) -> Any:
    return te.sum(value, axis=axis, dtype=value.dtype.arithmetic)


def _space_axes(name: str, x: Tensor, channels_last: bool) -> Sequence[int]:
    image_parts(name, x, Layout(channels_last))
    return Layout(channels_last).split(range(x.ndim))[2]


def global_avg_pool(x: Tensor, channels_last: bool = False, *, name: str = "global_avg_pool") -> Tensor:
    """The dimensions of space stay, with size 1."""
    return reductions.mean(x, _space_axes(name, x, channels_last), keepdims=True, name=name)


def global_max_pool(x: Tensor, channels_last: bool = False, *, name: str = "global_max_pool") -> Tensor:
    """The dimensions of space stay, with size 1."""
    return reductions.max(x, _space_axes(name, x, channels_last), keepdims=True, name=name)


def adaptive_avg_pool(x: Tensor, size: Any, channels_last: bool = False, *, name: str = "adaptive_avg_pool") -> Tensor:
    """Averages over windows that cover the input as evenly as they can, giving `size` results along each dimension."""
    check_float(name, x)
    layout = Layout(channels_last)
    batch, channels, space = image_parts(name, x, layout)
    sizes = per_dimension(name, "size", size, len(space))

    def spans(position: Sequence[Expr]) -> list[tuple[Any, Any]]:
        return [(p * old // new, -(-(p + 1) * old // new)) for p, old, new in zip(position, space, sizes, strict=True)]

    def summed(*i: Expr) -> Any:
        n, channel, position = layout.split(i)
        taps = [te.reduce_axis((0, end - begin), "r") for begin, end in spans(position)]
        at = [begin + tap for (begin, _), tap in zip(spans(position), taps, strict=True)]
        return _wide_sum(x(*layout.join(n, channel, at)), taps)

    def element(*i: Expr) -> Expr:
        count = math.prod(end - begin for begin, end in spans(layout.split(i)[2]))
        return te.cast(total(*i) / te.cast(count, total.dtype), x.dtype)

    total = stage(layout.join(batch, [channels], sizes), summed, f"{name}.sum")
    return stage(total.shape, element, name)
