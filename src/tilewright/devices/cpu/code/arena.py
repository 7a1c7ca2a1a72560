"""Lays temporary buffers out in one block of memory, reusing the space of those that are dead."""

import bisect
from collections import defaultdict

from tilewright.lower.loops import Allocate, Block, Buffer, accessed

ALIGNMENT = 64


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class Arena:
    """First fit. `size` is the most that was ever in use."""

    def __init__(self) -> None:
        self.size = 0
        self._taken: list[tuple[int, int]] = []

    def take(self, size: int) -> int:
        size, offset = aligned(max(size, 1)), 0
        for start, end in self._taken:
            if start - offset >= size:
                break
            offset = end
        bisect.insort(self._taken, (offset, offset + size))
        self.size = max(self.size, offset + size)
        return offset

    def release(self, offset: int) -> None:
        del self._taken[bisect.bisect_left(self._taken, (offset, 0))]


def deaths(block: Block) -> dict[int, list[Buffer]]:
    """For each position in `block`, the buffers allocated in it that no later statement uses."""
    allocated = {stmt.buffer for stmt in block if isinstance(stmt, Allocate)}
    dying: dict[int, list[Buffer]] = defaultdict(list)
    live: set[Buffer] = set()
    for position in reversed(range(len(block)) if allocated else ()):
        stmt = block[position]
        for buffer in [stmt.buffer] if isinstance(stmt, Allocate) else accessed((stmt,)):
            if buffer in allocated and buffer not in live:
                live.add(buffer)
                dying[position].append(buffer)
        if isinstance(stmt, Allocate):
            live.remove(stmt.buffer)  # Unrolling can allocate one buffer several times in a block.
    return dying
