"""Operators that rearrange elements by position."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal

from tilewright import ops
from tilewright.errors import ModelImportError
from tilewright.frontend.registry import operator
from tilewright.frontend.value import Value
from tilewright.ir import define
from tilewright.ops.arguments import one_axis, some_axes

PadMode = Literal["constant", "reflect", "edge", "wrap"]
BlockMode = Literal["DCR", "CRD"]


@operator("Reshape")
def reshape(x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    sizes = [x.shape[n] if size == 0 and not allowzero else size for n, size in enumerate(shape.numbers())]
    if sizes.count(-1) == 1 and (rest := -math.prod(sizes)) > 0:
        sizes[sizes.index(-1)] = x.size // rest
    if min(sizes, default=0) < 0 or math.prod(sizes) != x.size:
        raise ModelImportError(f"a value of shape {x.shape} cannot take the shape {shape.numbers()}")
    return x.reshaped(sizes)


@operator("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    cut = axis if axis == x.ndim else one_axis(x.name, axis, x.ndim)
    return x.reshaped((math.prod(x.shape[:cut]), math.prod(x.shape[cut:])))


@operator("Squeeze")
def squeeze_1(x: Value, *, axes: Sequence[int] | None = None) -> Value:
    ones = [n for n, size in enumerate(x.shape) if size == 1]
    dropped = ones if axes is None else some_axes(x.name, axes, x.ndim)
    if not set(dropped) <= set(ones):
        raise ModelImportError(f"the axes {axes} of the shape {x.shape} do not all have size 1")
    return x.reshaped([size for n, size in enumerate(x.shape) if n not in dropped])


@operator("Squeeze", since=13)
def squeeze(x: Value, axes: Value | None = None) -> Value:
    return squeeze_1(x, axes=axes.numbers() if axes else None)


@operator("Unsqueeze")
def unsqueeze_1(x: Value, *, axes: Sequence[int]) -> Value:
    rank, old = x.ndim + len(axes), iter(x.shape)
    new = some_axes(x.name, axes, rank)
    return x.reshaped([1 if n in new else next(old) for n in range(rank)])


@operator("Unsqueeze", since=13)
def unsqueeze(x: Value, axes: Value) -> Value:
    return unsqueeze_1(x, axes=axes.numbers())


@operator("Transpose")
def transpose(x: Value, *, perm: Sequence[int] | None = None) -> Value:
    return x.transposed(range(x.ndim)[::-1] if perm is None else perm)


@operator("Expand")
def expand(x: Value, shape: Value) -> Value:
    sizes = define.broadcast_shape([x.shape, define.parse_shape(shape.numbers(), x.name)], x.name)
    x = x.reshaped((1,) * (len(sizes) - x.ndim) + x.shape)
    return x if x.shape == sizes else x.like(ops.broadcast_to(x.stored, x.arranged(sizes)))


@operator("Tile")
def tile(x: Value, repeats: Value) -> Value:
    return x.like(ops.tile(x.stored, x.arranged(repeats.numbers())))


@operator("Concat")
def concat(first: Value, *rest: Value, axis: int) -> Value:
    parts = [first, *rest]
    if any((part.ndim, part.dtype) != (first.ndim, first.dtype) for part in rest):
        raise ModelImportError(f"its inputs differ in rank or type: {[(part.shape, part.dtype) for part in parts]}")
    leader = max(parts, key=lambda part: (part.array is None, part.size))
    return leader.like(ops.concatenate([part.tensor(leader.order) for part in parts], leader.position(axis)))


def _sliced(x: Value, cuts: dict[int, slice]) -> Value:
    key = [cuts.get(n, slice(None)) for n in range(x.ndim)]
    if all(range(size)[cut] == range(size) for cut, size in zip(key, x.shape, strict=True)):
        return x
    return x.like(ops.strided_slice(x.stored, x.arranged(key)))


@operator("Slice")
def slice_1(x: Value, *, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] | None = None) -> Value:
    return _slice(x, starts, ends, axes, None)


@operator("Slice", since=10)
def slice_(x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None) -> Value:
    return _slice(
        x, starts.numbers(), ends.numbers(), axes.numbers() if axes else None, steps.numbers() if steps else None
    )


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


@operator("Split")
def split_2(x: Value, *, outputs: int, axis: int = 0, split: Sequence[int] | None = None) -> list[Value]:
    axis = one_axis(x.name, axis, x.ndim)
    sizes = list(split or [x.shape[axis] // outputs] * outputs)
    if len(sizes) != outputs or sum(sizes) != x.shape[axis] or min(sizes) < 0:
        raise ModelImportError(f"{x.shape[axis]} elements cannot be cut into {outputs} parts of sizes {sizes}")
    return [_sliced(x, {axis: slice(*span)}) for span in itertools.pairwise([0, *itertools.accumulate(sizes)])]


@operator("Split", since=13)
def split(x: Value, sizes: Value | None = None, *, outputs: int, axis: int = 0, num_outputs: int = 0) -> list[Value]:
    if sizes and num_outputs:
        raise ModelImportError("it cannot have both a list of sizes and num_outputs")
    if not num_outputs:
        return split_2(x, outputs=outputs, axis=axis, split=sizes.numbers() if sizes else None)
    if num_outputs != outputs:
        raise ModelImportError(f"num_outputs is {num_outputs}, but it has {outputs} outputs")
    total = x.shape[one_axis(x.name, axis, x.ndim)]
    each = -(-total // outputs)
    return split_2(x, outputs=outputs, axis=axis, split=[max(min(each, total - n * each), 0) for n in range(outputs)])


@operator("Pad")
def pad_2(x: Value, *, pads: Sequence[int], mode: PadMode = "constant", value: float = 0.0) -> Value:
    return _pad(x, pads, range(x.ndim), x.dtype.convert(value), mode)


@operator("Pad", since=11)
def pad(
    x: Value, pads: Value, value: Value | None = None, axes: Value | None = None, *, mode: PadMode = "constant"
) -> Value:
    fill = value.operand() if value and value.size else 0
    return _pad(x, pads.numbers(), some_axes(x.name, axes.numbers() if axes else None, x.ndim), fill, mode)


def _pad(x: Value, pads: Sequence[int], axes: Sequence[int], fill: object, mode: str) -> Value:
    if len(pads) != 2 * len(axes):
        raise ModelImportError(f"it needs {2 * len(axes)} pads, not {list(pads)}")
    pairs = {axis: (pads[n], pads[n + len(axes)]) for n, axis in enumerate(axes)}
    return (
        x.like(ops.pad(x.stored, x.arranged([pairs.get(n, 0) for n in range(x.ndim)]), fill, mode)) if any(pads) else x
    )


@operator("Trilu")
def trilu(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    return Value((ops.triu if upper else ops.tril)(x.tensor(), k.operand() if k else 0))


@operator("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: BlockMode = "DCR") -> Value:
    (n, channels, height, width), b = x.shape, blocksize
    c = channels // (b * b)
    pixels = x.transposed((0, 2, 3, 1))
    if mode == "DCR":
        blocks = pixels.reshaped((n, height, width, b, b, c)).transposed((0, 1, 3, 2, 4, 5))
    else:
        blocks = pixels.reshaped((n, height, width, c, b, b)).transposed((0, 1, 4, 2, 5, 3))
    return blocks.reshaped((n, height * b, width * b, c)).transposed((0, 3, 1, 2))


@operator("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: BlockMode = "DCR") -> Value:
    (n, c, height, width), b = x.shape, blocksize
    blocks = x.transposed((0, 2, 3, 1)).reshaped((n, height // b, b, width // b, b, c))
    blocks = blocks.transposed((0, 1, 3, 2, 4, 5) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return blocks.reshaped((n, height // b, width // b, c * b * b)).transposed((0, 3, 1, 2))
