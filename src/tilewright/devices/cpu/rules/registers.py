"""Chooses the register tile of a reduction, by a count of cycles for each way to fill the vectors."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tilewright.devices.cpu.core import CACHE_LINE, CORE, PAGE_BYTES
from tilewright.devices.cpu.rules.packing import packed_dimension
from tilewright.machine import Target
from tilewright.space import Choices, Input, Operand, Profile, ceil_div
from tilewright.space.choices import PACKING

_BORDER_COST = 0.5  # How much longer a tile takes that padding cuts through.
_STREAM_COST = 0.1  # For each further row that lies pages away. Near rows share cache lines, and often loads.
_LATENCY_MARGIN = 1.15  # With only just enough accumulators, any delay stalls the core.
_WORTHWHILE = 3  # The search is spared the loops whose best tile takes this many times as long as the best of all.
_MOST_VECTORS = 8
_FOLLOWED_ROWS = 10
_MOST_OPEN_ROWS = 8  # Each needs a test in the tail, and often a register for its address.
_MOST_OPEN_VECTORS = 4  # Each needs a mask in the tail.
_NO_LOOP = -1


@dataclass(frozen=True)
class Tile:
    """`rows` of one loop by `vectors` along another, which may be a reduction loop."""

    vector_loop: int | None
    row_loop: int | None
    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


class TileChooser:
    def __init__(self, profile: Profile, extents: Sequence[int], target: Target, threads: int) -> None:
        self._profile, self._extents, self._target, self._threads = profile, extents, target, threads
        self._registers = target.vector_registers - (1 if profile.operations <= 1 and not profile.tested else 4)
        offered = self._of_instruction() or [tile for loops in self._loop_pairs() for tile in self._tiles(*loops)]
        cycles = {tile: self._cycles(tile) for tile in offered}
        ranked = sorted(cycles, key=cycles.__getitem__)
        limit = _WORTHWHILE * cycles[ranked[0]]
        good_pairs = {(tile.vector_loop, tile.row_loop) for tile in ranked if cycles[tile] <= limit}
        self._ranked = [tile for tile in ranked if (tile.vector_loop, tile.row_loop) in good_pairs]
        self._weights = [each for each in profile.inputs if each.direct.constant] if profile.open else []
        self._by_panels: dict[object, list[Tile]] = {}
        for tile in ranked if self._weights else ():
            self._by_panels.setdefault(self._panels(tile), []).append(tile)

    def _panels(self, tile: Tile) -> tuple[tuple[int | None, int], ...]:
        """The dimension and the width of the panels that each constant would be packed in."""
        panels = []
        for each in self._weights:
            in_lanes = each.direct.uses(tile.vector_loop)
            loop, width = (tile.vector_loop, tile.width) if in_lanes else (tile.row_loop, tile.rows)
            is_tiled = loop in self._profile.spatial and tile.vector_loop not in self._profile.reductions
            dimension = packed_dimension(self._profile, each, loop or 0, width, self._extents) if is_tiled else None
            panels.append((dimension, 0 if dimension is None else width))
        return tuple(panels)

    def choose(self, choices: Choices) -> Tile:
        """Each decision defaults to the best tile that the ones before it leave."""
        tiles = self._ranked
        if self._weights:  # The schedules for all sizes share the panels, so those are settled first.
            panels = choices.pick(f"{PACKING}{self._weights[0].direct.source}", list(self._by_panels))
            tiles = self._by_panels.get(panels, tiles)
        for field in ("vector_loop", "row_loop", "vectors", "rows"):
            values = [_NO_LOOP if getattr(tile, field) is None else getattr(tile, field) for tile in tiles]
            value = choices.pick(f"{self._profile.number}.{field}", sorted(set(values)), values[0])
            tiles = [tile for tile, its in zip(tiles, values, strict=True) if its == value] or tiles
        return tiles[0]

    def _of_instruction(self) -> list[Tile]:
        """The one tile that an instruction for rows and columns leaves, if there is such."""
        profile, instruction = self._profile, self._profile.instruction
        if instruction is None or instruction.is_lanewise:
            return []
        *row, column = profile.instruction_loops
        *rows, lanes = instruction.formula.output().shape
        down, across = instruction.copies
        return [Tile(column, row[0] if row else None, rows[0] * down if row else 1, across, lanes)]

    def _loop_pairs(self) -> Iterator[tuple[int | None, int | None]]:
        """The loops that vectors and rows may run along, innermost first."""
        profile = self._profile
        long = [loop for loop in reversed(range(len(self._extents))) if self._extents[loop] > 1]
        spatial = [loop for loop in long if loop in profile.spatial and loop not in profile.pinned]
        for vector_loop in (*spatial, *filter(self._can_sum_in_lanes, long), None):
            for row_loop in [loop for loop in spatial if loop != vector_loop] or (None,):
                yield vector_loop, row_loop

    def _can_sum_in_lanes(self, loop: int) -> bool:
        profile = self._profile
        if loop in profile.spatial or not profile.reorderable:
            return False
        movable = loop not in profile.pinned or loop == profile.reductions[-1]
        return movable and any(read.strides[loop] == 1 for read in profile.operands)

    def _extent(self, loop: int | None) -> int:
        return 1 if loop is None else self._extents[loop]

    def _tiles(self, vector_loop: int | None, row_loop: int | None) -> list[Tile]:
        lanes = 1 if vector_loop is None else self._profile.lanes(self._target.vector_bytes)
        most_vectors = min(ceil_div(self._extent(vector_loop), lanes), _MOST_VECTORS)
        most_vectors = min(most_vectors, _MOST_OPEN_VECTORS) if vector_loop in self._profile.open else most_vectors
        shares_loads = any(read.uses(vector_loop) and not read.uses(row_loop) for read in self._profile.operands)
        most_rows = min(self._extent(row_loop), self._target.vector_registers // 2 if shares_loads else 4)
        most_rows = min(most_rows, _MOST_OPEN_ROWS) if row_loop in self._profile.open else most_rows
        return [
            Tile(vector_loop, row_loop, rows, vectors, lanes)
            for vectors in range(1, most_vectors + 1)
            for rows in range(1, most_rows + 1)
            if (rows * vectors + (vectors if rows > 1 else 0)) * self._profile.accumulators <= self._registers
        ]

    def _cycles(self, tile: Tile) -> float:
        """For the whole stage, with its tails, borders, copies and idle threads."""
        profile, extents = self._profile, self._extents
        sizes = {tile.row_loop: tile.rows, tile.vector_loop: tile.width}
        repeats = math.prod(extents[loop] for loop in profile.spatial if loop not in sizes)
        steps = math.prod(extents[loop] for loop in profile.reductions if loop not in sizes)
        columns = self._pieces(tile.vector_loop, tile.vectors, tile.lanes)
        packed = [each for each in profile.inputs if self._gains_by_packing(each, tile)]
        total = 0.0
        for rows, row_count in self._pieces(tile.row_loop, tile.rows):
            shapes = [(replace(tile, rows=rows, vectors=vectors), count) for vectors, count in columns]
            loops = sum(count * steps * self._step(shape, packed) for shape, count in shapes)
            if tile.vector_loop in profile.reductions:  # Its columns follow one another in the same accumulators.
                ends: float = self._ends(replace(tile, rows=rows))
            else:
                ends = sum(count * self._ends(shape) for shape, count in shapes)
            total += repeats * row_count * (loops + ends)
        for loop in profile.tested & sizes.keys():  # Its first and last tiles test each read.
            total *= 1 + _BORDER_COST * min(2 * sizes[loop] / extents[loop], 1)
        total *= 1 + _STREAM_COST * ((tile.rows - 1) * self._streams(tile) + self._unfollowed_rows(tile))
        copied = sum(math.prod(profile.region(each.direct, extents)) for each in packed if not each.direct.constant)
        tiles = math.prod(ceil_div(extents[loop], sizes.get(loop, 1)) for loop in profile.spatial)
        imbalance = 1 if profile.open else self._threads * ceil_div(tiles, self._threads) / tiles
        return (total + copied * CORE.gather_cycles) * imbalance

    def _streams(self, tile: Tile) -> int:
        """The operands of which each row takes vectors of its own from pages away, when it has no need to."""
        profile, rows, lanes = self._profile, tile.row_loop, tile.vector_loop
        if rows is None or lanes is None or lanes in profile.reductions:
            return 0
        shares = not all(read.uses(rows) for read in profile.operands)
        if shares and all(loop <= rows or loop == lanes for loop in profile.long(profile.spatial)):
            return 0
        own = (read for read in profile.operands if read.uses(lanes) and not read.constant)
        return sum(abs(read.strides[rows] or 0) * read.element_bytes >= PAGE_BYTES for read in own)

    def _unfollowed_rows(self, tile: Tile) -> int:
        """Those too many for the prefetcher, if each is a long run from outside L1 that little work hides."""
        rows, lanes = tile.row_loop, tile.vector_loop
        if rows is None or tile.vectors > 1:
            return 0
        own = (read for read in self._profile.operands if not read.constant and not read.uses(lanes))
        far = any(
            abs(x.strides[rows] or 0) * x.element_bytes >= PAGE_BYTES and x.bytes > self._target.l1_bytes for x in own
        )
        return max(tile.rows - _FOLLOWED_ROWS, 0) * far

    def _pieces(self, loop: int | None, size: int, unit: int = 1) -> list[tuple[int, float]]:
        """(size, count) of the whole tiles and of the tail. An open loop's tail is taken to be half a tile."""
        extent = ceil_div(self._extent(loop), unit)
        rest = min((size + 1) // 2, extent) if loop in self._profile.open else extent % size
        return [piece for piece in ((size, (extent - rest) / size), (rest, 1)) if all(piece)]

    def _gains_by_packing(self, each: Input, tile: Tile) -> bool:
        loop = tile.vector_loop
        if loop is None or loop >= self._profile.rank or all(read.strides[loop] in (0, 1) for read in each.operands):
            return False
        return packed_dimension(self._profile, each, loop, tile.width, self._extents) is not None

    def _ends(self, tile: Tile) -> int:
        """The cycles to enter and leave two reduction loops, and to fold and store the results."""
        loop = tile.vector_loop
        if loop in self._profile.reductions:
            row = CORE.fold_latency + tile.vectors
        elif loop is None or self._profile.output.strides[loop] == 1:
            row = tile.vectors
        else:
            row = tile.width * CORE.scatter_latency
        return 2 * CORE.loop_cycles + tile.rows * row

    def _step(self, tile: Tile, packed: Sequence[Input]) -> float:
        """The cycles for one step of the reduction."""
        slots, vectors_from_l2, widening = 0.0, 0.0, 0.0
        for each in self._profile.inputs:
            widening += each.widening * (tile.vectors if each.direct.uses(tile.vector_loop) else tile.rows)
            is_packed = each in packed
            for read in [each.direct] if is_packed else each.operands:
                stride = 0 if tile.vector_loop is None else read.strides[tile.vector_loop]
                stride = 1 if is_packed else stride
                count: float = (tile.rows if read.uses(tile.row_loop) else 1) * (tile.vectors if stride != 0 else 1)
                count *= read.share
                slots += count * CORE.load_slots(stride, tile.lanes)
                if stride != 0 and read.bytes > self._target.l1_bytes // 2:
                    vectors_from_l2 += count * (1 if is_packed else self._lines_wasted(tile, read))
        operations = tile.rows * tile.vectors * self._profile.operations + widening
        fetched = vectors_from_l2 * self._target.vector_bytes
        return CORE.choosing.cycles(CORE.bounds(operations, slots, CORE.latency * _LATENCY_MARGIN, fetched=fetched))

    def _lines_wasted(self, tile: Tile, operand: Operand) -> float:
        """A tile narrower than a cache line fetches all of the line in each of its rows."""
        apart = tile.row_loop is not None and (operand.strides[tile.row_loop] or 0) > tile.width
        return max(CACHE_LINE / (tile.width * operand.element_bytes), 1) if apart and tile.lanes > 1 else 1
