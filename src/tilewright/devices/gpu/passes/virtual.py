"""Virtual threads: one real thread runs them interleaved, statement by statement.

What does not depend on the virtual thread, such as a shared tile's fetch, runs once for all of them.
"""

from dataclasses import replace

from tilewright.devices.gpu.passes.walk import allocated, header, move_buffers
from tilewright.ir import Expr, index, reads
from tilewright.lower.loops import (
    Block,
    Buffer,
    For,
    Stmt,
    Store,
    expressions,
    map_blocks,
    replace_each,
    statements,
    written,
)


def interleave_virtual_threads(block: Block) -> Block:
    return replace_each(block, For, lambda loop: _interleave(loop) if loop.kind == "vthread" else (loop,))


def _interleave(loop: For) -> Block:
    varying = varying_buffers(loop)
    copies = {buffer: replace(buffer, shape=(loop.extent.hi, *buffer.shape)) for buffer in varying}
    body = move_buffers(loop.body, copies, lambda buffer, at, _: index.add(at, index.mul(loop.var, buffer.size)), {})

    def sink(stmt: Stmt) -> Stmt:
        if any(loop.var in value.vars for value in _deciding(stmt)):
            return For(loop.var, loop.extent, (stmt,), "unroll")
        return map_blocks(stmt, lambda block: tuple(map(sink, block)))

    return tuple(map(sink, body))


def _deciding(stmt: Stmt) -> list[Expr]:
    """The expressions that make all of a statement depend on whatever they do."""
    is_vector = isinstance(stmt, For) and stmt.kind == "vectorize"
    return list(expressions((stmt if is_vector else header(stmt),)))


def varying_buffers(loop: For) -> set[Buffer]:
    """The buffers allocated inside the loop whose contents differ between its iterations."""
    inside, varying = set(allocated(loop.body)), set[Buffer]()

    def depends(values: list[Expr]) -> bool:
        return any(loop.var in value.vars for value in values) or any(read.value in varying for read in reads(values))

    known = -1
    while known < len(varying):
        known = len(varying)
        for stmt in statements(loop.body):
            if depends(_deciding(stmt)) or (isinstance(stmt, Store) and written((stmt,)) & varying):
                varying.update(written((stmt,)) & inside)
    return varying
