"""Nests for reductions whose vectors run along a spatial loop, as in a matrix product or a convolution."""

import math
from collections.abc import Sequence

from tilewright.devices.cpu.core import PAGE_BYTES
from tilewright.devices.cpu.rules.blocks import Levels, block_shape, block_sizes, cut, fitting_size, ordered
from tilewright.devices.cpu.rules.nest import Nest
from tilewright.devices.cpu.rules.packing import pack_operand, packed_dimension
from tilewright.devices.cpu.rules.registers import Tile
from tilewright.ir import Axis, Tensor
from tilewright.schedule import Stage
from tilewright.space.profile import Input, Operand

_STREAMS = 8
_UNROLLS = (1, 2, 4, 9, 16, 27)
_MAX_UNROLLED_UPDATES = 200


class Tiling:
    """A reduction in register tiles: blocks, rounds of the reduction, tiles, its steps, rows, vectors.

    With an `epilogue`, that stage takes the outer loops, and the reduction runs inside them.
    """

    def __init__(self, nest: Nest, tile: Tile, epilogue: tuple[Stage, Sequence[int | None]] | None) -> None:
        self._nest, self._tile, self._epilogue = nest, tile, epilogue
        profile, vector_loop = nest.profile, tile.vector_loop
        self._panels = [x for x in profile.operands if x.uses(vector_loop) and not x.uses(tile.row_loop)]
        rest = [n for n in range(profile.rank) if n != vector_loop]
        # Loops that change the panels, such as a batch, go outside those that reuse them.
        self._batch = [
            n for n in rest if n != tile.row_loop and (any(x.uses(n) for x in self._panels) or n in profile.pinned)
        ]
        self._rows = [n for n in rest if n not in self._batch]
        self._columns = [] if vector_loop is None else [vector_loop]
        self._tiles = {n: size for n, size in ((tile.row_loop, tile.rows), (vector_loop, tile.width)) if n is not None}

    def apply(self) -> None:
        nest, stage = self._nest, self._nest.stage
        depth = self._depth()
        blocks, columns_first = self._blocks(math.prod(depth.values()))
        nest.note_blocks(blocks)
        reducing = list(stage.leaf_iter_vars)[nest.profile.rank :]
        outer = [*self._batch, *(self._columns + self._rows if columns_first else self._rows + self._columns)]
        inner = [*self._batch, *self._rows, *self._columns]
        in_rounds = any(depth[n] < nest.extents[n] for n in depth)

        if self._epilogue:
            self._cut_epilogue(blocks, outer, inner, in_rounds)
            sizes = nest.block_extents if in_rounds else [self._tiles.get(n, 1) for n in range(nest.profile.rank)]
            levels = cut(stage, sizes, {n: sizes[n] for n in inner}, self._tiles)
        else:
            levels = cut(stage, nest.extents, blocks, self._tiles)
        rounds, steps = self._cut_reduction(reducing, depth)
        within = ordered(levels.within, [self._tile.row_loop, self._tile.vector_loop])
        stage.reorder(*ordered(levels.blocks, outer), *rounds, *ordered(levels.tiles, inner), *steps, *within)
        self._mark_tile(stage, levels)
        innermost = self._unroll_steps(stage, steps)
        if not self._epilogue:
            nest.share_blocks(stage, ordered(levels.blocks, outer))
        host = self._epilogue[0] if self._epilogue else stage
        assert nest.block_loop is not None
        for position, each in enumerate(nest.profile.inputs):
            self._pack(position, each, (stage, rounds[-1]) if rounds else (host, nest.block_loop), innermost)

    def _panel_bytes(self, depth: int) -> int:
        return max(sum(x.element_bytes for x in self._panels), 1) * self._tile.width * depth

    def _reuses_panels(self) -> bool:
        return any(self._nest.extents[n] > self._tiles.get(n, 1) for n in self._rows)

    def _is_streamed(self) -> bool:
        """Whether an operand that is too large for the cache has rows much longer than a tile."""
        nest, last = self._nest, self._nest.profile.reductions[-1]
        large = [x for x in self._panels if not x.constant and x.bytes > nest.target.l2_bytes]
        return any((x.strides[last] or 0) > 4 * self._tile.width for x in large) and nest.extents[last] > 32

    def _depth(self) -> dict[int, int]:
        """How much of each reduction loop one round takes: a few panels of that depth should fit in L2."""
        nest, loops = self._nest, self._nest.profile.reductions
        counts = [nest.extents[n] for n in loops]
        size = total = math.prod(counts)
        reused = self._reuses_panels()
        if self._panels and reused and not nest.profile.pinned and self._panel_bytes(total) > nest.target.l1_bytes // 2:
            options = [n for n in block_sizes(counts) if self._panel_bytes(n) >= nest.target.l1_bytes // 8]
            fitting = [n for n in options if self._panel_bytes(n) <= nest.target.l2_bytes // 3]
            size = nest.pick("depth", options, max(fitting, default=options[0]))
        elif self._is_streamed() and not reused and not nest.profile.pinned:
            # Read once, so read in its own order: a few long rows at a time, not short pieces of them all.
            size = nest.pick("depth", [*(n for n in block_sizes(counts) if 4 <= n <= 32), total], _STREAMS)
        return dict(zip(loops, block_shape(counts, size), strict=True))

    def _blocks(self, depth: int) -> tuple[dict[int, int], bool]:
        """A block's panels stay in L2 while its rows pass by."""
        nest = self._nest
        if not self._panels:
            return nest.row_blocks([*self._batch, *self._rows, *self._columns], self._tiles), False
        rows = [*self._batch, *self._rows]
        counts = [-(-nest.extents[n] // self._tiles.get(n, 1)) for n in rows]
        panels = -(-nest.extents[self._columns[0]] // self._tile.width)
        # Constants that overflow L2 leave room there for the next block's, which are prefetched.
        streamed = sum(x.bytes for x in self._panels if x.constant) > nest.target.l2_bytes // 2
        fit = nest.target.l2_bytes / (4 if streamed else 2) / self._panel_bytes(depth)
        batches = math.prod(counts[: len(self._batch)])
        per_batch = math.prod(counts[len(self._batch) :])

        # Threads divide whichever side is larger. Shared constants cost little, as no core ever writes them;
        # rows that stay with one core are still in its cache for the next layer.
        panel_bytes = sum(x.bytes for x in self._panels) * (0.75 if all(x.constant for x in self._panels) else 4)
        by_columns = panel_bytes >= self._row_bytes(1) and panels * batches >= nest.threads
        default = fitting_size([panels], fit, nest.threads if by_columns else 1, batches)
        columns = nest.pick(
            "columns", block_sizes([panels]), panels if self._columns[0] in nest.producers.whole else default
        )
        column_blocks = -(-panels // columns)

        most = per_batch if by_columns else max(per_batch * nest.target.l2_bytes / 4 / self._row_bytes(batches), 1)
        size = fitting_size(
            counts,
            min(most, per_batch) if not nest.producers.bytes else self._most_rows(counts),
            nest.threads,
            column_blocks,
        )
        size = nest.pick("block", block_sizes(counts), size)
        blocks = {n: count * self._tiles.get(n, 1) for n, count in zip(rows, block_shape(counts, size), strict=True)}
        columns_first = column_blocks > 1 and size < per_batch and nest.pick("columns_first", (False, True), by_columns)
        return blocks | {self._columns[0]: columns * self._tile.width}, columns_first

    def _row_bytes(self, batches: int) -> float:
        profile = self._nest.profile
        return max(profile.output.bytes + sum(x.bytes for x in profile.operands if x not in self._panels), 1) / batches

    def _most_rows(self, counts: Sequence[int]) -> float:
        return math.prod(counts) * self._nest.target.l2_bytes / 8 / self._nest.producers.bytes

    def _cut_epilogue(self, blocks: dict[int, int], outer: list[int], inner: list[int], in_rounds: bool) -> None:
        assert self._epilogue
        nest, (epilogue, matches) = self._nest, self._epilogue
        theirs = {n: match for n, match in enumerate(matches) if match is not None}
        units = [loop for n, loop in enumerate(epilogue.leaf_iter_vars) if n not in theirs.values()]
        extents = {theirs[n]: nest.extents[n] for n in theirs}
        tiles = {n: blocks[n] for n in self._columns} if in_rounds else self._tiles
        found = cut(epilogue, extents, {theirs[n]: blocks[n] for n in theirs}, {theirs[n]: tiles[n] for n in tiles})
        levels = Levels(
            *(
                {n: level[m] for n, m in theirs.items() if m in level}
                for level in (found.blocks, found.tiles, found.within)
            )
        )
        block_loops, tile_loops = [*units, *ordered(levels.blocks, outer)], ordered(levels.tiles, inner)
        epilogue.reorder(
            *block_loops, *tile_loops, *ordered(levels.within, [self._tile.row_loop, self._tile.vector_loop])
        )
        self._mark_tile(epilogue, levels)
        nest.share_blocks(epilogue, block_loops)
        assert nest.block_loop is not None
        nest.stage.compute_at(epilogue, nest.block_loop if in_rounds or not tile_loops else tile_loops[-1])

    def _mark_tile(self, stage: Stage, levels: Levels) -> None:
        if self._tile.row_loop in levels.within:
            stage.unroll(levels.within[self._tile.row_loop])
        if self._tile.vector_loop in levels.within:
            stage.vectorize(levels.within[self._tile.vector_loop])

    def _cut_reduction(self, loops: Sequence[Axis], depth: dict[int, int]) -> tuple[list[Axis], list[Axis]]:
        rounds: list[Axis] = []
        steps: list[Axis] = []
        in_rounds = any(size < self._nest.extents[n] for n, size in depth.items())
        for loop, (position, size) in zip(loops, depth.items(), strict=True):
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
        if not steps or self._nest.profile.pinned:
            return None
        updates = self._tile.rows * self._tile.vectors
        options = [n for n in _UNROLLS if n == 1 or n * updates <= _MAX_UNROLLED_UPDATES]
        last, operands = self._nest.profile.reductions[-1], self._nest.profile.operands
        # A window's taps overlap between rows, and uneven subscripts become constants.
        whole = steps[-1].extent.hi < 8 or any(x.strides[last] is None for x in operands)
        light = self._nest.profile.operations <= 1 and steps[-1].extent.hi % 4 == 0  # The loop itself then counts.
        budget = self._nest.pick("unroll", options, _UNROLLS[-1] if whole else 4 if light else 1)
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
        loop, width = (tile.vector_loop, tile.width) if in_lanes else (tile.row_loop, tile.rows)
        if loop is None or not (in_lanes or operand.constant or self._rows_collide(operand)):
            return
        if (dimension := packed_dimension(nest.profile, each, loop, width, nest.extents)) is None:
            return
        contiguous = all(x.strides[loop] in (0, 1) for x in each.operands)
        if operand.constant:
            place = nest.pick(
                f"pack{position}",
                ("root", "nowhere") if contiguous and operand.bytes <= nest.target.l2_bytes else ("root",),
            )
        elif not in_lanes:
            place = nest.pick(f"pack{position}", ("nowhere", "block", "root"))
        else:
            unused = [n for n in range(nest.profile.rank) if not operand.uses(n)]
            reuse = math.prod(nest.block_extents[n] for n in unused)
            repeats = math.prod(nest.profile.extents[n] for n in unused) / reuse
            size = (
                math.prod(nest.profile.region(operand, nest.extents))
                * operand.element_bytes
                / math.prod(nest.extents[n] for n in self._batch)
            )
            as_it_is = contiguous and (size <= nest.target.l1_bytes or reuse * repeats <= 2 * tile.rows)
            default = "nowhere" if as_it_is else "block" if repeats <= 2 or reuse >= 256 else "root"
            place = nest.pick(f"pack{position}", ("block", "root", "nowhere"), default)
        if place == "nowhere":
            return
        copy = pack_operand(nest.schedule, nest.stage, nest.profile, each, dimension, width)
        *loops, within = copy.leaf_iter_vars
        if contiguous and not operand.constant:  # Read the source in its own order.
            panels = next(x for x in loops if copy.origins[x] == copy.origins[within])
            loops = [*(x for x in loops if x is not panels), panels]
            copy.reorder(*loops)
        copy.vectorize(within)
        if place == "block":
            copy.compute_at(*site)
        else:
            nest.read_outside.update(x.source for x in each.operands)
            if nest.target.threads > 1 and operand.bytes > nest.target.l1_bytes and not nest.profile.in_scan:
                copy.parallel(copy.fuse(*loops[: max(len(loops) - 1, 1)]))
        if operand.constant and in_lanes and steps is not None and operand.bytes > nest.target.l2_bytes // 2:
            self._prefetch(position, copy.tensor, steps)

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
        how = nest.pick(f"prefetch{position}", ("block", "no", "steps"), "block" if self._reuses_panels() else "no")
        if how == "block" and nest.block_loop is not None:
            (self._epilogue[0] if self._epilogue else nest.stage).prefetch(weights, nest.block_loop, 1)
        elif how == "steps":
            nest.stage.prefetch(weights, steps, 16)
