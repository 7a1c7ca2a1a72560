"""Operators that rearrange elements by position."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from tilewright import ops
from tilewright.errors import DefinitionError, ModelImportError
from tilewright.frontend.operators.pointwise import scalar
from tilewright.frontend.registry import Numbers, Sizes, translation
from tilewright.graph import Value, as_sizes, call, constant
from tilewright.graph.assumptions import SizesNeeded, assume, broadcast_shape, decide, known, require, scope_in_force
from tilewright.graph.building import common_size, stretched_to
from tilewright.graph.measuring import is_signed, named
from tilewright.ir import FALSE, ONE, ZERO, Expr, all_of, arith, define, index, is_open
from tilewright.ir.sizes import MAX_SIZE
from tilewright.ops import extents
from tilewright.ops.arguments import is_negative, one_axis, some_axes
from tilewright.ops.shapes import with_shape

PadMode = Literal["constant", "reflect", "edge", "wrap"]
BlockMode = Literal["DCR", "CRD"]


def reshaped(x: Value, *shape: Any) -> Value:
    return call(ops.reshape, x, shape=shape)


def transposed(x: Value, *axes: int) -> Value:
    return call(ops.transpose, x, axes=axes)


def shaped(what: str, value: Value, *shape: Any) -> Value:
    """`value`, which must have this shape."""
    fits = all_of(map(index.equal, value.shape, shape)) if value.ndim == len(shape) else FALSE
    require(fits, f"its {what} must have shape {shape}, not {value.shape}")
    return call(with_shape, value, shape=shape)


@translation("Reshape")
def reshape(x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    if any(map(is_signed, wanted := as_sizes(shape, -1))):
        return _reshaped_by_data(x, wanted, bool(allowzero))
    sizes = [x.shape[n] if size == 0 and not allowzero else size for n, size in enumerate(wanted)]
    for size in filter(is_open, wanted):
        assume(index.less_equal(0, size), f"the size {size} is not meant to be negative")
    if not allowzero:
        assume(~_copies_by_chance(x, sizes), f"a size of 0 in {wanted} would be copied from the shape {x.shape}")
    if sizes.count(-1) == 1 and 0 not in sizes:
        sizes[sizes.index(-1)] = extents.quotient(x.size, [size for size in sizes if size != -1])
    if any(map(is_negative, sizes)) or index.equal(math.prod(sizes), x.size) is FALSE:
        raise DefinitionError(f"a value of shape {x.shape} cannot take the shape {wanted}")
    return reshaped(x, *sizes)


def _reshaped_by_data(x: Value, wanted: Sequence[Any], allows_zero: bool) -> Value:
    """Any size that was read may turn out to be 0 or -1."""
    sizes = [index.as_index(size) for size in wanted]
    for n, own in enumerate(() if allows_zero else x.shape[: len(sizes)]):
        if is_signed(sizes[n]) or sizes[n] is ZERO:
            sizes[n] = arith.select(index.equal(sizes[n], 0), own, sizes[n])
    rest = extents.quotient(x.size, [index.as_size(arith.select(size < 0, ONE, size)) for size in sizes])
    names = (f"{scope_in_force().node}[{n}]" for n in range(len(sizes)))
    shape = [
        named(arith.select(size < 0, rest, size), name) if size.lo < 0 else size
        for size, name in zip(sizes, names, strict=True)
    ]
    return reshaped(x, *(index.as_size(index.as_index(size)) for size in shape))


def _copies_by_chance(x: Value, sizes: Sequence[Any]) -> Expr:
    """Whether an open size is 0, which to Reshape means the input's own size, and that gives another valid shape."""
    copies, copied = FALSE, list(sizes)
    for n, (size, own) in enumerate(zip(sizes, x.shape, strict=False)):
        ratio = index.exact_quotient(size, own) if is_open(size) else ONE
        if ratio is None or not ratio.is_const:
            copies |= index.equal(size, 0) & ~index.equal(own, 0)
            copied[n] = arith.select(index.equal(size, 0), own, size)
    if copies is FALSE:
        return FALSE
    if -1 in sizes:
        return all_of([copies, *(~index.equal(size, 0) for size in copied)])
    return all_of([copies, index.equal(math.prod(copied), x.size)])


