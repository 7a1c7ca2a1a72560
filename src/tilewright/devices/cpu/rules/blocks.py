"""Cuts loops into blocks, which threads share out and caches hold, and blocks into tiles."""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tilewright.ir import Axis
from tilewright.schedule import Stage
from tilewright.space import ceil_div

PARALLEL_WORK = 100_000  # Scalar operations below which waking other threads does not pay.
WHOLE = 0  # As a tile: all of a block, however long.
MAX_MEMBERS = 32  # Stages inside one loop over blocks.


def block_sizes(counts: Sequence[int]) -> list[int]:
    """Sizes of block on offer for loops with these extents: some inner loops whole, and an even part of the next."""
    sizes, inner = {1}, 1
    for count in reversed(counts):
        divisions = [odd * 2**power for power in range(count.bit_length()) for odd in (1, 3)]
        sizes.update(inner * ceil_div(count, parts) for parts in divisions if parts <= count)
        inner *= max(count, 1)
    return sorted(sizes)


def block_shape(counts: Sequence[int], size: int) -> list[int]:
    """The extent of each loop within a block of that size."""
    shape = []
    for count in reversed(counts):
        shape.append(max(min(count, size), 1))
        size //= max(count, 1)
    return shape[::-1]


def block_extents(loops: Sequence[int], shape: Sequence[int], tiles: Mapping[int, int]) -> dict[int, int]:
    """In elements, for a block whose `shape` counts tiles."""
    return {loop: count * tiles.get(loop, 1) for loop, count in zip(loops, shape, strict=True)}


def block_count(counts: Sequence[int], size: int) -> int:
    return math.prod(ceil_div(count, part) for count, part in zip(counts, block_shape(counts, size), strict=True))


def fitting_size(counts: Sequence[int], most: float, threads: int, others: int = 1, least: int = 1) -> int:
    """The largest block of at most `most` that keeps every thread busy, when multiplied by `others` blocks.

    Up to twice the `least` is allowed in any case.
    """
    sizes = [size for size in block_sizes(counts) if size >= least] or [math.prod(counts)]
    total = max(math.prod(counts) * others, 1)

    def busy(size: int) -> float:
        rounds = ceil_div(block_count(counts, size) * others, threads)
        longest = min(rounds * size, ceil_div(total, threads) + size)
        return total / max(longest * threads, 1) if threads > 1 else 1.0

    fitting = [size for size in sizes if size <= max(most, 2 * least)] or sizes[:1]
    good = min(0.96, max(map(busy, fitting)))
    return max(size for size in fitting if busy(size) >= good)


@dataclass
class Levels:
    """A stage's loops after cutting, by the position of the loop that each came from."""

    blocks: dict[int, Axis] = field(default_factory=dict)
    tiles: dict[int, Axis] = field(default_factory=dict)  # Over the tiles of a block.
    within: dict[int, Axis] = field(default_factory=dict)  # Over the elements of a tile.


def cut(
    stage: Stage,
    extents: Sequence[int] | Mapping[int, int],
    blocks: Mapping[int, int],
    tiles: Mapping[int, int],
    growing: Container[int] = (),
) -> Levels:
    """Split the loops in `blocks` to those extents, and those in `tiles` further. No loop of one step is added.

    An open loop may be longer than `extents` says. If it is among the `growing`, it then has more blocks, and else a
    longer one. Its tiles keep their size in either case.
    """
    levels, loops = Levels(), list(stage.leaf_iter_vars)
    for position, block in blocks.items():
        loop, tile = loops[position], tiles.get(position, 1)
        if block == 1:
            levels.blocks[position] = loop
            continue
        if block < extents[position] or position in growing:
            levels.blocks[position], loop = stage.split(loop, block)
        if tile == WHOLE or (tile >= min(block, extents[position]) and loop.extent.hi < math.inf):
            levels.within[position] = loop
        elif tile == 1:
            levels.tiles[position] = loop
        else:
            levels.tiles[position], levels.within[position] = stage.split(loop, tile)
    return levels


def in_order(level: Mapping[int, Axis], order: Iterable[int]) -> dict[int, Axis]:
    return {position: level[position] for position in order if position in level}


def ordered(level: Mapping[int, Axis], order: Iterable[int | None]) -> list[Axis]:
    return [level[position] for position in order if position is not None and position in level]
