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
from tilewright.ir import FALSE, TRUE, Axis, ComputeOp, Expr, Op, Tensor, arith, index
from tilewright.ir.dag import scan_first_rows
from tilewright.machine import Target
from tilewright.schedule import steps
from tilewright.schedule.formulas import Formulas
from tilewright.schedule.schedule import Schedule, move
from tilewright.schedule.stage import Stage
from tilewright.schedule.tameness import winograd_fallback
from tilewright.schedule.winograd import find_convolution
from tilewright.schedule.zeros import SumWithZeros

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
    result = _GuardingSchedule(schedule.outputs)
    for step in schedule.steps:
        result.apply(step)
    result.place_safeguards(target)
    return Safeguarded(result, result.is_wild)


def plain_way(schedule: Schedule, target: Target) -> Schedule:
    """The same outputs with nothing rewritten. It runs only when they hold a NaN, so simple loops will do."""
    result = Schedule(schedule.outputs)
    for stage in result.stages:
        if isinstance(op := stage.op, ComputeOp) and op.is_reorderable and not target.device:
            with suppress(ScheduleError):  # Ranges that vary allow no vectors.
                _arrange_for_cpu(stage, target)
    return result


class _GuardingSchedule(Schedule):
    def __init__(self, outputs: Iterable[object]) -> None:
        super().__init__(outputs)
        self._safeguards: list[Stage] = []
        self.is_wild = FALSE

    def _winograd(self, stage: Stage, size: int) -> tuple[Tensor, ...]:
        op, added = self._rewritable(stage, "use Winograd's form"), super()._winograd(stage, size)
        match = find_convolution(op)
        assert match
        fallback = winograd_fallback(op, match, size, stage.name)
        transform = self[added[1]]  # It reads the same data next, and finds it in the cache.
        for test in fallback.tests:
            self._add_safeguard(transform, test)
        self._add_safeguard(transform, fallback.plain).needed = fallback.needed
        assert isinstance(stage.op, ComputeOp)
        chosen = arith.select(fallback.is_tame, stage.op.body[0], fallback.plain_value)
        self._restart(stage, replace(op, body=(chosen,), reducer=None, reduce_axis=()))
        return added

    def _skip_zeros(self, stage: Stage) -> SumWithZeros:
        found = super()._skip_zeros(stage)
        if found.other is not None and stage.origin_op in scan_first_rows(each.origin_op for each in self.stages):
            self.is_wild = TRUE  # A cell's values are gone by the time they could be tested.
        elif found.other is not None:
            for parts, total in found.finiteness_tests(stage.name):
                self._add_safeguard(stage, parts)
                self._add_safeguard(stage, total)
                zero_or_nan = total.output().load(())
                self.is_wild = arith.combine(Op.OR, self.is_wild, arith.combine(Op.NE, zero_or_nan, zero_or_nan))
        return found

    def _add_safeguard(self, before: Stage, op: ComputeOp) -> Stage:
        """It gets its number after all the steps."""
        stage = self._stage_of[op] = Stage(self, -1, self._names(op, op.name), op)
        self.stages.insert(self.stages.index(before), stage)
        self._safeguards.append(stage)
        return stage

    def place_safeguards(self, target: Target) -> None:
        """They run at the root, so what they read of stages inside loops is computed again, or else moved out."""
        repeatable = {x for x in self.stages if x.attachment and isinstance(x.op, ComputeOp) and not x.op.reducer}
        formulas = Formulas(self, also_inlined=repeatable)
        for stage in self._safeguards:
            assert isinstance(op := stage.op, ComputeOp)
            self._restart(stage, replace(op, body=(formulas.expand(formulas.own(stage, op.body[0])),)))
            stage.number = len(self._numbered)
            self._numbered.append(stage)
            if target.device:
                _arrange_for_gpu(stage)
            else:
                _arrange_for_cpu(stage, target)
        self._move_sources_out(target)

    def _move_sources_out(self, target: Target) -> None:
        direct = {self[tensor] for stage in self._safeguards for tensor in stage.inputs}
        needed, outside = set(direct), set[Stage]()
        for stage in reversed(self.stages):
            if stage not in needed or not (stage.attachment or stage.inlined):
                continue
            if stage.attachment and (stage in direct or stage.attachment[0] not in outside):
                move(stage, None)
                stage.scope = "global"
                if target.device:  # It was bound to the threads of one block.
                    stage.marks.clear()
            outside.add(stage)
            needed.update(self[tensor] for tensor in stage.inputs)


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
