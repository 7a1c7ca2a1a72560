"""How the 32 threads of a warp hold one tile between them."""

import itertools
import math
from typing import NamedTuple

from tilewright.ir import Expr, index, unravel

#: A thread's number in its warp is `4 * y + x`. These are the ranges of x and y.
LANES = (4, 8)
WARP = math.prod(LANES)


class Fragment(NamedTuple):
    """Where in the tile, counted in row-major order, each element of each thread lies."""

    #: The distances between neighbouring threads, along x and along y.
    lanes: tuple[int, int]
    #: The extent and the stride of each digit of an element's number, the fastest first.
    elements: tuple[tuple[int, int], ...]

    @property
    def length(self) -> int:
        """The elements in one thread."""
        return math.prod(extent for extent, _ in self.elements)

    def position(self, x: Expr, y: Expr, element: Expr) -> Expr:
        extents, strides = zip(*reversed(self.elements), strict=True)
        return index.linear(zip((x, y, *unravel(element, extents)), (*self.lanes, *strides), strict=True))

    def covers(self, size: int) -> bool:
        """Whether each element of a tile of that size is in just one thread."""
        if not self.elements or min(extent for extent, _ in self.elements) < 1 or self.length * WARP != size:
            return False
        digits = sorted((stride, extent) for extent, stride in (*zip(LANES, self.lanes, strict=True), *self.elements))
        strides, extents = zip(*(digit for digit in digits if digit[1] > 1), strict=True)
        return list(strides) == list(itertools.accumulate(extents[:-1], int.__mul__, initial=1))
