"""How a schedule becomes loops for a CPU, and the passes that then run on them."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from tilewright.caching import cached_property
from tilewright.devices.cpu.passes.attempts import as_attempt, attempted_nests
from tilewright.devices.cpu.passes.guards import nest_guards
from tilewright.devices.cpu.passes.peel import peel_edges
from tilewright.devices.cpu.passes.prefetch import prefetches
from tilewright.devices.cpu.passes.spare_lanes import whole_vectors
from tilewright.devices.cpu.passes.streams import Sharing
from tilewright.devices.cpu.passes.tighten import tighten_loops
from tilewright.devices.cpu.passes.unroll import unroll_loops
from tilewright.errors import ScheduleError
from tilewright.ir import FALSE, TRUE, Axis, ComputeOp, Expr, Op, index, is_open, iterations, postorder, substitute
from tilewright.ir.arith import select
from tilewright.ir.expr import const
from tilewright.ir.typical import longest, typical
from tilewright.lower.loops import Block, For, find_each, guarded
from tilewright.lower.lowering import Lowering, PlainBuilder
from tilewright.lower.nests import Loop, Nest
from tilewright.lower.statements import Context
from tilewright.schedule import Schedule, Stage
from tilewright.schedule.state import THREAD_TAGS

# Fewer of these do not pay for waking other threads.
_PARALLEL_ELEMENTS = 50_000
_PARALLEL_READS = 20_000
_BLOCK_ELEMENTS = 4096
_VECTOR_POINTS = 1024  # With fewer, vectors take longer to compile than they ever save.
_PARTIAL_VECTORS, _TILE_VECTORS, _TILE_ROWS = 4, 2, 4


class CpuBuilder(PlainBuilder):
    def compute(self, nest: Nest, here: Context) -> Block:
        if nest not in self.plan.once and all(tensor.dtype.is_float for tensor in nest.tensors):
            guards, self._in_use[nest] = whole_vectors(nest, self.storages[nest.tensors[0]])
            here = replace(here, guards=guards)
        found = None if nest.reducer else _uniform_flag(nest)
        block = self._branch_on(nest, here, *found) if found else super().compute(nest, here)
        return as_attempt(block) if nest in self._attempted else block

    def assign(self, nest: Nest, values: Sequence[Expr], here: Context) -> Block:
        in_use = here.facts.unproven(self._in_use.get(nest, TRUE))
        return super().assign(nest, [select(in_use, value, const(0, value.dtype)) for value in values], here)

    def before_step(self, nest: Nest, loop: Loop) -> Block:
        if loop.lookaheads:
            self._shared_hints[loop] = Sharing(nest, loop, self.storages)
        return prefetches(nest, loop, self.storages, self._shared_hints)

    @cached_property
    def _in_use(self) -> dict[Nest, Expr]:
        """The lanes that hold results, where the others are stored as zeros."""
        return {}

    @cached_property
    def _shared_hints(self) -> dict[Loop, Sharing]:
        return {}

    @cached_property
    def _attempted(self) -> set[Nest]:
        return attempted_nests([nest for nest in self.plan.roots if nest not in self.plan.once], self.target)

    def _branch_on(self, nest: Nest, here: Context, flag: Expr, depth: int) -> Block:
        """Where one flag chooses for whole vectors, only one side need run."""

        def side(known: Expr, at: Context) -> Block:
            values = [substitute(value, {flag: known}) for value in nest.values]
            return self.enter(nest, nest.loops[depth:], at, partial(self.assign, nest, values))

        def branch(at: Context) -> Block:
            return guarded(self.lower(flag, at.facts), side(TRUE, at), side(FALSE, at))

        return self.enter(nest, nest.loops, here, branch, depth)


def _uniform_flag(nest: Nest) -> tuple[Expr, int] | None:
    """A stored condition that the formula chooses by, and how many loops decide it, if inner ones remain."""
    for node in postorder(nest.values, lambda node: node.reads_data):
        if node.op is Op.SELECT and (flag := node.args[0]).op is Op.LOAD and flag.vars:
            outside = [each.var in flag.vars or each.attached or each.kind == "parallel" for each in nest.loops]
            depth = max((n + 1 for n, stays in enumerate(outside) if stays), default=0)
            if depth < len(nest.loops):
                return flag, depth
    return None


def _refuse_threads(block: Block) -> Block:
    for stmt in find_each(block, For):
        if stmt.kind in THREAD_TAGS:
            raise ScheduleError(f"the loop {stmt.var.name!r} is bound to {stmt.kind}, which needs a GPU target")
    return block


class CpuLowering(Lowering):
    builder = CpuBuilder
    passes = (_refuse_threads, peel_edges, tighten_loops, unroll_loops, nest_guards)

    def arrange_write(self, stage: Stage, write: ComputeOp, free: list[int]) -> None:
        """Vectors along the last loop and threads across the first ones, as far as those are free."""
        extents = [max(longest(axis.extent), 2 * is_open(axis.extent)) for axis in write.axis]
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

    def arrange_safeguard(self, stage: Stage) -> None:
        """Vectors along the axis that is contiguous in memory, and threads across those before it."""
        assert isinstance(op := stage.op, ComputeOp)
        lanes = self.target.vector_bytes // op.body[0].dtype.bytes
        if stage.needed.reads_data:
            _arrange_fallback(stage, op, lanes)
            return
        points = iterations(op)
        vector = _contiguous_axis(op) if points >= _VECTOR_POINTS else None
        outer = list(op.axis[: next((n for n, axis in enumerate(op.axis) if axis is vector), len(op.axis))])
        if vector is not None and vector.reduces:
            rounds, vector = stage.split(vector, _PARTIAL_VECTORS * lanes)
            others = [
                loop for loop in stage.leaf_iter_vars if loop.reduces and loop is not rounds and loop is not vector
            ]
            stage.reorder(*others, rounds, vector)
        if vector is not None:
            stage.vectorize(vector)
        if outer and points * len(op.loads) >= _PARALLEL_READS:
            stage.parallel(stage.fuse(*outer))

    def plain_way(self, schedule: Schedule) -> Schedule:
        result = super().plain_way(schedule)
        for stage in result.stages:
            if isinstance(stage.op, ComputeOp) and stage.op.is_reorderable:
                with suppress(ScheduleError):  # Ranges that vary allow no vectors.
                    self.arrange_safeguard(stage)
        return result


def _contiguous_axis(op: ComputeOp) -> Axis | None:
    """The one along which the largest operand lies in memory."""
    largest = max(op.loads, key=lambda load: typical(load.value.size), default=None)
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
    if iterations(op) >= 1000 * _PARALLEL_READS:
        stage.parallel(stage.fuse(*deciding))
