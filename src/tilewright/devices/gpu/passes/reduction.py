"""Reductions with a loop bound to threads: each thread folds its share, and then they combine."""

from functools import partial

from tilewright.devices.gpu.passes.walk import THREAD_TAGS
from tilewright.lower.long_sums import BlockedSum, in_buffers, plan_cuts
from tilewright.lower.loops import Allocate, Block, Buffer, Combine
from tilewright.lower.nests import Nest
from tilewright.lower.statements import Builder, Context
from tilewright.schedule.relations import row_major


def reduce_across_threads(builder: Builder, nest: Nest, here: Context, tags: tuple[str, ...]) -> Block:
    reducer = nest.reducer
    assert reducer
    first = next(position for position, loop in enumerate(nest.loops) if loop.reduces)
    loops = nest.loops[first:]
    spatial = [loop for loop in loops if not loop.reduces]
    shape = tuple(loop.extent.hi for loop in spatial)
    buffers = tuple(Buffer(f"{nest.stage.name}.part", tensor.dtype, shape, "local") for tensor in nest.tensors)
    slot = row_major([(loop.position, size) for loop, size in zip(spatial, shape, strict=True)])
    parts = in_buffers(builder, spatial, buffers, slot)
    results = parts.values if nest.start is reducer.identity else reducer.apply(nest.start, parts.values)
    steps = [loop for loop in loops if loop.reduces and loop.kind not in THREAD_TAGS]
    own_share = BlockedSum(builder, nest, parts, plan_cuts(nest, steps))

    def reduce(at: Context) -> Block:
        return (
            *map(Allocate, buffers),
            *builder.enter(nest, spatial, Context(at.facts, ()), parts.assign(reducer.identity), visit=False),
            *own_share.fold(loops, at, reducer.apply(parts.values, nest.values)),
            Combine(buffers, reducer, tags),
            *builder.enter(nest, spatial, at, partial(builder.assign, nest, results), visit=False),
        )

    return builder.enter(nest, nest.loops, here, reduce, first)
