"""Reductions with a loop bound to threads: each thread folds its share, and then they combine."""

from tilewright.ir.arith import all_of
from tilewright.lower.gpu.walk import THREAD_TAGS
from tilewright.lower.loops import Allocate, Block, Buffer, Combine, Store, Write, guarded
from tilewright.lower.nests import Nest
from tilewright.lower.reduction import build_reduction
from tilewright.lower.statements import Builder, Context
from tilewright.schedule.relations import row_major


def build_gpu_reduction(builder: Builder, nest: Nest, here: Context) -> Block:
    tags = tuple(loop.kind for loop in nest.loops if loop.reduces and loop.kind in THREAD_TAGS)
    if not tags:
        return build_reduction(builder, nest, here)
    reducer = nest.reducer
    assert reducer
    first = next(position for position, loop in enumerate(nest.loops) if loop.reduces)
    loops = nest.loops[first:]
    spatial = [loop for loop in loops if not loop.reduces]
    shape = tuple(loop.extent.hi for loop in spatial)
    buffers = tuple(Buffer(f"{nest.stage.name}.part", tensor.dtype, shape, "local") for tensor in nest.tensors)
    slot = row_major([(loop.position, size) for loop, size in zip(spatial, shape, strict=True)])
    parts = tuple(buffer.read(slot) for buffer in buffers)
    on_data = all_of(condition for condition in nest.filters if condition.reads_data)
    on_indices = [condition for condition in nest.filters if not condition.reads_data]
    results = parts if nest.start is reducer.identity else reducer.apply(nest.start, parts)

    def clear(_: Context) -> Block:
        return (Store(tuple(Write(b, slot, start) for b, start in zip(buffers, reducer.identity, strict=True))),)

    def fold(at: Context) -> Block:
        values = (builder.lower(value, at.facts) for value in reducer.apply(parts, nest.values))
        store = Store(tuple(Write(buffer, slot, value) for buffer, value in zip(buffers, values, strict=True)))
        return guarded(builder.lower(on_data, at.facts), (store,))

    def reduce(at: Context) -> Block:
        return (
            *map(Allocate, buffers),
            *builder.enter(nest, spatial, Context(at.facts, ()), clear, visit=False),
            *builder.enter(nest, loops, at.adding([*nest.reduce_guards, *on_indices]), fold),
            Combine(buffers, reducer, tags),
            *builder.enter(nest, spatial, at, lambda inside: builder.assign(nest, results, inside), visit=False),
        )

    return builder.enter(nest, nest.loops, here, reduce, first)
