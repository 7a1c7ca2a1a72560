"""Operators whose results have as many elements as the data says."""

from typing import Any

import numpy as np

from tilewright import ops
from tilewright.graph import control
from tilewright.graph.assumptions import scope_in_force
from tilewright.graph.building import call, call_several
from tilewright.graph.folding import counted, from_sizes
from tilewright.graph.values import Value, constant
from tilewright.ir import dtype as dt
from tilewright.ops import detection, ordering, uniqueness
from tilewright.ops.flow import step_of


def kept_positions(mask: Value) -> Value:
    """The row-major positions of the elements that are not zero. Exporters ask for one mask's many times."""
    while mask.node and mask.node.op is ops.identity:
        (mask,) = mask.operands
    scope = scope_in_force()
    if (found := scope.recalled(mask)) is None:
        flat = call(ops.reshape, call(ops.cast, mask, dtype=dt.BOOL), shape=(mask.size,))
        count = counted(call(ops.sum, flat, dtype=dt.INT64), f"{scope.node}.count")
        found = scope.memory[mask] = call(ordering.kept_positions, flat, count=count)
    positions: Value = found
    return positions


def nonzero(x: Value) -> Value:
    """A row of subscripts for each dimension."""
    return call(uniqueness.subscripts_of, kept_positions(x), shape=x.shape)


def unique(x: Value, is_sorted: bool) -> list[Value]:
    """Of the slices along the first dimension: where each kind comes first, each one's kind, and each kind's count."""
    rows = call(ops.reshape, x, shape=(x.shape[0], np.prod(x.shape[1:], dtype=object) if x.ndim > 1 else 1))
    order = _dictionary_order(rows)
    is_new = call(uniqueness.begins_run, call(ordering.arranged, rows, order, axis=0))
    starts = kept_positions(is_new)
    firsts = call(ordering.arranged, order, starts, axis=0)
    kinds = call(ordering.inverse_order, order, call(ops.subtract, call(ops.cumsum, is_new, axis=0), 1))
    counts = call(uniqueness.run_lengths, starts, total=x.shape[0])
    if is_sorted:
        return [firsts, kinds, counts]
    turns = call(ops.argsort, firsts)
    ranks = call(ordering.inverse_order, turns, _positions(turns.shape[0]))
    pairs = (firsts, turns), (ranks, kinds), (counts, turns)
    return [call(ordering.arranged, values, places, axis=0) for values, places in pairs]


def _positions(count: Any) -> Value:
    return call(ops.arange, start=0, stop=count, dtype=dt.INT64)


def _dictionary_order(rows: Value) -> Value:
    """Stable sorts by each column, from the last."""
    if rows.shape[1] == 1:
        return call(ops.argsort, call(ops.reshape, rows, shape=rows.shape[:1]))

    def step(number: Value, state: list[Value]) -> tuple[list[Value], list[Value]]:
        column = call(ordering.arranged, call(step_of, rows, number, axis=1, is_reversed=True), *state, axis=0)
        return [call(ordering.arranged, *state, call(ops.argsort, column), axis=0)], []

    return control.repeat(rows.shape[1], step, [_positions(rows.shape[0])])[0][0]


def suppress_overlaps(corners: Value, scores: Value, most: Value, overlap: Value, least: Value | None) -> Value:
    """A row (image, class, box) for each box that greedy suppression keeps. `corners` is from `detection.corners`.

    All images and classes go in step. Each step keeps the best box that is left, and drops those that it overlaps.
    """
    passes = call(detection.passing, scores, least)
    counts = call(ops.sum, passes, axis=-1, dtype=dt.INT64)
    longest = counted(call(detection.largest_count, counts), f"{scope_in_force().node}.candidates")
    order = call(ops.argsort, call(detection.ranking, scores, passes), descending=True, first=longest)
    boxes = call(detection.in_order, corners, order)

    def step(number: Value, state: list[Value]) -> control.Step:
        picks, left = call_several(detection.keep_best, boxes, order, *state, overlap)
        goes_on = call(ops.logical_and, call(ops.any, left), call(ops.less, call(ops.add, number, 1), most))
        return control.Step(goes_on, [left], [picks])

    begins = call(
        ops.logical_and, call(ops.greater, most, constant(np.int64(0))), call(ops.greater, from_sizes([longest], ()), 0)
    )
    _, [steps] = control.loop(step, [call(ordering.arranged, passes, order, axis=-1)], begins)
    picks = call(ops.transpose, steps, axes=(1, 2, 0))
    return call(detection.listed_picks, picks, kept_positions(call(ops.greater_equal, picks, 0)))
