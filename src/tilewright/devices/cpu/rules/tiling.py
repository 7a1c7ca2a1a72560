"""Nests for reductions whose vectors run along a spatial loop, as in a matrix product or a convolution."""

import math
from collections.abc import Mapping, Sequence

from tilewright.devices.cpu.code.transposing import SIDE
from tilewright.devices.cpu.core import CACHE_LINE, PAGE_BYTES
from tilewright.devices.cpu.rules.analysis import WEIGHT_REUSE
from tilewright.devices.cpu.rules.blocks import (
    Levels,
    block_extents,
    block_shape,
    block_sizes,
    cut,
    fitting_size,
    in_order,
    ordered,
)
from tilewright.devices.cpu.rules.nest import NestDraft
from tilewright.devices.cpu.rules.packing import narrow_sources, pack_operand, packed_dimension
from tilewright.devices.cpu.rules.tile_cost import SHORT_LOOP, STORING, UNROLLS, Tile, most_unrolled
from tilewright.ir import Axis, Tensor
from tilewright.schedule import Stage
from tilewright.space import Input, Operand, ceil_div

_STREAMS = 8
_BUSY_SHARE = 0.75  # Where rows alone keep less of the threads busy, these share out the columns too.
_EVEN_SHARE = 0.9
_NARROW_SHARE = 128
_STEPS_AHEAD = 16
_TESTED_TAPS = 9
_LARGE_TILE = 16  # Accumulators. Two steps then hide the loop, and more would only take longer to compile.


