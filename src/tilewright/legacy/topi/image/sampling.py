"""Reading a tensor between its elements."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tilewright import te
from tilewright.adapter import DType, Expr
from tilewright.legacy.error import ArgumentError

_METHODS = {
    **dict.fromkeys(["nearest", "nearest_neighbor"], "nearest"),
    **dict.fromkeys(["linear", "bilinear", "trilinear"], "linear"),
    **dict.fromkeys(["cubic", "bicubic", "tricubic"], "cubic"),
}


class Position(NamedTuple):
    """A place on one axis: an index, and how far it is from there to the next."""

    whole: Any
    fraction: Expr

    @staticmethod
    def of_ratio(numerator: Any, denominator: Any, dtype: DType) -> "Position":
        """In whole numbers, so that no rounding can choose the wrong neighbour."""
        remainder = te.cast(numerator % denominator, dtype)
        return Position(numerator // denominator, remainder / te.cast(denominator, dtype))

    @staticmethod
    def of_float(place: Expr) -> "Position":
        whole = te.floor(place)
        return Position(te.cast(whole, "int32"), place - whole)


class Tap(NamedTuple):
    position: Any
    weight: Any


def method_named(method: str) -> str:
    if method.lower() not in _METHODS:
        raise ArgumentError(f"the methods are nearest_neighbor, linear and cubic, not {method!r}")
    return _METHODS[method.lower()]


def working_type(dtype: DType) -> DType:
    """A float type that holds the data."""
    return DType("float32" if DType("float32").holds(dtype) else "float64")


def nearest(at: Position, rounding: str) -> Any:
    goes_up = {
        "ceil": at.fraction > 0,
        "round": at.fraction >= 0.5,
        "round_prefer_ceil": at.fraction >= 0.5,
        "round_prefer_floor": at.fraction > 0.5,
    }
    if rounding == "floor":
        return at.whole
    if rounding not in goes_up:
        raise ArgumentError(f"the rounding methods are floor, {', '.join(goes_up)}, not {rounding!r}")
    return te.if_then_else(goes_up[rounding], at.whole + 1, at.whole)


def taps_at(at: Position, method: str, alpha: float) -> list[Tap]:
    """The cubic method is Keys' kernel, which has one formula up to a distance of 1 and another up to 2."""
    if method_named(method) == "linear":
        return [Tap(at.whole, 1 - at.fraction), Tap(at.whole + 1, at.fraction)]

    def near(distance: Expr) -> Any:
        return ((alpha + 2) * distance - (alpha + 3)) * distance * distance + 1

    def far(distance: Expr) -> Any:
        return (((distance - 5) * distance + 8) * distance - 4) * alpha

    weights = far(1 + at.fraction), near(at.fraction), near(1 - at.fraction), far(2 - at.fraction)
    return [Tap(at.whole + offset, weight) for offset, weight in enumerate(weights, -1)]


def is_inside(index: Any, size: Any) -> Expr:
    return te.all(index >= 0, index < size)


def clamped(index: Any, size: Any) -> Any:
    return te.max(te.min(index, size - 1), 0)


def weighted_sum(read: Callable[[Sequence[Any]], Expr], taps: Sequence[Sequence[Tap]]) -> Any:
    """`taps` has a list for each axis, and `read` takes an index on each."""
    return sum(
        read([tap.position for tap in corner]) * math.prod(tap.weight for tap in corner)
        for corner in itertools.product(*taps)
    )
