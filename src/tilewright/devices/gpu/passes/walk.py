"""Questions and rewrites that the GPU passes share."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from tilewright.errors import ScheduleError
from tilewright.ir import ONE, ZERO, Expr, const, index, reads, rewriting_reads, variable
from tilewright.lower.loops import (
    Allocate,
    Block,
    Buffer,
    Combine,
    For,
    If,
    Stmt,
    Store,
    Write,
    children,
    expressions,
    find_each,
    map_blocks,
)

BLOCK_TAGS = ("blockIdx.x", "blockIdx.y", "blockIdx.z")
THREAD_TAGS = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
HARDWARE_TAGS = (*BLOCK_TAGS, *THREAD_TAGS)

Bound = Mapping[str, For]  # The innermost loop around a statement for each hardware tag.


class Race(ScheduleError):
    """Threads of one launch would depend on each other with nothing to order them."""


class ThreadAccess(NamedTuple):
    offset: Expr
    writes: bool
    bound: Bound


def counter(name: str, extent: index.Index) -> Expr:
    """One whose extent depends on sizes has no upper bound but that `limit`."""
    if (extent := index.as_index(extent)).is_const:
        return variable(name, bounds=(0, extent.value - 1))
    return variable(name, bounds=(0, math.inf), limit=extent)


def extent_of(var: Expr) -> Expr:
    """Of a `counter`, or of zero."""
    return var.limit if var.hi == math.inf and var.limit is not None else const(var.hi + 1)


def repeat(name: str, extent: index.Index, body: Callable[[Expr], Block], kind: str = "unroll") -> Block:
    if (extent := index.as_index(extent)) is ONE:
        return body(ZERO)
    var = counter(name, extent)
    return (For(var, extent, body(var), kind),)


def allocated(block: Block, scope: str | None = None) -> list[Buffer]:
    buffers = (stmt.buffer for stmt in find_each(block, Allocate))
    return list(dict.fromkeys(buffer for buffer in buffers if scope in (None, buffer.scope)))


def read_buffers(block: Block) -> set[Buffer]:
    return {read.value for read in reads(expressions(block))}


def entering(stmt: Stmt, bound: Bound) -> Bound:
    return {**bound, stmt.kind: stmt} if isinstance(stmt, For) and stmt.kind in HARDWARE_TAGS else bound


def header(stmt: Stmt) -> Stmt:
    """What a statement evaluates before its inner ones."""
    return map_blocks(stmt, lambda _: ())


def bound_loops(block: Block) -> list[For]:
    return [loop for loop in find_each(block, For) if loop.kind in HARDWARE_TAGS]


def lone_store(stmt: Stmt) -> Store | None:
    """The store, if that is all that lies inside the statement's loops and guards."""
    while isinstance(stmt, For | If) and len(stmt.body) == len(children(stmt)) == 1:
        stmt = stmt.body[0]
    return stmt if isinstance(stmt, Store) else None


def with_bounds(block: Block, bound: Bound) -> Iterator[tuple[Stmt, Bound]]:
    """Every statement at any depth, and the bound loops around it."""
    for stmt in block:
        yield stmt, bound
        if isinstance(stmt, For | If):
            yield from with_bounds(children(stmt), entering(stmt, bound))


def accesses(block: Block) -> dict[Buffer, list[ThreadAccess]]:
    found = defaultdict(list)
    for stmt, bound in with_bounds(block, {}):
        for write in stmt.writes if isinstance(stmt, Store) else ():
            found[write.buffer].append(ThreadAccess(write.offset, True, bound))
        for read in reads(expressions((header(stmt),))):
            found[read.value].append(ThreadAccess(read.args[0], False, bound))
    return found


Move = Callable[[Buffer, Expr, Bound], Expr]


def move_buffers(block: Block, new: Mapping[Buffer, Buffer], move: Move, bound: Bound) -> Block:
    """`block` using `new[buffer]`, at the offset that `move` gives, in place of each `buffer`."""

    def redirect(read: Expr) -> Expr | None:
        buffer, (offset, predicate) = read.value, read.args
        return new[buffer].read(move(buffer, offset, bound), predicate) if buffer in new else None

    rewrite = rewriting_reads(redirect)

    def moved(write: Write) -> Write:
        buffer, offset, value = write.buffer, rewrite(write.offset), rewrite(write.value)
        return Write(new[buffer], move(buffer, offset, bound), value) if buffer in new else Write(buffer, offset, value)

    def convert(stmt: Stmt) -> Stmt:
        match stmt:
            case Store():
                return Store(tuple(map(moved, stmt.writes)))
            case Allocate():
                return Allocate(new.get(stmt.buffer, stmt.buffer))
            case Combine():
                return replace(stmt, buffers=tuple(new.get(buffer, buffer) for buffer in stmt.buffers))
            case If():
                body, otherwise = (move_buffers(part, new, move, bound) for part in (stmt.body, stmt.otherwise))
                return If(rewrite(stmt.condition), body, otherwise)
            case For():
                body = move_buffers(stmt.body, new, move, entering(stmt, bound))
                return For(stmt.var, rewrite(stmt.extent), body, stmt.kind)
        return stmt

    return tuple(map(convert, block)) if new else block