class Tiling:
    """A reduction in register tiles: blocks, rounds of the reduction, tiles, its steps, rows, vectors.

    With an `epilogue`, that stage takes the outer loops, and the reduction runs inside them.
    """

    def __init__(self, nest: NestDraft, tile: Tile, epilogue: tuple[Stage, Sequence[int | None]] | None) -> None:
        self._nest, self._tile, self._epilogue = nest, tile, epilogue
        profile, vector_loop = nest.profile, tile.vector_loop
        self._panels = [read for read in profile.operands if read.uses(vector_loop) and not read.uses(tile.row_loop)]
        rest = [loop for loop in profile.spatial if loop != vector_loop]
        # Loops that change the panels, such as a batch, go outside those that reuse them.
        changing = profile.pinned | {loop for loop in rest if any(read.uses(loop) for read in self._panels)}
        self._batch = [loop for loop in rest if loop != tile.row_loop and loop in changing]
        self._rows = [loop for loop in rest if loop not in self._batch]
        self._columns = [] if vector_loop is None else [vector_loop]
        sizes = {tile.row_loop: tile.rows, vector_loop: tile.width}
        self._tiles = {loop: size for loop, size in sizes.items() if loop is not None}

    def apply(self) -> None:
        nest, stage = self._nest, self._nest.stage
        depth = self._depth()
        blocks, columns_first = self._blocks(math.prod(depth.values()))
        reducing = list(stage.leaf_iter_vars)[nest.profile.rank :]
        outer = [*self._batch, *(self._columns + self._rows if columns_first else self._rows + self._columns)]
        inner = [*self._batch, *self._rows, *self._columns]
        in_rounds = any(depth[loop] < nest.extents[loop] for loop in depth)

        if self._epilogue:
            self._cut_epilogue(blocks, outer, inner, in_rounds)
            sizes = nest.block_extents if in_rounds else [self._tiles.get(loop, 1) for loop in nest.profile.spatial]
            levels = cut(stage, sizes, {loop: sizes[loop] for loop in inner}, self._tiles)
        else:
            levels = cut(stage, nest.extents, blocks, self._tiles, nest.growing)
        rounds, steps = self._cut_reduction(reducing, depth, in_rounds)
        within = self._registers(stage, levels)
        stage.reorder(*ordered(levels.blocks, outer), *rounds, *ordered(levels.tiles, inner), *steps, *within)
        innermost = self._nest_inner_sum(steps[-1]) if nest.nesting else self._unroll_steps(stage, steps)
        if not self._epilogue:
            nest.share_blocks(stage, in_order(levels.blocks, outer), blocks)
        for position, each in enumerate(nest.profile.inputs):
            self._pack(position, each, (stage, rounds[-1]) if rounds else (nest.group.host, nest.group.loop), innermost)

    def _registers(self, stage: Stage, levels: Levels) -> list[Axis]:
        """The loops of the tile, marked. Those of an instruction for rows and columns come last."""
        within, instruction = ordered(levels.within, list(self._tiles)), self._nest.profile.instruction
        if instruction is None or instruction.is_lanewise:
            _mark_tile(stage, levels, self._tile.row_loop, self._tile.vector_loop)
            return within
        copies, own = zip(*map(stage.split, within, instruction.formula.output().shape), strict=True)
        for loop in (*copies, *own[:-1]):
            stage.unroll(loop)
        stage.vectorize(own[-1])
        return [*copies, *own]

    def _nest_inner_sum(self, step: Axis) -> Axis:
        """In each `step`, it fills a tile of the same shape."""
        nest, tile = self._nest, self._tile
        assert nest.nesting
        stage, matches = nest.schedule.numbered(nest.nesting.inner.number), nest.nesting.matches
        spatial, steps = stage.leaf_iter_vars[: len(matches)], stage.leaf_iter_vars[len(matches) :]
        levels = Levels(within={loop: axis for loop, axis in zip(matches, spatial, strict=True) if loop in self._tiles})
        within = ordered(levels.within, list(self._tiles))
        stage.reorder(*(axis for axis in spatial if axis not in set(within)), *steps, *within)
        _mark_tile(stage, levels, tile.row_loop, tile.vector_loop)
        stage.compute_at(nest.stage, step)
        stage.set_scope("local")
        self._unroll_steps(stage, steps)
        return step

    def _panel_bytes(self, depth: int) -> float:
        return max(sum(read.step_bytes for read in self._panels), 1) * self._tile.width * depth

    def _reuses_panels(self) -> bool:
        return any(self._nest.extents[loop] > self._tiles.get(loop, 1) for loop in self._rows)

    def _is_streamed(self) -> bool:
        """Whether an operand that is too large for the cache has rows much longer than a tile."""
        nest, last = self._nest, self._nest.profile.reductions[-1]
        large = [read for read in self._panels if not read.constant and read.bytes > nest.target.l2_bytes]
        return any((read.strides[last] or 0) > 4 * self._tile.width for read in large) and nest.extents[last] > 32

    def _depth(self) -> dict[int, int]:
        """How much of each reduction loop one round takes: a few panels of that depth should fit in L2."""
        nest, loops = self._nest, self._nest.profile.reductions
        counts = [nest.extents[loop] for loop in loops]
        size = total = math.prod(counts)
        if self._panels and not nest.profile.pinned and not nest.nesting:
            reused = self._reuses_panels()
            if reused and self._panel_bytes(total) > nest.target.l1_bytes // 2:
                options = [size for size in block_sizes(counts) if self._panel_bytes(size) >= nest.target.l1_bytes // 8]
                fitting = [size for size in options if self._panel_bytes(size) <= nest.target.l2_bytes // 3]
                size = nest.pick("depth", options, max(fitting, default=options[0]))
            elif not reused and self._is_streamed():
                # Read once, so read in its own order: a few long rows at a time, not short pieces of them all.
                size = nest.pick("depth", [*(few for few in block_sizes(counts) if 4 <= few <= 32), total], _STREAMS)
        return dict(zip(loops, block_shape(counts, size), strict=True))

    def _blocks(self, depth: int) -> tuple[dict[int, int], bool]:
        """A block's panels stay in L2 while its rows pass by."""
        nest = self._nest
        if not self._panels:
            return nest.row_blocks([*self._batch, *self._rows, *self._columns], self._tiles), False
        rows = [*self._batch, *self._rows]
        if blocks := nest.sliding_blocks([*rows, *self._columns], self._tiles):
            return blocks, False
        *counts, panels = nest.tile_counts([*rows, *self._columns], self._tiles)
        # Constants that overflow L2 leave room there for the next block's, which are prefetched.
        streamed = sum(read.bytes for read in self._panels if read.constant) > nest.target.l2_bytes // 2
        held = (
            2 * self._panel_bytes(math.prod(nest.extents[nest.profile.rank :]))
            if streamed
            else self._panel_bytes(depth)
        )
        fit = nest.target.l2_bytes / 2 / held
        if nest.producers.bytes:  # Where rows are few, only narrow blocks keep the producers' parts small.
            fit = min(fit, panels * math.prod(counts) * nest.target.l2_bytes / nest.producers.bytes)
        batches = math.prod(counts[: len(self._batch)])
        per_batch = math.prod(counts[len(self._batch) :])

        # Threads divide whichever side is larger. Shared constants cost little, as no core ever writes them;
        # rows that stay with one core are still in its cache for the next layer.
        weight = 0.75 if all(read.constant for read in self._panels) else 4
        widened = [each.direct for each in nest.profile.inputs if each.widening and each.operands[0] in self._panels]
        panel_bytes = weight * max(sum(read.bytes for read in reads) for reads in (self._panels, widened))
        by_columns = panel_bytes >= self._row_bytes(1) and panels * batches >= nest.threads
        by_columns = by_columns and (self._columns_divide(batches) or self._has_few_rows())
        may_be_one_block = streamed and not nest.growing.isdisjoint(rows)  # Then only columns are left to share out.
        if by_columns or may_be_one_block:
            default = fitting_size([panels], fit, nest.threads, batches, least=0)
        else:
            row_tiles = math.prod(counts)
            rows_suffice = row_tiles >= _BUSY_SHARE * nest.threads * ceil_div(row_tiles, nest.threads)
            default = fitting_size([panels], fit, 1 if rows_suffice else nest.threads, row_tiles, least=0)
        default = panels if self._columns[0] in nest.producers.whole else default
        columns = nest.pick("columns", block_sizes([panels]), default)
        column_blocks = ceil_div(panels, columns)

        most: float = per_batch
        if nest.producers.bytes:
            most = math.prod(counts) * nest.target.l2_bytes / 8 / nest.producers.bytes
        elif not by_columns:
            most = min(max(per_batch * nest.target.l2_bytes / 4 / self._row_bytes(batches), 1), per_batch)
        size = nest.pick("block", block_sizes(counts), fitting_size(counts, most, nest.threads, column_blocks))
        blocks = block_extents([*rows, *self._columns], [*block_shape(counts, size), columns], self._tiles)
        columns_first = column_blocks > 1 and size < per_batch and nest.pick("columns_first", (False, True), by_columns)
        return blocks, columns_first

    def _columns_divide(self, batches: int) -> bool:
        """Whether whole panels keep the threads evenly busy, given that the last one may be short."""
        nest, tile = self._nest, self._tile
        vectors = ceil_div(nest.extents[self._columns[0]], tile.lanes)
        most = ceil_div(ceil_div(vectors, tile.vectors) * batches, nest.threads) * tile.vectors
        return vectors * batches >= _EVEN_SHARE * most * nest.threads

    def _has_few_rows(self) -> bool:
        """Too few for each thread to make up for fetching all the panels."""
        return math.prod(self._nest.extents[loop] for loop in self._rows) < WEIGHT_REUSE * self._nest.threads

    def _row_bytes(self, batches: int) -> float:
        profile = self._nest.profile
        rows = [read for read in (profile.output, *profile.operands) if read not in self._panels]
        return max(sum(read.bytes for read in rows), 1) / batches

    def _cut_epilogue(self, blocks: dict[int, int], outer: list[int], inner: list[int], in_rounds: bool) -> None:
        assert self._epilogue
        nest, tile, (epilogue, matches) = self._nest, self._tile, self._epilogue
        theirs = {loop: match for loop, match in enumerate(matches) if match is not None}
        units = [axis for loop, axis in enumerate(epilogue.leaf_iter_vars) if loop not in theirs.values()]

        def renumbered(sizes: Mapping[int, int]) -> dict[int, int]:
            return {match: sizes[loop] for loop, match in theirs.items() if loop in sizes}

        tiles = {loop: blocks[loop] for loop in self._columns} if in_rounds else self._tiles
        extents = renumbered(dict(enumerate(nest.extents)))
        growing = {match for loop, match in theirs.items() if loop in nest.growing}
        levels = cut(epilogue, extents, renumbered(blocks), renumbered(tiles), growing)
        block_loops = dict(enumerate(units, -len(units)))
        block_loops |= {loop: levels.blocks[theirs[loop]] for loop in outer if theirs.get(loop) in levels.blocks}
        tile_loops = ordered(levels.tiles, map(theirs.get, inner))
        rows, vectors = (None if loop is None else matches[loop] for loop in (tile.row_loop, tile.vector_loop))
        epilogue.reorder(*block_loops.values(), *tile_loops, *ordered(levels.within, [rows, vectors]))
        _mark_tile(epilogue, levels, rows, vectors)
        nest.share_blocks(epilogue, block_loops, blocks)
        nest.stage.compute_at(epilogue, nest.group.loop if in_rounds or not tile_loops else tile_loops[-1])
        if tile.vector_loop and nest.extents[tile.vector_loop] % tile.lanes and nest.profile.has_plain_loops:
            # Rows that shared a vector could not stay in registers.
            nest.stage.storage_align(nest.stage.roots[tile.vector_loop - 1], tile.lanes, 0)

    def _cut_reduction(
        self, loops: list[Axis], depth: dict[int, int], in_rounds: bool
    ) -> tuple[list[Axis], list[Axis]]:
        rounds: list[Axis] = []
        steps: list[Axis] = []
        for loop, (position, size) in zip(loops, depth.items(), strict=False):
            if size == 1 and in_rounds and not steps:
                rounds.append(loop)
            elif size < self._nest.extents[position]:
                outer, inner = self._nest.stage.split(loop, size)
                rounds.append(outer)
                steps.append(inner)
            else:
                steps.append(loop)
        return rounds, steps

    def _unroll_steps(self, stage: Stage, steps: Sequence[Axis]) -> Axis | None:
        """Unroll short inner loops whole, or else a few steps of a long one. Returns the innermost that remains."""
        if not steps or self._nest.profile.pinned or self._nest.profile.instruction_loops:
            return None
        options = [count for count in UNROLLS if count <= most_unrolled(self._tile)]
        last, operands = self._nest.profile.reductions[-1], self._nest.profile.operands
        # A window's taps overlap between rows, and uneven subscripts become constants.
        uneven = any(read.strides[last] is None for read in operands)
        whole = steps[-1].extent.hi < SHORT_LOOP or uneven
        light = self._nest.profile.operations <= 1 and steps[-1].extent.hi % 4 == 0  # The loop itself then counts.
        few = 2 if self._tile.rows * self._tile.vectors > _LARGE_TILE else 4
        default = options[-1] if whole else few if light else 1
        tested = self._nest.profile.tested
        if last in tested and self._tile.vector_loop not in tested:  # At a border, each tap has tests of its own.
            default = min(default, _TESTED_TAPS)
        if uneven and any(each.widening for each in self._nest.profile.inputs):  # Fields of a byte.
            default = 4
        if (vector_loop := self._tile.vector_loop) in self._nest.profile.open and vector_loop is not None:
            is_gathered = any(read.strides[vector_loop] not in (0, 1) for read in operands)
            default = 1 if is_gathered else default  # The tail tests each lane of each read.
        budget = self._nest.pick("unroll", options, default)
        for loop in reversed(steps):
            if loop.extent.hi > budget:
                if loop is steps[-1] and 1 < budget <= 4:
                    loop, inner = stage.split(loop, budget)
                    stage.unroll(inner)
                return loop
            stage.unroll(loop)
            budget //= max(loop.extent.hi, 1)
        return None

    def _pack(self, position: int, each: Input, site: tuple[Stage, Axis], steps: Axis | None) -> None:
        nest, tile, operand = self._nest, self._tile, each.direct
        in_lanes = operand.uses(tile.vector_loop)
        if each.widening:
            self._pack_narrow(position, each, site, steps)
            return
        loop, width = (tile.vector_loop, tile.width) if in_lanes else (tile.row_loop, tile.rows)
        if loop is None or not (in_lanes or operand.constant or self._rows_collide(operand)):
            return
        if (dimension := packed_dimension(nest.profile, each, loop, width, nest.extents)) is None:
            return
        if nest.profile.instruction_loops and not in_lanes:  # The instruction takes rows as they lie.
            return
        contiguous = all(read.strides[loop] in (0, 1) for read in each.operands)
        if (place := self._place_copy(f"pack{position}", operand, contiguous)) == "nowhere":
            return
        copy = pack_operand(nest.schedule, nest.profile, each, dimension, width)
        if (source := nest.schedule.numbered(operand.source)) in nest.conversions and not source.inlined:
            source.compute_inline()
            nest.read_outside.update(() if place == "block" else (nest.schedule[x].number for x in source.inputs))
        *loops, within = copy.leaf_iter_vars
        if contiguous and not operand.constant:  # Read the source in its own order.
            panels = next(axis for axis in loops if copy.origins[axis] == copy.origins[within])
            loops = [*(axis for axis in loops if axis is not panels), panels]
            copy.reorder(*loops)
        copy.vectorize(within)
        if not contiguous and not operand.constant:
            loops = self._turn_squares(position, copy, loops, each)
        if place == "block":
            copy.compute_at(*site)
        else:
            nest.read_outside.update(read.source for read in each.operands)
            if nest.target.threads > 1 and operand.bytes > nest.target.l1_bytes and not nest.profile.in_scan:
                copy.parallel(copy.fuse(*loops[: max(len(loops) - 1, 1)]))
        if in_lanes and steps is not None and self._is_from_afar(operand):
            self._prefetch(position, copy.tensor, steps)

    def _turn_squares(self, position: int, copy: Stage, loops: list[Axis], each: Input) -> list[Axis]:
        """A copy that transposes takes a few neighbours from each row at once. Returns its loops outside those."""
        profile, source = self._nest.profile, each.operands[0]
        in_a_run = {
            profile.variables[loop] for loop in profile.long(range(len(profile.extents))) if source.strides[loop] == 1
        }
        places = zip(copy.roots, each.direct.subscripts, strict=True)
        along = next((axis for axis, subscript in places if in_a_run & subscript.vars), None)
        if along is None or along not in set(loops) or along.extent.hi < SIDE:
            return loops
        if (count := self._nest.pick(f"turn{position}", (1, SIDE, 2 * SIDE, 4 * SIDE), SIDE)) == 1:
            return loops
        within = copy.leaf_iter_vars[-1]
        runs, run = copy.split(along, count)
        loops = [*(axis for axis in loops if axis is not along), runs]
        copy.reorder(*loops, within, run)
        copy.unroll(run)
        return loops

    def _pack_narrow(self, position: int, each: Input, site: tuple[Stage, Axis], steps: Axis | None) -> None:
        """Weights of few bits are packed as they are. A block widens its panels if enough rows share them."""
        nest, tile = self._nest, self._tile
        in_lanes = each.direct.uses(tile.vector_loop)
        loop, width = (tile.vector_loop, tile.width) if in_lanes else (tile.row_loop, tile.rows)
        if loop is None:
            return
        for source in narrow_sources(nest.schedule, each):
            if (dimension := packed_dimension(nest.profile, source, loop, width, nest.extents)) is not None:
                copy = pack_operand(nest.schedule, nest.profile, source, dimension, width)
                copy.vectorize(copy.leaf_iter_vars[-1])
                if in_lanes and steps is not None and self._is_from_afar(source.direct):
                    self._prefetch(position, copy.tensor, steps)
        dimension = packed_dimension(nest.profile, each, loop, width, nest.extents)
        reuse = math.prod(nest.block_extents[x] for x in nest.profile.spatial if not each.direct.uses(x))
        repays = (each.widening + STORING) * tile.rows < each.widening * reuse or not in_lanes
        places = ("block", "registers") if repays else ("registers", "block")
        if dimension is not None and nest.pick(f"widen{position}", places) == "block":
            copy = pack_operand(nest.schedule, nest.profile, each, dimension, width)
            copy.vectorize(copy.leaf_iter_vars[-1])
            copy.compute_at(*site)

    def _is_from_afar(self, weights: Operand) -> bool:
        """Weights of few bits are used up faster, so even a small layer would wait for them."""
        nest = self._nest
        is_narrow = nest.nesting or nest.profile.instruction or weights.element_bytes < nest.profile.lane_bytes
        return weights.constant and weights.bytes > nest.target.l2_bytes // (_NARROW_SHARE if is_narrow else 2)

    def _place_copy(self, name: str, operand: Operand, contiguous: bool) -> str:
        """Where an operand is packed: once at the "root", in each "block", or "nowhere"."""
        nest, profile = self._nest, self._nest.profile
        if operand.constant:
            can_stay = contiguous and operand.bytes <= nest.target.l2_bytes
            return nest.pick(name, ("root", "nowhere") if can_stay else ("root",))
        if not operand.uses(self._tile.vector_loop):
            return nest.pick(name, ("nowhere", "block", "root"))
        unused = [loop for loop in profile.spatial if not operand.uses(loop)]
        reuse = math.prod(nest.block_extents[loop] for loop in unused)
        repeats = math.prod(profile.extents[loop] for loop in unused) / reuse
        batches = math.prod(nest.extents[loop] for loop in self._batch)
        size = math.prod(profile.region(operand, nest.extents)) * operand.element_bytes / batches
        is_converted = nest.schedule.numbered(operand.source) in nest.conversions
        most = nest.target.l2_bytes // 3 if self._reads_whole_lines(operand) else nest.target.l1_bytes
        as_it_is = contiguous and not is_converted and (size <= most or reuse * repeats <= 2 * self._tile.rows)
        default = "nowhere" if as_it_is else "block" if repeats <= 2 or reuse >= 256 else "root"
        return nest.pick(name, ("block", "root", "nowhere"), default)

    def _reads_whole_lines(self, operand: Operand) -> bool:
        """Whether each step takes several cache lines, from rows that do not crowd into a few of the cache's sets."""
        pitch = (operand.strides[self._nest.profile.reductions[-1]] or 0) * operand.element_bytes
        is_wide = self._tile.width * operand.element_bytes >= 3 * CACHE_LINE
        return is_wide and pitch % CACHE_LINE == 0 and pitch % (PAGE_BYTES // 2) != 0

    def _rows_collide(self, operand: Operand) -> bool:
        """Whether a tile's rows of a large operand lie pages apart, and enough tiles read them to repay a copy."""
        nest, tile = self._nest, self._tile
        if tile.row_loop is None or tile.vector_loop is None or tile.rows == 1:
            return False
        apart = (operand.strides[tile.row_loop] or 0) * operand.element_bytes >= PAGE_BYTES // 2
        return apart and operand.bytes > nest.target.l2_bytes and nest.extents[tile.vector_loop] >= 16 * tile.width

    def _prefetch(self, position: int, weights: Tensor, steps: Axis) -> None:
        """Weights that fill the cache come from afar: ask for the next block's, or for those a few steps on."""
        nest = self._nest
        default = "steps" if nest.nesting else "block" if self._reuses_panels() else "no"
        how = nest.pick(f"prefetch{position}", ("block", "no", "steps"), default)
        if how == "block":
            nest.group.host.prefetch(weights, nest.group.loop, 1)
        elif how == "steps":
            nest.stage.prefetch(weights, steps, _STEPS_AHEAD // (2 if nest.nesting else 1))


def _mark_tile(stage: Stage, levels: Levels, row_loop: int | None, vector_loop: int | None) -> None:
    if row_loop in levels.within:
        stage.unroll(levels.within[row_loop])
    if vector_loop in levels.within:
        stage.vectorize(levels.within[vector_loop])
