"""Chooses the register tile of a reduction, by a count of cycles for each way to fill the vectors."""

from collections.abc import Iterator, Sequence

from tilewright.devices.cpu.rules.packing import packed_dimension
from tilewright.devices.cpu.rules.tile_cost import Tile, TileCost
from tilewright.machine import Target
from tilewright.space import Choices, Profile, ceil_div
from tilewright.space.choices import PACKING

_WORTHWHILE = 3  # The search is spared the loops whose best tile takes this many times as long as the best of all.
_MOST_VECTORS = 8
_MOST_OPEN_ROWS = 8  # Each needs a test in the tail, and often a register for its address.
_MOST_OPEN_VECTORS = 4  # Each needs a mask in the tail.
_NO_LOOP = -1


class TileChooser:
    def __init__(self, profile: Profile, extents: Sequence[int], target: Target, threads: int) -> None:
        self._profile, self._extents, self._target = profile, extents, target
        self._cost = TileCost(profile, extents, target, threads)
        offered = self._of_instruction() or [tile for loops in self._loop_pairs() for tile in self._tiles(*loops)]
        cycles = {tile: self._cost.cycles(tile) for tile in offered}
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

    def _tiles(self, vector_loop: int | None, row_loop: int | None) -> list[Tile]:
        lanes = 1 if vector_loop is None else self._profile.lanes(self._target.vector_bytes)
        most_vectors = min(ceil_div(self._cost.extent(vector_loop), lanes), _MOST_VECTORS)
        most_vectors = min(most_vectors, _MOST_OPEN_VECTORS) if vector_loop in self._profile.open else most_vectors
        shares_loads = any(read.uses(vector_loop) and not read.uses(row_loop) for read in self._profile.operands)
        most_rows = min(self._cost.extent(row_loop), self._target.vector_registers // 2 if shares_loads else 4)
        most_rows = min(most_rows, _MOST_OPEN_ROWS) if row_loop in self._profile.open else most_rows
        return [
            Tile(vector_loop, row_loop, rows, vectors, lanes)
            for vectors in range(1, most_vectors + 1)
            for rows in range(1, most_rows + 1)
            if (rows * vectors + (vectors if rows > 1 else 0)) * self._profile.accumulators <= self._cost.registers
        ]
