"""Resizing, one axis at a time. Which elements each output mixes, and with what weights, is worked out at import."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tilewright import ops, te
from tilewright.errors import ModelImportError
from tilewright.frontend.model import Array
from tilewright.frontend.registry import operator
from tilewright.frontend.value import Value
from tilewright.ir import Expr, Tensor
from tilewright.ir import dtype as dt
from tilewright.ir.ranges import vouched_for
from tilewright.ops.arguments import replaced, some_axes
from tilewright.ops.stages import stage

Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]

MAX_RESIZED = 1 << 20  # Elements along one axis, each of which takes a row of the tables.
_UNROLLED_TAPS = 4
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class _Stretch:
    """One axis going from `old` elements to `new`. `scale` is None if it is exactly their ratio."""

    old: int
    new: int
    scale: float | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.new <= MAX_RESIZED or (self.new and not self.old):
            raise ModelImportError(f"an axis cannot go from {self.old} to {self.new}; the limit is {MAX_RESIZED}")

    @property
    def factor(self) -> float:
        return self.scale or self.new / self.old

    def sources(self, mode: str, span: Sequence[float] = (0, 1)) -> Array:
        """The coordinate in the input of each output element."""
        x, last = np.arange(self.new, dtype=np.float64), self.old - 1
        if mode in ("align_corners", "tf_crop_and_resize"):
            start, stop = span
            if self.new == 1:
                return x if mode == "align_corners" else x + (start + stop) / 2 * last
            return start * last + x * (stop - start) * last / (self.new - 1)
        if mode == "pytorch_half_pixel" and self.new == 1:
            return x
        if mode != "asymmetric":
            x += 0.5
        # A scale such as 0.6 is a float32, and only float32 division puts 3 / 0.6 on a whole number.
        x = x * self.old / self.new if self.scale is None else (x / self.scale).astype(np.float32).astype(np.float64)
        if mode == "half_pixel_symmetric":
            x += self.old / 2 * (1 - self.new / (self.old * self.factor))
        return x - 0.5 * (mode not in ("asymmetric", "tf_half_pixel_for_nn"))


def _by_scale(old: int, scale: float) -> _Stretch:
    if not 0 < scale < math.inf:
        raise ModelImportError(f"a scale must be above zero, not {scale}")
    return _Stretch(old, int(np.float32(old * scale)), scale)


def _by_sizes(olds: Sequence[int], sizes: Sequence[int], policy: str) -> list[_Stretch]:
    pairs = list(zip(olds, sizes, strict=True))
    if policy == "stretch":
        return [_Stretch(old, new) for old, new in pairs]
    scale = (min if policy == "not_larger" else max)(new / old for old, new in pairs)
    return [_Stretch(old, int(scale * old + 0.5), scale) for old in olds]


def _pick(x: Tensor, axis: int, positions: Array) -> Tensor:
    size = x.shape[axis]
    positions = positions.clip(0, size - 1).astype(np.int32)
    repeats = len(positions) // size
    if repeats and np.array_equal(positions, np.arange(size).repeat(repeats)):
        return ops.repeat(x, repeats, axis, name="resize") if repeats > 1 else x
    table = Value(positions, name="resize.positions").tensor()
    shape = replaced(x.shape, axis, len(positions))
    return vouched_for(stage(shape, lambda *i: x(*replaced(i, axis, table(i[axis]))), "resize"))


def _mix(x: Tensor, axis: int, sources: Array, cubic: float | None, widening: float, exclude_outside: int) -> Tensor:
    """A weighted sum of neighbours. `cubic` is that filter's coefficient, or None for the linear one."""
    size, radius = x.shape[axis], math.ceil((1 if cubic is None else 2) * widening)
    neighbours = np.floor(sources)[:, None] + np.arange(1 - radius, radius + 1)
    distance = np.abs(neighbours - sources[:, None]) / widening
    if cubic is None:
        weights = np.maximum(1 - distance, 0)
    else:
        near = ((cubic + 2) * distance - (cubic + 3)) * distance**2 + 1
        far = cubic * (((distance - 5) * distance + 8) * distance - 4)
        weights = np.select([distance <= 1, distance < 2], [near, far])
    if exclude_outside:
        weights *= (neighbours >= 0) & (neighbours < size)
    totals = weights.sum(axis=1, keepdims=True)
    weights /= np.where(totals == 0, 1, totals)
    wide = np.float64 if x.dtype in (dt.FLOAT64, dt.INT32, dt.UINT32, dt.INT64, dt.UINT64) else np.float32
    factors = Value(weights.astype(wide), name="resize.weights").tensor()
    table = Value(neighbours.clip(0, size - 1).astype(np.int32), name="resize.positions").tensor()

    def element(*i: Expr) -> Any:
        def term(tap: Any) -> Any:
            return te.cast(x(*replaced(i, axis, table(i[axis], tap))), factors.dtype) * factors(i[axis], tap)

        if 2 * radius <= _UNROLLED_TAPS:
            return te.sum(*map(term, range(2 * radius)))
        k = te.reduce_axis((0, 2 * radius), "tap")
        return te.sum(term(k), axis=k)

    return vouched_for(stage(replaced(x.shape, axis, len(sources)), element, "resize"))


