"""Sequences and optional values, as far as they stay inside a graph."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from tilewright import ops
from tilewright.errors import ModelImportError
from tilewright.frontend.lists import Growing, Listed, Ragged, Stacked, checked_position, moved, span_of
from tilewright.frontend.registry import translation
from tilewright.frontend.subgraphs import Subgraph
from tilewright.graph import Value, as_size, as_sizes, call, constant, from_sizes
from tilewright.graph.assumptions import require
from tilewright.graph.elements import MAX_ELEMENTS
from tilewright.ir import DType, index, is_open
from tilewright.ir import dtype as dt
from tilewright.ops import extents
from tilewright.ops.arguments import one_axis


@translation("SequenceEmpty")
def empty(*, dtype: DType | None = None) -> Listed:
    return Listed(dtype or dt.FLOAT32, ())


@translation("SequenceConstruct")
def construct(first: Value, *rest: Value) -> Listed:
    return Listed(first.dtype, (first, *rest))


@translation("SequenceLength")
def length(sequence: Listed) -> Value:
    return from_sizes([sequence.length], ())


@translation("SequenceAt")
def at(sequence: Listed, position: Value) -> Value:
    return sequence.at(position if position.ndim == 0 else call(ops.reshape, position, shape=()))


@translation("SequenceInsert")
def insert(sequence: Listed, tensor: Value, position: Value | None = None) -> Listed:
    if tensor.dtype != sequence.dtype:
        raise ModelImportError(f"a sequence of {sequence.dtype} cannot hold {tensor.dtype}")
    if isinstance(sequence, Growing) and position is None:
        return replace(sequence, values=(*sequence.values, tensor))
    items = list(sequence.items())
    items.insert(len(items) if position is None else checked_position(position.number(), *[len(items)] * 2), tensor)
    return Listed(sequence.dtype, items)


@translation("SequenceErase")
def erase(sequence: Listed, position: Value | None = None) -> Listed:
    items = list(sequence.items())
    del items[checked_position(position.number() if position else -1, len(items) - 1, len(items))]
    return Listed(sequence.dtype, items)


@translation("SequenceMap")
def map_(first: Listed, *rest: Any, body: Subgraph) -> list[Listed]:
    count = len(first.items())
    columns = [each.items() if isinstance(each, Listed) else [each] * count for each in (first, *rest)]
    if not count or any(len(column) != count for column in columns):
        raise ModelImportError("its sequences must have one length, which is not 0")
    return [Listed(each[0].dtype, each) for each in zip(*map(body, *columns), strict=True)]


@translation("ConcatFromSequence")
def concatenate(sequence: Listed, *, axis: int, new_axis: int = 0) -> Value:
    return sequence.concatenated(axis, bool(new_axis))


@translation("SplitToSequence")
def split(x: Value, lengths: Value | None = None, *, axis: int = 0, keepdims: int = 1) -> Listed:
    total = x.shape[axis := one_axis(x.name, axis, x.ndim)]
    if lengths is None:
        slices = moved(x, axis, 0)
        return Stacked(x.dtype, [call(ops.expand_dims, slices, axis=1 + axis) if keepdims else slices])
    if lengths.ndim == 0:
        require(index.less(0, chunk := as_size(lengths)), "its parts must be longer than 0")
        if is_open(total) or is_open(chunk):
            starts = call(ops.arange, start=0, stop=total, step=chunk, dtype=dt.INT64)
            left = call(ops.subtract, from_sizes([total], ()), starts)
            return Ragged(x.dtype, (x, call(ops.minimum, left, from_sizes([chunk], ()))), axis)
        sizes = [min(chunk, total - start) for start in range(0, total, chunk)]
    elif is_open(lengths.size) or (lengths.array is None and lengths.size > MAX_ELEMENTS):
        found = as_size(call(ops.sum, lengths, dtype=dt.INT64))
        require(index.equal(found, total), f"{total} elements cannot be cut into parts of those lengths")
        return Ragged(x.dtype, (x, lengths), axis)
    else:
        sizes = as_sizes(lengths)
    require(
        index.equal(sum(sizes), total) & extents.none_negative(sizes), f"{total} elements cannot be cut into {sizes}"
    )
    pairs = zip(itertools.accumulate(sizes, initial=0), sizes, strict=False)
    return Listed(x.dtype, [span_of(x, axis, start, size) for start, size in pairs])


@translation("Optional")
@translation("OptionalGetElement")
def present(x: Any) -> Any:
    return x


@translation("OptionalHasElement")
def has_element(x: Any = None) -> Value:
    return constant(np.array(x is not None))
