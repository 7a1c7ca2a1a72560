"""Operators that sample images, or that put them together."""

import math
from collections.abc import Sequence
from typing import Any, Literal

from tilewright import ops
from tilewright.errors import ModelImportError
from tilewright.frontend.lists import moved
from tilewright.frontend.operators.fused import added
from tilewright.frontend.operators.pointwise import cast, wide, widening
from tilewright.frontend.operators.shapes import reshaped, shaped, transposed
from tilewright.frontend.operators.spatial import Sliding
from tilewright.frontend.registry import Numbers, translation
from tilewright.graph import Value, as_sizes, call
from tilewright.graph.assumptions import require
from tilewright.ir import all_of, index
from tilewright.ir import dtype as dt
from tilewright.ops import indexing, sampling
from tilewright.ops.arguments import per_dimension, some_axes
from tilewright.ops.extents import divides
from tilewright.ops.windows import Window, slide

Maybe = Value | None
_MODES = {"bilinear": "linear", "bicubic": "cubic"}  # As opset 16 calls them.


def _pixels(x: Value, rank: int | None = None) -> Value:
    if x.ndim < 3 or rank not in (None, x.ndim):
        raise ModelImportError(f"{x.name!r} of shape {x.shape} is not a batch of images")
    return moved(x, 1, x.ndim - 1)


def _planes(x: Value) -> Value:
    return moved(x, x.ndim - 1, 1)


@translation("GridSample")
def grid_sample(
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: Literal["linear", "nearest", "cubic", "bilinear", "bicubic"] = "linear",
    padding_mode: sampling.Padding = "zeros",
) -> Value:
    grid = shaped("grid", grid, x.shape[0], *grid.shape[1:][: x.ndim - 2], x.ndim - 2)
    mixed = x if mode == "nearest" and x.dtype != dt.BOOL else cast(x, to=dt.promote(x.dtype, dt.FLOAT32))
    settings = {"mode": _MODES.get(mode, mode), "padding": padding_mode, "is_aligned": bool(align_corners)}
    return cast(_planes(call(sampling.grid_sample, _pixels(mixed), wide(grid), **settings)), to=x.dtype)


@translation("AffineGrid")
@widening
def affine_grid(theta: Value, size: Value, *, align_corners: int = 0) -> Value:
    batch, _, *space = as_sizes(size)
    require(index.equal(batch, theta.shape[0]), f"it has {theta.shape[0]} matrices for {batch} images")
    theta = shaped("matrices", theta, theta.shape[0], len(space), len(space) + 1)
    return call(sampling.affine_grid, theta, space=tuple(space), is_aligned=bool(align_corners))


def _checked_images(x: Value, numbers: Value) -> Value:
    return call(indexing.checked_positions, cast(numbers, to=dt.INT64), size=x.shape[0])


