"""Which memory each buffer of a launch lives in, and the checks that no two threads race through it.

A buffer allocated inside a launch is private to a thread if that thread reads only what it wrote itself. It then
shrinks to that thread's share. Otherwise it is shared by the block. Blocks can share nothing. One that fits
neither memory is *spilled*: each thread or block gets a copy in global memory.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tilewright.devices.gpu.passes.walk import (
    BLOCK_TAGS,
    THREAD_TAGS,
    Bound,
    Race,
    ThreadAccess,
    accesses,
    allocated,
    bound_loops,
    extent_of,
    move_buffers,
    read_buffers,
    with_bounds,
)
from tilewright.ir import ONE, Expr, index
from tilewright.lower.loops import Allocate, Block, Buffer, Combine, For, find_each, replace_each, written

MAX_INDEXED_BYTES = 1024  # Of a private buffer that data indexes, which no registers can hold.


def exchanged_results(block: Block, is_one_step: bool) -> list[Buffer]:
    """The buffers outside the launch in which threads read what others wrote. Only those of one block can.

    `is_one_step` says that the host repeats the launch, as for a scan, whose stage reads only its earlier rows.
    """
    tags = {loop.kind for loop in bound_loops(block) if loop.extent.hi > 1}
    suspects = written(block).difference(allocated(block)) if tags else set()
    if is_one_step:
        suspects &= {buffer for n in range(1, len(block)) for buffer in written(block[:n]) & read_buffers(block[n:])}
    if not suspects:
        return []
    exchanged = [buffer for buffer, uses in accesses(block).items() if buffer in suspects and _crosses(buffer, uses)]
    if exchanged and not tags.isdisjoint(BLOCK_TAGS):
        raise Race(
            f"some blocks of a launch would read elements of {exchanged[0].name!r} that others write; "
            "compute it and its readers at the root"
        )
    return exchanged


def _crosses(buffer: Buffer, uses: Sequence[ThreadAccess]) -> bool:
    """Whether a thread may leave its own column of the buffer."""
    row, offsets = index.product(buffer.shape[1:]), {use.offset for use in uses}
    if not row.is_const:
        return any(index.exact_quotient(index.sub(offset, uses[0].offset), row) is None for offset in offsets)
    columns = {index.floormod(offset, row) for offset in offsets} if row.hi > 1 else offsets
    return len(columns) > 1


class _Digit(NamedTuple):
    """Every access is at an offset whose `offset // stride % base` is the accessing thread's index along `tag`."""

    tag: str
    stride: int
    base: int

    def remove(self, offset: Expr, bound: Bound) -> Expr:
        if self.base == 1:
            return offset
        rest, period = index.linear([(offset, 1), (bound[self.tag].var, -self.stride)]), self.stride * self.base
        return index.linear([(index.floordiv(rest, period), self.stride), (index.floormod(rest, period), 1)])


def _digit_of(use: ThreadAccess, tag: str) -> _Digit | None:
    if (loop := use.bound.get(tag)) is None or not loop.extent.is_const:
        return None
    if (count := loop.extent.value) == 1:
        return _Digit(tag, 1, 1)
    stride = index.stride_along(use.offset, loop.var) or 0
    rest = index.linear([(use.offset, 1), (loop.var, -stride)])
    exact = stride > 0 and index.floormod(rest, stride * count).hi < stride
    return _Digit(tag, stride, count) if exact else None


def _owner_digits(uses: Sequence[ThreadAccess], tags: Sequence[str]) -> list[_Digit] | None:
    """A digit for each tag, to be removed in this order; or None if some element is touched by several."""
    digits = []
    for tag in tags:
        digit, *others = {_digit_of(use, tag) for use in uses}
        if others or digit is None:
            return None
        digits.append(digit)
        uses = [use._replace(offset=digit.remove(use.offset, use.bound)) for use in uses]
    return digits


