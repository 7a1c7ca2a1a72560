"""Resizing, one axis at a time. Which elements each output mixes, and with what weights, is worked out beforehand.

That arithmetic is written once, for NumPy's arrays where the sizes are numbers, and for formulas where they are open.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from tilewright import te
from tilewright.errors import DefinitionError
from tilewright.ir import DType, Expr, Tensor, index, vouched_for
from tilewright.ir import dtype as dt
from tilewright.ir.sizes import requiring
from tilewright.ops.arguments import replaced
from tilewright.ops.sampling import cubic_weights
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
_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "round_prefer_floor": lambda x: -_floor(0.5 - x),
    "round_prefer_ceil": lambda x: _floor(x + 0.5),
    "floor": lambda x: _floor(x),
    "ceil": lambda x: -_floor(-x),
}


def _floor(x: Any) -> Any:
    return te.floor(x) if isinstance(x, Expr) else np.floor(x)


def _where(condition: Any, if_true: Any, if_false: Any) -> Any:
    if isinstance(condition, bool):
        return if_true if condition else if_false
    return (te.if_then_else if isinstance(condition, Expr) else np.where)(condition, if_true, if_false)


def _real(size: Any) -> Any:
    return te.cast(size, dt.FLOAT64) if isinstance(size, Expr) else size


@dataclass(frozen=True)
class Stretch:
    """One axis going from `old` elements to `new`."""

    old: Any
    new: Any
    scale: Any = None  # None if it is exactly their ratio. It may be an element of a tensor.
    span: tuple[float, float] = (0, 1)  # The part of the input that a crop keeps.
    rounding: Rounding = "round_prefer_floor"  # Toward the nearest element.

    def __post_init__(self) -> None:
        if not self.is_open and (not 0 <= self.new <= MAX_RESIZED or (self.new and not self.old)):
            raise DefinitionError(f"an axis cannot go from {self.old} to {self.new}; the limit is {MAX_RESIZED}")

    @property
    def is_open(self) -> bool:
        return any(isinstance(each, Expr) for each in (self.old, self.new, self.scale))

    @property
    def factor(self) -> Any:
        return _real(self.new) / _real(self.old) if self.scale is None else self.scale

    def sources(self, coordinates: Coordinates, places: Any) -> Any:
        """The coordinates in the input of the output's elements at these float64 places."""
        old, new = _real(self.old), _real(self.new)
        if coordinates in ("align_corners", "tf_crop_and_resize"):
            (start, stop), last = self.span, old - 1
            alone = places if coordinates == "align_corners" else places + (start + stop) / 2 * last
            return _where(new == 1, alone, start * last + places * (stop - start) * last / _where(new == 1, 1, new - 1))
        found = places if coordinates == "asymmetric" else places + 0.5
        # A scale such as 0.6 is a float32, and only float32 division puts 3 / 0.6 on a whole number.
        found = found * old / new if self.scale is None else (found / self.scale).astype("float32").astype("float64")
        if coordinates == "half_pixel_symmetric":
            found = found + old / 2 * (1 - new / (old * self.factor))
        found = found if coordinates in ("asymmetric", "tf_half_pixel_for_nn") else found - 0.5
        return _where(new == 1, places, found) if coordinates == "pytorch_half_pixel" else found

    def repeats(self, coordinates: Coordinates) -> int | None:
        """How often the nearest rule takes each element, if it takes all equally often and in order."""
        count = index.exact_quotient(self.new, self.old) if self.is_open else index.as_index(self.new // self.old)
        if count is None or not count.is_const or count.value < 1 or isinstance(self.scale, Expr):
            return None
        if self.is_open and coordinates in ("align_corners", "tf_crop_and_resize", "pytorch_half_pixel"):
            return None  # Only the other rules are the same for every size.
        sample = replace(self, old=3, new=3 * count.value) if self.is_open else self
        nearest = _ROUNDINGS[self.rounding](sample.sources(coordinates, np.arange(sample.new, dtype=np.float64)))
        is_even = np.array_equal(nearest.clip(0, sample.old - 1), np.arange(sample.old).repeat(count.value))
        return int(count.value) if is_even else None


@dataclass(frozen=True)
class Filter:
    """How the neighbours of a coordinate are weighed."""

    cubic: float | None = None  # The cubic filter's coefficient, or None for the linear one.
    antialias: bool = False  # Whether it widens when the axis shrinks.
    exclude_outside: bool = False

    def radius(self, stretch: Stretch) -> int:
        return math.ceil((1 if self.cubic is None else 2) * self._widening(stretch))

    def _widening(self, stretch: Stretch) -> float:
        return float(max(1 / stretch.factor, 1)) if self.antialias else 1

    def weight(self, stretch: Stretch, source: Any, neighbour: Any) -> Any:
        """Before the weights of a source are scaled to a sum of 1."""
        distance = abs(neighbour - source) / self._widening(stretch)
        near, far = (1 - distance, 0) if self.cubic is None else cubic_weights(distance, self.cubic)
        weight = _where(distance <= 1, near, _where(distance < 2, far, 0))
        is_inside = (neighbour >= 0) & (neighbour < _real(stretch.old))
        return _where(is_inside, weight, 0) if self.exclude_outside else weight


def resize(
    x: Tensor,
    scales: Tensor | None = None,
    *,
    axis: Sequence[int],
    stretches: Sequence[Stretch],
    coordinates: Coordinates,
    mixing: Filter | None = None,
    fill: float = 0.0,
) -> Tensor:
    """A stretch for each axis. Without `mixing` it takes the nearest element. A crop has `fill` outside the input.

    With `scales`, a stretch that has none takes its own from there.
    """
    if scales is not None:
        stretches = [s if s.scale else replace(s, scale=_real(scales(n))) for n, s in enumerate(stretches)]
    by_axis = dict(zip(axis, stretches, strict=True))
    if any(stretch.new == 0 for stretch in stretches):
        return full([by_axis[n].new if n in by_axis else size for n, size in enumerate(x.shape)], 0, x.dtype)
    result, inside = x, {}
    for n, stretch in by_axis.items():
        is_unscaled = stretch.scale is None or (not isinstance(stretch.scale, Expr) and stretch.scale == 1)
        if stretch.new == stretch.old and is_unscaled and stretch.span == (0, 1):
            continue
        tables = _Tables(stretch, coordinates)
        if coordinates == "tf_crop_and_resize":
            inside[n] = tables.inside()
        if mixing:
            result = _mix(result, n, tables, mixing)
        elif (count := stretch.repeats(coordinates)) is None:
            result = _pick(result, n, tables.positions(_ROUNDINGS[stretch.rounding]))
        elif count > 1:
            result = repeat(result, count, n, name="resize")
    return _finish(result, x.dtype, {n: mask for n, mask in inside.items() if mask is not None}, fill)


class _Tables(NamedTuple):
    """Each has a row for each element of the output, with a function of its source and of any columns."""

    stretch: Stretch
    coordinates: Coordinates

    def _values(self, function: Callable[..., Any], *columns: int) -> Array:
        places, *taps = np.ogrid[tuple(map(slice, (self.stretch.new, *columns)))]
        return np.asarray(function(self.stretch.sources(self.coordinates, places.astype(np.float64)), *taps))

    def make(self, name: str, dtype: DType, function: Callable[..., Any], *columns: int) -> Tensor:
        if not self.stretch.is_open:
            return table(self._values(function, *columns).astype(dtype.numpy), name)

        def element(place: Expr, *taps: Expr) -> Expr:
            return te.cast(function(self.stretch.sources(self.coordinates, _real(place)), *map(_real, taps)), dtype)

        return stage((self.stretch.new, *columns), element, name)

    def positions(self, function: Callable[..., Any], *columns: int) -> Tensor:
        def clipped(*arguments: Any) -> Any:
            place, last = function(*arguments), _real(self.stretch.old - 1)
            return _where(place < 0, 0, _where(place > last, last, place))

        return self.make("resize.positions", dt.INT64 if self.stretch.is_open else dt.INT32, clipped, *columns)

    def inside(self) -> Tensor | None:
        def is_inside(source: Any) -> Any:
            return (source >= 0) & (source <= _real(self.stretch.old - 1))

        is_whole = not self.stretch.is_open and self._values(is_inside).all()
        return None if is_whole else self.make("resize.inside", dt.BOOL, is_inside)


def _resized(x: Tensor, axis: int, size: Any, element: Callable[..., Any]) -> Tensor:
    has_source = index.less(0, x.shape[axis]) | index.equal(size, 0)
    result = vouched_for(stage(replaced(x.shape, axis, size), element, "resize"))
    return requiring(result, has_source, f"an axis with no elements cannot be resized to {size}")


def _pick(x: Tensor, axis: int, places: Tensor) -> Tensor:
    return _resized(x, axis, places.shape[0], lambda *i: x(*replaced(i, axis, places(i[axis]))))


def _mix(x: Tensor, axis: int, tables: _Tables, mixing: Filter) -> Tensor:
    taps = 2 * (radius := mixing.radius(tables.stretch))

    def neighbour(source: Any, tap: Any) -> Any:
        return _floor(source) + (tap + 1 - radius)

    def weight(source: Any, tap: Any) -> Any:
        own = mixing.weight(tables.stretch, source, neighbour(source, tap))
        if isinstance(own, Expr):
            total = te.sum(*(mixing.weight(tables.stretch, source, neighbour(source, n)) for n in range(taps)))
        else:
            total = own.sum(axis=1, keepdims=True)
        return own / _where(total == 0, 1, total)

    factors = tables.make("resize.weights", dt.FLOAT32 if dt.FLOAT32.holds(x.dtype) else dt.FLOAT64, weight, taps)
    places = tables.positions(neighbour, taps)

    def element(*i: Expr) -> Any:
        def term(tap: Any) -> Any:
            return te.cast(x(*replaced(i, axis, places(i[axis], tap))), factors.dtype) * factors(i[axis], tap)

        if taps <= _UNROLLED_TAPS:
            return te.sum(*map(term, range(taps)))
        tap = te.reduce_axis((0, taps), "tap")
        return te.sum(term(tap), axis=tap)

    return _resized(x, axis, tables.stretch.new, element)


def _finish(result: Tensor, dtype: DType, masks: Mapping[int, Tensor], fill: float) -> Tensor:
    """Back to `dtype`, with `fill` wherever the source lay outside the input."""
    outside = te.const(dtype.convert(fill if dtype.is_float else float(np.rint(fill))), dtype)

    def element(*i: Expr) -> Expr:
        value = te.cast(result(*i) if dtype.is_float else te.nearbyint(result(*i)), dtype)
        return te.if_then_else(te.all(True, *(mask(i[axis]) for axis, mask in masks.items())), value, outside)

    return stage(result.shape, element, "resize") if masks or result.dtype != dtype else result
