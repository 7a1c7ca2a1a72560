"""Lets loops that differ only in where they write, as the parts of a concatenation do, be one function."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from tilewright.ir import index, reads
from tilewright.lower.loops import Block, Buffer, For, Store, Write, expressions, find_each, replace_each, written

_MANY_LOOPS = 16  # A stage's peeled borders are fewer, and gain nothing.


class Patch(NamedTuple):
    whole: Buffer
    start: int
    part: Buffer  # The memory of `whole` from `start` on.
    loop: For  # It writes `part`.


def patched_buffers(block: Block) -> set[Buffer]:
    """Those that many of the block's loops write."""
    writers = Counter(buffer for stmt in block if isinstance(stmt, For) for buffer in written((stmt,)))
    return {buffer for buffer, count in writers.items() if count >= _MANY_LOOPS}


def as_patch(loop: For, patched: Collection[Buffer]) -> Patch | None:
    """None unless the loop writes one of `patched` alone, and does not read it."""
    targets = written((loop,)) if patched else set()
    if len(targets) != 1 or (whole := targets.pop()) not in patched:
        return None
    if any(read.value is whole for read in reads(expressions((loop,)))):
        return None
    writes = [write for store in find_each((loop,), Store) for write in store.writes]
    start = max(min(index.terms_of(write.offset)[1] for write in writes), 0)
    part = replace(whole)

    def moved(store: Store) -> Block:
        return (Store(tuple(Write(part, index.sub(write.offset, start), write.value) for write in store.writes)),)

    return Patch(whole, start, part, replace(loop, body=replace_each(loop.body, Store, moved)))
