"""Pooling, with TVM's stages."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tilewright import te
from tilewright.adapter import Expr
from tilewright.legacy.error import ArgumentError
from tilewright.legacy.te import operation
from tilewright.legacy.te.operation import reduce_axis, stage
from tilewright.legacy.topi.windows import get_pad_tuple, pad, per_dimension, space_axes, with_values
from tilewright.te import Tensor


def _pooled(
    name: str, pool_type: str, shape: Sequence[Any], window: Callable[..., Any], count: Callable[..., Any]
) -> Tensor:
    """`window` gives the element and its reduction axes at an output index, and `count` the divisor there."""
    if pool_type == "max":
        return stage(shape, lambda *i: operation.max(*window(i)), f"{name}_max", f"{name}_max")
    if pool_type != "avg":
        raise ArgumentError(f'pool_type is "max" or "avg", not {pool_type!r}')
    total = stage(shape, lambda *i: operation.sum(*window(i)), f"{name}_sum", f"{name}_sum")
    return stage(shape, lambda *i: te.div(total(*i), te.cast(count(i), total.dtype)), f"{name}_avg", "elemwise")


def _pool(default_layout: str) -> Callable[..., Tensor]:
    def pool(
        data: Tensor,
        kernel: Any,
        stride: Any,
        dilation: Any,
        padding: Any,
        pool_type: str,
        ceil_mode: bool = False,
        layout: str = default_layout,
        count_include_pad: bool = True,
    ) -> Tensor:
        axes = space_axes(layout)
        taps, strides, gaps = (per_dimension(value, len(axes)) for value in (kernel, stride, dilation))
        edges, space = get_pad_tuple(padding, taps), range(len(axes))
        before, after = edges[: len(axes)], edges[len(axes) :]
        room = [after[d] + (strides[d] - 1 if ceil_mode else 0) for d in space]
        padded, none = data, [0] * data.ndim
        if any(before) or any(room):
            fill = te.min_value(data.dtype) if pool_type == "max" else 0
            padded = pad(data, with_values(none, axes, before), with_values(none, axes, room), fill, "pad_temp")
        sizes = [(padded.shape[axes[d]] - (taps[d] - 1) * gaps[d] - 1) // strides[d] + 1 for d in space]
        offsets = [reduce_axis((0, taps[d]), f"rv{d}") for d in space]

        def window(i: Sequence[Expr]) -> Any:
            places = [i[axes[d]] * strides[d] + offsets[d] * gaps[d] for d in space]
            return padded(*with_values(i, axes, places)), offsets

        def counted(d: int, position: Expr) -> Any:
            start, end = position * strides[d], before[d] + data.shape[axes[d]]
            low, high = (0, end + after[d]) if count_include_pad else (before[d], end)
            return te.min((high - 1 - start) // gaps[d] + 1, taps[d]) - te.max(-((start - low) // gaps[d]), 0)

        def count(i: Sequence[Expr]) -> Any:
            return te.max(math.prod(counted(d, i[axes[d]]) for d in space), 1)

        return _pooled("pool", pool_type, with_values(data.shape, axes, sizes), window, count)

    return pool


pool1d, pool2d, pool3d = _pool("NCW"), _pool("NCHW"), _pool("NCDHW")


def pool(data: Tensor, kernel: Any, stride: Any, *rest: Any, **named: Any) -> Tensor:
    """`pool2d` up to TVM 0.7, which had no dilation."""
    return pool2d(data, kernel, stride, 1, *rest, **named)


def adaptive_pool(data: Tensor, output_size: Any, pool_type: str, layout: str = "NCHW") -> Tensor:
    axes = space_axes(layout)
    sizes = per_dimension(output_size, len(axes))

    def spans(i: Sequence[Expr]) -> list[tuple[Any, Any]]:
        """The start and the length of the window on each axis. Its end is rounded up."""
        scales = [(i[axis], data.shape[axis], size) for axis, size in zip(axes, sizes, strict=True)]
        return [(at * old // new, -(-(at + 1) * old // new) - at * old // new) for at, old, new in scales]

    def window(i: Sequence[Expr]) -> Any:
        offsets = [reduce_axis((0, length), f"rv{d}") for d, (_, length) in enumerate(spans(i))]
        places = [start + offset for (start, _), offset in zip(spans(i), offsets, strict=True)]
        return data(*with_values(i, axes, places)), offsets

    shape = with_values(data.shape, axes, sizes)
    return _pooled("adaptive_pool", pool_type, shape, window, lambda i: math.prod(n for _, n in spans(i)))


def global_pool(data: Tensor, pool_type: str, layout: str = "NCHW") -> Tensor:
    return adaptive_pool(data, 1, pool_type, layout)
