"""Narrow elements side by side in one unsigned integer, as the instructions that multiply several at once take them.

Only schedules make these nodes, so no stored definition has any.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tilewright.ir import index
from tilewright.ir.dtype import DType
from tilewright.ir.expr import Expr, Op, const, make


class Field(NamedTuple):
    """The bits that hold a part, and the range of an integer one. It is signed if that has negative values."""

    bits: int
    lo: Any = 0
    hi: Any = 0


def word(parts: Sequence[Expr]) -> Expr:
    """The first part is the lowest, as in memory. A single part stays as it is."""
    first = parts[0]
    if len(parts) == 1:
        return first
    dtype = DType(f"uint{first.dtype.bits * len(parts)}")
    if fields_start(parts) == 0 and first.value.bits == first.dtype.bits:
        return first.args[0]
    if _alike(parts, Op.SELECT, 0):
        return make(Op.SELECT, dtype, (first.args[0], *(word([x.args[side] for x in parts]) for side in (1, 2))))
    if _alike(parts, Op.READ, 1) and _are_neighbours(parts, 0):
        return make(Op.READ, dtype, first.args, first.value)
    if all(each.is_const and not each.dtype.is_float for each in parts):
        return const(sum(x.value % 2**x.dtype.bits << n * x.dtype.bits for n, x in enumerate(parts)), dtype)
    return make(Op.WORD, dtype, tuple(parts))


def part(whole: Expr, shift: Expr, dtype: DType, field: Field) -> Expr:
    """The element whose bits begin at `shift`."""
    return make(Op.PART, dtype, (whole, shift), field, None if dtype.is_float else (field.lo, field.hi))


def fields_start(parts: Sequence[Expr]) -> int | None:
    """Where the first begins, if they lie at the same place in each lane of one word, with lanes of their own width."""
    first = parts[0]
    if not _alike(parts, Op.PART, 0) or first.args[0].dtype.bits != first.dtype.bits * len(parts):
        return None
    starts = {index.sub(each.args[1], n * each.dtype.bits) for n, each in enumerate(parts)}
    return int(first.args[1].value) if starts == {first.args[1]} and first.args[1].is_const else None


def is_run(value: Expr) -> bool:
    """Whether it is a word of elements that lie side by side in a tensor, so that one load fetches it."""
    parts = value.args
    if value.op is not Op.WORD or not parts[0].args or not _alike(parts, Op.LOAD, *range(len(parts[0].args) - 1)):
        return False
    return _are_neighbours(parts, -1)


def _alike(parts: Sequence[Expr], op: Op, *shared: int) -> bool:
    first = parts[0]
    if not all(each.op is op and _same(each.value, first.value) for each in parts):
        return False
    return all(each.args[position] is first.args[position] for each in parts for position in shared)


def _are_neighbours(parts: Sequence[Expr], position: int) -> bool:
    return all(each.args[position] is index.add(parts[0].args[position], n) for n, each in enumerate(parts))


def _same(a: object, b: object) -> bool:
    return a is b or (isinstance(a, Field) and a == b)
