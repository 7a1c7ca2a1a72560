"""Chooses the register tile of a reduction, by a count of cycles for each way to fill the vectors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilewright.devices.cpu.cost.cycles import BYTES_PER_CYCLE, GATHER_CYCLES, LATENCY, PORTS, load_slots
from tilewright.devices.cpu.passes.prefetch import CACHE_LINE
from tilewright.devices.cpu.rules.packing import packed_dimension
from tilewright.machine import Target
from tilewright.space.choices import Choices
from tilewright.space.profile import Input, Operand, Profile

_TILE_OVERHEAD = 12  # Cycles to enter and leave the reduction loops.
_FOLD_CYCLES = 8  # To fold one vector's lanes.
_BORDER_COST = 0.5  # How much longer a tile takes that padding cuts through.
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
        self._lanes = max(target.vector_bytes // profile.lane_bytes, 1)
        self._registers = target.vector_registers - (1 if profile.operations <= 1 and not profile.tested else 4)
        spatial = [n for n in range(profile.rank) if extents[n] > 1 and n not in profile.pinned][::-1]
        movable = [n for n in profile.reductions if n not in profile.pinned or n == profile.reductions[-1]]
        reducing = [n for n in movable if extents[n] > 1 and profile.reorderable][::-1]
        contiguous = [n for n in reducing if any(x.strides[n] == 1 for x in profile.operands)]
        self._costs = {
            tile: self._cycles(tile)
            for vector_loop in (*spatial, *contiguous, None)
            for row_loop in tuple(n for n in spatial if n != vector_loop) or (None,)
            for tile in self._tiles(vector_loop, row_loop)
        }
        self._ranked = sorted(self._costs, key=self._costs.__getitem__)
        # The search is spared the loops that no tile makes good.
        worthwhile = 3 * self._costs[self._ranked[0]]
        pairs = {(tile.vector_loop, tile.row_loop) for tile in self._ranked if self._costs[tile] <= worthwhile}
        self._ranked = [tile for tile in self._ranked if (tile.vector_loop, tile.row_loop) in pairs]

    def choose(self, choices: Choices) -> Tile:
        """Each decision defaults to the best tile that the ones before it leave."""
        tiles = self._ranked
        for field in ("vector_loop", "row_loop", "vectors", "rows"):
            values = [_NO_LOOP if getattr(tile, field) is None else getattr(tile, field) for tile in tiles]
            value = choices.pick(f"{self._profile.number}.{field}", sorted(set(values)), values[0])
            tiles = [tile for tile, its in zip(tiles, values, strict=True) if its == value] or tiles
        return tiles[0]

    def _tiles(self, vector_loop: int | None, row_loop: int | None) -> list[Tile]:
        lanes = 1 if vector_loop is None else self._lanes
        most_vectors = 1 if vector_loop is None else min(-(-self._extents[vector_loop] // lanes), 8)
        shares_loads = any(x.uses(vector_loop) and not x.uses(row_loop) for x in self._profile.operands)
        most_rows = (
            1
            if row_loop is None
            else min(self._extents[row_loop], self._target.vector_registers // 2 if shares_loads else 4)
        )
        return [
            Tile(vector_loop, row_loop, rows, vectors, lanes)
            for vectors in range(1, most_vectors + 1)
            for rows in range(1, most_rows + 1)
            if rows * vectors + (vectors if rows > 1 else 0) <= self._registers
        ]

    def _cycles(self, tile: Tile) -> float:
        profile, extents, vector_loop = self._profile, self._extents, tile.vector_loop
        others = [n for n in range(len(extents)) if n not in (vector_loop, tile.row_loop)]
        repeats = math.prod(extents[n] for n in others if n < profile.rank)
        steps = math.prod(extents[n] for n in others if n >= profile.rank)
        vector_count = 1 if vector_loop is None else -(-extents[vector_loop] // tile.lanes)
        columns = _pieces(vector_count, tile.vectors)
        packed = [each for each in profile.inputs if self._gains_by_packing(each, tile)]
        total = 0.0
        for rows, row_count in _pieces(1 if tile.row_loop is None else extents[tile.row_loop], tile.rows):
            loops = [count * steps * self._step(replace(tile, rows=rows, vectors=n), packed) for n, count in columns]
            if vector_loop is not None and vector_loop >= profile.rank:
                ends = _TILE_OVERHEAD + rows * (_FOLD_CYCLES + tile.vectors)
            else:
                store = 1 if vector_loop is None or profile.output.strides[vector_loop] == 1 else 2 * tile.lanes
                ends = sum(count * (_TILE_OVERHEAD + rows * n * store) for n, count in columns)
            total += repeats * row_count * (sum(loops) + ends)
        copies = sum(math.prod(profile.region(x.direct, extents)) for x in packed if not x.direct.constant)
        sizes = {tile.row_loop: tile.rows, vector_loop: tile.width}
        tiles = math.prod(-(-extents[n] // sizes.get(n, 1)) for n in range(profile.rank))
        for loop in profile.tested & sizes.keys():  # Its first and last tiles test each read.
            total *= 1 + _BORDER_COST * min(2 * sizes[loop] / extents[loop], 1)
        return (total + copies * GATHER_CYCLES) * (self._threads * -(-tiles // self._threads) / tiles)

    def _gains_by_packing(self, each: Input, tile: Tile) -> bool:
        loop = tile.vector_loop
        if loop is None or loop >= self._profile.rank or all(x.strides[loop] in (0, 1) for x in each.operands):
            return False
        return packed_dimension(self._profile, each, loop, tile.width, self._extents) is not None

    def _step(self, tile: Tile, packed: Sequence[Input]) -> float:
        slots = vectors = 0.0
        for each in self._profile.inputs:
            for operand in [each.direct] if each in packed else each.operands:
                stride = 0 if tile.vector_loop is None else 1 if each in packed else operand.strides[tile.vector_loop]
                count = (tile.rows if operand.uses(tile.row_loop) else 1) * (tile.vectors if stride != 0 else 1)
                slots += count * load_slots(stride, tile.lanes)
                if stride != 0 and operand.bytes > self._target.l1_bytes // 2:
                    vectors += count * (self._lines_wasted(tile, operand) if each not in packed else 1)
        operations = tile.rows * tile.vectors * self._profile.operations
        from_l2 = vectors * self._target.vector_bytes / BYTES_PER_CYCLE[0]
        # The last terms prefer less traffic among tiles that are bound by arithmetic.
        return max(operations / PORTS, slots / PORTS, from_l2, LATENCY * 1.15) + 0.2 + 0.03 * slots + 0.1 * from_l2

    def _lines_wasted(self, tile: Tile, operand: Operand) -> float:
        """A tile narrower than a cache line fetches all of the line in each of its rows."""
        apart = tile.row_loop is not None and (operand.strides[tile.row_loop] or 0) > tile.width
        return max(CACHE_LINE / (tile.width * operand.element_bytes), 1) if apart and tile.lanes > 1 else 1


def _pieces(extent: int, size: int) -> list[tuple[int, int]]:
    """(size, count) of the whole tiles and of the tail."""
    return [piece for piece in ((size, extent // size), (extent % size, 1)) if all(piece)]
