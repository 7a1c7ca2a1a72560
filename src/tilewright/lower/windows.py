"""Sliding windows: a stage keeps what the last step of a loop computed, in a ring, and adds only what is new.

The loop starts some steps early to fill the rings. In those steps only the stages that are ahead run, so every step
computes the same amount, and a ring holds no more than one window.
"""

from typing import NamedTuple

from tilewright.ir import Expr, const, index
from tilewright.lower.regions import Region, Span


class Window(NamedTuple):
    """A region that moves along one dimension, by less than its length at each step of a loop."""

    dimension: int
    length: int
    pace: int
    step: Expr  # The loop's variable.

    @property
    def lead(self) -> int:
        """The steps that fill it, before the one in which it is first read."""
        return (self.length - 1) // abs(self.pace)

    @property
    def capacity(self) -> int:
        """Whole steps' worth, so that the rows of one step lie together and share their address."""
        return (self.lead + 1) * abs(self.pace)

    def fresh(self, region: Region) -> Region:
        """The part that the last step did not have."""
        start = index.add(region[self.dimension].start, self.length - self.pace if self.pace > 0 else 0)
        return self._with(region, Span(start, const(abs(self.pace))))

    def held(self, region: Region) -> Region:
        return self._with(region, region[self.dimension]._replace(size=const(self.capacity)))

    def in_ring(self, place: Expr) -> Expr:
        """Where the element at this place in the window is kept."""
        spare = self.capacity - self.length if self.pace > 0 else 0
        return index.floormod(index.linear([(place, 1), (self.step, self.pace)], spare), self.capacity)

    def _with(self, region: Region, span: Span) -> Region:
        return (*region[: self.dimension], span, *region[self.dimension + 1 :])


def find_window(region: Region, step: Expr) -> Window | None:
    moving = [dimension for dimension, span in enumerate(region) if step in span.start.vars]
    if len(moving) != 1:
        return None
    start, length, _ = region[moving[0]]
    pace = index.stride_along(start, step)
    return (
        Window(moving[0], length.value, pace, step) if pace and length.is_const and abs(pace) < length.value else None
    )
