"""Recognises the statements of `lower.tiles` where an instruction can work on memory as it lies."""

from typing import NamedTuple

from tilewright.instructions import Instruction
from tilewright.ir import TRUE, ZERO, Expr, Op, Substitution, index
from tilewright.lower.loops import Buffer, For, Stmt, Store
from tilewright.lower.tiles import ROWS


class Rows(NamedTuple):
    """An operand that need not be gathered. The distances are in bytes."""

    gathered: Buffer
    source: Buffer
    start: Expr
    pitch: Expr
    step: Expr  # From one iteration of a loop around it to the next.


class Update(NamedTuple):
    """A use of an instruction whose totals are in memory."""

    instruction: Instruction
    totals: Buffer
    start: Expr
    operands: list[Buffer]


def rows_in_place(rows: Stmt, around: Expr | None = None) -> Rows | None:
    """If the rows are whole and evenly spaced in their source, and move evenly with the variable `around`."""
    match rows:
        case For(kind=kind, body=(For(var=lane, body=(Store(writes=(write,)),)),)) if kind == ROWS:
            read = write.value
        case _:
            return None
    if read.op is not Op.READ or read.args[1] is not TRUE:
        return None
    offset, unit = read.args[0], read.value.dtype.bytes
    pitch = index.open_stride_along(offset, rows.var)
    step = ZERO if around is None else index.open_stride_along(offset, around)
    if pitch is None or step is None or index.stride_along(offset, lane) != read.dtype.bytes // unit:
        return None
    start = Substitution(dict.fromkeys([lane, rows.var, *([] if around is None else [around])], ZERO))(offset)
    return Rows(write.buffer, read.value, start, index.mul(pitch, unit), index.mul(step, unit))


def update_in_memory(stmt: Stmt) -> Update | None:
    match stmt:
        case For(kind="vectorize", var=lane, body=(Store(writes=(write,)),)) if write.value.op is Op.ADD:
            made = write.value.args[1]
        case _:
            return None
    if made.op is not Op.APPLY or not made.value.works_in_memory:
        return None
    return Update(made.value, write.buffer, index.sub(write.offset, lane), [read.value for read in made.args[:-1]])


def whole_loop(loop: For) -> tuple[Update, list[Rows]] | None:
    """If the instruction can take all of the loop's steps by itself, with its totals in its own registers."""
    *gathers, last = loop.body
    if loop.kind != "serial" or (update := update_in_memory(last)) is None or loop.var in update.start.vars:
        return None
    found = [rows for each in gathers if (rows := rows_in_place(each, loop.var))]
    is_all = len(found) == len(gathers) and [each.gathered for each in found] == update.operands
    return (update, found) if is_all and loop.extent.lo > 0 else None
