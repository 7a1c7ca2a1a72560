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
    allocates = any(isinstance(stmt, Allocate) for stmt in block)
    dying: dict[int, list[Buffer]] = defaultdict(list)
    last_use: dict[Buffer, int] = {}
    for position, stmt in reversed(list(enumerate(block)) if allocates else []):
        for buffer in accessed((stmt,)):
            last_use.setdefault(buffer, position)
        if isinstance(stmt, Allocate):  # Unrolling can allocate one buffer several times in a block.
            dying[last_use.pop(stmt.buffer, position)].append(stmt.buffer)
    return dying
