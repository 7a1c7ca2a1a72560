"""Operators that rearrange elements by position."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal

from tilewright import ops
from tilewright.errors import ModelImportError
from tilewright.frontend.operators.pointwise import scalar
from tilewright.frontend.registry import Numbers, translation
from tilewright.graph import Value, call, constant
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
def squeeze(x: Value, axes: Numbers | None = None) -> Value:
    return call(ops.squeeze, x, axis=axes)


@translation("Unsqueeze")
def unsqueeze(x: Value, axes: Numbers) -> Value:
    return call(ops.expand_dims, x, axis=axes)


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
def slice_(
    x: Value, starts: Numbers, ends: Numbers, axes: Numbers | None = None, steps: Numbers | None = None
) -> Value:
    dimensions = some_axes(x.name, range(len(starts)) if axes is None else axes, x.ndim)
    steps = steps or [1] * len(starts)
    if not len(starts) == len(ends) == len(dimensions) == len(steps):
        raise ModelImportError("its starts, ends, axes and steps differ in length")
    # A start before the first element is clamped to it, even going backwards, where Python would give nothing.
    cuts = zip(dimensions, starts, ends, steps, strict=True)
    return _sliced(x, {n: slice(max(start, -x.shape[n]), end, step) for n, start, end, step in cuts})


@translation("Split")
def split(x: Value, split: Numbers | None = None, *, outputs: int, axis: int = 0, num_outputs: int = 0) -> list[Value]:
    axis = one_axis(x.name, axis, x.ndim)
    total = x.shape[axis]
    sizes = list(split or [total // outputs] * outputs)
    if num_outputs:
        if split is not None:
            raise ModelImportError("it cannot have both a list of sizes and num_outputs")
        if num_outputs != outputs:
            raise ModelImportError(f"num_outputs is {num_outputs}, but it has {outputs} outputs")
        each = -(-total // outputs)
        sizes = [len(range(total)[n * each : (n + 1) * each]) for n in range(outputs)]  # The last may be shorter.
    if len(sizes) != outputs or sum(sizes) != total or min(sizes) < 0:
        raise ModelImportError(f"{total} elements cannot be cut into {outputs} parts of sizes {sizes}")
    return [_sliced(x, {axis: slice(*span)}) for span in itertools.pairwise([0, *itertools.accumulate(sizes)])]


@translation("Pad")
def pad_2(x: Value, *, pads: Sequence[int], mode: PadMode = "constant", value: float = 0.0) -> Value:
    return pad(x, pads, constant(x.dtype.numpy.type(x.dtype.convert(value))), mode=mode)


@translation("Pad", since=11)
def pad(
    x: Value, pads: Numbers, value: Value | None = None, axes: Numbers | None = None, *, mode: PadMode = "constant"
) -> Value:
    axes = some_axes(x.name, axes, x.ndim)
    if len(pads) != 2 * len(axes):
        raise ModelImportError(f"it needs {2 * len(axes)} pads, not {list(pads)}")
    pairs = {axis: (pads[n], pads[n + len(axes)]) for n, axis in enumerate(axes)}
    fill = scalar(value) if value and value.size else 0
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
