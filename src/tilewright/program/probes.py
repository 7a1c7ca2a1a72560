"""Values for open sizes that are worth a look: to make defaults for, and to hold a tuned schedule to."""

import bisect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence

from tilewright.ir import TRUE, Dag, Expr, Substitution, const, typical
from tilewright.ir.sizes import Requirement
from tilewright.program.extents import Point

Sizes = Mapping[Expr, int]

SMALL_EXTENTS = (192, 32, 6, 1)  # From a paragraph down to one token.
BELOW, ABOVE = 0.6, 1.45  # No block that suits one size divides these multiples of it.
AWKWARD_EXTENT = 45


def presumed_values(sizes: Iterable[Expr]) -> dict[Expr, int]:
    return {size: typical(size) for size in sizes}


def point_at(extents: Iterable[Expr], sizes: Sizes) -> Point:
    return tuple(max(int(value.value), 0) for value in map(_substitution(sizes), extents))


def unmet(requirements: Iterable[Requirement], sizes: Sizes) -> Requirement | None:
    at = _substitution(sizes)
    return next((each for each in requirements if at(each.condition) is not TRUE), None)


def _substitution(sizes: Sizes) -> Substitution:
    return Substitution({size: const(value) for size, value in sizes.items()})


def scaled(sizes: Sizes, factor: float, moving: Iterable[Expr]) -> dict[Expr, int]:
    """No size falls to 0, or below its least."""
    rounded = math.ceil if factor > 1 else round
    return {**sizes, **{size: int(max(rounded(factor * sizes[size]), min(sizes[size], 1), size.lo)) for size in moving}}


def shrunk(sizes: Sizes, moving: Sequence[Expr], fits: Callable[[Sizes], bool]) -> dict[Expr, int]:
    """The `moving` sizes cut by one factor, and no more than it takes to fit. If nothing fits, as far as they go."""
    steps = max([1, *(sizes[size] for size in moving)])
    first = bisect.bisect(range(steps, 0, -1), False, key=lambda step: fits(scaled(sizes, step / steps, moving)))
    return scaled(sizes, max(steps - first, 1) / steps, moving)


def _within(extents: Sequence[Expr], most: int, sizes: Sizes) -> dict[Expr, int]:
    moving = [size for size in sizes if any(size in extent.vars for extent in extents)]
    return shrunk(sizes, moving, lambda values: max(point_at(extents, values), default=0) <= most)


def small_sizes(dag: Dag, extents: Sequence[Expr]) -> list[dict[Expr, int]]:
    """All the extents made small, and all but those that are summed over, as for one query over many keys."""
    summed = {axis.extent for op in dag.ops for formula in op.formulas for axis in formula.reduce_axis}
    groups = [extents, [extent for extent in extents if extent not in summed]]
    return [_within(group, most, presumed_values(dag.sizes)) for most in SMALL_EXTENTS for group in groups]


def nearby_sizes(extents: Sequence[Expr], sizes: Sizes) -> list[dict[Expr, int]]:
    """Smaller and larger extents. The larger are made up in another way too, as by a batch of shorter sequences."""
    factors = [sorted((size for size in sizes if size in extent.vars), key=sizes.__getitem__) for extent in extents]
    longest = {each[-1] for each in factors}
    above = scaled(sizes, ABOVE, longest)
    for extent, (shortest, *others) in zip(extents, factors, strict=True):
        if others and sizes[shortest] == 1:
            mixed = {**scaled(above, 1 / 3, others[-1:]), shortest: 3}
            if 0.9 <= point_at([extent], mixed)[0] / max(point_at([extent], above)[0], 1) <= 1.1:
                above = mixed
    return [each for each in (scaled(sizes, BELOW, longest), above) if each != sizes]


def awkward_sizes(extents: Sequence[Expr], sizes: Sizes) -> list[dict[Expr, int]]:
    """Small sizes that leave tails in every loop, the most awkward first."""
    small = _within(extents, AWKWARD_EXTENT, sizes)
    return [{size: max(value, 2) | 1 for size, value in small.items()}, small]
