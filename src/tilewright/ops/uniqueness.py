"""The formulas that turn a sorted list into its distinct entries, and positions into subscripts."""

from typing import Any

from tilewright import te
from tilewright.ir import Expr, Shape, Tensor, arith
from tilewright.ir import dtype as dt
from tilewright.ops.stages import ranges, stage


def begins_run(rows: Tensor) -> Tensor:
    """Whether each row differs from the one before. As in NumPy's `unique`, all NaN are one."""
    (k,) = ranges(rows.shape[1:], ["k"])

    def differs(i: Expr) -> Expr:
        a, b = rows(i, k), rows(te.max(i - 1, 0), k)
        return te.cast((a != b) & ((a == a) | (b == b)), dt.INT32)

    changes = stage(rows.shape[:1], lambda i: te.max(differs(i), axis=k), "changes")
    return stage(rows.shape[:1], lambda i: (i == 0) | (changes(i) > 0), "begins")


def run_lengths(starts: Tensor, *, total: Any) -> Tensor:
    def length(i: Expr) -> Any:
        return te.if_then_else(i + 1 < starts.shape[0], starts(i + 1), te.cast(total, dt.INT64)) - starts(i)

    return stage(starts.shape, length, "counts")


def unravelled(position: Expr, shape: Shape) -> list[Expr]:
    """The int64 subscripts of a row-major position that comes from data."""
    found = []
    for size in (te.cast(each, dt.INT64) for each in reversed(shape[1:])):
        found.append(te.truncmod(position, size))
        position = te.truncdiv(position, size)
    return [position, *reversed(found)][: len(shape)]


def chosen_by(number: Expr, choices: list[Expr]) -> Expr:
    result = choices[-1] if choices else te.const(0, dt.INT64)
    for n, choice in reversed(list(enumerate(choices[:-1]))):
        result = arith.select(number <= n, choice, result)
    return result


def subscripts_of(positions: Tensor, *, shape: Shape) -> Tensor:
    return stage((len(shape), *positions.shape), lambda n, i: chosen_by(n, unravelled(positions(i), shape)), "nonzero")
