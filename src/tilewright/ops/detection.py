"""The formulas of non-maximum suppression. Scores are (image, class, box)."""

import math
from typing import Any

from tilewright import te
from tilewright.ir import Expr, Tensor, vouched_for
from tilewright.ir import dtype as dt
from tilewright.ops.sources import full
from tilewright.ops.stages import ranges, stage
from tilewright.ops.uniqueness import chosen_by, unravelled


def corners(boxes: Tensor, *, is_centred: bool) -> Tensor:
    """Each box as its two lower bounds and then its two upper ones, from any two corners or a centre and a size."""

    def bound(b: Expr, n: Expr, part: Expr) -> Expr:
        first, second = boxes(b, n, part % 2), boxes(b, n, part % 2 + 2)
        if is_centred:
            return te.if_then_else(part < 2, first - second / 2, first + second / 2)
        return te.if_then_else(part < 2, te.min(first, second), te.max(first, second))

    return stage(boxes.shape, bound, "corners")


def passing(scores: Tensor, least: Tensor | None) -> Tensor:
    return stage(scores.shape, lambda *i: ~te.isnan(scores(*i)) if least is None else scores(*i) > least(), "passes")


def ranking(scores: Tensor, passes: Tensor) -> Tensor:
    return stage(scores.shape, lambda *i: te.if_then_else(passes(*i), scores(*i), -math.inf), "ranking")


def largest_count(counts: Tensor) -> Tensor:
    axes = ranges(counts.shape, ["image", "class"])
    return stage((), lambda: te.max(counts(*axes), axis=axes, init=0), "longest")


def in_order(boxes: Tensor, order: Tensor) -> Tensor:
    """(bound, image, class, rank), so that a class's boxes fill vectors."""
    if 0 in boxes.shape:
        return full((4, *order.shape), 0, boxes.dtype)
    return vouched_for(stage((4, *order.shape), lambda part, b, c, j: boxes(b, order(b, c, j), part), "candidates"))


def keep_best(boxes: Tensor, order: Tensor, left: Tensor, overlap: Tensor) -> list[Tensor]:
    """The box that each class keeps at this step, or -1, as one row; and which boxes are then left."""
    *rows, count = left.shape
    if count == 0:
        return [full((1, *rows), -1, dt.INT64), left]
    (k,) = ranges([count], ["k"])
    none = te.cast(count, dt.INT64)
    best = stage(rows, lambda b, c: te.min(te.if_then_else(left(b, c, k), te.cast(k, dt.INT64), none), axis=k), "best")
    picks = stage((1, *rows), lambda _, b, c: te.if_then_else(best(b, c) < none, order(b, c, best(b, c)), -1), "picks")

    def is_left(b: Expr, c: Expr, j: Expr) -> Any:
        kept, own = ([boxes(part, b, c, at) for part in range(4)] for at in (best(b, c), j))
        sides = [te.min(kept[n + 2], own[n + 2]) - te.max(kept[n], own[n]) for n in (0, 1)]
        areas, shared = [(each[2] - each[0]) * (each[3] - each[1]) for each in (kept, own)], sides[0] * sides[1]
        overlaps = te.all(*(each > 0 for each in (*sides, *areas)), shared / (sum(areas) - shared) > overlap())
        return left(b, c, j) & (te.cast(j, dt.INT64) > best(b, c)) & ~overlaps

    return [vouched_for(picks), vouched_for(stage(left.shape, is_left, "left"))]


def listed_picks(picks: Tensor, positions: Tensor) -> Tensor:
    """From the row-major positions of the boxes among (image, class, step)."""
    if 0 in picks.shape:
        return full((*positions.shape, 3), 0, dt.INT64)

    def entry(i: Expr, column: Expr) -> Expr:
        image, kind, step = unravelled(positions(i), picks.shape)
        return chosen_by(column, [image, kind, picks(image, kind, step)])

    return vouched_for(stage((*positions.shape, 3), entry, "selected"))
