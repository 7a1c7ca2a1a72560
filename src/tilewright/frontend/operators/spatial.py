"""Convolutions and pooling."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from tilewright import ops
from tilewright.errors import ModelImportError
from tilewright.frontend.operators.pointwise import widening
from tilewright.frontend.registry import translation
from tilewright.graph import Value, call, call_several
from tilewright.ops import pooling
from tilewright.ops.arguments import per_dimension
from tilewright.ops.windows import same_padding, slide

AutoPad = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]
Ints = Sequence[int] | None
Edges = list[tuple[int, int]]


def _space(x: Value) -> Sequence[int]:
    if x.ndim < 3:
        raise ModelImportError(f"{x.name!r} needs at least 3 dimensions, but has shape {x.shape}")
    return x.shape[2:]


def _taps(w: Value, kernel_shape: Ints) -> Sequence[int]:
    if w.ndim < 3 or (kernel_shape and tuple(kernel_shape) != w.shape[2:]):
        raise ModelImportError(f"a filter of shape {w.shape} does not fit the kernel_shape {kernel_shape}")
    return w.shape[2:]


def _listed_edges(count: int, auto_pad: str, pads: Ints) -> Edges:
    if pads and (len(pads) != 2 * count or (auto_pad != "NOTSET" and any(pads))):
        raise ModelImportError(f"pads={list(pads)} does not fit {count} dimensions and auto_pad={auto_pad!r}")
    return list(zip(pads[:count], pads[count:], strict=True)) if pads else [(0, 0)] * count


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    return (total // 2, total - total // 2) if auto_pad == "SAME_UPPER" else (total - total // 2, total // 2)


def _settings(x: Value, taps: Sequence[int], strides: Ints, dilations: Ints) -> list[tuple[int, int, int]]:
    """The size, the window's reach and the stride along each dimension of space."""
    space = _space(x)
    given = (("kernel_shape", taps), ("strides", strides or 1), ("dilations", dilations or 1))
    rows = zip(space, *(per_dimension(x.name, what, value, len(space)) for what, value in given), strict=True)
    return [(size, (length - 1) * dilation + 1, stride) for size, length, stride, dilation in rows]


def _sliding(
    x: Value, taps: Sequence[int], auto_pad: str, pads: Ints, strides: Ints, dilations: Ints
) -> dict[str, Any]:
    """How a window slides, as `ops` takes it."""
    edges = _listed_edges(len(_space(x)), auto_pad, pads)
    if auto_pad.startswith("SAME"):
        edges = [_halves(same_padding(x.name, *each), auto_pad) for each in _settings(x, taps, strides, dilations)]
    return {"stride": strides or 1, "padding": edges, "dilation": dilations or 1}


@translation("Conv")
def conv(
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    sliding = _sliding(x, _taps(w, kernel_shape), auto_pad, pads, strides, dilations)
    return call(ops.conv, x, w, b, groups=group, **sliding)


@translation("ConvTranspose")
def conv_transpose(
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = None,
    group: int = 1,
    kernel_shape: Ints = None,
    output_padding: Ints = None,
    output_shape: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    count, settings = x.ndim - 2, _settings(x, _taps(w, kernel_shape), strides, dilations)
    extras = per_dimension(x.name, "output_padding", output_padding or 0, count, least=0)
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-count:] if output_shape else [size * stride for size, _, stride in settings]
        surplus = [
            (size - 1) * stride + reach + extra - goal
            for (size, reach, stride), extra, goal in zip(settings, extras, wanted, strict=True)
        ]
        edges = [_halves(max(total, 0), auto_pad) for total in surplus]
        extras = [extra + max(-total, 0) for extra, total in zip(extras, surplus, strict=True)]
    else:
        edges = _listed_edges(count, auto_pad, pads)
    sliding = {"stride": strides or 1, "padding": edges, "output_padding": extras, "dilation": dilations or 1}
    return call(ops.conv_transpose, x, w, b, groups=group, **sliding)


def _pooling(
    x: Value, taps: Sequence[int], auto_pad: str, pads: Ints, strides: Ints, dilations: Ints, ceil_mode: int
) -> dict[str, Any]:
    """Under automatic padding the output size ignores `ceil_mode`."""
    sliding = _sliding(x, taps, auto_pad, pads, strides, dilations)
    return {"window": taps, **sliding, "ceil_mode": bool(ceil_mode) and auto_pad == "NOTSET"}


@translation("MaxPool")
def max_pool(
    x: Value,
    *,
    outputs: int,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    storage_order: Literal[0, 1] = 0,
    strides: Ints = None,
) -> list[Value]:
    geometry = _pooling(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    if outputs < 2:
        return [call(ops.max_pool, x, **geometry)]
    return call_several(pooling.max_pool_with_indices, x, column_major=bool(storage_order), **geometry)


@translation("AveragePool")
def average_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = None,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    geometry = _pooling(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    if count_include_pad and max(dilations or [1]) > 1:
        # ONNX's test cases count what a dilated window hangs over under ceil_mode. PyTorch, which has only
        # undilated windows, does not count it, and neither does ONNX Runtime.
        edges = [(window.before, max(window.overhang, 0)) for window in slide(x.name, _space(x), **geometry)]
        geometry |= {"padding": edges, "ceil_mode": False}
    return call(ops.avg_pool, x, count_include_pad=bool(count_include_pad), **geometry)


@translation("LpPool")
@widening
def lp_pool(
    x: Value,
    *,
    kernel_shape: Sequence[int],
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = None,
    p: int = 2,
    pads: Ints = None,
    strides: Ints = None,
) -> Value:
    return call(pooling.lp_pool, x, p=p, **_pooling(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode))


def _over_space(op: Callable[..., Any], x: Value) -> Value:
    return call(op, x, axis=range(2, x.ndim), keepdims=True)


@translation("GlobalAveragePool")
def global_average_pool(x: Value) -> Value:
    return _over_space(ops.mean, x)


@translation("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return _over_space(ops.max, x)


@translation("GlobalLpPool")
@widening
def global_lp_pool(x: Value, *, p: int = 2) -> Value:
    return call(ops.power, _over_space(ops.sum, call(ops.power, call(ops.abs, x), p)), 1 / p)
