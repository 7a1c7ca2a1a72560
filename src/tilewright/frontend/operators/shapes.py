"""Operators that rearrange elements by position."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal

from tilewright import ops
from tilewright.errors import ModelImportError
from tilewright.frontend.operators.pointwise import scalar
from tilewright.frontend.registry import translation
from tilewright.graph import Value, call
from tilewright.ir import define
from tilewright.ops.arguments import one_axis, some_axes

PadMode = Literal["constant", "reflect", "edge", "wrap"]
BlockMode = Literal["DCR", "CRD"]


def reshaped(x: Value, *shape: Any) -> Value:
    return call(ops.reshape, x, shape=shape)


def transposed(x: Value, *axes: int) -> Value:
    return call(ops.transpose, x, axes=axes)


@translation("Reshape")
def reshape(x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    sizes = [x.shape[n] if size == 0 and not allowzero else size for n, size in enumerate(shape.numbers())]
    if sizes.count(-1) == 1 and (rest := -math.prod(sizes)) > 0:
        sizes[sizes.index(-1)] = x.size // rest
    if min(sizes, default=0) < 0 or math.prod(sizes) != x.size:
        raise ModelImportError(f"a value of shape {x.shape} cannot take the shape {shape.numbers()}")
    return reshaped(x, *sizes)


@translation("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    cut = axis if axis == x.ndim else one_axis(x.name, axis, x.ndim)
    return reshaped(x, math.prod(x.shape[:cut]), math.prod(x.shape[cut:]))


@translation("Squeeze")
def squeeze_1(x: Value, *, axes: Sequence[int] | None = None) -> Value:
    return call(ops.squeeze, x, axis=axes)


@translation("Squeeze", since=13)
def squeeze(x: Value, axes: Value | None = None) -> Value:
    return squeeze_1(x, axes=axes.numbers() if axes else None)


@translation("Unsqueeze")
def unsqueeze_1(x: Value, *, axes: Sequence[int]) -> Value:
    return call(ops.expand_dims, x, axis=axes)


@translation("Unsqueeze", since=13)
def unsqueeze(x: Value, axes: Value) -> Value:
    return unsqueeze_1(x, axes=axes.numbers())


@translation("Transpose")
def transpose(x: Value, *, perm: Sequence[int] | None = None) -> Value:
    return call(ops.transpose, x, axes=perm)


@translation("Expand")
def expand(x: Value, shape: Value) -> Value:
    sizes = define.broadcast_shape([x.shape, define.parse_shape(shape.numbers(), x.name)], x.name)
    return call(ops.broadcast_to, x, shape=sizes)


@translation("Tile")
def tile(x: Value, repeats: Value) -> Value:
    if repeats.size != x.ndim:
        raise ModelImportError(f"{x.name!r} has {x.ndim} dimensions, but there are {repeats.size} repeats")
    return call(ops.tile, x, reps=repeats.numbers())


@translation("Concat")
def concat(first: Value, *rest: Value, axis: int) -> Value:
    parts = [first, *rest]
    if any((part.ndim, part.dtype) != (first.ndim, first.dtype) for part in rest):
        raise ModelImportError(f"its inputs differ in rank or type: {[(part.shape, part.dtype) for part in parts]}")
    return call(ops.concatenate, parts, axis=axis)


def _sliced(x: Value, cuts: dict[int, slice]) -> Value:
    return call(ops.strided_slice, x, key=tuple(cuts.get(axis, slice(None)) for axis in range(x.ndim)))


@translation("Slice")
def slice_1(x: Value, *, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] | None = None) -> Value:
    return _slice(x, starts, ends, axes, None)


@translation("Slice", since=10)
def slice_(x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None) -> Value:
    listed_axes, listed_steps = (each.numbers() if each else None for each in (axes, steps))
    return _slice(x, starts.numbers(), ends.numbers(), listed_axes, listed_steps)


def _slice(
    x: Value, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] | None, steps: Sequence[int] | None
) -> Value:
    dimensions = some_axes(x.name, range(len(starts)) if axes is None else axes, x.ndim)
    steps = steps or [1] * len(starts)
    if not len(starts) == len(ends) == len(dimensions) == len(steps):
        raise ModelImportError("its starts, ends, axes and steps differ in length")
    # A start before the first element is clamped to it, even going backwards, where Python would give nothing.
    cuts = zip(dimensions, starts, ends, steps, strict=True)
    return _sliced(x, {n: slice(max(start, -x.shape[n]), end, step) for n, start, end, step in cuts})


@translation("Split")
def split_2(x: Value, *, outputs: int, axis: int = 0, split: Sequence[int] | None = None) -> list[Value]:
    axis = one_axis(x.name, axis, x.ndim)
    sizes = list(split or [x.shape[axis] // outputs] * outputs)
    if len(sizes) != outputs or sum(sizes) != x.shape[axis] or min(sizes) < 0:
        raise ModelImportError(f"{x.shape[axis]} elements cannot be cut into {outputs} parts of sizes {sizes}")
    return [_sliced(x, {axis: slice(*span)}) for span in itertools.pairwise([0, *itertools.accumulate(sizes)])]


@translation("Split", since=13)
def split(x: Value, sizes: Value | None = None, *, outputs: int, axis: int = 0, num_outputs: int = 0) -> list[Value]:
    if sizes and num_outputs:
        raise ModelImportError("it cannot have both a list of sizes and num_outputs")
    if not num_outputs:
        return split_2(x, outputs=outputs, axis=axis, split=sizes.numbers() if sizes else None)
    if num_outputs != outputs:
        raise ModelImportError(f"num_outputs is {num_outputs}, but it has {outputs} outputs")
    total = x.shape[one_axis(x.name, axis, x.ndim)]
    each = -(-total // outputs)
    lengths = [len(range(total)[n * each : (n + 1) * each]) for n in range(outputs)]  # The last ones may be shorter.
    return split_2(x, outputs=outputs, axis=axis, split=lengths)


@translation("Pad")
def pad_2(x: Value, *, pads: Sequence[int], mode: PadMode = "constant", value: float = 0.0) -> Value:
    return _pad(x, pads, range(x.ndim), x.dtype.convert(value), mode)


@translation("Pad", since=11)
def pad(
    x: Value, pads: Value, value: Value | None = None, axes: Value | None = None, *, mode: PadMode = "constant"
) -> Value:
    fill = scalar(value) if value and value.size else 0
    return _pad(x, pads.numbers(), some_axes(x.name, axes.numbers() if axes else None, x.ndim), fill, mode)


def _pad(x: Value, pads: Sequence[int], axes: Sequence[int], fill: object, mode: str) -> Value:
    if len(pads) != 2 * len(axes):
        raise ModelImportError(f"it needs {2 * len(axes)} pads, not {list(pads)}")
    pairs = {axis: (pads[n], pads[n + len(axes)]) for n, axis in enumerate(axes)}
    return call(ops.pad, x, [pairs.get(axis, 0) for axis in range(x.ndim)], fill, mode=mode) if any(pads) else x


@translation("Trilu")
def trilu(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    return call(ops.triu if upper else ops.tril, x, scalar(k) or 0)


@translation("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: BlockMode = "DCR") -> Value:
    batch, depth, height, width = x.shape
    pixels, channels = transposed(x, 0, 2, 3, 1), depth // blocksize**2
    if mode == "DCR":
        blocks = transposed(reshaped(pixels, batch, height, width, blocksize, blocksize, channels), 0, 1, 3, 2, 4, 5)
    else:
        blocks = transposed(reshaped(pixels, batch, height, width, channels, blocksize, blocksize), 0, 1, 4, 2, 5, 3)
    return transposed(reshaped(blocks, batch, height * blocksize, width * blocksize, channels), 0, 3, 1, 2)


@translation("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: BlockMode = "DCR") -> Value:
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = reshaped(transposed(x, 0, 2, 3, 1), batch, rows, blocksize, columns, blocksize, channels)
    blocks = transposed(blocks, 0, 1, 3, 2, 4, 5) if mode == "DCR" else transposed(blocks, 0, 1, 3, 5, 2, 4)
    return transposed(reshaped(blocks, batch, rows, columns, channels * blocksize**2), 0, 3, 1, 2)
