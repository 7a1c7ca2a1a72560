"""Folds the partial results of a block's threads: by shuffles within a warp, and through shared memory beyond."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from tilewright.devices.gpu.passes.convergence import converge
from tilewright.devices.gpu.passes.walk import THREAD_TAGS, repeat
from tilewright.ir import Expr, Op, const, index
from tilewright.ir.expr import make
from tilewright.lower.loops import Allocate, Block, Buffer, Combine, Stmt, guarded, read_each, replace_each, store_each

SHUFFLE = "shuffle_xor"  # An intrinsic: the first operand as the lane whose number differs by the second has it.


def expand_combines(block: Block, indices: Mapping[str, Expr], warp_size: int | None) -> Block:
    """`warp_size` is None where there are no shuffles."""
    converged = converge(block, indices, Combine, _add_nothing)
    return replace_each(converged, Combine, lambda combine: _Combiner(combine, indices).build(warp_size))


def _add_nothing(stmt: Stmt) -> Block:
    assert isinstance(stmt, Combine)
    return repeat("slot", int(stmt.buffers[0].size), lambda slot: store_each(stmt.buffers, slot, stmt.reducer.identity))


class _Combiner:
    """A *team* is the threads that fold one result, and a *member* is a thread's number in its team."""

    def __init__(self, combine: Combine, indices: Mapping[str, Expr]) -> None:
        self._parts, self._reducer, self._slots = combine.buffers, combine.reducer, int(combine.buffers[0].size)
        used = [tag for tag in THREAD_TAGS if tag in indices]
        within = [tag for tag in used if tag in combine.tags]
        self._consecutive = within == used[: len(within)]
        self._member, self._members = _numbering([indices[tag] for tag in within])
        self._team, self._teams = _numbering([indices[tag] for tag in used if tag not in within])

    def build(self, warp_size: int | None) -> Block:
        members = self._members
        if warp_size and self._consecutive and warp_size % members == 0:
            return repeat("slot", self._slots, lambda slot: self._butterfly(slot, members))
        if warp_size and self._consecutive and members % warp_size == 0:
            return self._by_warps(warp_size)
        return self._by_tree() if members > 1 else ()

    def _butterfly(self, slot: Expr, width: int) -> Block:
        """Each run of `width` lanes ends with the fold of them all."""
        own, block = read_each(self._parts, slot), Block()
        for bit in reversed(range(width.bit_length() - 1)):
            theirs = [make(Op.CALL, value.dtype, (value, const(1 << bit)), SHUFFLE) for value in own]
            block += store_each(self._parts, slot, self._reducer.apply(own, theirs))
        return block

    def _by_warps(self, warp_size: int) -> Block:
        warps = self._members // warp_size
        exchange, place = self._exchange(warps)
        lane, warp = index.floormod(self._member, warp_size), index.floordiv(self._member, warp_size)

        def publish(slot: Expr) -> Block:
            store = store_each(exchange, place(slot, warp), read_each(self._parts, slot))
            return self._butterfly(slot, warp_size) + guarded(index.less(lane, 1), store)

        def gather(slot: Expr) -> Block:
            width = 1 << (warps - 1).bit_length()
            source = index.floormod(lane, width)
            fetch = store_each(self._parts, slot, read_each(exchange, place(slot, source)))
            spare = store_each(self._parts, slot, self._reducer.identity)
            return guarded(index.less(source, warps), fetch, spare) + self._butterfly(slot, width)

        return (*map(Allocate, exchange), *repeat("slot", self._slots, publish), *repeat("slot", self._slots, gather))

    def _by_tree(self) -> Block:
        exchange, place = self._exchange(self._members)

        def publish(slot: Expr) -> Block:
            return store_each(exchange, place(slot, self._member), read_each(self._parts, slot))

        def halve(kept: int, slot: Expr) -> Block:
            here, there = place(slot, self._member), place(slot, index.add(self._member, kept))
            folded = self._reducer.apply(read_each(exchange, here), read_each(exchange, there))
            return store_each(exchange, here, folded)

        def gather(slot: Expr) -> Block:
            return store_each(self._parts, slot, read_each(exchange, place(slot, const(0))))

        block = (*map(Allocate, exchange), *repeat("slot", self._slots, publish))
        left = self._members
        while left > 1:
            kept = (left + 1) // 2
            step = repeat("slot", self._slots, partial(halve, kept))
            block += guarded(index.less(self._member, left - kept), step)
            left = kept
        return block + repeat("slot", self._slots, gather)

    def _exchange(self, width: int) -> tuple[list[Buffer], Callable[[Expr, Expr], Expr]]:
        """Shared buffers with `width` places for each slot of each team, and the offset of one of this team's."""
        size = self._slots * self._teams * width
        buffers = [Buffer(f"{part.name}s", part.dtype, (size,), "shared") for part in self._parts]
        return buffers, lambda slot, at: index.row_major([(slot, self._slots), (self._team, self._teams), (at, width)])


def _numbering(indices: Sequence[Expr]) -> tuple[Expr, int]:
    """A thread's number along some of its indices, the first being the fastest; and how many there are."""
    coordinates = [(each, each.hi + 1) for each in reversed(indices)]
    return index.row_major(coordinates), math.prod(size for _, size in coordinates)
