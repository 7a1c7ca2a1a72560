"""Resizing, as the one stage that TVM made of it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tilewright import te
from tilewright.adapter import DType, Expr
from tilewright.legacy.error import ArgumentError
from tilewright.legacy.te.operation import compute
from tilewright.legacy.topi.image import sampling
from tilewright.legacy.topi.image.sampling import Position, Tap
from tilewright.legacy.topi.windows import space_axes, with_values
from tilewright.te import Tensor


def _position(mode: str, index: Expr, old: Any, new: Any, dtype: DType) -> Position:
    """Where element `index` of `new` lies among `old` elements."""
    ratios = {
        "asymmetric": (index * old, new),
        "align_corners": (index * (old - 1), te.max(new - 1, 1)),
        "half_pixel": ((2 * index + 1) * old - new, 2 * new),
        "pytorch_half_pixel": (((2 * index + 1) * old - new) * te.min(new - 1, 1), 2 * new),
        "tf_half_pixel_for_nn": ((2 * index + 1) * old, 2 * new),
    }
    if mode not in ratios:
        raise ArgumentError(f"the coordinate modes are {', '.join(ratios)} and tf_crop_and_resize, not {mode!r}")
    return Position.of_ratio(*ratios[mode], dtype)


def _cropped(sample: Callable[..., Expr], box: Sequence[Any], scales: Sequence[Any], dtype: DType, fill: float) -> Expr:
    """`box` is the starts and then the ends, as fractions of each axis. A single element lies in the middle."""
    places, inside = [], []
    for start, end, (index, old, new) in zip(box, box[len(scales) :], scales, strict=False):
        along = te.if_then_else(new > 1, te.cast(index, dtype) / te.cast(te.max(new - 1, 1), dtype), 0.5)
        last = te.cast(old - 1, dtype)
        places.append((te.cast(start, dtype) * (1 - along) + te.cast(end, dtype) * along) * last)
        inside.append(te.all(places[-1] >= 0, places[-1] <= last))
    value = sample([Position.of_float(place) for place in places])
    return te.if_then_else(te.all(*inside), value, te.cast(fill, value.dtype))


def _without_outside(taps: Sequence[Tap], size: Any) -> list[Tap]:
    weights = [te.if_then_else(sampling.is_inside(tap.position, size), tap.weight, 0) for tap in taps]
    return [Tap(tap.position, weight / sum(weights)) for tap, weight in zip(taps, weights, strict=True)]


def _sample(
    data: Tensor,
    index: Sequence[Any],
    axes: Sequence[int],
    positions: Sequence[Position],
    method: str,
    rounding: str,
    alpha: float = -0.5,
    exclude_outside: bool = False,
) -> Any:
    """The data at `positions` on `axes`, and at `index` on the others. The edges repeat."""
    sizes = [data.shape[axis] for axis in axes]

    def read(at: Sequence[Any]) -> Expr:
        return data(*with_values(index, axes, list(map(sampling.clamped, at, sizes))))

    if sampling.method_named(method) == "nearest":
        return read([sampling.nearest(at, rounding) for at in positions])
    taps = [sampling.taps_at(at, method, alpha) for at in positions]
    if exclude_outside and sampling.method_named(method) == "cubic":
        taps = list(map(_without_outside, taps, sizes))
    return sampling.weighted_sum(lambda at: read(at).astype(sampling.working_type(data.dtype)), taps)


def _resize(default_layout: str) -> Callable[..., Tensor]:
    def resize(
        data: Tensor,
        roi: Sequence[Any],
        size: Sequence[Any],
        layout: str = default_layout,
        method: str = "linear",
        coordinate_transformation_mode: str = "half_pixel",
        rounding_method: str = "",
        bicubic_alpha: float = -0.5,
        bicubic_exclude: bool = False,
        extrapolation_value: float = 0.0,
        out_dtype: Any = None,
        output_shape: Sequence[Any] | None = None,
    ) -> Any:
        axes, mode, dtype = space_axes(layout), coordinate_transformation_mode, sampling.working_type(data.dtype)
        if len(size) != len(axes) or data.ndim != sum(map(str.isalpha, layout)):
            raise ArgumentError(f"the layout {layout} does not fit {data} and the size {size}")
        if mode == "tf_crop_and_resize" and len(roi) != 2 * len(axes):
            raise ArgumentError(f"roi must be {len(axes)} starts and then as many ends, not {roi}")
        rounding = rounding_method or ("round" if mode == "align_corners" else "floor")

        def element(*i: Expr) -> Any:
            def sample(positions: Sequence[Position]) -> Any:
                return _sample(data, i, axes, positions, method, rounding, bicubic_alpha, bicubic_exclude)

            scales = [(i[axis], data.shape[axis], new) for axis, new in zip(axes, size, strict=True)]
            if mode == "tf_crop_and_resize":
                value = _cropped(sample, roi, scales, dtype, extrapolation_value)
            else:
                value = sample([_position(mode, *each, dtype) for each in scales])
            return value.astype(out_dtype or data.dtype)

        return compute(output_shape or with_values(data.shape, axes, size), element, "resize", "injective")

    def with_or_without_roi(data: Tensor, *rest: Any, **named: Any) -> Any:
        """Up to TVM 0.8 the size came straight after the data. A roi is twice as long."""
        has_roi = "roi" in named or (rest and len(rest[0]) != len(space_axes(default_layout)))
        return resize(data, *rest, **named) if has_roi else resize(data, (), *rest, **named)

    return with_or_without_roi


resize1d, resize2d, resize3d = _resize("NCW"), _resize("NCHW"), _resize("NCDHW")


def resize(
    data: Tensor,
    size: Sequence[Any],
    layout: str = "NCHW",
    method: str = "bilinear",
    coordinate_transformation_mode: str | bool = "half_pixel",
    out_dtype: Any = None,
    output_shape: Sequence[Any] | None = None,
    align_corners: bool | None = None,
    **options: Any,
) -> Tensor:
    """`resize2d` as TVM 0.7 spelt it. TVM 0.6 had `align_corners` in place of the mode."""
    mode = coordinate_transformation_mode if align_corners is None else align_corners
    if not isinstance(mode, str):
        mode = "align_corners" if mode else "asymmetric"
    return resize2d(data, (), size, layout, method, mode, out_dtype=out_dtype, output_shape=output_shape, **options)


def crop_and_resize(
    data: Tensor,
    boxes: Tensor,
    box_indices: Tensor,
    crop_size: Sequence[Any],
    layout: str = "NCHW",
    method: str = "bilinear",
    extrapolation_value: float | None = None,
    out_dtype: Any = None,
) -> Any:
    """Each box is the top, left, bottom and right of a part of image `box_indices[n]`, as fractions of its size."""
    axes, dtype = space_axes(layout), sampling.working_type(data.dtype)

    def element(*i: Expr) -> Any:
        def sample(positions: Sequence[Position]) -> Any:
            return _sample(data, [box_indices[i[0]], *i[1:]], axes, positions, method, "round")

        box = [boxes[i[0], n] for n in range(4)]
        scales = [(i[axis], data.shape[axis], new) for axis, new in zip(axes, crop_size, strict=True)]
        return _cropped(sample, box, scales, dtype, extrapolation_value or 0).astype(out_dtype or data.dtype)

    shape = with_values(data.shape, [0, *axes], [box_indices.shape[0], *crop_size])
    return compute(shape, element, "crop_and_resize", "injective")


def _scaled(data: Tensor, scales: Sequence[float], layout: str, method: str, mode: str, shape: Any) -> Tensor:
    axes = space_axes(layout)
    if shape:
        size = [shape[axis] for axis in axes]
    else:
        size = [_times(data.shape[axis], scale) for axis, scale in zip(axes, scales, strict=True)]
    return resize3d(data, (), size, layout, method, mode)


def _times(size: Any, scale: float) -> Any:
    """A symbolic size can take a whole factor."""
    return size * int(scale) if scale == int(scale) else math.floor(size * scale + 0.5)


def upsampling(
    data: Tensor,
    scale_h: float,
    scale_w: float,
    layout: str = "NCHW",
    method: str = "nearest_neighbor",
    align_corners: bool = False,
    output_shape: Any = None,
) -> Tensor:
    mode = "align_corners" if align_corners else "asymmetric"
    return _scaled(data, (scale_h, scale_w), layout, method, mode, output_shape)


def upsampling3d(
    data: Tensor,
    scale_d: float,
    scale_h: float,
    scale_w: float,
    layout: str = "NCDHW",
    method: str = "nearest_neighbor",
    coordinate_transformation_mode: str = "half_pixel",
    output_shape: Any = None,
) -> Tensor:
    return _scaled(data, (scale_d, scale_h, scale_w), layout, method, coordinate_transformation_mode, output_shape)
