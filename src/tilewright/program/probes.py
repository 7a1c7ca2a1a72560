"""Values for open sizes that are worth a look: to make defaults for, and to hold a tuned schedule to."""

import bisect
import math
from collections.abc import Callable, Iterable, Sequence

from tilewright.ir import Dag, Expr, typical
from tilewright.ir.sizes import Sizes, requirements, unmet, values_at

SMALL_EXTENTS = (192, 32, 6, 1)  # From a paragraph down to one token.
BELOW, ABOVE = 0.55, 1.9  # Near the ends of a record's range. No block that suits one size divides these multiples.
AWKWARD_EXTENT = 45


def presumed_values(sizes: Iterable[Expr]) -> dict[Expr, int]:
    return {size: typical(size) for size in sizes}


def scaled(sizes: Sizes, factor: float, moving: Iterable[Expr]) -> dict[Expr, int]:
    """No size falls to 0, or below its least."""
    rounded = math.ceil if factor > 1 else round
    return {**sizes, **{size: int(max(rounded(factor * sizes[size]), min(sizes[size], 1), size.lo)) for size in moving}}


def _shrunk(sizes: Sizes, moving: Sequence[Expr], fits: Callable[[Sizes], bool]) -> dict[Expr, int]:
    """The `moving` sizes cut by one factor, and no more than it takes to fit. If nothing fits, as far as they go."""
    steps = max([1, *(sizes[size] for size in moving)])
    first = bisect.bisect(range(steps, 0, -1), False, key=lambda step: fits(scaled(sizes, step / steps, moving)))
    return scaled(sizes, max(steps - first, 1) / steps, moving)


def sizes_in(extents: Iterable[Expr], sizes: Iterable[Expr]) -> list[Expr]:
    used = {size for extent in extents for size in extent.vars}
    return [size for size in sizes if size in used]


def _within(extents: Sequence[Expr], most: int, sizes: Sizes) -> dict[Expr, int]:
    return _shrunk(sizes, sizes_in(extents, sizes), lambda values: max(values_at(extents, values), default=0) <= most)


def small_sizes(dag: Dag, extents: Sequence[Expr]) -> list[dict[Expr, int]]:
    """Each extent made small by itself, as for one query over many keys; and then all of them fairly so."""
    usual = presumed_values(dag.sizes)
    levels = SMALL_EXTENTS if len(extents) == 1 else SMALL_EXTENTS[1:]
    singly = [_within([extent], most, usual) for most in levels for extent in extents]
    return [*singly, _within(extents, SMALL_EXTENTS[1], usual)]


def nearby_sizes(sizes: Sizes, factors: Iterable[float] = (BELOW, ABOVE)) -> list[dict[Expr, int]]:
    """With multiples of the largest size. And with another mix, as of two short sequences for one long one."""
    ranked = sorted(sizes, key=sizes.__getitem__)
    nearby = [scaled(sizes, factor, ranked[-1:]) for factor in factors]
    if len(ranked) > 1:
        nearby.append(scaled(scaled(sizes, BELOW, ranked[-1:]), 2, ranked[:1]))
    return [each for each in nearby if each != sizes]


def awkward_sizes(dag: Dag, extents: Sequence[Expr], sizes: Sizes) -> list[dict[Expr, int]]:
    """For a task that is timed at `sizes`, two that leave tails in its loops: a few tiles, and several blocks or none.

    Where the definition rules out odd numbers, the nearest that it allows serve.
    """
    needs, presumed = requirements(dag), presumed_values(dag.sizes)
    few, several = _within(extents, AWKWARD_EXTENT, presumed), scaled(sizes, BELOW, sizes)
    is_large = max(values_at(extents, several), default=0) > 2 * AWKWARD_EXTENT
    found = []
    for start, least in ((few, 3), (several, 1) if is_large else (_within(extents, 1, presumed), 1)):
        odd = {size: max(value, least) | 1 for size, value in start.items()}
        attempts = ({size: value + step for size, value in odd.items()} for step in range(AWKWARD_EXTENT))
        found += [next((each for each in attempts if not unmet(needs, each)), dict(sizes))]
    return [each for position, each in enumerate(found) if each != sizes and each not in found[:position]]
