"""How a schedule becomes loops for a GPU. Its passes work on one launch at a time: see `passes.kernel`."""

import math
from collections.abc import Collection, Sequence
from functools import partial

from tilewright.devices.gpu.copies import as_read, in_boxes
from tilewright.devices.gpu.passes.walk import THREAD_TAGS, counter
from tilewright.devices.gpu.warps import WarpReduction
from tilewright.errors import ScheduleError
from tilewright.instructions import named
from tilewright.ir import ONE, ComputeOp, Expr, Facts, Op, ScanOp, Tensor, all_of, index, postorder
from tilewright.ir import dtype as dt
from tilewright.lower.long_sums import BlockedSum, in_buffers, plan_cuts
from tilewright.lower.loops import Allocate, Block, Buffer, Combine, For, Store, guarded, replace_each
from tilewright.lower.lowering import Lowering, PlainBuilder
from tilewright.lower.nests import Loop, Nest
from tilewright.lower.plan import NestPlan
from tilewright.lower.statements import Context
from tilewright.schedule import Schedule, Stage, steps

_WRITING_THREADS = 128
_TESTING_THREADS = 256


class GpuBuilder(PlainBuilder):
    starts_in_first_round = False

    def compute(self, nest: Nest, here: Context) -> Block:
        """Where a reduction has loops bound to threads, each thread folds its share, and then they combine."""
        if nest.tile:
            return WarpReduction(self, nest).build(here)
        if nest.stage.depth > 1 and self.target.has(["sm_90a"]) and (boxes := in_boxes(self, nest)):
            return boxes
        if isinstance(nest.stage.op, ScanOp) and nest.loops[0].is_unit:  # Its loop shows that it reads only old rows.
            return (For(counter("step", 1), ONE, super().compute(nest, here)),)
        tags = tuple(loop.kind for loop in nest.loops if loop.reduces and loop.kind in THREAD_TAGS)
        if not tags or not (reducer := nest.reducer):
            return super().compute(nest, here)
        first = next(position for position, loop in enumerate(nest.loops) if loop.reduces)
        loops = nest.loops[first:]
        spatial = [loop for loop in loops if not loop.reduces]
        shape = tuple(loop.extent.hi for loop in spatial)
        if math.inf in shape:
            raise nest.stage.refuse("reduce across threads", "a spatial loop inside that reduction has an open length")
        buffers = tuple(Buffer(f"{nest.stage.name}.part", tensor.dtype, shape, "local") for tensor in nest.tensors)
        slot = index.row_major((loop.position, size) for loop, size in zip(spatial, shape, strict=True))
        parts = in_buffers(self, spatial, buffers, slot)
        results = parts.values if nest.start is reducer.identity else reducer.apply(nest.start, parts.values)
        steps = [loop for loop in loops if loop.reduces and loop.kind not in THREAD_TAGS]
        own_share = BlockedSum(self, nest, parts, plan_cuts(nest, steps))

        def reduce(at: Context) -> Block:
            return (
                *map(Allocate, buffers),
                *self.enter(nest, spatial, Context(at.facts, ()), parts.assign(reducer.identity), visit=False),
                *own_share.fold(loops, at, reducer.apply(parts.values, nest.values)),
                Combine(buffers, reducer, tags),
                *self.enter(nest, spatial, at, partial(self.assign, nest, results), visit=False),
            )

        return self.enter(nest, nest.loops, here, reduce, first)

    def lower(self, value: Expr, facts: Facts) -> Expr:
        """A narrow float that is widened only to be chosen stays a plain read, which vector copies can take."""
        value = super().lower(value, facts)
        if not value.dtype.is_narrow_float or value.op is Op.READ or not (found := as_read(value)):
            return value
        read, condition = found
        plain: Expr = read.value.read(read.args[0], all_of([read.args[1], condition]))
        return plain

    def keeps_whole(self, loop: Loop) -> bool:
        """So tiles are fetched ahead across blocks, and no barrier lies in a deep nest of loops that may be empty."""
        is_pipelined = any(inner.stage.depth > 1 for inner in loop.attached)
        return is_pipelined or (not loop.extent.is_const and any(map(_takes_all_threads, loop.attached)))

    def held_guards(self, nest: Nest, loops: Sequence[Loop], guards: Sequence[Expr]) -> Collection[Expr]:
        """Those that differ between threads, if `loops` hold a stage in which all threads must take part."""
        inside = (inner for loop in loops for attached in loop.attached for inner in attached.descendants())
        if not nest.tile and not any(map(_takes_all_threads, inside)):
            return ()
        threads = {loop.var for loop in (*nest.outer, *nest.loops) if loop.kind in (*THREAD_TAGS, "vthread")}
        return {guard for guard in guards if not threads.isdisjoint(guard.vars)}

    def tile_guards(self, loops: Sequence[Loop], guards: tuple[Expr, ...]) -> tuple[Expr, ...]:
        """None, if spare threads fetch tiles anyway: then tests would cost them all."""
        return () if any(loop.attached for loop in loops) else guards


