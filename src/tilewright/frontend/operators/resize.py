"""Resize and Upsample."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from tilewright.errors import ModelImportError
from tilewright.frontend.registry import Numbers, translation
from tilewright.graph import Value, call
from tilewright.ops import resizing
from tilewright.ops.arguments import some_axes
from tilewright.ops.resizing import Coordinates, Filter, Rounding, Stretch


def _by_scale(old: int, scale: float) -> Stretch:
    if not 0 < scale < math.inf:
        raise ModelImportError(f"a scale must be above zero, not {scale}")
    return Stretch(old, int(np.float32(old * scale)), scale, rounding="ceil" if scale < 1 else "floor")


def _by_sizes(olds: Sequence[int], sizes: Sequence[int], policy: str) -> list[Stretch]:
    pairs = list(zip(olds, sizes, strict=True))
    if policy == "stretch":
        return [Stretch(old, new) for old, new in pairs]
    scale = (min if policy == "not_larger" else max)(new / old for old, new in pairs)
    return [Stretch(old, int(scale * old + 0.5), scale) for old in olds]


@translation("Upsample")
@translation("Resize")
def resize_10(x: Value, scales: Numbers, *, mode: Literal["nearest", "linear"] = "nearest") -> Value:
    if len(scales) != x.ndim:
        raise ModelImportError(f"it needs a scale for each of {x.ndim} axes")
    changes = {axis: _by_scale(x.shape[axis], scale) for axis, scale in enumerate(scales) if scale != 1}
    axes, stretches, mixing = list(changes), list(changes.values()), Filter() if mode == "linear" else None
    return call(resizing.resize, x, axis=axes, stretches=stretches, coordinates="asymmetric", mixing=mixing)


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
    if given[0] is sizes:
        stretches = _by_sizes(olds, given[0].numbers(), keep_aspect_ratio_policy)
    else:
        stretches = list(map(_by_scale, olds, given[0].numbers()))
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    box = roi.numbers() if crops and roi and roi.size else [0] * count + [1] * count
    spans = zip(stretches, box[:count], box[count:], strict=True)
    mixing = Filter(cubic_coeff_a if mode == "cubic" else None, bool(antialias), bool(exclude_outside))
    return call(
        resizing.resize,
        x,
        axis=axes,
        stretches=[replace(stretch, span=(start, stop), rounding=nearest_mode) for stretch, start, stop in spans],
        coordinates=coordinate_transformation_mode,
        mixing=None if mode == "nearest" else mixing,
        fill=extrapolation_value,
    )
