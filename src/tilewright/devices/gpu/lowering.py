"""How a schedule becomes loops for a GPU. Its passes work on one launch at a time: see `passes.kernel`."""

import math
from collections.abc import Collection, Sequence

from tilewright.devices.gpu.passes.reduction import reduce_across_threads
from tilewright.devices.gpu.passes.walk import THREAD_TAGS
from tilewright.ir import ComputeOp, Expr
from tilewright.lower.loops import Block, Store, guarded, replace_each
from tilewright.lower.lowering import Lowering, PlainBuilder
from tilewright.lower.nests import Loop, Nest
from tilewright.lower.statements import Context
from tilewright.schedule import Stage

_WRITING_THREADS = 128
_TESTING_THREADS = 256


class GpuBuilder(PlainBuilder):
    starts_in_first_round = False

    def compute(self, nest: Nest, here: Context) -> Block:
        tags = tuple(loop.kind for loop in nest.loops if loop.reduces and loop.kind in THREAD_TAGS)
        return reduce_across_threads(self, nest, here, tags) if nest.reducer and tags else super().compute(nest, here)

    def held_guards(self, nest: Nest, loops: Sequence[Loop], guards: Sequence[Expr]) -> Collection[Expr]:
        """Those that differ between threads, if `loops` hold a stage in which all threads must take part."""
        inside = (inner for loop in loops for attached in loop.attached for inner in attached.descendants())
        if not any(map(_takes_all_threads, inside)):
            return ()
        threads = {loop.var for loop in (*nest.outer, *nest.loops) if loop.kind in (*THREAD_TAGS, "vthread")}
        return {guard for guard in guards if not threads.isdisjoint(guard.vars)}

    def tile_guards(self, loops: Sequence[Loop], guards: tuple[Expr, ...]) -> tuple[Expr, ...]:
        """None, if spare threads fetch tiles anyway: then tests would cost them all."""
        return () if any(loop.attached for loop in loops) else guards


def _takes_all_threads(nest: Nest) -> bool:
    return nest.stage.scope == "shared" or any(loop.kind in THREAD_TAGS for loop in nest.loops)


class GpuLowering(Lowering):
    builder = GpuBuilder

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
            stage.bind(stage.split(stage.fuse(*op.reduce_axis), _TESTING_THREADS)[1], "threadIdx.x")

    def arrange_moved_out(self, stage: Stage) -> None:
        stage.marks.clear()  # It was bound to the threads of one block.

    def only_if(self, condition: Expr, block: Block) -> Block:
        """Launches are decided before any data is seen, so the test goes inside them."""
        return replace_each(block, Store, lambda store: guarded(condition, (store,)))