@translation("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    cut = axis if axis == x.ndim else one_axis(x.name, axis, x.ndim)
    return reshaped(x, math.prod(x.shape[:cut]), math.prod(x.shape[cut:]))


@translation("Squeeze")
def squeeze(x: Value, axes: Numbers | None = None) -> Value:
    for size in filter(is_open, x.shape if axes is None else ()):
        if decide(index.equal(size, 1), "Squeeze"):
            x = call(with_shape, x, shape=tuple(1 if each is size else each for each in x.shape))
    return call(ops.squeeze, x, axis=axes)


@translation("Unsqueeze")
def unsqueeze(x: Value, axes: Numbers) -> Value:
    return call(ops.expand_dims, x, axis=axes)


@translation("Transpose")
def transpose(x: Value, *, perm: Sequence[int] | None = None) -> Value:
    return call(ops.transpose, x, axes=perm)


@translation("Expand")
def expand(x: Value, shape: Value) -> Value:
    sizes, scope = list(define.parse_shape(as_sizes(shape), x.name)), scope_in_force()
    for axis in range(-min(x.ndim, len(sizes)), 0):
        own, size = x.shape[axis], sizes[axis]
        if own != size and own != 1 and size != 1 and (size in scope.root.read or scope.doubts(own, size)):
            sizes[axis] = common_size(own, size)
            require(index.equal(size, sizes[axis]) | index.equal(size, 1), f"the shape {x.shape} cannot be expanded")
            x = stretched_to(x, axis, sizes[axis])
    return call(ops.broadcast_to, x, shape=broadcast_shape([x.shape, tuple(sizes)], x.name))


@translation("Tile")
def tile(x: Value, repeats: Value) -> Value:
    if repeats.size != x.ndim:
        raise ModelImportError(f"{x.name!r} has {x.ndim} dimensions, but there are {repeats.size} repeats")
    return call(ops.tile, x, reps=as_sizes(repeats))


@translation("Concat")
def concat(first: Value, *rest: Value, axis: int) -> Value:
    parts = [first, *rest]
    if any((part.ndim, part.dtype) != (first.ndim, first.dtype) for part in rest):
        raise ModelImportError(f"its inputs differ in rank or type: {[(part.shape, part.dtype) for part in parts]}")
    return call(ops.concatenate, parts, axis=axis)


def _sliced(x: Value, cuts: Mapping[int, slice | extents.Run]) -> Value:
    return call(ops.strided_slice, x, key=tuple(cuts.get(axis, slice(None)) for axis in range(x.ndim)))


@translation("Slice")
def slice_(x: Value, starts: Sizes, ends: Sizes, axes: Numbers | None = None, steps: Sizes | None = None) -> Value:
    dimensions = some_axes(x.name, range(len(starts)) if axes is None else axes, x.ndim)
    steps = steps or [1] * len(starts)
    if not len(starts) == len(ends) == len(dimensions) == len(steps):
        raise ModelImportError("its starts, ends, axes and steps differ in length")
    cuts = zip(dimensions, starts, ends, steps, strict=True)
    return _sliced(x, {n: _cut(x.shape[n], start, end, step) for n, start, end, step in cuts})


def _cut_by_data(size: Any, start: Any, end: Any, step: Any) -> extents.Run:
    require(~index.equal(step, 0), "its step cannot be 0")
    back = arith.select(index.less(step, 0), ONE, ZERO)

    def placed(bound: Any, lowest: Any) -> Expr:
        bound = index.as_index(bound if is_open(bound) else max(min(bound, MAX_SIZE), -MAX_SIZE))
        return index.minimum(index.maximum(arith.select(bound < 0, bound + size, bound), lowest), size - back)

    first, node = placed(start, 0), scope_in_force().node
    length = index.maximum(-index.floordiv(first - placed(end, -back), step), 0)
    return extents.Run(named(index.maximum(first, 0), f"{node}.start"), step, named(length, f"{node}.length"))


def _cut(size: Any, start: Any, end: Any, step: Any) -> slice | extents.Run:
    if is_signed(start) or is_signed(end) or scope_in_force().is_from_data(step):
        return _cut_by_data(size, start, end, step)
    if is_open(step):
        raise SizesNeeded([step])
    if step < 0 and start != -1 and index.as_index(start).lo < 0:
        start = extents.larger(start, -size)  # It is clamped to the first element, where Python would give nothing.
    cut = slice(start, end, step)
    return extents.run_of(cut, size, known()) if any(map(is_open, (size, start, end))) else cut


@translation("Split")
def split(x: Value, split: Sizes | None = None, *, outputs: int, axis: int = 0, num_outputs: int = 0) -> list[Value]:
    axis = one_axis(x.name, axis, x.ndim)
    total = x.shape[axis]
    sizes = list(split or [total // outputs] * outputs)
    if num_outputs:
        if split is not None:
            raise ModelImportError("it cannot have both a list of sizes and num_outputs")
        if num_outputs != outputs:
            raise ModelImportError(f"num_outputs is {num_outputs}, but it has {outputs} outputs")
        each = index.ceildiv(total, outputs)
        is_even = index.less_equal(each * (outputs - 1), total)  # Then only the last may be shorter.
        if not scope_in_force().is_from_data(total) and decide(is_even, "Split"):
            ends = [each * n for n in range(outputs)]
        else:
            ends = [index.minimum(each * n, total) for n in range(outputs)]
        sizes = [index.as_size(index.sub(end, start)) for start, end in itertools.pairwise([*ends, total])]
    fits = index.equal(sum(sizes), total) & extents.none_negative(sizes) if len(sizes) == outputs else FALSE
    require(fits, f"{total} elements cannot be cut into {outputs} parts of sizes {sizes}")
    starts = itertools.accumulate(sizes, initial=0)
    return [_sliced(x, {axis: extents.span(start, size)}) for start, size in zip(starts, sizes, strict=False)]


@translation("Pad")
def pad_2(x: Value, *, pads: Sequence[int], mode: PadMode = "constant", value: float = 0.0) -> Value:
    return pad(x, pads, constant(x.dtype.numpy.type(x.dtype.convert(value))), mode=mode)


@translation("Pad", since=11)
def pad(
    x: Value, pads: Sizes, value: Value | None = None, axes: Numbers | None = None, *, mode: PadMode = "constant"
) -> Value:
    axes = some_axes(x.name, axes, x.ndim)
    if len(pads) != 2 * len(axes):
        raise ModelImportError(f"it needs {2 * len(axes)} pads, not {list(pads)}")
    pairs = {axis: (pads[n], pads[n + len(axes)]) for n, axis in enumerate(axes)}
    if all(width == 0 for width in pads):
        return x
    fill = scalar(value) if value and value.size else 0
    return call(ops.pad, x, [pairs.get(axis, 0) for axis in range(x.ndim)], fill, mode=mode)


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
