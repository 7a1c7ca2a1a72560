"""Loops bound to blocks and threads become the indices of one launch."""

import math
from collections.abc import Mapping
from functools import partial

from tilewright.devices.gpu.passes.placement import must_spill
from tilewright.devices.gpu.passes.virtual import varying_buffers
from tilewright.devices.gpu.passes.walk import (
    BLOCK_TAGS,
    HARDWARE_TAGS,
    THREAD_TAGS,
    Bound,
    accesses,
    allocated,
    bound_loops,
    counter,
    entering,
    extent_of,
    read_buffers,
    repeat,
    with_bounds,
)
from tilewright.errors import ScheduleError
from tilewright.ir import ONE, TRUE, Expr, Substitution, all_of, const, index, is_open
from tilewright.lower.loops import (
    Block,
    For,
    If,
    Stmt,
    Store,
    Write,
    children,
    expressions,
    guarded,
    map_blocks,
    map_exprs,
    replace_each,
    written,
)
from tilewright.machine import GpuLimits

SPREAD_THREADS = 128


def spread_unbound(block: Block, device: GpuLimits) -> Block:
    """In a nest with no bound loop, give each iteration of the outer spatial loops to a thread."""
    if bound_loops(block):
        return block
    results, uses = written(block).difference(allocated(block)), accesses(block)
    offsets = {(buffer, use.offset) for buffer in results for use in uses[buffer]}
    loops, tests, body = [], [], block
    while len(offsets) == len(results) and len(body) == 1:
        match body[0]:
            case If(condition, inner, ()) if is_open(condition):
                tests.append(condition)
            case For(var, extent, inner, kind) as loop if kind != "vectorize" and _is_known(extent):
                if any(var not in at.vars for _, at in offsets):
                    break
                loops.append(loop)
            case _:
                break
        body = inner
    if not loops:
        return block
    extents = [index.maximum(loop.extent, 0) for loop in loops]
    total = index.product(extents)
    # Spare threads would each take a copy of what is spilled.
    spills = any(must_spill(buffer, uses[buffer]) for buffer in allocated(body))
    width = 1 if spills else min(SPREAD_THREADS, device.max_threads, total.hi)
    group, thread = counter("block", blocks := index.ceildiv(total, width)), counter("thread", width)
    rest = flat = index.linear([(group, width), (thread, 1)])
    positions = {}
    for loop, extent in zip(reversed(loops), map(index.promised_positive, reversed(extents)), strict=True):
        positions[loop.var] = rest if loop is loops[0] and loop.var.hi == math.inf else index.floormod(rest, extent)
        rest = index.floordiv(rest, extent)
    body = guarded(all_of([*tests, index.less(flat, total)]), map_exprs(body, Substitution(positions)))
    return (For(group, blocks, (For(thread, const(width), body, THREAD_TAGS[0]),), BLOCK_TAGS[0]),)


def _is_known(extent: Expr) -> bool:
    """When the launch is queued."""
    return extent.is_const or is_open(extent)


def with_fixed_threads(block: Block) -> Block:
    """Only the number of blocks may vary. A loop over threads that sizes may cut short takes its greatest length."""

    def fixed(loop: For) -> Block:
        is_bound = loop.kind in (*HARDWARE_TAGS, "vthread")
        if not is_bound or loop.extent.is_const or (loop.kind in BLOCK_TAGS and is_open(loop.extent)):
            return (loop,)
        if not is_open(loop.extent) or loop.extent.hi == math.inf:
            raise ScheduleError(f"the loop {loop.var.name!r} is bound to {loop.kind}, so its extent must be fixed")
        return (For(loop.var, const(loop.extent.hi), guarded(index.less(loop.var, loop.extent), loop.body), loop.kind),)

    return replace_each(block, For, fixed)


