"""Puts a barrier wherever one thread may use an element of a shared buffer that another has just used."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from tilewright.devices.gpu.passes.convergence import converge
from tilewright.devices.gpu.passes.walk import THREAD_TAGS, allocated, header, lone_store, read_buffers
from tilewright.ir import Expr
from tilewright.lower.loops import Barrier, Block, Buffer, For, If, Stmt, find_each, written


class _Traffic(NamedTuple):
    read: frozenset[Buffer] = frozenset()
    written: frozenset[Buffer] = frozenset()

    def conflicts(self, later: _Traffic) -> frozenset[Buffer]:
        return (self.written & (later.read | later.written)) | (self.read & later.written)

    def plus(self, other: _Traffic) -> _Traffic:
        return _Traffic(self.read | other.read, self.written | other.written)


def place_barriers(block: Block, indices: Mapping[str, Expr], exchanged: Collection[Buffer]) -> Block:
    """`exchanged` are buffers in global memory that the block's threads use as they would shared ones."""
    shared = frozenset((*allocated(block, "shared"), *exchanged))
    if not shared or not any(tag in indices for tag in THREAD_TAGS):
        return block
    unordered = frozenset(buffer for buffer in shared if buffer.depth == 1 or buffer in exchanged)  # Rings have theirs.
    return converge(_Placer(unordered).place(block, _Traffic())[0], indices, Barrier)


class _Placer:
    def __init__(self, shared: frozenset[Buffer]) -> None:
        self._shared = shared

    def _traffic(self, stmt: Stmt) -> _Traffic:
        return _Traffic(self._shared & read_buffers((stmt,)), self._shared & written((stmt,)))

    def place(self, block: Block, pending: _Traffic) -> tuple[Block, _Traffic]:
        """`pending` is the traffic since the last barrier, on any path here. It is returned for the block's end."""
        result: list[Stmt] = []
        for stmt in block:
            if isinstance(stmt, Barrier):
                result.append(stmt)
                pending = _Traffic()
                continue
            traffic = self._traffic(stmt)
            exchanged = frozenset[Buffer]() if _is_one_step(stmt) else traffic.read & traffic.written
            first = self._traffic(header(stmt))
            if pending.conflicts(traffic) - exchanged or pending.conflicts(first):
                result.append(Barrier())
                pending = _Traffic()
            if not exchanged:
                pending = pending.plus(traffic)
            elif isinstance(stmt, If):
                body, after_body = self.place(stmt.body, pending.plus(first))
                otherwise, after_otherwise = self.place(stmt.otherwise, pending.plus(first))
                stmt, pending = If(stmt.condition, body, otherwise), after_body.plus(after_otherwise)
            elif isinstance(stmt, For):
                stmt, pending = self._place_in_loop(stmt, pending.plus(first))
            result.append(stmt)
        return tuple(result), pending

    def _place_in_loop(self, loop: For, before: _Traffic) -> tuple[For, _Traffic]:
        """An iteration follows either what came before the loop, or another iteration."""
        entry, body = before, loop.body
        while True:
            body, after = self.place(body, entry)
            if entry.plus(after) == entry:
                return replace(loop, body=body), after if loop.extent.lo > 0 else entry
            entry = entry.plus(after)


def _is_one_step(stmt: Stmt) -> bool:
    """A lone store reads what another thread wrote in it only across the steps of a scan, which is never unrolled."""
    return lone_store(stmt) is not None and all(loop.kind != "serial" for loop in find_each((stmt,), For))
