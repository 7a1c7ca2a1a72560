"""Lays temporary buffers out in one block of memory, reusing the space of those that are dead."""

import bisect
from dataclasses import dataclass
from functools import reduce

from tilewright.ir import ZERO, Expr, index, typical

ALIGNMENT = 64


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


@dataclass(eq=False)
class Slot:
    """Memory that buffers of open sizes use in turn. In each call it is as large as the largest of them."""

    sizes: dict[Expr, None]
    typical: int

    @property
    def size(self) -> Expr:
        return index.mul(index.ceildiv(reduce(index.maximum, self.sizes, ZERO), ALIGNMENT), ALIGNMENT)


Place = int | Slot


class Arena:
    """Fixed sizes go at the first offset where they fit. The slots follow them all."""

    def __init__(self) -> None:
        self._fixed_size = 0
        self._taken: list[tuple[int, int]] = []
        self._slots: list[Slot] = []
        self._idle: list[Slot] = []  # The latest first, as it may still be in the cache.

    @property
    def size(self) -> index.Index:
        """The most that was ever in use."""
        total: index.Index = index.as_size(index.linear(((slot.size, 1) for slot in self._slots), self._fixed_size))
        return total

    def offset(self, slot: Slot) -> Expr:
        """It is known once nothing more is taken."""
        before = self._slots[: self._slots.index(slot)]
        return index.linear(((other.size, 1) for other in before), self._fixed_size)

    def take(self, size: index.Index) -> Place:
        size = index.as_index(size)
        return self._take_fixed(size.value) if size.is_const else self.take_slot(size)

    def release(self, place: Place) -> None:
        if isinstance(place, Slot):
            self._idle.insert(0, place)
        else:
            del self._taken[bisect.bisect_left(self._taken, (place, 0))]

    def take_slot(self, size: Expr) -> Slot:
        """The smallest that is large enough at typical sizes, or else the largest."""
        wanted = typical(size)
        if not self._idle:
            self._slots.append(Slot({}, 0))
            self._idle.append(self._slots[-1])
        slot = min(self._idle, key=lambda each: (each.typical < wanted, abs(each.typical - wanted)))
        self._idle.remove(slot)
        slot.sizes[size], slot.typical = None, max(slot.typical, wanted)
        return slot

    def _take_fixed(self, size: int) -> int:
        size, offset = aligned(max(size, 1)), 0
        for start, end in self._taken:
            if start - offset >= size:
                break
            offset = end
        bisect.insort(self._taken, (offset, offset + size))
        self._fixed_size = max(self._fixed_size, offset + size)
        return offset