def fit_nested_loops(block: Block, bound: Bound = {}) -> Block:  # noqa: B006
    """A bound loop inside another with its tag is work that the outer one's threads share, in turns if need be."""
    result: list[Stmt] = []
    for stmt in block:
        if isinstance(stmt, For) and stmt.kind in HARDWARE_TAGS:
            if (outer := bound.get(stmt.kind)) and outer.extent.hi > 1 and _differs_along(outer, stmt):
                raise _not_shareable(stmt, outer)
            if outer and not (stmt.extent.is_const and outer.extent.is_const):
                names = f"{outer.var.name!r} and {stmt.var.name!r}"
                raise ScheduleError(f"the loops {names} share {stmt.kind}, so their extents must be fixed")
            if outer and stmt.extent.value > outer.extent.value:
                result += fit_nested_loops(_in_turns(stmt, outer.extent), bound)
                continue
        if isinstance(stmt, If):
            for inner in bound_loops(children(stmt)):
                if inner.kind in bound and bound[inner.kind].var in stmt.condition.vars:
                    raise _not_shareable(inner, bound[inner.kind])
        result.append(map_blocks(stmt, partial(fit_nested_loops, bound=entering(stmt, bound))))
    return tuple(result)


def _differs_along(outer: For, inner: For) -> bool:
    uses_index = any(outer.var in value.vars for value in expressions((inner,)))
    return uses_index or not varying_buffers(outer).isdisjoint(read_buffers((inner,)))


def _not_shareable(inner: For, outer: For) -> ScheduleError:
    return ScheduleError(
        f"the loop {inner.var.name!r} is bound to {inner.kind} inside {outer.var.name!r}, which is too, and its work "
        'differs for each of those threads; give its stage the scope "shared", or leave the loop unbound'
    )


def _in_turns(loop: For, width: Expr) -> Block:
    thread = counter(loop.var.name, width.value)

    def turn(number: Expr) -> Block:
        position = index.linear([(number, width.value), (thread, 1)])
        # The variable's range was a promise to everything simplified with it, so it holds even past the guard.
        body = map_exprs(loop.body, Substitution({loop.var: index.minimum(position, loop.var.hi)}))
        return (For(thread, width, guarded(index.less(position, loop.extent), body), loop.kind),)

    return repeat("turn", -(-loop.extent.value // width.value), turn, "serial")


def thread_variables(block: Block) -> dict[str, Expr]:
    """One variable for each tag that has more than one value, over the longest loop bound to it.

    That may be empty, and the launch with it, unless some work lies outside those loops.
    """
    around = [bound for stmt, bound in with_bounds(block, {}) if isinstance(stmt, Store)]
    sizes = {tag: ONE for tag in HARDWARE_TAGS if not around or any(tag not in bound for bound in around)}
    for loop in bound_loops(block):
        sizes[loop.kind] = index.maximum(sizes.get(loop.kind, loop.extent), loop.extent)
    return {tag: counter(tag[0] + tag[-1], sizes[tag]) for tag in HARDWARE_TAGS if sizes[tag].hi > 1}


def bind_threads(block: Block, indices: Mapping[str, Expr]) -> Block:
    """Replace bound loops by the launch's indices. Where several threads would store one element, the first does."""
    positions = {loop.var: indices.get(loop.kind, const(0)) for loop in bound_loops(block)}
    private, shared = set(allocated(block, "local")), set(allocated(block, "shared"))

    def unbind(loop: For) -> Block:
        if (position := positions.get(loop.var)) is None:
            return (loop,)
        return (
            loop.body if extent_of(position) is loop.extent else guarded(index.less(position, loop.extent), loop.body)
        )

    def is_first(write: Write) -> Expr:
        tags = () if write.buffer in private else THREAD_TAGS if write.buffer in shared else HARDWARE_TAGS
        alike = [indices[tag] for tag in tags if tag in indices and indices[tag] not in write.offset.vars]
        return all_of(index.less(each, 1) for each in alike)

    def by_first_thread(store: Store) -> Block:
        return _where_wanted({write: is_first(write) for write in store.writes})

    block = replace_each(map_exprs(block, Substitution(positions)), For, unbind)
    return replace_each(block, Store, by_first_thread)


def _where_wanted(tests: Mapping[Write, Expr]) -> Block:
    """The results of one stage may live in different memories. Those that a thread writes still change at once."""
    test = next((each for each in tests.values() if each is not TRUE), None)
    if test is None:
        return (Store(tuple(tests)),) if tests else ()
    passed = {write: TRUE if each is test else each for write, each in tests.items()}
    failed = {write: each for write, each in tests.items() if each is not test}
    return guarded(test, _where_wanted(passed), _where_wanted(failed))
