"""Operators that sort, or that keep as many elements as the data says."""

import numpy as np

from tilewright import ops
from tilewright.errors import ModelImportError
from tilewright.frontend.lists import moved
from tilewright.frontend.operators.shapes import reshaped
from tilewright.frontend.registry import translation
from tilewright.graph import Value, as_size, call, call_several, constant, selecting
from tilewright.graph.assumptions import require
from tilewright.ir import index
from tilewright.ops import detection, ordering
from tilewright.ops.arguments import one_axis


@translation("TopK")
def top_k_1(x: Value, *, k: int, axis: int = -1) -> list[Value]:
    return call_several(ops.top_k, x, k=k, axis=axis)


@translation("TopK", since=10)
def top_k(x: Value, k: Value, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Value]:
    """They come sorted in any case."""
    return call_several(ops.top_k, x, k=as_size(k), axis=axis, largest=bool(largest))


@translation("NonZero")
def nonzero(x: Value) -> Value:
    return selecting.nonzero(x)


def _along(x: Value, axis: int | None) -> tuple[Value, int]:
    return (reshaped(x, x.size), 0) if axis is None else (x, one_axis(x.name, axis, x.ndim))


@translation("Compress")
def compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    """A condition may be shorter than the axis, or longer if it is false there."""
    if condition.ndim != 1:
        raise ModelImportError(f"its condition must be a vector, not of shape {condition.shape}")
    x, axis = _along(x, axis)
    positions = selecting.kept_positions(condition)
    pick = ordering.arranged if condition.shape[0] == x.shape[axis] else ops.take
    return call(pick, x, positions, axis=axis)


@translation("Unique")
def unique(x: Value, *, axis: int | None = None, sorted: int = 1) -> list[Value]:
    x, axis = _along(x, axis)
    firsts, *others = selecting.unique(moved(x, axis, 0), bool(sorted))
    return [call(ordering.arranged, x, firsts, axis=axis), firsts, *others]


@translation("NonMaxSuppression")
def suppress(
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap: Value | None = None,
    least: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    misfit = f"boxes of shape {boxes.shape} do not fit scores of shape {scores.shape}"
    if (boxes.ndim, scores.ndim) != (3, 3):
        raise ModelImportError(misfit)
    for own, wanted in zip(boxes.shape, (scores.shape[0], scores.shape[2], 4), strict=True):
        require(index.equal(own, wanted), misfit)
    corners = call(detection.corners, boxes, is_centred=bool(center_point_box))
    limits = reshaped(most or constant(np.int64(0))), reshaped(overlap or constant(np.float32(0)))
    return selecting.suppress_overlaps(corners, scores, *limits, least and reshaped(least))
