"""The memories between launches, which buffers use in turn."""

from tilewright.ir import typical
from tilewright.lower.loops import HEAP, Buffer


def grows(buffer: Buffer) -> bool:
    return buffer.scope == HEAP or not buffer.size.is_const


class Scratch:
    """Its memories are numbered from `first`. Those that grow are apart, since a loop exchanges them."""

    def __init__(self, first: int) -> None:
        self._first, self._usual, self._growing = first, dict[int, int](), set[int]()
        self._free: list[int] = []

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(0 if place in self._growing else nbytes for place, nbytes in self._usual.items())

    def take(self, buffer: Buffer) -> int:
        """The smallest that is large enough at typical sizes, or else the largest, which grows."""
        usual, wanted = self._usual, max(typical(buffer.size), 0) * buffer.dtype.bytes
        fitting = [place for place in self._free if (place in self._growing) == grows(buffer)]
        if fitting:
            self._free.remove(place := min(fitting, key=lambda x: (usual[x] < wanted, abs(usual[x] - wanted))))
        else:
            place = self._first + len(usual)
            self._growing.update([place] * grows(buffer))
        usual[place] = max(usual.get(place, 0), wanted)
        return place

    def release(self, place: int) -> None:
        self._free.append(place)
