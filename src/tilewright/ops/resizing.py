"""Resizing, one axis at a time. Which elements each output mixes, and with what weights, is worked out beforehand."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tilewright import te
from tilewright.errors import DefinitionError
from tilewright.ir import DType, Expr, Tensor, vouched_for
from tilewright.ir import dtype as dt
from tilewright.ops.arguments import replaced
from tilewright.ops.shapes import repeat
from tilewright.ops.sources import Array, full, table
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
class Stretch:
    """One axis going from `old` elements to `new`."""

    old: int
    new: int
    scale: float | None = None  # None if it is exactly their ratio.
    span: tuple[float, float] = (0, 1)  # The part of the input that a crop keeps.
    rounding: Rounding = "round_prefer_floor"  # Toward the nearest element.

    def __post_init__(self) -> None:
        if not 0 <= self.new <= MAX_RESIZED or (self.new and not self.old):
            raise DefinitionError(f"an axis cannot go from {self.old} to {self.new}; the limit is {MAX_RESIZED}")

    @property
    def factor(self) -> float:
        return self.scale or self.new / self.old

    def sources(self, coordinates: Coordinates) -> Array:
        """The coordinate in the input of each output element."""
        places, last = np.arange(self.new, dtype=np.float64), self.old - 1
        if coordinates in ("align_corners", "tf_crop_and_resize"):
            start, stop = self.span
            if self.new == 1:
                return places if coordinates == "align_corners" else places + (start + stop) / 2 * last
            return start * last + places * (stop - start) * last / (self.new - 1)
        if coordinates == "pytorch_half_pixel" and self.new == 1:
            return places
        if coordinates != "asymmetric":
            places += 0.5
        if self.scale is None:
            places = places * self.old / self.new
        else:  # A scale such as 0.6 is a float32, and only float32 division puts 3 / 0.6 on a whole number.
            places = (places / self.scale).astype(np.float32).astype(np.float64)
        if coordinates == "half_pixel_symmetric":
            places += self.old / 2 * (1 - self.new / (self.old * self.factor))
        return places if coordinates in ("asymmetric", "tf_half_pixel_for_nn") else places - 0.5


@dataclass(frozen=True)
class Filter:
    """How the neighbours of a coordinate are weighed."""

    cubic: float | None = None  # The cubic filter's coefficient, or None for the linear one.
    antialias: bool = False  # Whether it widens when the axis shrinks.
    exclude_outside: bool = False

    def taps(self, stretch: Stretch, sources: Array) -> tuple[Array, Array]:
        """For each source, a row of positions and a row of their weights."""
        widening = max(1 / stretch.factor, 1) if self.antialias else 1
        radius = math.ceil((1 if self.cubic is None else 2) * widening)
        neighbours = np.floor(sources)[:, None] + np.arange(1 - radius, radius + 1)
        distance = np.abs(neighbours - sources[:, None]) / widening
        if self.cubic is None:
            weights = np.maximum(1 - distance, 0)
        else:
            near = ((self.cubic + 2) * distance - (self.cubic + 3)) * distance**2 + 1
            far = self.cubic * (((distance - 5) * distance + 8) * distance - 4)
            weights = np.select([distance <= 1, distance < 2], [near, far])
        if self.exclude_outside:
            weights *= (neighbours >= 0) & (neighbours < stretch.old)
        totals = weights.sum(axis=1, keepdims=True)
        return neighbours, weights / np.where(totals == 0, 1, totals)


def resize(
    x: Tensor,
    axis: Sequence[int],
    stretches: Sequence[Stretch],
    coordinates: Coordinates,
    mixing: Filter | None = None,
    fill: float = 0.0,
) -> Tensor:
    """A stretch for each axis. Without `mixing` it takes the nearest element. A crop has `fill` outside the input."""
    by_axis = dict(zip(axis, stretches, strict=True))
    if any(stretch.new == 0 for stretch in stretches):
        return full([by_axis[n].new if n in by_axis else size for n, size in enumerate(x.shape)], 0, x.dtype)
    result, inside = x, {}
    for n, stretch in by_axis.items():
        if stretch.factor == 1 and stretch.span == (0, 1):
            continue
        sources = stretch.sources(coordinates)
        if coordinates == "tf_crop_and_resize":
            inside[n] = (sources >= 0) & (sources <= stretch.old - 1)
        if mixing:
            result = _mix(result, n, *mixing.taps(stretch, sources))
        else:
            result = _pick(result, n, _ROUNDINGS[stretch.rounding](sources))
    return _finish(result, x.dtype, inside, fill)


def _pick(x: Tensor, axis: int, positions: Array) -> Tensor:
    size = x.shape[axis]
    positions = positions.clip(0, size - 1).astype(np.int32)
    repeats = len(positions) // size
    if repeats and np.array_equal(positions, np.arange(size).repeat(repeats)):
        return repeat(x, repeats, axis, name="resize") if repeats > 1 else x
    places = table(positions, "resize.positions")
    shape = replaced(x.shape, axis, len(positions))
    return vouched_for(stage(shape, lambda *i: x(*replaced(i, axis, places(i[axis]))), "resize"))


def _mix(x: Tensor, axis: int, positions: Array, weights: Array) -> Tensor:
    size, taps = positions.shape
    wide = np.float32 if dt.FLOAT32.holds(x.dtype) else np.float64
    factors = table(weights.astype(wide), "resize.weights")
    places = table(positions.clip(0, x.shape[axis] - 1).astype(np.int32), "resize.positions")

    def element(*i: Expr) -> Any:
        def term(tap: Any) -> Any:
            return te.cast(x(*replaced(i, axis, places(i[axis], tap))), factors.dtype) * factors(i[axis], tap)

        if taps <= _UNROLLED_TAPS:
            return te.sum(*map(term, range(taps)))
        tap = te.reduce_axis((0, taps), "tap")
        return te.sum(term(tap), axis=tap)

    return vouched_for(stage(replaced(x.shape, axis, size), element, "resize"))


def _finish(result: Tensor, dtype: DType, inside: Mapping[int, Array], fill: float) -> Tensor:
    """Back to `dtype`, with `fill` wherever the source lay outside the input."""
    masks = {axis: table(mask, "resize.inside") for axis, mask in inside.items() if not mask.all()}
    outside = te.const(dtype.convert(fill if dtype.is_float else float(np.rint(fill))), dtype)

    def element(*i: Expr) -> Expr:
        value = te.cast(result(*i) if dtype.is_float else te.nearbyint(result(*i)), dtype)
        return te.if_then_else(te.all(True, *(mask(i[axis]) for axis, mask in masks.items())), value, outside)

    return stage(result.shape, element, "resize") if masks or result.dtype != dtype else result
