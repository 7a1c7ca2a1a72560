"""Which memory each buffer of a launch lives in, and the checks that no two threads race through it.

A buffer allocated inside a launch is private to a thread if that thread reads only what it wrote itself. It then
shrinks to that thread's share. Otherwise it is shared by the block. Blocks can share nothing.
"""

from collections.abc import Collection, Sequence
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
    move_buffers,
    read_buffers,
    with_bounds,
)
from tilewright.ir import Expr, index
from tilewright.lower.loops import Allocate, Block, Buffer, Combine, find_each, written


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
    if (loop := use.bound.get(tag)) is None:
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

    def offset(self, offset: Expr, bound: Bound) -> Expr:
        for digit in self.digits:
            offset = digit.remove(offset, bound)
        return index.add(self.start, offset)


def place_buffers(block: Block, tags: Collection[str]) -> Block:
    """Every allocated buffer's scope becomes "local" or "shared". `tags` are those with more than one value."""
    uses = accesses(block)
    combined = {buffer: stmt.tags for stmt in find_each(block, Combine) for buffer in stmt.buffers}
    allocations = {stmt.buffer: bound for stmt, bound in with_bounds(block, {}) if isinstance(stmt, Allocate)}
    homes = {}
    for buffer, around in allocations.items():
        writes = [use for use in uses[buffer] if use.writes]
        uncombined = [tag for tag in tags if tag not in combined.get(buffer, ())]
        divided = [tag for tag in uncombined if any(use.bound.get(tag) is not around.get(tag) for use in writes)]
        homes[buffer] = _choose_home(buffer, uses[buffer], divided, around)
    new = {old: home.buffer for old, home in homes.items()}
    return move_buffers(block, new, lambda buffer, offset, bound: homes[buffer].offset(offset, bound), {})


def _choose_home(buffer: Buffer, uses: Sequence[ThreadAccess], divided: Sequence[str], around: Bound) -> _Home:
    """`divided` has the tags along which the work of filling the buffer is divided."""
    if (by_block := _owner_digits(uses, [tag for tag in divided if tag in BLOCK_TAGS])) is None:
        raise Race(
            f"{buffer.name!r} would be filled by some blocks and read by others, which cannot wait for them; "
            "compute it at the root, or inside the loops bound to blocks"
        )
    by_thread = None if buffer.scope == "shared" else _owner_digits(uses, divided)
    digits, scope = (by_block, "shared") if by_thread is None else (by_thread, "local")
    size = int(buffer.size)
    for digit in digits:
        size = -(-size // (digit.stride * digit.base)) * digit.stride
    start = index.as_index(0)
    if by_thread is None and buffer.scope != "shared":  # Its region was one thread's, so each still needs its own.
        for tag, loop in around.items():
            if tag in THREAD_TAGS and tag not in divided:
                start, size = index.add(start, index.mul(loop.var, size)), size * loop.extent.value
    return _Home(replace(buffer, shape=(size,), scope=scope), digits, start)
