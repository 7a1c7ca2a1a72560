"""Operators whose positions come from data."""

from typing import Literal

from tilewright import ops
from tilewright.errors import ModelImportError
from tilewright.frontend.registry import translation
from tilewright.graph import Value, as_size, call
from tilewright.graph.assumptions import require
from tilewright.ir import index
from tilewright.ops import indexing
from tilewright.ops.arguments import as_whole, one_axis

Combination = Literal["none", "add", "mul", "max", "min", "mean"]

_RENAMED = {"none": None, "mul": "multiply"}


@translation("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    size = x.shape[one_axis(x.name, axis, x.ndim)]
    if indices.array is not None:
        require(
            indexing.in_range(indices.array, size), f"its constant indices go outside the {size} elements of {x.name!r}"
        )
    return call(ops.take, x, indices, axis=axis)


@translation("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return call(ops.take_along_axis, x, indices, axis=axis)


@translation("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return call(indexing.gather_nd, x, indices, batch_dims=batch_dims)


@translation("OneHot")
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    return call(indexing.one_hot, indices, values, classes=as_whole(as_size(depth)), axis=axis)


@translation("Scatter")
@translation("ScatterElements")
def scatter_elements(
    x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: Combination = "none"
) -> Value:
    return call(indexing.scatter_along_axis, x, indices, updates, axis=axis, combine=_RENAMED.get(reduction, reduction))


@translation("ScatterND")
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: Combination = "none") -> Value:
    return call(indexing.scatter_nd, x, indices, updates, combine=_RENAMED.get(reduction, reduction))


@translation("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: Literal[0, 1] = 1, time_axis: Literal[0, 1] = 0) -> Value:
    if batch_axis == time_axis or x.ndim < 2 or lengths.ndim != 1:
        raise ModelImportError(f"it needs two different axes of {x.shape}, and a vector of lengths")
    require(index.equal(lengths.shape[0], x.shape[batch_axis]), "it needs a length for each sample")
    return call(indexing.reversed_within, x, lengths, time_axis=time_axis)