def _takes_all_threads(nest: Nest) -> bool:
    return bool(nest.tile) or nest.stage.scope == "shared" or any(loop.kind in THREAD_TAGS for loop in nest.loops)


class GpuLowering(Lowering):
    builder = GpuBuilder
    tiles_together = 8  # The warps of a block fetch their keys together.

    def plan(self, schedule: Schedule, outputs: Sequence[Tensor], constants: Collection[Tensor]) -> NestPlan:
        for step in schedule.steps:
            if isinstance(step, steps.Tensorize | steps.PackFactors) and not named(step.instruction).fragments:
                raise ScheduleError(f"the instruction {named(step.instruction).name!r} needs a CPU target")
        values = (x for stage in schedule.stages for formula in stage.op.formulas for x in formula.expressions)
        if any(node.op is Op.CALL and node.value == "bits" for node in postorder(values)):
            raise ScheduleError("taking a float's bits as another type needs a CPU target")
        if coded := [x for stage in schedule.stages for x in stage.op.outputs if x.dtype in dt.CODED]:
            raise ScheduleError(f"{coded[0].name!r} is {coded[0].dtype}, which needs a CPU target")
        return super().plan(schedule, outputs, constants)

    def arrange_write(self, stage: Stage, write: ComputeOp, free: list[int]) -> None:
        """A thread for each point of the free loops, which runs the others in order."""
        order = (*free, *(position for position in range(len(write.axis)) if position not in free))
        stage.reorder(*(write.axis[position] for position in order))
        blocks, threads = stage.split(stage.fuse(*stage.leaf_iter_vars[: len(free)]), _WRITING_THREADS)
        stage.bind(blocks, "blockIdx.x")
        stage.bind(threads, "threadIdx.x")

    def arrange_safeguard(self, stage: Stage) -> None:
        """A thread for each result, which the passes arrange by themselves; or a block for each long test."""
        assert isinstance(op := stage.op, ComputeOp)
        results = stage.fuse(*op.axis)
        is_long = math.prod(axis.extent.hi for axis in op.reduce_axis) >= 16 * _TESTING_THREADS
        if is_long and not stage.needed.reads_data:
            stage.bind(results, "blockIdx.x")
            terms, *others = op.reduce_axis
            if not terms.extent.reads_data:
                terms = stage.fuse(terms, *others)
            stage.bind(stage.split(terms, _TESTING_THREADS)[1], "threadIdx.x")

    def arrange_moved_out(self, stage: Stage) -> None:
        stage.marks.clear()  # It was bound to the threads of one block.

    def only_if(self, condition: Expr, block: Block) -> Block:
        """Launches are decided before any data is seen, so the test goes inside them."""
        return replace_each(block, Store, lambda store: guarded(condition, (store,)))