@translation("RoiAlign", "output_half_pixel")
def roi_align(
    usual: str,
    x: Value,
    boxes: Value,
    images: Value,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel", ""] = "",
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Value:
    boxes, images = shaped("boxes", boxes, boxes.shape[0], 4), shaped("batch indices", images, boxes.shape[0])
    result = call(
        sampling.roi_align,
        *(_pixels(wide(x), 4), wide(boxes), _checked_images(x, images)),
        bins=(output_height, output_width),
        samples=max(sampling_ratio, 0),
        scale=spatial_scale,
        shift=0.5 * ((coordinate_transformation_mode or usual) == "half_pixel"),
        is_max=mode == "max",
    )
    return cast(_planes(result), to=x.dtype)


translation("RoiAlign", "half_pixel", since=16)(roi_align)


@translation("MaxRoiPool")
@widening
def roi_max_pool(x: Value, rois: Value, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0) -> Value:
    rois = wide(shaped("regions", rois, rois.shape[0], 5))
    images, boxes = (call(ops.strided_slice, rois, key=(slice(None), cut)) for cut in (0, slice(1, None)))
    settings = {"bins": tuple(per_dimension(x.name, "pooled_shape", pooled_shape, 2)), "scale": spatial_scale}
    return _planes(call(sampling.roi_max_pool, _pixels(x, 4), boxes, _checked_images(x, images), **settings))


def _windows(name: str, space: Sequence[Any], taps: Sequence[int], sliding: Sliding) -> tuple[Window, ...]:
    count, pads = len(space), sliding.pads or [0] * 2 * len(space)
    if len(pads) != 2 * count:
        raise ModelImportError(f"pads={list(pads)} does not fit {count} dimensions")
    edges = list(zip(pads[:count], pads[count:], strict=True))
    windows = slide(name, space, taps, sliding.strides or 1, edges, sliding.dilations or 1)
    require(all_of(each.fits for each in windows), f"its window does not fit an image of {tuple(space)}")
    return tuple(windows)


@translation("DeformConv", shared=Sliding)
@widening
def deform_conv(
    x: Value,
    w: Value,
    offsets: Value,
    bias: Maybe = None,
    mask: Maybe = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **window: Any,
) -> Value:
    taps, (batch, channels, *space) = (sliding := Sliding(**window)).taps_of(w), x.shape
    windows, entries = _windows(x.name, space, taps, sliding), offset_group * math.prod(taps)
    if min(group, offset_group) < 1 or channels != group * w.shape[1] or channels % offset_group or w.shape[0] % group:
        raise ModelImportError(f"a filter of shape {w.shape} in {group} groups does not fit an input of {x.shape}")
    positions = [each.positions for each in windows]
    shifts = _pixels(wide(shaped("offsets", offsets, batch, entries * len(space), *positions)))
    weights = mask and _pixels(wide(shaped("mask", mask, batch, entries, *positions)))
    patches = call(sampling.deformed_patches, _pixels(x), shifts, weights, windows=windows, groups=offset_group)
    rows = reshaped(patches, batch * math.prod(positions), math.prod(taps), group, w.shape[1])
    filters = reshaped(wide(w), group, w.shape[0] // group, w.shape[1], math.prod(taps))
    sums = call(ops.einsum, "ptgc,tcgf->pgf", rows, transposed(filters, 3, 2, 0, 1))
    return _planes(added(reshaped(sums, batch, *positions, w.shape[0]), bias and wide(bias)))


@translation("Col2Im", shared=Sliding)
def patches_to_image(x: Value, space: Value, taps: Numbers, **window: Any) -> Value:
    windows = _windows(x.name, as_sizes(space), taps, Sliding(**window))
    x = shaped("input", x, *x.shape[:2], math.prod(each.positions for each in windows))
    require(divides(math.prod(taps), x.shape[1]), f"{x.shape[1]} rows are not whole blocks of {list(taps)}")
    return cast(call(sampling.patches_to_image, wide(x), windows=windows), to=x.dtype)


@translation("MaxUnpool", shared=Sliding)
def unpool(x: Value, positions: Value, output_shape: Maybe = None, **window: Any) -> Value:
    sliding = Sliding(**window)
    taps = sliding.kernel_shape or ()
    pairs = zip(sliding.dimensions(x, taps), sliding.edges(x, taps), strict=True)
    usual = [*x.shape[:2], *((size - 1) * stride + reach - sum(edges) for (size, reach, stride), edges in pairs)]
    shape = as_sizes(output_shape) if output_shape else usual
    places = call(
        indexing.checked_positions, reshaped(shaped("indices", positions, *x.shape), x.size), size=math.prod(shape)
    )
    blank = call(ops.full, shape=(math.prod(shape),), value=0, dtype=x.dtype)
    return reshaped(call(indexing.scatter_along_axis, blank, places, reshaped(x, x.size), axis=0), *shape)


@translation("CenterCropPad")
def crop_or_pad(x: Value, shape: Value, *, axes: Sequence[int] | None = None) -> Value:
    places, sizes = some_axes(x.name, axes, x.ndim), as_sizes(shape)
    if len(places) != len(sizes):
        raise ModelImportError(f"it needs {len(places)} sizes, not {len(sizes)}")
    wanted = [dict(zip(places, sizes, strict=True)).get(axis, size) for axis, size in enumerate(x.shape)]
    return call(indexing.centred, x, shape=tuple(wanted))
