"""Reductions: where the start value is written, and which partial results stay in registers.

The *tile* is the innermost part of the nest, from a reduction loop on, in which every spatial loop is
unrolled or vectorised. Its results are gathered in a small local buffer with constant indices. The reduction loops
outside the tile are its *rounds*, whose results are gathered in memory.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tilewright.ir import ZERO, Expr, const, index
from tilewright.ir.arith import all_of, select
from tilewright.lower.long_sums import Accumulator, BlockedSum, in_new_buffers, plan_cuts
from tilewright.lower.loops import Allocate, Block, Buffer, For, guarded, read_each, store_each
from tilewright.lower.nests import Loop, Nest
from tilewright.lower.statements import Body, Builder, Context, weaken
from tilewright.lower.tiles import by_instruction

MAX_ACCUMULATORS = 1024


def tile_start(loops: Sequence[Loop]) -> int | None:
    """Where the tile begins, or None if results must be gathered in memory."""
    start, size = None, 1
    for position, loop in reversed(list(enumerate(loops))):
        if not loop.reduces or loop.in_lanes:
            size *= loop.extent.hi
            unrolled = loop.is_unit or (loop.kind in ("unroll", "vectorize") and loop.extent.is_const)
            if not unrolled or size > MAX_ACCUMULATORS:
                break
        if _repeats(loop):
            start = position
    return start if any(map(_repeats, loops)) else len(loops)


def _repeats(loop: Loop) -> bool:
    return loop.reduces and bool(not loop.is_unit or loop.attached)


class Reduction:
    def __init__(self, builder: Builder, nest: Nest) -> None:
        assert nest.reducer
        self._builder, self._nest, self._reducer = builder, nest, nest.reducer
        self._current = tuple(tensor.load(nest.subscripts) for tensor in nest.tensors)
        self._start = tile_start(nest.loops)
        self._first = next((n for n, loop in enumerate(nest.loops) if _repeats(loop)), len(nest.loops))
        if nest.tile:
            latest = len(nest.loops) - len(nest.tile.loops)
            self._start = latest if self._start is None else min(self._start, latest)
            self._first = min(self._first, self._start)
        self._rounds = [loop for loop in nest.loops[self._first : self._start] if _repeats(loop)]
        # Starting inside the first round saves a pass over the output, but only if there surely is one.
        certain = all(loop.extent.is_const and loop.extent.value for loop in nest.loops if loop.reduces)
        self._round_cuts = plan_cuts(nest, self._rounds)
        first_round_will_do = certain and builder.starts_in_first_round and not self._round_cuts
        self._starts_in_tile = self._start is not None and (not self._rounds or first_round_will_do)

    def build(self, here: Context) -> Block:
        return self._builder.enter(self._nest, self._nest.loops, here, self._from_first_round, self._first)

    def _from_first_round(self, here: Context) -> Block:
        nest, builder = self._nest, self._builder
        loops = nest.loops[self._first :]
        if not loops:  # A single step needs no accumulator.
            taken, after = all_of([*nest.reduce_guards, *nest.filters]), self._reducer.apply(nest.start, nest.values)
            results = [select(taken, new, old) for new, old in zip(after, nest.start, strict=True)]
            return builder.enter(nest, (), here, self._store(results))
        block: Block = ()
        spatial = [loop for loop in loops if not loop.reduces]
        in_memory = Accumulator(spatial, self._current, self._store, nest.stage.scope)
        if not self._starts_in_tile:
            block = builder.enter(nest, spatial, here, self._store(nest.start), visit=False)
        rounds = BlockedSum(builder, nest, in_memory, self._round_cuts)
        if self._start is None:
            return block + rounds.fold(loops, here, self._reducer.apply(self._current, nest.values))
        count = self._start - self._first
        tails = nest.reduce_guards if count else ()
        return block + rounds.enter(loops, here.adding(tails), self._tile, count)

    def _store(self, values: Sequence[Expr]) -> Body:
        return lambda at: self._builder.assign(self._nest, values, at)

    def _tile(self, here: Context) -> Block:
        nest, builder = self._nest, self._builder
        loops = nest.loops[self._start :]
        spatial = [loop for loop in loops if not loop.reduces]
        partial = [loop for loop in loops if loop.reduces and loop.in_lanes]
        buffers, in_registers = in_new_buffers(builder, nest, "acc", [*spatial, *partial], "local")

        # Spare lanes cost nothing and are never copied out, so accumulators are written in whole vectors.
        exact = replace(here, guards=tuple(guard for guard in here.guards if guard not in set(nest.reduce_guards)))
        whole = nest.tile.loops if nest.tile else []
        lanes = [loop.var for loop in spatial if loop.kind == "vectorize" or loop in whole]
        weakened = tuple(weaken(guard, lanes) for guard in exact.guards)
        loose = replace(here, guards=builder.tile_guards(loops, weakened))

        def each_result(guards: Context, body: Body, more: Sequence[Loop] = ()) -> Block:
            return builder.enter(nest, [*spatial, *more], guards, body, visit=False)

        block: Block = tuple(Allocate(buffer) for buffer in buffers)
        steps = [loop for loop in loops if loop.reduces and not loop.in_lanes and loop not in whole]
        # Each round of a long sum is a block: it starts afresh, and is added to the results at its end.
        starts_afresh = bool(partial or (self._rounds and plan_cuts(nest, [*self._rounds, *steps])))
        if starts_afresh:
            block += each_result(loose, in_registers.assign(self._reducer.identity), partial)
        else:
            block += self._by_round(lambda so_far: each_result(loose, in_registers.assign(so_far)))
        tile = BlockedSum(builder, nest, in_registers, plan_cuts(nest, steps))
        if nest.tile:
            block += self._by_instruction(tile, loops, loose, in_registers.values[0])
        else:
            block += tile.fold(loops, loose, self._updated(in_registers.values, loops))
        if not starts_afresh:
            return block + each_result(exact, self._store(in_registers.values))

        base = index.row_major((ZERO if loop.reduces else loop.position, loop.extent) for loop in (*spatial, *partial))
        if partial:
            block += each_result(exact, lambda _: self._fold_lanes(buffers, base, partial))

        def finish(so_far: Sequence[Expr]) -> Block:
            total = read_each(buffers, base)
            if so_far is not self._reducer.identity:
                total = self._reducer.apply(so_far, total)
            return each_result(exact, self._store(total))

        return block + self._by_round(finish)

    def _by_instruction(self, sums: BlockedSum, loops: Sequence[Loop], here: Context, total: Expr) -> Block:
        return by_instruction(self._builder, self._nest, sums, loops, here, total)

    def _updated(self, so_far: Sequence[Expr], loops: Sequence[Loop]) -> Sequence[Expr]:
        """An unrolled window's minimum starts from its first element, which saves a step of few."""
        nest, reducer = self._nest, self._reducer
        updated = reducer.apply(so_far, nest.values)
        steps = [loop for loop in loops if loop.reduces and not loop.is_unit]
        whole = all(loop.kind == "unroll" and not loop.in_lanes for loop in steps) and not nest.filters
        fresh = self._starts_in_tile and not self._rounds and nest.start is reducer.identity
        if not (whole and fresh and reducer.is_plain_extreme):
            return updated
        first = all_of(index.equal(loop.position, 0) for loop in steps)
        return [select(first, value, later) for value, later in zip(nest.values, updated, strict=True)]

    def _by_round(self, build: Callable[[Sequence[Expr]], Block]) -> Block:
        """`build` from the start value in the first round, and from the results so far in later ones."""
        if not self._starts_in_tile:
            return build(self._current)
        first = all_of(index.equal(loop.position, 0) for loop in self._rounds)
        return guarded(first, build(self._nest.start), build(self._current) if self._rounds else ())

    def _fold_lanes(self, buffers: Sequence[Buffer], base: Expr, partial: Sequence[Loop]) -> Block:
        """Fold the vectors into the first, and then its halves together, leaving the total at `base`."""
        lanes = int(partial[-1].extent)
        vectors = int(partial[0].extent) if len(partial) > 1 else 1
        moves = []  # (lanes, to, from)
        while vectors > 1:
            kept = (vectors + 1) // 2
            moves += [(lanes, n * lanes, (n + kept) * lanes) for n in range(vectors - kept)]
            vectors = kept
        moves += [(lanes >> n, 0, lanes >> n) for n in range(1, lanes.bit_length())]
        block: Block = ()
        for width, target, source in moves:
            lane = Loop.over("lane", const(width))
            to, other = (index.linear([(base, 1), (lane.position, 1)], shift) for shift in (target, source))
            step = store_each(buffers, to, self._reducer.apply(read_each(buffers, to), read_each(buffers, other)))
            block += step if lane.is_unit else (For(lane.var, lane.extent, step, "vectorize"),)
        return block
