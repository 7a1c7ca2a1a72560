"""Convolutions and pooling."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from tilewright import ops
from tilewright.errors import ModelImportError
from tilewright.frontend.operators.pointwise import widening
from tilewright.frontend.registry import translation
from tilewright.graph import Value, call, call_several
from tilewright.graph.values import Op
from tilewright.ops import pooling
from tilewright.ops.arguments import per_dimension
from tilewright.ops.extents import larger
from tilewright.ops.windows import same_padding, slide

Ints = Sequence[int] | None
Edges = list[tuple[int, int]]


@dataclass(kw_only=True)
class Sliding:
    """The attributes that say how a window slides."""

    auto_pad: Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"] = "NOTSET"
    dilations: Ints = None
    kernel_shape: Ints = None
    pads: Ints = None
    strides: Ints = None

    def taps_of(self, w: Value) -> Sequence[int]:
        if w.ndim < 3 or (self.kernel_shape and tuple(self.kernel_shape) != w.shape[2:]):
            raise ModelImportError(f"a filter of shape {w.shape} does not fit the kernel_shape {self.kernel_shape}")
        return w.shape[2:]

    def dimensions(self, x: Value, taps: Sequence[int]) -> list[tuple[int, int, int]]:
        """The size, the window's reach and the stride along each dimension of space."""
        space = _space(x)
        given = (("kernel_shape", taps), ("strides", self.strides or 1), ("dilations", self.dilations or 1))
        rows = zip(space, *(per_dimension(x.name, what, value, len(space)) for what, value in given), strict=True)
        return [(size, (length - 1) * dilation + 1, stride) for size, length, stride, dilation in rows]

    def halves(self, total: int) -> tuple[int, int]:
        smaller = total // 2
        return (smaller, total - smaller) if self.auto_pad == "SAME_UPPER" else (total - smaller, smaller)

    def edges(self, x: Value, taps: Sequence[int]) -> Edges:
        count, pads = len(_space(x)), self.pads
        if pads and (len(pads) != 2 * count or (self.auto_pad != "NOTSET" and any(pads))):
            raise ModelImportError(f"pads={list(pads)} does not fit {count} dimensions and auto_pad={self.auto_pad!r}")
        if self.auto_pad.startswith("SAME"):
            return [self.halves(same_padding(*each)) for each in self.dimensions(x, taps)]
        return list(zip(pads[:count], pads[count:], strict=True)) if pads else [(0, 0)] * count

    def settings(self, edges: Edges) -> dict[str, Any]:
        """As `ops` takes them."""
        return {"stride": self.strides or 1, "padding": edges, "dilation": self.dilations or 1}


@dataclass(kw_only=True)
class Pooling(Sliding):
    kernel_shape: Sequence[int] = field()  # A pool has no filter to take it from.
    ceil_mode: int = 0

    def geometry(self, x: Value) -> dict[str, Any]:
        """Under automatic padding the output size ignores `ceil_mode`."""
        settings = self.settings(self.edges(x, self.kernel_shape))
        return settings | {"window": self.kernel_shape, "ceil_mode": bool(self.ceil_mode) and self.auto_pad == "NOTSET"}


def _space(x: Value) -> Sequence[int]:
    if x.ndim < 3:
        raise ModelImportError(f"{x.name!r} needs at least 3 dimensions, but has shape {x.shape}")
    return x.shape[2:]


@translation("Conv", shared=Sliding)
def conv(x: Value, w: Value, b: Value | None = None, *, group: int = 1, **window: Any) -> Value:
    sliding = Sliding(**window)
    return call(ops.conv, x, w, b, groups=group, **sliding.settings(sliding.edges(x, sliding.taps_of(w))))


@translation("ConvTranspose", shared=Sliding)
def conv_transpose(
    x: Value,
    w: Value,
    b: Value | None = None,
    *,
    group: int = 1,
    output_padding: Ints = None,
    output_shape: Ints = None,
    **window: Any,
) -> Value:
    sliding = Sliding(**window)
    dimensions = sliding.dimensions(x, sliding.taps_of(w))
    extras = per_dimension(x.name, "output_padding", output_padding or 0, len(dimensions), least=0)
    if output_shape or sliding.auto_pad.startswith("SAME"):
        wanted = output_shape[-len(dimensions) :] if output_shape else [size * stride for size, _, stride in dimensions]
        surplus = [
            (size - 1) * stride + reach + extra - goal
            for (size, reach, stride), extra, goal in zip(dimensions, extras, wanted, strict=True)
        ]
        edges = [sliding.halves(max(total, 0)) for total in surplus]
        extras = [extra + max(-total, 0) for extra, total in zip(extras, surplus, strict=True)]
    else:
        edges = sliding.edges(x, w.shape[2:])
    return call(ops.conv_transpose, x, w, b, groups=group, output_padding=extras, **sliding.settings(edges))


@translation("MaxPool", shared=Pooling)
def max_pool(x: Value, *, outputs: int, storage_order: Literal[0, 1] = 0, **window: Any) -> list[Value]:
    geometry = Pooling(**window).geometry(x)
    if outputs < 2:
        return [call(ops.max_pool, x, **geometry)]
    return call_several(pooling.max_pool_with_indices, x, column_major=bool(storage_order), **geometry)


@translation("AveragePool", shared=Pooling)
def average_pool(x: Value, *, count_include_pad: int = 0, **window: Any) -> Value:
    geometry = Pooling(**window).geometry(x)
    if count_include_pad and max(window.get("dilations") or [1]) > 1:
        # ONNX's test cases count what a dilated window hangs over under ceil_mode. PyTorch, which has only
        # undilated windows, does not count it, and neither does ONNX Runtime.
        edges = [(each.before, larger(each.overhang, 0)) for each in slide(x.name, _space(x), **geometry)]
        geometry |= {"padding": edges, "ceil_mode": False}
    return call(ops.avg_pool, x, count_include_pad=bool(count_include_pad), **geometry)


@translation("LpPool", shared=Pooling)
@widening
def lp_pool(x: Value, *, p: int = 2, **window: Any) -> Value:
    return call(pooling.lp_pool, x, p=p, **Pooling(**window).geometry(x))


@translation("GlobalAveragePool", ops.mean)
@translation("GlobalMaxPool", ops.max)
def over_space(op: Op, x: Value) -> Value:
    return call(op, x, axis=range(2, x.ndim), keepdims=True)


@translation("GlobalLpPool")
@widening
def global_lp_pool(x: Value, *, p: int = 2) -> Value:
    return call(ops.power, over_space(ops.sum, call(ops.power, call(ops.abs, x), p)), 1 / p)
