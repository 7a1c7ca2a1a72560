"""Resize and Upsample."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from tilewright.errors import ModelImportError
from tilewright.frontend.operators.pointwise import formula
from tilewright.frontend.operators.shapes import reshaped
from tilewright.frontend.registry import Numbers, translation
from tilewright.graph import Value, as_sizes, call, constant, from_sizes
from tilewright.graph.assumptions import SizesNeeded, scope_in_force
from tilewright.graph.measuring import is_measured, measured
from tilewright.ir import index, is_open
from tilewright.ops import resizing
from tilewright.ops.arguments import some_axes
from tilewright.ops.resizing import Coordinates, Filter, Rounding, Stretch

_EXACT_DENOMINATOR = 64  # With a scale such as 1.5 or 0.25, a float32 holds the product with any size in use.


def _scaled(olds: Sequence[Any], scales: Value) -> list[Any]:
    """The sizes that a call works out. Each is rounded down from a float32."""

    def size(old: Any, scale: Any) -> Any:
        return (old.astype("float64") * scale).astype("float32").astype("int64")

    sizes = formula("resized", size, from_sizes(olds, (len(olds),)), reshaped(scales, len(olds)))
    sizes.name = f"{scope_in_force().node}.size"
    return measured(sizes)


def _by_scale(old: Any, scale: float) -> Stretch:
    if not 0 < scale < math.inf:
        raise ModelImportError(f"a scale must be above zero, not {scale}")
    numerator, denominator = float(scale).as_integer_ratio()
    if not is_open(old):
        new = int(np.float32(old * scale))
    elif denominator <= _EXACT_DENOMINATOR:
        new = index.as_size(old * numerator // denominator)
    else:
        [new] = _scaled([old], constant(np.float32(scale)))
    return Stretch(old, new, scale, rounding="ceil" if scale < 1 else "floor")


def _need_numbers(*sizes: Any) -> None:
    if any(map(is_open, sizes)):
        raise SizesNeeded(sizes)


def _by_sizes(olds: Sequence[int], sizes: Sequence[int], policy: str) -> list[Stretch]:
    pairs = list(zip(olds, sizes, strict=True))
    if policy == "stretch":
        return [Stretch(old, new) for old, new in pairs]
    _need_numbers(*olds, *sizes)
    scale = (min if policy == "not_larger" else max)(new / old for old, new in pairs)
    return [Stretch(old, int(scale * old + 0.5), scale) for old in olds]


@translation("Upsample")
@translation("Resize")
def resize_10(x: Value, scales: Numbers, *, mode: Literal["nearest", "linear"] = "nearest") -> Value:
    if len(scales) != x.ndim:
        raise ModelImportError(f"it needs a scale for each of {x.ndim} axes")
    changes = {axis: _by_scale(x.shape[axis], scale) for axis, scale in enumerate(scales) if scale != 1}
    axes, stretches, mixing = list(changes), list(changes.values()), Filter() if mode == "linear" else None
    return call(resizing.resize, x, None, axis=axes, stretches=stretches, coordinates="asymmetric", mixing=mixing)


@translation("Resize", since=11)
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
    axes = some_axes(x.name, axes or None, x.ndim)
    olds, count = [x.shape[axis] for axis in axes], len(axes)
    given = [value for value in (scales, sizes) if value and value.size]
    if len(given) != 1 or given[0].size != count:
        raise ModelImportError(f"it needs either scales or sizes, one for each of {count} axes")
    # A filter's width, and the rest of a policy's sizes, must be known at import.
    is_plain, factors = not antialias and keep_aspect_ratio_policy == "stretch", None
    _need_numbers(*olds if antialias else ())
    if given[0] is sizes:
        stretches = _by_sizes(olds, as_sizes(sizes) if is_plain else sizes.numbers(), keep_aspect_ratio_policy)
    elif is_plain and (is_measured(given[0]) or given[0].follows_sizes):
        factors = reshaped(given[0], count)
        stretches = list(map(Stretch, olds, _scaled(olds, factors)))
    else:
        stretches = list(map(_by_scale, olds, given[0].numbers()))
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    box = roi.numbers() if crops and roi and roi.size else [0] * count + [1] * count
    spans = zip(stretches, box[:count], box[count:], strict=True)
    mixing = Filter(cubic_coeff_a if mode == "cubic" else None, bool(antialias), bool(exclude_outside))
    return call(
        resizing.resize,
        x,
        factors,
        axis=axes,
        stretches=[replace(stretch, span=(start, stop), rounding=nearest_mode) for stretch, start, stop in spans],
        coordinates=coordinate_transformation_mode,
        mixing=None if mode == "nearest" else mixing,
        fill=extrapolation_value,
    )
