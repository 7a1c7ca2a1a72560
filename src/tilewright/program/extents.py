"""What tells one size of a task from another, and which ranges of sizes lie nearest to each of a few."""

import math
from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import pairwise
from typing import Generic, NamedTuple, TypeVar

from tilewright.ir import ComputeOp, Dag, Expr, all_of, index, is_open, typical
from tilewright.ir.sizes import MAX_SIZE

NEAR = 1.5  # Sizes whose extents are all within this factor of each other are one problem.

#: A value for each of a task's extents.
Point = tuple[int, ...]
#: The least and the most for each of a task's extents. None is no limit.
Ranges = tuple[tuple[int, int | None], ...]

Served = TypeVar("Served")
Label = TypeVar("Label", bound=Hashable)


class Case(NamedTuple, Generic[Served]):
    """A schedule for the sizes at which each of a task's `extents` lies in its range."""

    ranges: Ranges
    schedule: Served


def open_extents(dag: Dag) -> tuple[Expr, ...]:
    """The open lengths of the busiest stage's loops. Those that walk the same operands are multiplied together.

    So a product has its rows, be they one long sequence or many short ones, and attention its queries and keys.
    """
    formulas = [formula for op in dag.ops for formula in op.formulas] if dag.sizes else []
    busiest = max(filter(_has_open_loop, formulas), key=_iterations, default=None)
    lengths: dict[object, list[Expr]] = {}
    for axis in (*busiest.axis, *busiest.reduce_axis) if busiest else ():
        if busiest and is_open(axis.extent):
            walked = frozenset(load.value for load in busiest.loads if axis.var in load.vars)
            lengths.setdefault((axis.reduces, walked), []).append(axis.extent)
    extents = [index.product(group) for group in lengths.values()]
    for length in (length for tensor in dag.arguments for length in tensor.shape if is_open(length)):
        if not index.as_index(length).vars <= {size for extent in extents for size in extent.vars}:
            extents.append(index.as_index(length))
    return tuple(dict.fromkeys(extents))


def _has_open_loop(formula: ComputeOp) -> bool:
    return any(is_open(axis.extent) for axis in (*formula.axis, *formula.reduce_axis))


def _iterations(formula: ComputeOp) -> int:
    return math.prod(typical(axis.extent) for axis in (*formula.axis, *formula.reduce_axis))


def distance(first: Point, second: Point) -> float:
    """The greatest factor by which they differ."""
    return max((_ratio(*pair) for pair in zip(first, second, strict=True)), default=1.0)


def spread(points: Collection[Point], most: int, apart: float = NEAR) -> list[Point]:
    """A few that stand for all: the largest, and then always the one that is farthest from those, if it is `apart`."""
    chosen, gaps = list[Point](), dict.fromkeys(sorted(points, key=math.prod, reverse=True), math.inf)
    while gaps and len(chosen) < most:
        chosen.append(latest := max(gaps, key=gaps.__getitem__))
        gaps = {point: gap for point, old in gaps.items() if (gap := min(old, distance(point, latest))) > apart}
    return chosen


def _ratio(first: int, second: int) -> float:
    return max(first, second, 1) / max(min(first, second), 1)


def everywhere(count: int) -> Ranges:
    return ((0, None),) * count


def divided(labels: Mapping[Point, Label]) -> list[Case[Label]]:
    """All sizes, shared out among some points: a decision tree that cuts half way between them."""

    def merit(points: list[Point], n: int, below: int, above: int) -> tuple[int, float]:
        """Points with one label should stay together. Failing that, the widest gap is the surest."""
        return -len({(labels[point], point[n] <= below) for point in points}), _ratio(below, above)

    cases, waiting = [], [(everywhere(len(next(iter(labels)))), list(labels))]
    while waiting:
        ranges, points = waiting.pop()
        if len({labels[point] for point in points}) == 1:
            cases.append(Case(ranges, labels[points[0]]))
            continue
        gaps = [(n, *gap) for n in range(len(ranges)) for gap in pairwise(sorted({point[n] for point in points}))]
        n, below, above = max(gaps, key=lambda gap: merit(points, *gap))
        cut, (least, most) = math.isqrt(below * above), ranges[n]
        waiting.append(((*ranges[:n], (cut + 1, most), *ranges[n + 1 :]), [each for each in points if each[n] > cut]))
        waiting.append(((*ranges[:n], (least, cut), *ranges[n + 1 :]), [each for each in points if each[n] <= cut]))
    return cases


def covers(outer: Ranges, inner: Ranges) -> bool:
    return all(
        least <= its_least and (most is None or (its_most is not None and its_most <= most))
        for (least, most), (its_least, its_most) in zip(outer, inner, strict=True)
    )


def narrowed(ranges: Ranges, point: Point, reach: int) -> Ranges:
    """The part of `ranges` that lies within a factor of `point`."""
    return tuple(
        (max(least, value // reach), min(reach * max(value, 1), most if most is not None else MAX_SIZE))
        for (least, most), value in zip(ranges, point, strict=True)
    )


def serving(cases: Sequence[Case[Served]], point: Point) -> Served:
    """The schedule of the first case that holds `point`. The last must hold every one."""
    return next(case.schedule for case in cases if covers(case.ranges, tuple(zip(point, point, strict=True))))


def within(extents: Sequence[Expr], ranges: Ranges) -> Expr:
    """The condition on the sizes."""
    pairs = list(zip(extents, ranges, strict=True))
    above = [index.less_equal(least, extent) for extent, (least, _) in pairs if least]
    return all_of([*above, *(index.less_equal(extent, most) for extent, (_, most) in pairs if most is not None)])


def ranges_text(extents: Sequence[Expr], ranges: Ranges) -> str:
    limits = [
        (f"{least} <= " if least else "") + str(extent) + ("" if most is None else f" <= {most}")
        for extent, (least, most) in zip(extents, ranges, strict=True)
        if least or most is not None
    ]
    return " and ".join(limits) or "any size"
