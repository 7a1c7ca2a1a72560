"""Nests that go row by row: stages without a reduction, and reductions along the vectors."""

import itertools
import math
from collections.abc import Sequence

from tilewright.devices.cpu.core import CACHE_LINE, CORE
from tilewright.devices.cpu.rules.blocks import WHOLE, cut, in_order, ordered
from tilewright.devices.cpu.rules.nest import NestDraft
from tilewright.devices.cpu.rules.tile_cost import Tile
from tilewright.ir import Substitution, index
from tilewright.space import Profile, ceil_div

LONGEST_RUN = 16  # Vectors. Longer rows lose too little in their tails to be run together.
_MAX_UNROLLED_OPERATIONS = 64


def schedule_map(nest: NestDraft) -> None:
    """A stage without a reduction: blocks of rows, with vectors along the loop where they load best."""
    profile, extents, stage = nest.profile, nest.extents, nest.stage
    lanes = profile.lanes(nest.target.vector_bytes)
    long = [loop for loop in profile.spatial if extents[loop] > 1]

    def cost(loop: int) -> float:
        slots = sum(CORE.load_slots(read.strides[loop], lanes) for read in profile.operands)
        slots += 2 * CORE.load_slots(1 if profile.output.strides[loop] == 1 else None, lanes)
        return (slots + profile.operations) * ceil_div(extents[loop], lanes) / extents[loop]

    run = _contiguous_run(profile, extents, long[-1:] if profile.cases else long, lanes)
    ranked = sorted([loop for loop in reversed(long) if loop not in profile.cases] or long, key=cost)
    options = [loop for loop in ranked if cost(loop) <= 2 * cost(ranked[0])]
    vector_loop = run[-1] if len(run) > 1 else nest.pick("vector_loop", options) if long else None
    order = list(profile.spatial)
    tiles = {} if vector_loop is None else {vector_loop: lanes}
    in_lanes = run if len(run) > 1 else [vector_loop]
    candidates = [loop for loop in reversed(long) if loop not in in_lanes and extents[loop] >= 4]
    rows = {}
    if vector_loop is not None and not profile.cases:
        rows = _stencil_rows(nest, vector_loop, candidates) or _transposed_rows(nest, vector_loop, candidates)
    blocks = nest.row_blocks(order, {**profile.cases, **rows, **tiles})
    if (ring := nest.ring_loop) is not None:  # Its rows do not lie one after another.
        run = [loop for loop in run if loop > ring] or run[-1:]
    # Cases share their reads and arithmetic, so they are unrolled around a single vector.
    sizes = {**profile.cases, **tiles} if profile.cases else {**rows, **dict.fromkeys(tiles, WHOLE)}
    levels = cut(stage, extents, blocks, sizes, nest.growing)
    together = [levels.within.pop(loop) for loop in rows if loop in levels.within]
    cases = [levels.within.pop(loop) for loop in profile.cases if loop != vector_loop and loop in levels.within]
    for loop in (*cases, *together):
        stage.unroll(loop)
    inner = [*ordered(levels.tiles, order), *cases, *levels.within.values()]
    stage.reorder(*ordered(levels.blocks, order), *inner, *together)
    if vector_loop in levels.within:
        whole = list(itertools.takewhile(lambda loop: blocks[loop] > 1, reversed(run)))
        stage.vectorize(stage.fuse(*inner[-max(len(whole), 1) :]))
        if not profile.cases and not together:
            nest.interleave(profile, min(blocks[vector_loop], extents[vector_loop]) // lanes)
    nest.share_blocks(stage, in_order(levels.blocks, order), blocks)


def _stencil_rows(nest: NestDraft, vector_loop: int, candidates: Sequence[int]) -> dict[int, int]:
    """The loop along which neighbouring results read the same vectors, and how many of its steps to unroll."""
    profile = nest.profile
    reads = {(read.source, read.subscripts) for read in profile.operands if read.uses(vector_loop)}
    for loop in candidates:
        variable = profile.variables[loop]
        step = Substitution({variable: index.add(variable, 1)})
        next_reads = {(read.source, tuple(map(step, read.subscripts))) for read in profile.operands if read.uses(loop)}
        if reads & next_reads:
            options = [1, *(rows for rows in (2, 3, 4) if rows * profile.operations <= _MAX_UNROLLED_OPERATIONS)]
            return {loop: rows} if (rows := nest.pick("rows", options, options[-1])) > 1 else {}
    return {}


def _transposed_rows(nest: NestDraft, vector_loop: int, candidates: Sequence[int]) -> dict[int, int]:
    """The same, where each lane reads a cache line of its own, whose other elements the next rows want."""
    profile = nest.profile
    if 4 * profile.operations > _MAX_UNROLLED_OPERATIONS:
        return {}
    for read in profile.operands:
        apart = (read.strides[vector_loop] or 0) * read.element_bytes >= CACHE_LINE // 2
        loop = next((loop for loop in candidates if read.strides[loop] == 1), None)
        if apart and loop is not None and read.bytes > nest.target.l1_bytes:
            return {loop: rows} if (rows := nest.pick("rows", (1, 4, 8, 16), nest.target.vector_bytes // 4)) > 1 else {}
    return {}


def _contiguous_run(profile: Profile, extents: Sequence[int], loops: Sequence[int], lanes: int) -> list[int]:
    """The innermost loops that are one run in memory, as far as it takes to fill whole vectors."""
    run = list(loops[-1:])
    operands = profile.operands if profile.reduces else (*profile.operands, profile.output)
    for outer in reversed(loops[:-1]):
        inner, length = run[0], math.prod(extents[loop] for loop in run)
        nested = all(operand.runs_on(outer, inner, extents[inner]) for operand in operands)
        has_short_tail = length % lanes != 0 and length <= LONGEST_RUN * lanes
        if (
            not (nested and has_short_tail)
            or inner in profile.open
            or {outer, inner} & (profile.tested | profile.pinned)
        ):
            break
        run.insert(0, outer)
    return run


def schedule_dot(nest: NestDraft, tile: Tile) -> None:
    """A reduction whose lanes hold partial results, for a few rows at a time."""
    profile, extents, stage = nest.profile, nest.extents, nest.stage
    assert tile.vector_loop is not None
    loops, order = list(stage.leaf_iter_vars), list(profile.spatial)
    tiles = {} if tile.row_loop is None else {tile.row_loop: tile.rows}
    blocks = nest.row_blocks(order, tiles)
    levels = cut(stage, extents, blocks, tiles, nest.growing)
    last = tile.vector_loop == profile.reductions[-1]
    run = _contiguous_run(profile, extents, profile.reductions, tile.width) if last else [tile.vector_loop]
    steps, within = stage.split(stage.fuse(*(loops[loop] for loop in run)), tile.width)
    summed = [*(loops[loop] for loop in profile.reductions if loop not in run), steps]
    stage.reorder(
        *ordered(levels.blocks, order), *ordered(levels.tiles, order), *summed, *levels.within.values(), within
    )
    for loop in levels.within.values():
        stage.unroll(loop)
    stage.vectorize(within)
    nest.share_blocks(stage, in_order(levels.blocks, order), blocks)
