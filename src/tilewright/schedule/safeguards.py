"""Adds the stages that make a rewrite for tame data right on all data, just before a schedule is lowered.

They come with their own loops and are no part of what a user or the search sees. So no step can undo them, and the
numbers by which stored steps name stages stay as they are.
"""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from tilewright.errors import ScheduleError
from tilewright.ir import FALSE, TRUE, Axis, ComputeOp, Expr, Op, arith, index
from tilewright.ir.dag import scan_first_rows
from tilewright.machine import Target
from tilewright.schedule import steps
from tilewright.schedule.formulas import Formulas
from tilewright.schedule.schedule import Schedule
from tilewright.schedule.stage import Stage
from tilewright.schedule.tameness import winograd_fallback
from tilewright.schedule.winograd import find_convolution
from tilewright.schedule.zeros import find_zeros

_GPU_THREADS = 256
_VECTOR_POINTS = 1024  # With fewer, vectors take longer to compile than they ever save.
_PARALLEL_READS = 20_000  # Fewer do not pay for waking other threads.
_PARTIAL_VECTORS, _TILE_VECTORS, _TILE_ROWS = 4, 2, 4


class Safeguarded(NamedTuple):
    schedule: Schedule
    is_wild: Expr = FALSE  # Whether zeros were skipped that should have made a NaN. Then all is computed again.


def safeguarded(schedule: Schedule, target: Target) -> Safeguarded:
    if not any(isinstance(step, steps.Winograd | steps.SkipZeros) for step in schedule.steps):
        return Safeguarded(schedule)
    guard = _Guard(schedule.outputs)
    for step in schedule.steps:
        guard.apply(step)
    guard.place_safeguards(target)
    return Safeguarded(guard.schedule, guard.is_wild)


def plain_way(schedule: Schedule, target: Target) -> Schedule:
    """The same outputs with nothing rewritten. It runs only when they hold a NaN, so simple loops will do."""
    result = Schedule(schedule.outputs)
    for stage in result.stages:
        if isinstance(op := stage.op, ComputeOp) and op.is_reorderable and not target.device:
            with suppress(ScheduleError):  # Ranges that vary allow no vectors.
                _arrange_for_cpu(stage, target)
    return result


class _Guard:
    """Applies steps to a schedule of its own, and adds the safeguards of each rewrite as it goes."""

    def __init__(self, outputs: Iterable[object]) -> None:
        self.schedule = Schedule(outputs)
        self.is_wild = FALSE
        self._safeguards: list[Stage] = []

    def apply(self, step: steps.Step) -> None:
        stage = self.schedule.numbered(step.stage)
        op, made = stage.op, self.schedule.apply(step)
        if isinstance(op, ComputeOp) and isinstance(step, steps.Winograd):
            _, transformed_data, _ = made
            self._guard_winograd(stage, op, step.size, self.schedule[transformed_data])
        elif isinstance(op, ComputeOp) and isinstance(step, steps.SkipZeros):
            self._guard_zeros(stage, op)

    def _guard_winograd(self, stage: Stage, op: ComputeOp, size: int, transform: Stage) -> None:
        """The tests come just before the data's transform, which then finds the data in the cache."""
        match = find_convolution(op)
        assert match and isinstance(stage.op, ComputeOp)
        fallback = winograd_fallback(op, match, size, stage.name)
        for test in fallback.tests:
            self._add(test, before=transform)
        self._add(fallback.plain, before=transform).needed = fallback.needed
        chosen = arith.select(fallback.is_tame, stage.op.body[0], fallback.plain_value)
        self.schedule.rewrite(stage, replace(op, body=(chosen,), reducer=None, reduce_axis=()))

    def _guard_zeros(self, stage: Stage, op: ComputeOp) -> None:
        found = find_zeros(op)
        assert found
        if found.other is None:
            return
        if stage.origin_op in scan_first_rows(each.origin_op for each in self.schedule.stages):
            self.is_wild = TRUE  # A cell's values are gone by the time they could be tested.
            return
        for parts, total in found.finiteness_tests(stage.name):
            self._add(parts, before=stage)
            self._add(total, before=stage)
            zero_or_nan = total.output().load(())
            self.is_wild = arith.combine(Op.OR, self.is_wild, arith.combine(Op.NE, zero_or_nan, zero_or_nan))

    def _add(self, op: ComputeOp, before: Stage) -> Stage:
        """It gets its number after all the steps."""
        self._safeguards.append(self.schedule.insert(self.schedule.stages.index(before), op, numbered=False))
        return self._safeguards[-1]

    def place_safeguards(self, target: Target) -> None:
        """They run at the root, so what they read of stages inside loops is computed again, or else moved out."""
        attached = [stage for stage in self.schedule.stages if stage.attachment]
        repeatable = {stage for stage in attached if isinstance(stage.op, ComputeOp) and not stage.op.reducer}
        formulas = Formulas(self.schedule, also_inlined=repeatable)
        for stage in self._safeguards:
            assert isinstance(op := stage.op, ComputeOp)
            self.schedule.rewrite(stage, replace(op, body=(formulas.expand(formulas.own(stage, op.body[0])),)))
            self.schedule.give_number(op)
            if target.device:
                _arrange_for_gpu(stage)
            else:
                _arrange_for_cpu(stage, target)
        self._move_sources_out(target)

    def _move_sources_out(self, target: Target) -> None:
        direct = {self.schedule[tensor] for stage in self._safeguards for tensor in stage.inputs}
        needed, outside = set(direct), set[Stage]()
        for stage in reversed(self.schedule.stages):
            if stage not in needed or not (stage.attachment or stage.inlined):
                continue
            if stage.attachment and (stage in direct or stage.attachment[0] not in outside):
                stage.move(None)
                stage.scope = "global"
                if target.device:  # It was bound to the threads of one block.
                    stage.marks.clear()
            outside.add(stage)
            needed.update(self.schedule[tensor] for tensor in stage.inputs)


def _arrange_for_gpu(stage: Stage) -> None:
    """A thread for each result, which lowering arranges by itself; or a block for each long test."""
    assert isinstance(op := stage.op, ComputeOp)
    results = stage.fuse(*op.axis)
    if not stage.needed.reads_data and math.prod(axis.extent.hi for axis in op.reduce_axis) >= 16 * _GPU_THREADS:
        stage.bind(results, "blockIdx.x")
        stage.bind(stage.split(stage.fuse(*op.reduce_axis), _GPU_THREADS)[1], "threadIdx.x")


def _arrange_for_cpu(stage: Stage, target: Target) -> None:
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
    varying = [] if largest is None else [x for x in largest.args if not x.is_const]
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
