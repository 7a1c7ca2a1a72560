"""Convolutions and pooling. They are defined channels last, and leave their results so for the next layer."""

from collections.abc import Sequence
from typing import Any, Literal

from tilewright import ops, te
from tilewright.errors import ModelImportError
from tilewright.frontend.operators.pointwise import widening
from tilewright.frontend.operators.reductions import reduced
from tilewright.frontend.registry import operator
from tilewright.frontend.value import Value, channels_last
from tilewright.ir import Expr, Tensor
from tilewright.ir import dtype as dt
from tilewright.ir.row_major import ravel, unravel
from tilewright.ops.arguments import per_dimension
from tilewright.ops.pointwise import as_dtype
from tilewright.ops.pooling import fold_windows
from tilewright.ops.stages import ranges, stage
from tilewright.ops.windows import Layout, Window, same_padding, slide
from tilewright.te.tensors import check_tensors

AutoPad = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]
Ints = Sequence[int] | None
Edges = list[tuple[int, int]]


def _image(x: Value) -> Tensor:
    check_tensors(x.name, x.stored, min_rank=3)
    return x.tensor(channels_last(x.ndim))


def _result(tensor: Tensor) -> Value:
    return Value(tensor, channels_last(tensor.ndim))


def _filter(w: Value, kernel_shape: Ints) -> Tensor:
    if w.ndim < 3 or (kernel_shape and tuple(kernel_shape) != w.shape[2:]):
        raise ModelImportError(f"a filter of shape {w.shape} does not fit the kernel_shape {kernel_shape}")
    return w.tensor((*range(2, w.ndim), 1, 0))


def _listed_edges(count: int, auto_pad: str, pads: Ints) -> Edges:
    if pads and (len(pads) != 2 * count or (auto_pad != "NOTSET" and any(pads))):
        raise ModelImportError(f"pads={list(pads)} does not fit {count} dimensions and auto_pad={auto_pad!r}")
    return list(zip(pads[:count], pads[count:], strict=True)) if pads else [(0, 0)] * count


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    return (total // 2, total - total // 2) if auto_pad == "SAME_UPPER" else (total - total // 2, total // 2)


def _settings(x: Value, taps: Sequence[int], strides: Ints, dilations: Ints) -> list[tuple[int, int, int]]:
    """The size, the window's reach and the stride along each dimension of space."""
    given = (("kernel_shape", taps), ("strides", strides or 1), ("dilations", dilations or 1))
    columns = [per_dimension(x.name, what, value, x.ndim - 2) for what, value in given]
    return [(size, (k - 1) * d + 1, s) for size, k, s, d in zip(x.shape[2:], *columns, strict=True)]


def _edges(x: Value, taps: Sequence[int], auto_pad: str, pads: Ints, strides: Ints, dilations: Ints) -> Edges:
    listed = _listed_edges(x.ndim - 2, auto_pad, pads)
    if not auto_pad.startswith("SAME"):
        return listed
    return [_halves(same_padding(x.name, *each), auto_pad) for each in _settings(x, taps, strides, dilations)]


@operator("Conv")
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
    image, weight, bias = _image(x), _filter(w, kernel_shape), b.tensor() if b else None
    edges = _edges(x, w.shape[2:], auto_pad, pads, strides, dilations)
    y = ops.conv(image, weight, bias, strides or 1, edges, dilations or 1, group, channels_last=True)
    return _result(as_dtype(y, x.dtype, "conv"))  # A filter with a batch norm folded in may be wider.


@operator("ConvTranspose")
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
    image, weight, bias = _image(x), _filter(w, kernel_shape), b.tensor() if b else None
    count, settings = x.ndim - 2, _settings(x, w.shape[2:], strides, dilations)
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
    y = ops.conv_transpose(image, weight, bias, strides or 1, edges, extras, dilations or 1, group, True)
    return _result(as_dtype(y, x.dtype, "conv_transpose"))


def _pooling(
    x: Value, taps: Sequence[int], auto_pad: str, pads: Ints, strides: Ints, dilations: Ints, ceil_mode: int
) -> tuple[Sequence[int], Any, Edges, Any, bool]:
    """The arguments that `ops` pools with. Under automatic padding the output size ignores `ceil_mode`."""
    edges = _edges(x, taps, auto_pad, pads, strides, dilations)
    return taps, strides or 1, edges, dilations or 1, bool(ceil_mode) and auto_pad == "NOTSET"


@operator("MaxPool")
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
    image, geometry = _image(x), _pooling(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    y = ops.max_pool(image, *geometry, channels_last=True)
    if outputs < 2:
        return [_result(y)]
    return [_result(y), _result(_max_positions(image, y, slide(x.name, x.shape[2:], *geometry), storage_order))]


def _max_positions(image: Tensor, y: Tensor, windows: Sequence[Window], column_major: int) -> Tensor:
    """Where each window's first maximum lies in the flattened channels-first input."""
    batch, *space, channels = image.shape
    taps = ranges([window.taps for window in windows], [f"r{n}" for n in range(len(windows))])

    def first(*i: Expr) -> Any:
        at = [w.read_at(p, tap) - w.before for w, p, tap in zip(windows, i[1:-1], taps, strict=True)]
        inside = te.all(*((v >= 0) & (v < size) for v, size in zip(at, space, strict=True)))
        element = image(i[0], *at, i[-1])
        return te.min(ravel(at, space), axis=taps, where=inside & ((element == y(*i)) | te.isnan(element)))

    def flattened(*i: Expr) -> Expr:
        at, step = unravel(found(*i), space), -1 if column_major else 1
        return te.cast(ravel([i[0], i[-1], *at[::step]], [batch, channels, *space[::step]]), dt.INT64)

    found = stage(y.shape, first, "max_pool.first")
    return stage(y.shape, flattened, "max_pool.indices")


@operator("AveragePool")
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
    image, geometry = _image(x), _pooling(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode)
    if count_include_pad and max(dilations or [1]) > 1:
        # ONNX's test cases count what a dilated window hangs over under ceil_mode. PyTorch, which has only
        # undilated windows, does not count it, and neither does ONNX Runtime.
        edges = [(window.before, max(window.overhang, 0)) for window in slide(x.name, x.shape[2:], *geometry)]
        geometry = (kernel_shape, strides or 1, edges, dilations, False)
    return _result(ops.avg_pool(image, *geometry, channels_last=True, count_include_pad=bool(count_include_pad)))


@operator("LpPool")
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
    powers = ops.power(ops.abs(_image(x)), p)
    windows = slide(x.name, x.shape[2:], *_pooling(x, kernel_shape, auto_pad, pads, strides, dilations, ceil_mode))
    return _result(ops.power(fold_windows(te.sum, powers, windows, Layout(channels_last=True), 0, "lp_pool"), 1 / p))


@operator("GlobalAveragePool")
def global_average_pool(x: Value) -> Value:
    return reduced(ops.mean, x, range(2, x.ndim), keepdims=1)


@operator("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return reduced(ops.max, x, range(2, x.ndim), keepdims=1)


@operator("GlobalLpPool")
@widening
def global_lp_pool(x: Value, *, p: int = 2) -> Value:
    return reduced(lambda t, *how: ops.power(ops.sum(ops.power(ops.abs(t), p), *how), 1 / p), x, range(2, x.ndim), 1)
