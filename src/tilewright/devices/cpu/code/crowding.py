"""Keeps the unrolled steps of a register tile in registers, where its accumulators leave few to spare.

LLVM would finish one accumulator's steps before it begins the next one's, so that all the steps' operands are live at
once. And an operand that waits for a later step, as in a window, is better loaded again than put on the stack.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tilewright.devices.cpu.code.writer import Value, Writer
from tilewright.ir import DType, Expr, reads
from tilewright.lower.loops import Block, For, Store, Write, find_each
from tilewright.machine import Target

_VECTOR_REGISTER = {"x86_64": "v", "aarch64": "w"}


class Crowding(NamedTuple):
    in_order: bool = False  # Whether each update must be pinned to its place.
    afresh: Collection[int] = ()  # The positions in the block from which no earlier read is used.


def crowding(block: Block, target: Target) -> Crowding:
    updates = [_updates(stmt) if isinstance(stmt, For) and stmt.kind == "vectorize" else [] for stmt in block]
    places = [{(write.buffer, write.offset) for write in writes} for writes in updates]
    accumulators = len(set().union(*places))
    if not target.vector_registers <= 2 * accumulators <= sum(map(len, places)):
        return Crowding()
    waiting = _most_waiting([reads(write.value for write in writes) for writes in updates])
    if accumulators + waiting < target.vector_registers:
        return Crowding(True)
    first = next(filter(None, places))
    return Crowding(True, {position for position, each in enumerate(places) if each == first})


def _updates(loop: For) -> list[Write]:
    return [write for stmt in find_each(loop.body, Store) for write in stmt.writes if write.buffer.scope == "local"]


def _most_waiting(uses: Sequence[Sequence[Expr]]) -> int:
    """The most operands that are ever between their first use and their last."""
    numbered = [(read, position) for position, each in enumerate(uses) for read in each if read.value.scope != "local"]
    begun, ended = Counter(dict(reversed(numbered)).values()), Counter(dict(numbered).values())
    return max(itertools.accumulate(begun[position] - ended[position] for position in range(len(uses))))


def pin(out: Writer, value: Value, dtype: DType, target: Target) -> None:
    """Have the value computed by this point, if it is one whole register. That takes no instruction."""
    if dtype.bytes >= 4 and value.lanes * dtype.bytes == target.vector_bytes:
        out.do(f'call void asm sideeffect "", "{_VECTOR_REGISTER[target.architecture]}"({value})')
