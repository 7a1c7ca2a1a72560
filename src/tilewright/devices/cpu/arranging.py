"""Loops for the stages that no schedule reaches: the writes of an update, and the safeguards of a rewrite."""

import math

from tilewright.ir import Axis, ComputeOp, index
from tilewright.machine import Target
from tilewright.schedule import Stage

# Fewer of these do not pay for waking other threads.
_PARALLEL_ELEMENTS = 50_000
_PARALLEL_READS = 20_000
_BLOCK_ELEMENTS = 4096
_VECTOR_POINTS = 1024  # With fewer, vectors take longer to compile than they ever save.
_PARTIAL_VECTORS, _TILE_VECTORS, _TILE_ROWS = 4, 2, 4


def arrange_write(stage: Stage, write: ComputeOp, free: list[int]) -> None:
    """Vectors along the last loop and threads across the first ones, as far as those are free."""
    extents = [axis.extent.value for axis in write.axis]
    last = max((n for n, extent in enumerate(extents) if extent > 1), default=None)
    if last is None:
        return
    leading = next((n for n in range(len(extents)) if n not in free), len(extents))
    shared_out = leading > 0 and math.prod(extents) >= _PARALLEL_ELEMENTS
    if last in free:
        stage.vectorize(write.axis[last])
        if shared_out and leading > last:
            stage.split(write.axis[last], _BLOCK_ELEMENTS)
            leading = last + 1
    if shared_out:
        stage.parallel(stage.fuse(*stage.leaf_iter_vars[:leading]))


def arrange_safeguard(stage: Stage, target: Target) -> None:
    """Vectors along the axis that is contiguous in memory, and threads across those before it."""
    assert isinstance(op := stage.op, ComputeOp)
    lanes = target.vector_bytes // op.body[0].dtype.bytes
    if stage.needed.reads_data:
        _arrange_fallback(stage, op, lanes)
        return
    points = math.prod(axis.extent.hi for axis in (*op.axis, *op.reduce_axis))
    vector = _contiguous_axis(op) if points >= _VECTOR_POINTS else None
    outer = list(op.axis[: next((n for n, axis in enumerate(op.axis) if axis is vector), len(op.axis))])
    if vector is not None and vector.reduces:
        rounds, vector = stage.split(vector, _PARTIAL_VECTORS * lanes)
        others = [loop for loop in stage.leaf_iter_vars if loop.reduces and loop is not rounds and loop is not vector]
        stage.reorder(*others, rounds, vector)
    if vector is not None:
        stage.vectorize(vector)
    if outer and points * len(op.loads) >= _PARALLEL_READS:
        stage.parallel(stage.fuse(*outer))


def _contiguous_axis(op: ComputeOp) -> Axis | None:
    """The one along which the largest operand lies in memory."""
    largest = max(op.loads, key=lambda load: index.as_index(load.value.size).hi, default=None)
    varying = [] if largest is None else [subscript for subscript in largest.args if not subscript.is_const]
    if not varying:
        return None
    strides, _ = index.terms_of(varying[-1])
    return next((axis for axis in reversed((*op.axis, *op.reduce_axis)) if strides.get(axis.var) == 1), None)


def _arrange_fallback(stage: Stage, op: ComputeOp, lanes: int) -> None:
    """The loops that decide whether it is needed stay outermost. Inside them is a small register tile."""
    deciding = [axis for axis in op.axis if axis.var in stage.needed.vars]
    *outer, last = op.axis[len(deciding) :]
    columns, vector = stage.split(last, _TILE_VECTORS * lanes)
    rows = [axis for axis in outer if axis.extent.hi <= _TILE_ROWS][-1:]
    stage.reorder(*(axis for axis in outer if axis not in set(rows)), columns, *op.reduce_axis, *rows, vector)
    for row in rows:
        stage.unroll(row)
    stage.vectorize(vector)
    if math.prod(axis.extent.hi for axis in (*op.axis, *op.reduce_axis)) >= 1000 * _PARALLEL_READS:
        stage.parallel(stage.fuse(*deciding))
