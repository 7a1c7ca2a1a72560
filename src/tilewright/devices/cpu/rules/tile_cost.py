"""A register tile of a reduction, and the cycles that the whole reduction takes with it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tilewright.devices.cpu.code.transposing import SIDE
from tilewright.devices.cpu.core import CACHE_LINE, CORE, PAGE_BYTES, is_shuffled
from tilewright.devices.cpu.rules.packing import packed_dimension
from tilewright.machine import Target
from tilewright.space import Input, Operand, Profile, ceil_div

_BORDER_COST = 0.5  # How much longer a tile takes that padding cuts through.
_STREAM_COST = 0.1  # For each further row that lies pages away. Near rows share cache lines, and often loads.
_RAGGED_COST = 0.03  # For a short last panel, which has code of its own and leaves threads unevenly busy.
_LATENCY_MARGIN = 1.15  # With only just enough accumulators, any delay stalls the core.
_RAMP_BYTES = 256  # A run from afar takes as long as if it were this much longer.
_FOLLOWED_ROWS = 10
STORING = 8  # What it costs to store a vector of a widened panel and fetch it again, in operations.
SHORT_LOOP = 8
UNROLLS = (1, 2, 4, 7, 9, 16, 27)
_MAX_UNROLLED_UPDATES = 200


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


def most_unrolled(tile: Tile) -> int:
    """Steps of the reduction."""
    return max(count for count in UNROLLS if count == 1 or count * tile.rows * tile.vectors <= _MAX_UNROLLED_UPDATES)


class TileCost:
    def __init__(self, profile: Profile, extents: Sequence[int], target: Target, threads: int) -> None:
        self._profile, self._extents, self._target, self._threads = profile, extents, target, threads
        self.registers = target.vector_registers - (1 if profile.operations <= 1 and not profile.tested else 4)

    def extent(self, loop: int | None) -> int:
        return 1 if loop is None else self._extents[loop]

    def cycles(self, tile: Tile) -> float:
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
                ends = self._ends(replace(tile, rows=rows))
            else:
                ends = sum(count * self._ends(shape) for shape, count in shapes)
            total += repeats * row_count * (loops + ends)
        for loop in profile.tested & sizes.keys():  # Its first and last tiles test each read.
            total *= 1 + _BORDER_COST * min(2 * sizes[loop] / extents[loop], 1)
        total *= 1 + _STREAM_COST * ((tile.rows - 1) * self._streams(tile) + self._unfollowed_rows(tile))
        total *= 1 + _RAGGED_COST * (len(columns) > 1 and tile.vector_loop not in profile.open)
        total += self._first_fetch(tile, packed) + sum(self._copying(each, tile) for each in packed)
        tiles = math.prod(ceil_div(extents[loop], sizes.get(loop, 1)) for loop in profile.spatial)
        imbalance = 1 if profile.open else self._threads * ceil_div(tiles, self._threads) / tiles
        return total * imbalance

    def _copying(self, each: Input, tile: Tile) -> float:
        """Threads that share a panel each make their own."""
        profile, source = self._profile, each.operands[0]
        own = [loop for loop in profile.spatial if each.direct.uses(loop)]
        panels = math.prod(ceil_div(self._extents[x], tile.width if x == tile.vector_loop else 1) for x in own)
        in_squares = any(source.strides[loop] == 1 and extent >= SIDE for loop, extent in enumerate(self._extents))
        in_squares = in_squares and source.element_bytes == 4 and tile.vector_loop not in profile.open
        cycles = CORE.turn_cycles if in_squares else CORE.gather_cycles
        elements = 0 if each.direct.constant else math.prod(profile.region(each.direct, self._extents))
        return cycles * elements * max(self._threads / panels, 1)

    def _first_fetch(self, tile: Tile, packed: Sequence[Input]) -> float:
        """How long the first tile to use each panel of large weights waits for them. A tall one hides more of that."""
        far = [read for read in self._profile.operands if read.constant and read.bytes > self._target.l2_bytes // 2]
        far = [read for read in far if read.uses(tile.vector_loop) and not read.uses(tile.row_loop)]
        if not far or self._target.vector_bytes < CACHE_LINE:
            return 0
        step_bytes = tile.width * sum(read.step_bytes for read in far)
        steps = (
            sum(math.prod(self._profile.region(read, self._extents)) * read.element_bytes for read in far) / step_bytes
        )
        return steps * max(step_bytes / CORE.far_bytes_per_cycle - self._step(tile, packed), 0)

    def _distinct_rows(self, tile: Tile, read: Operand, vectors: int) -> float:
        """For each step. Unrolled taps of a window share what they read, if there are registers to keep it in."""
        if tile.row_loop is None or not read.uses(tile.row_loop):
            return 1
        step, unrolled = read.strides[tile.row_loop], 1
        for loop in reversed(self._profile.reductions):
            taps, tap, inner = self._extents[loop], read.strides[loop], unrolled
            unrolled *= taps
            if not step or loop == tile.vector_loop or taps >= SHORT_LOOP or unrolled > most_unrolled(tile):
                break
            if tap and step % tap == 0 and 0 < (stride := step // tap) < taps:
                kept = (tile.rows - 1) * vectors * min(stride, taps - stride) * inner
                is_kept = (tile.rows + taps) * tile.vectors + kept <= self.registers
                return (stride * (tile.rows - 1) + taps) / taps if is_kept else tile.rows
        return tile.rows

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
        extent = ceil_div(self.extent(loop), unit)
        rest = min((size + 1) // 2, extent) if loop in self._profile.open else extent % size
        return [piece for piece in ((size, (extent - rest) / size), (rest, 1)) if all(piece)]

    def _gains_by_packing(self, each: Input, tile: Tile) -> bool:
        loop = tile.vector_loop
        if loop is None or loop >= self._profile.rank or all(read.strides[loop] in (0, 1) for read in each.operands):
            return False
        return packed_dimension(self._profile, each, loop, tile.width, self._extents) is not None

    def _ends(self, tile: Tile) -> float:
        """The cycles to enter and leave two reduction loops, and to fold and store the results."""
        loop = tile.vector_loop
        if loop in self._profile.reductions:
            row: float = CORE.fold_latency + tile.vectors
        elif loop is None or self._profile.output.strides[loop] == 1:
            row = tile.vectors
        else:
            row = tile.width * CORE.scatter_latency
        return 2 * CORE.loop_cycles + tile.rows * row

    def _step(self, tile: Tile, packed: Sequence[Input]) -> float:
        """The cycles for one step of the reduction."""
        slots, vectors_from_l2, widening = 0.0, 0.0, 0.0
        for each in self._profile.inputs:
            widening += each.widening and self._widening(tile, each)
            is_packed = each in packed
            for read in [each.direct] if is_packed else each.operands:
                stride = 0 if tile.vector_loop is None else read.strides[tile.vector_loop]
                stride = 1 if is_packed else stride
                vectors = tile.vectors if stride != 0 else 1
                count = self._distinct_rows(tile, read, vectors) * vectors * read.share
                turned = 0 if is_packed else self._turned_share(tile, read)
                slots += count * (turned * CORE.turn_slots + (1 - turned) * CORE.load_slots(stride, tile.lanes))
                widening += count * turned * CORE.turn_slots
                if stride != 0 and read.bytes > self._target.l1_bytes // 2:
                    vectors_from_l2 += count * (1 if is_packed else self._lines_wasted(tile, read))
        operations = tile.rows * tile.vectors * self._profile.operations + widening
        latency = CORE.latency * _LATENCY_MARGIN
        return CORE.step_cycles(self._target.vector_bytes, operations, slots, latency, vectors_from_l2)

    def _turned_share(self, tile: Tile, read: Operand) -> float:
        """Of an operand's vectors, those that unrolled steps transpose in squares, as only whole ones can be."""
        profile, loop, last = self._profile, tile.vector_loop, self._profile.reductions[-1]
        if loop is None or loop >= profile.rank or loop in profile.open or profile.tested or profile.operations > 1:
            return 0
        is_shared = tile.rows > 1 and not read.uses(tile.row_loop)  # Else lanes along the sum do better.
        if not is_shared or is_shuffled(read.strides[loop]) or read.strides[last] != 1 or read.element_bytes != 4:
            return 0
        is_unrolled = self._extents[last] % SIDE == 0 and last not in profile.open and not profile.instruction
        return is_unrolled * (self._extents[loop] // tile.lanes) / ceil_div(self._extents[loop], tile.lanes)

    def _widening(self, tile: Tile, each: Input) -> float:
        """The operations in one step: in registers, or this step's part of a panel that all the rows share."""
        if not each.direct.uses(tile.vector_loop):
            return each.widening * tile.rows
        reuse = math.prod(self._extents[loop] for loop in self._profile.spatial if not each.direct.uses(loop))
        return tile.vectors * min(each.widening, (each.widening + STORING) * tile.rows / reuse)

    def _lines_wasted(self, tile: Tile, operand: Operand) -> float:
        """A tile narrower than a cache line fetches all of the line in each of its rows."""
        apart = tile.row_loop is not None and (operand.strides[tile.row_loop] or 0) > tile.width
        moves_on = any(0 < (operand.strides[loop] or 0) < tile.lanes for loop in self._profile.reductions)
        fetched = CACHE_LINE if moves_on else max(CACHE_LINE, 2 * self._target.vector_bytes)  # Lines come in pairs.
        run = tile.width * operand.element_bytes
        jumps = (operand.strides[self._profile.reductions[-1]] or 0) * operand.element_bytes >= PAGE_BYTES
        if jumps and operand.uses(tile.row_loop) and operand.bytes > self._target.l2_bytes:
            return 1 + _RAMP_BYTES / run
        return max(fetched / run, 1) if apart and tile.lanes > 1 else 1