class _Home(NamedTuple):
    buffer: Buffer
    digits: list[_Digit]
    start: Expr  # Of this thread's copy, where a shared buffer holds one for each.
    pitch: Expr = ONE  # Spilled copies of neighbouring threads are interleaved.

    def offset(self, offset: Expr, bound: Bound) -> Expr:
        for digit in self.digits:
            offset = digit.remove(offset, bound)
        return index.add(self.start, index.mul(offset, self.pitch))


def must_spill(buffer: Buffer, uses: Sequence[ThreadAccess]) -> bool:
    is_long = buffer.scope == "global" and buffer.size.hi * buffer.dtype.bytes > MAX_INDEXED_BYTES
    return bool(buffer.size.hi == math.inf or (is_long and any(use.writes and use.offset.reads_data for use in uses)))


def place_buffers(block: Block, indices: Mapping[str, Expr]) -> tuple[Block, dict[Buffer, bool]]:
    """Each buffer still allocated is "local" or "shared". Also gives the spilled, and whether each is shared."""
    uses = accesses(block)
    combined = {buffer: stmt.tags for stmt in find_each(block, Combine) for buffer in stmt.buffers}
    allocations = {stmt.buffer: bound for stmt, bound in with_bounds(block, {}) if isinstance(stmt, Allocate)}
    homes, spills = {}, {}
    for buffer, around in allocations.items():
        writes = [use for use in uses[buffer] if use.writes]
        uncombined = [tag for tag in indices if tag not in combined.get(buffer, ())]
        # By their variables, since a long sum's two forms each have a copy of the loops.
        outer = {loop.var for loop in around.values()}
        inner = {tag for use in writes for tag, loop in use.bound.items() if loop.var not in outer}
        divided = [tag for tag in uncombined if tag in inner]
        if (by_block := _owner_digits(uses[buffer], [tag for tag in divided if tag in BLOCK_TAGS])) is None:
            raise Race(
                f"{buffer.name!r} would be filled by some blocks and read by others, which cannot wait for them; "
                "compute it at the root, or inside the loops bound to blocks"
            )
        by_thread = None if buffer.scope == "shared" else _owner_digits(uses[buffer], divided)
        # If its region was one thread's, each still needs its own.
        apart = [tag for tag in around if tag in THREAD_TAGS and tag not in divided and buffer.scope != "shared"]
        if must_spill(buffer, uses[buffer]):
            owners = [var for tag, var in indices.items() if by_thread is not None or tag in (*BLOCK_TAGS, *apart)]
            homes[buffer] = _spilled(buffer, owners, interleaved=by_thread is not None)
            spills[homes[buffer].buffer] = by_thread is None
        elif by_thread is None:
            homes[buffer] = _inside(buffer, by_block, "shared", [around[tag] for tag in apart])
        else:
            homes[buffer] = _inside(buffer, by_thread, "local", [])
    new = {old: home.buffer for old, home in homes.items()}
    block = move_buffers(block, new, lambda buffer, offset, bound: homes[buffer].offset(offset, bound), {})
    if spills:
        block = replace_each(block, Allocate, lambda each: (each,) * (each.buffer not in spills))
    return block, spills


def _spilled(buffer: Buffer, owners: Sequence[Expr], interleaved: bool) -> _Home:
    """With a copy for each value of the `owners`."""
    owners = sorted(owners, key=lambda var: var.hi != math.inf)
    number, copies = index.row_major((var, extent_of(var)) for var in owners), index.product(map(extent_of, owners))
    size = index.maximum(buffer.size, 0)
    whole = Buffer(buffer.name, buffer.dtype, (index.as_size(index.mul(size, copies)),))
    return _Home(whole, [], number, copies) if interleaved else _Home(whole, [], index.mul(number, size))


def _inside(buffer: Buffer, digits: list[_Digit], scope: str, apart: Sequence[For]) -> _Home:
    """With a copy for each step of the loops that stay `apart`."""
    size = max(buffer.size.hi, 0)
    for digit in digits:
        size = -(-size // (digit.stride * digit.base)) * digit.stride
    start = index.as_index(0)
    for loop in apart:
        start, size = index.add(start, index.mul(loop.var, size)), size * loop.extent.value
    return _Home(replace(buffer, shape=(size,), scope=scope), digits, start)
