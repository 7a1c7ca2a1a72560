"""Pipelines: a ring of shared tiles, of which the block uses one while the later ones are on their way.

Each step begins with the only barrier that the ring needs. Behind it the step's own tile has arrived, and nobody
reads the previous one any more, so the fetch that is furthest ahead takes its place.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

from tilewright.devices.gpu import assembly
from tilewright.devices.gpu.assembly import CHUNK_BYTES, PATTERN_BYTES, Box
from tilewright.devices.gpu.passes.walk import (
    THREAD_TAGS,
    allocated,
    counter,
    header,
    move_buffers,
    read_buffers,
    repeat,
)
from tilewright.errors import ScheduleError
from tilewright.ir import ONE, TRUE, ZERO, Expr, Op, Substitution, all_of, arith, const, index, is_open
from tilewright.ir import dtype as dt
from tilewright.lower.loops import (
    Allocate,
    Barrier,
    Block,
    Buffer,
    For,
    If,
    Stmt,
    Store,
    guarded,
    map_blocks,
    map_exprs,
    replace_each,
    written,
)

# A signal is a barrier in shared memory that opens once one thread has arrived, and all the bytes that it announced.
_MAKE_SIGNAL = "mbarrier.init.shared::cta.b64 [%0], 1;\nfence.proxy.async;"
_END_SIGNAL = "mbarrier.inval.shared::cta.b64 [%0];"
_ARRIVE = "mbarrier.arrive.shared::cta.b64 _, [%0];"
_WAIT = ".reg .pred open;\nagain:\nmbarrier.try_wait.parity.shared::cta.b64 open, [%0], %1;\n@!open bra again;"
_FETCH_BOX = """mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%1], {nbytes};
cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%2, {{{corner}}}], [%1];"""
_COPY = "cp.async.{level}.shared.global [%0], [%1], {nbytes}, %2;"  # Bytes that %2 leaves out become zero.


def pipeline(block: Block, indices: Mapping[str, Expr]) -> Block:
    """Afterwards, only rings have a depth."""
    tiles = [buffer for buffer in allocated(block) if buffer.depth > 1]
    if not tiles:
        return block
    leader = all_of(index.less(indices[tag], 1) for tag in THREAD_TAGS if tag in indices)
    rings = _Rings({tile for tile in tiles if tile.scope == "shared"}, written(block), leader)
    block = rings.around_boxes(replace_each(block, For, rings.along))
    if (box := next(assembly.nodes_in(block, Box), None)) is not None:
        raise ScheduleError(f"{box.args[0].args[0].value.name!r} changes in the launch, so it cannot be pipelined")
    return move_buffers(block, {tile: replace(tile, depth=1) for tile in tiles}, lambda _, offset, __: offset, {})


def _has_boxes(block: Block) -> bool:
    return next(assembly.nodes_in(block, Box), None) is not None


class _Rings:
    def __init__(self, tiles: Collection[Buffer], changing: set[Buffer], leader: Expr) -> None:
        self._tiles, self._changing, self._leader = tiles, changing, leader

    def along(self, loop: For) -> Block:
        is_known = loop.extent.is_const or is_open(loop.extent)
        return (self._ring(loop) if is_known and loop.kind == "serial" else None) or (loop,)

    def around_boxes(self, block: Block) -> Block:
        """One that no loop repeats still needs its signal."""
        block = tuple(map_blocks(stmt, self.around_boxes) for stmt in block)
        fetches = self._fetches(block)
        if not _has_boxes(tuple(fetches.values())):
            return block
        return self._ring(For(counter("step", 1), ONE, block)) or block

    def _fetches(self, block: Block) -> dict[Buffer, Stmt]:
        """Each tile that the block allocates, and fills at once with values that the launch never changes."""
        found = {}
        for tile in (stmt.buffer for stmt in block if isinstance(stmt, Allocate) and stmt.buffer in self._tiles):
            writers = [stmt for stmt in block if tile in written((stmt,))]
            if len(writers) == 1 and written(fetch := tuple(writers)) == {tile} and self._is_settled(fetch):
                found[tile] = fetch[0]
        return found

    def _is_settled(self, block: Block) -> bool:
        return self._changing.isdisjoint(read_buffers(block))

    def _ring(self, loop: For) -> Block | None:
        body, holds, rest = loop.body, TRUE, Block()
        while body and isinstance(test := body[0], If) and not test.otherwise and self._is_settled((header(test),)):
            body, holds, rest = test.body, all_of([holds, test.condition]), guarded(holds, body[1:]) + rest
        if not (fetches := self._fetches(body)):
            return None
        depth = max(min(max(tile.depth for tile in fetches), loop.extent.hi), 2)
        slots = min(depth, loop.extent.hi)
        pitches = {tile: -(-tile.bytes // PATTERN_BYTES) * PATTERN_BYTES // tile.dtype.bytes for tile in fetches}
        rings = {tile: replace(tile, shape=(slots * pitch,), depth=depth) for tile, pitch in pitches.items()}
        signals = Buffer("arrived", dt.UINT64, (slots,), "shared", depth=depth)
        fetch = tuple(fetches.values())
        use = tuple(x for x in body if x not in fetch and not (isinstance(x, Allocate) and x.buffer in fetches))
        signalled = _has_boxes(fetch)

        def at(block: Block, step: Expr) -> Block:
            slot, moved = index.floormod(step, slots), map_exprs(block, Substitution({loop.var: step}))
            return move_buffers(moved, rings, lambda tile, x, _: index.linear([(slot, pitches[tile]), (x, 1)]), {})

        def by_leader(text: str, slot: Expr) -> Block:
            return guarded(self._leader, (assembly.effect(text, signals, slot),)) if signalled else ()

        def begin(step: Expr) -> Block:
            if step.lo > loop.var.hi:
                return (Barrier(depth - 2),)
            slot = index.floormod(step, slots)
            started = replace_each(
                at(guarded(holds, fetch), step), Store, lambda each: _signalling(each, signals, slot)
            )
            return (Barrier(depth - 2), *guarded(index.less(step, loop.extent), started + by_leader(_ARRIVE, slot)))

        def turn(step: Expr) -> Block:
            lap = index.floormod(index.floordiv(step, slots), 2)
            wait = (assembly.effect(_WAIT, signals, index.floormod(step, slots), lap),) * signalled
            return (*begin(index.add(step, depth - 1)), *wait, *at(guarded(holds, use) + rest, step))

        return (
            *map(Allocate, [*rings.values(), *[signals] * signalled]),
            *(repeat("slot", slots, lambda slot: by_leader(_MAKE_SIGNAL, slot)) if signalled else ()),
            *repeat("ahead", depth - 1, begin, "serial"),
            *repeat(loop.var.name, loop.extent, turn, "serial"),
            *((Barrier(), *repeat("slot", slots, lambda slot: by_leader(_END_SIGNAL, slot))) if signalled else ()),
        )


def _signalling(fetch: Store, signals: Buffer, slot: Expr) -> Block:
    ring, offset, value = fetch.writes[0]
    if not assembly.is_a(value, Box):
        return (fetch,)
    rank = len(value.args) - 1
    text = _FETCH_BOX.format(nbytes=value.value.nbytes, rank=rank, corner=", ".join(f"%{3 + n}" for n in range(rank)))
    return (assembly.effect(text, ring, offset, assembly.address(signals, slot), *value.args),)


def copy_asynchronously(block: Block) -> Block:
    """Each aligned vector that goes unchanged from global memory to a ring, without passing through registers."""
    rings = {buffer for buffer in allocated(block, "shared") if buffer.depth > 1}

    def copy(vector: Store) -> Block:
        (ring, place, first), lanes = vector.writes[0], len(vector.writes)
        nbytes = lanes * ring.dtype.bytes
        if ring not in rings or first.op is not Op.READ or nbytes not in (4, 8, CHUNK_BYTES) or ring.dtype == dt.BOOL:
            return (vector,)
        source, (start, holds) = first.value, first.args
        for lane, (buffer, offset, value) in enumerate(vector.writes):
            is_next = buffer is ring and offset is index.add(place, lane)
            if not is_next or value is not source.read(index.add(start, lane), holds):
                return (vector,)
        if any(index.floormod(each, lanes) is not ZERO for each in (place, start)):
            return (vector,)
        text = _COPY.format(level="cg" if nbytes == CHUNK_BYTES else "ca", nbytes=nbytes)
        origin = assembly.address(source, arith.select(holds, start, ZERO), is_shared=False)
        return (assembly.effect(text, ring, place, origin, arith.select(holds, const(nbytes), ZERO)),)

    return replace_each(block, Store, copy) if rings else block
