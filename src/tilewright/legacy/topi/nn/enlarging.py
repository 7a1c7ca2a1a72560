"""Upsampling: resizing by a factor."""

import math
from collections.abc import Sequence
from typing import Any

from tilewright.ir import Tensor
from tilewright.legacy.topi.nn.utils import space_axes


def _scaled(data: Tensor, scales: Sequence[float], layout: str, method: str, mode: str, shape: Any) -> Tensor:
    from tilewright.legacy.topi.image import resizing  # It builds on topi.nn.

    axes = space_axes(layout)
    if shape:
        size = [shape[axis] for axis in axes]
    else:
        size = [_times(data.shape[axis], scale) for axis, scale in zip(axes, scales, strict=True)]
    return resizing.resize3d(data, (), size, layout, method, mode)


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
