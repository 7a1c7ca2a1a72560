"""What a warp's instruction needs around it: quick loads of its fragments, swizzled tiles, and whole warps."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tilewright.devices.gpu import assembly
from tilewright.devices.gpu.assembly import CHUNK_BYTES, LINE_BYTES, PATTERN_BYTES, Address, Ptx, Register, TensorMap
from tilewright.devices.gpu.passes.walk import THREAD_TAGS, allocated, header, move_buffers
from tilewright.errors import ScheduleError
from tilewright.instructions.fragments import LANES
from tilewright.ir import TRUE, ZERO, Expr, Op, Substitution, index, postorder, reads
from tilewright.ir import dtype as dt
from tilewright.ir.expr import make
from tilewright.lower.loops import (
    Block,
    Buffer,
    For,
    If,
    Store,
    children,
    expressions,
    find_each,
    replace_each,
    written,
)

XOR = "xor_indices"  # An intrinsic.
_LOAD = "ldmatrix.sync.aligned.m8n8.x4{turned}.shared.b16 {{%0, %1, %2, %3}}, [%4];"


def load_matrices(block: Block, indices: Mapping[str, Expr]) -> Block:
    """Four registers of a fragment become one `ldmatrix`, if each is a warp's share of 8 rows of 16 bytes.

    Thread 8m + r names row r of matrix m. Thread (x, y) gets word x of row y, or if turned, element y of two rows.
    """
    shared = set(allocated(block, "shared"))

    def load(gather: Store) -> Block:
        if len(gather.writes) != 4 or not all(assembly.is_a(write.value, Register) for write in gather.writes):
            return (gather,)
        registers = [write.value.args for write in gather.writes]
        tile, elements = registers[0][0].value, [part for parts in registers for part in parts]
        if not all(x.op is Op.READ and x.value is tile and x.args[1] is TRUE for x in elements) or tile not in shared:
            return (gather,)
        x, y = (indices[tag] for tag in THREAD_TAGS[:2])
        for turned, row_start in (("", _plain_row), (".trans", _turned_row)):
            starts = [row_start([part.args[0] for part in parts], x, y) for parts in registers]
            if (start := _chosen_by_lane(starts, y, CHUNK_BYTES // tile.dtype.bytes)) is not None:
                code, place = Ptx(_LOAD.format(turned=turned), 4, warps=1), assembly.address(tile, start, swizzles=True)
                pairs = zip(gather.writes, assembly.results(code, dt.UINT32, [place]), strict=True)
                return (Store(tuple(write._replace(value=value) for write, value in pairs)),)
        return (gather,)

    return replace_each(block, Store, load)


def _named_row(x: Expr, y: Expr) -> Expr:
    return index.linear([(index.floormod(y, 2), LANES[0]), (x, 1)])


def _plain_row(offsets: Sequence[Expr], x: Expr, y: Expr) -> Expr | None:
    """Where the row that this thread names begins, given where the parts of its register lie."""
    start, *others = {index.linear([(offset, 1), (x, -len(offsets))], -part) for part, offset in enumerate(offsets)}
    return None if others or x in start.vars else Substitution({y: _named_row(x, y)})(start)


def _turned_row(offsets: Sequence[Expr], x: Expr, y: Expr) -> Expr | None:
    if len(offsets) != 2 or y in (start := index.sub(offsets[0], y)).vars:
        return None
    if not (pitch := index.sub(offsets[1], offsets[0])).is_const:
        return None
    row = _named_row(x, y)
    return index.linear([(Substitution({x: index.floordiv(row, 2)})(start), 1), (index.floormod(row, 2), pitch.value)])


def _chosen_by_lane(starts: Sequence[Expr | None], y: Expr, chunk: int) -> Expr | None:
    known = [start for start in starts if start is not None and index.floormod(start, chunk) is ZERO]
    if len(known) < len(starts):
        return None
    low, high, both = (index.sub(start, known[0]) for start in known[1:])
    if not (low.is_const and high.is_const and both is index.add(low, high)):
        return None
    digits = index.floormod(index.floordiv(y, 2), 2), index.floordiv(y, 4)
    return index.linear([(known[0], 1), (digits[0], low.value), (digits[1], high.value)])


def swizzle(block: Block) -> tuple[Block, set[Buffer]]:
    """In each line of a tile, the chunks change places by the line's number. A column then lies in all the banks.

    It is the pattern that `wgmma` reads and the copy engine writes. Also gives the tiles.
    """
    addresses = [each for each in assembly.nodes_in(block, Address) if each.value.swizzles]
    for read in (each.args[0] for each in addresses if each.value.is_matrix):
        if index.floormod(read.args[0], PATTERN_BYTES // read.dtype.bytes) is not ZERO:
            raise ScheduleError(f"a matrix in {read.value.name!r} must begin at a multiple of {PATTERN_BYTES} bytes")
    stores = (write for each in find_each(block, Store) for write in each.writes if assembly.is_a(write.value, Ptx))
    boxed = [write.buffer for write in stores if any(assembly.is_a(each, TensorMap) for each in write.value.args)]
    tiles = {
        tile: replace(tile, shape=(-(-tile.bytes // PATTERN_BYTES) * PATTERN_BYTES // tile.dtype.bytes,))
        for tile in (*(each.args[0].value for each in addresses), *boxed)
    }
    return move_buffers(block, tiles, lambda tile, offset, _: _swizzled(offset, tile.dtype.bytes), {}), {
        *tiles.values()
    }


def _swizzled(offset: Expr, element_bytes: int) -> Expr:
    """Whole patterns stay outside the XOR, so what changes from step to step is mostly a plain sum."""
    chunk, chunks = CHUNK_BYTES // element_bytes, LINE_BYTES // CHUNK_BYTES
    column, line = (index.floormod(index.floordiv(offset, size), chunks) for size in (chunk, chunk * chunks))
    if line is ZERO:
        return offset
    moved = make(Op.CALL, dt.INDEX, (column, line), XOR, (0, chunks - 1))
    parts = [
        (index.floordiv(offset, chunk * chunks), chunk * chunks),
        (moved, chunk),
        (index.floormod(offset, chunk), 1),
    ]
    return index.linear(parts)


def check_warps(block: Block, indices: Mapping[str, Expr]) -> None:
    """Refuses a launch in which only some of the threads that an instruction takes might reach it."""
    shape = [indices.get(tag, ZERO).hi + 1 for tag in THREAD_TAGS]
    for code, deciding in _collectives(block, ()):
        warps, changing = code.value.warps, written(block)
        if tuple(shape[:2]) != LANES or shape[2] % warps:
            wanted = f"{LANES[0]} by {LANES[1]} threads, by a multiple of {warps} along z"
            raise ScheduleError(f"a block that uses a warp's instruction needs {wanted}, not {shape}")
        together = {indices[tag] for tag in THREAD_TAGS[: 2 + (warps > 1)]}
        matrices = [x.args[0].args[0] for x in postorder([code]) if assembly.is_a(x, Address) and x.value.is_matrix]
        is_unsure = any(read.value in changing for read in reads([*deciding, *matrices]))
        if is_unsure or any(not together.isdisjoint(each.vars) for each in (*deciding, *matrices)):
            raise ScheduleError(
                f"{32 * warps} threads must reach a warp's instruction together, and with the same shared operand; "
                "the loops and tests around it may not differ between them, or read what the launch computes"
            )


def _collectives(block: Block, deciding: tuple[Expr, ...]) -> Iterator[tuple[Expr, tuple[Expr, ...]]]:
    for stmt in block:
        if isinstance(stmt, For | If):
            yield from _collectives(children(stmt), (*deciding, *expressions((header(stmt),))))
        elif isinstance(stmt, Store) and assembly.is_a(first := stmt.writes[0].value, assembly.Result):
            yield from [(first.args[0], deciding)] * bool(first.args[0].value.warps)