def _finish(x: Value, result: Tensor, inside: dict[int, Array], fill: float) -> Value:
    """Back to the type of `x`, with `fill` wherever the source lay outside the input."""
    masks = {axis: Value(mask, name="resize.inside").tensor() for axis, mask in inside.items() if not mask.all()}
    outside = te.const(x.dtype.convert(fill if x.dtype.is_float else float(np.rint(fill))), x.dtype)

    def element(*i: Expr) -> Expr:
        value = te.cast(result(*i) if x.dtype.is_float else te.nearbyint(result(*i)), x.dtype)
        return te.if_then_else(te.all(True, *(mask(i[axis]) for axis, mask in masks.items())), value, outside)

    return x.like(stage(result.shape, element, "resize") if masks or result.dtype != x.dtype else result)


@operator("Upsample")
def upsample_7(x: Value, *, scales: Sequence[float], mode: Literal["nearest", "linear"] = "nearest") -> Value:
    return resize_10(x, Value(np.array(scales, np.float32)), mode=mode)


@operator("Upsample", since=9)
@operator("Resize")
def resize_10(x: Value, scales: Value, *, mode: Literal["nearest", "linear"] = "nearest") -> Value:
    result = x.stored
    for axis, scale in enumerate(x.arranged(scales.numbers())):
        if scale != 1:
            sources = _by_scale(result.shape[axis], scale).sources("asymmetric")
            if mode == "linear":
                result = _mix(result, axis, sources, None, 1, exclude_outside=0)
            else:
                result = _pick(result, axis, np.ceil(sources) if scale < 1 else np.floor(sources))
    return _finish(x, result, {}, 0)


@operator("Resize", since=11)
def resize(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
) -> Value:
    positions = [x.position(axis) for axis in some_axes(x.name, axes or None, x.ndim)]
    result, count = x.stored, len(positions)
    olds = [result.shape[axis] for axis in positions]
    given = [value for value in (scales, sizes) if value and value.size]
    if len(given) != 1 or given[0].size != count:
        raise ModelImportError(f"it needs either scales or sizes, one for each of {count} axes")
    if given[0] is sizes:
        stretches = _by_sizes(olds, given[0].numbers(), keep_aspect_ratio_policy)
    else:
        stretches = [_by_scale(old, scale) for old, scale in zip(olds, given[0].numbers(), strict=True)]
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    box = roi.numbers() if crops and roi and roi.size else [0] * count + [1] * count
    if 0 in (news := [stretch.new for stretch in stretches]):
        shape = dict(enumerate(result.shape)) | dict(zip(positions, news, strict=True))
        return x.like(ops.full(list(shape.values()), 0, x.dtype))
    inside = {}
    for axis, stretch, *span in zip(positions, stretches, box[:count], box[count:], strict=True):
        if stretch.factor == 1 and span == [0, 1]:
            continue
        sources = stretch.sources(coordinate_transformation_mode, span)
        if crops:
            inside[axis] = (sources >= 0) & (sources <= stretch.old - 1)
        if mode == "nearest":
            result = _pick(result, axis, _ROUNDINGS[nearest_mode](sources))
        else:
            widening = max(1 / stretch.factor, 1) if antialias else 1
            result = _mix(result, axis, sources, cubic_coeff_a if mode == "cubic" else None, widening, exclude_outside)
    return _finish(x, result, inside, extrapolation_value)
