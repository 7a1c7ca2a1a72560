"""Virtual threads: one real thread runs them interleaved, statement by statement.

What does not depend on the virtual thread, such as a shared tile's fetch, runs once for all of them.
"""

from collections.abc import Iterable
from dataclasses import replace

from tilewright.devices.gpu.passes.walk import allocated, move_buffers
from tilewright.ir import Expr, index
from tilewright.ir.walk import reads
from tilewright.lower.loops import (
    Block,
    Buffer,
    For,
    If,
    Stmt,
    Store,
    children,
    expressions,
    map_blocks,
    replace_each,
    written,
)


def interleave_virtual_threads(block: Block) -> Block:
    return replace_each(block, For, lambda loop: _interleave(loop) if loop.kind == "vthread" else (loop,))


def _interleave(loop: For) -> Block:
    varying = varying_buffers(loop)
    copies = {buffer: replace(buffer, shape=(loop.extent.hi, *buffer.shape)) for buffer in varying}
    body = move_buffers(loop.body, copies, lambda buffer, at, _: index.add(at, index.mul(loop.var, buffer.size)), {})

    def sink(block: Block) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            if any(loop.var in value.vars for value in _deciding(stmt)):
                result.append(For(loop.var, loop.extent, (stmt,), "unroll"))
            else:
                result.append(map_blocks(stmt, sink))
        return tuple(result)

    return sink(body)


def _deciding(stmt: Stmt) -> Iterable[Expr]:
    """The expressions that make all of a statement depend on whatever they do."""
    if isinstance(stmt, If):
        return [stmt.condition]
    if isinstance(stmt, For) and stmt.kind != "vectorize":
        return [stmt.extent]
    return expressions((stmt,))


def varying_buffers(loop: For) -> set[Buffer]:
    """The buffers allocated inside the loop whose contents differ between its iterations."""
    inside, varying = set(allocated(loop.body)), set[Buffer]()

    def depends(values: list[Expr]) -> bool:
        return any(loop.var in value.vars for value in values) or any(read.value in varying for read in reads(values))

    def visit(block: Block) -> None:
        for stmt in block:
            if depends(list(_deciding(stmt))) or (isinstance(stmt, Store) and written((stmt,)) & varying):
                varying.update(written((stmt,)) & inside)
            elif isinstance(stmt, For | If):
                visit(children(stmt))

    known = -1
    while known < len(varying):
        known = len(varying)
        visit(loop.body)
    return varying
