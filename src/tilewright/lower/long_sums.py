"""Folds a long reduction in blocks, so that its error grows as a pairwise sum's does and not with its length.

After each block of a loop's steps, the accumulator is added to a total and starts afresh. The loop over blocks is
then a reduction into that total, and is cut in the same way. So no value takes many additions in a row, whatever
loops the schedule has made.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from operator import mul

from tilewright.ir import (
    ONE,
    TRUE,
    ZERO,
    ComputeOp,
    Expr,
    Op,
    Substitution,
    all_of,
    arith,
    const,
    index,
    postorder,
    reads,
)
from tilewright.lower.loops import (
    Allocate,
    Block,
    Buffer,
    For,
    If,
    Stmt,
    guarded,
    loop,
    map_blocks,
    map_exprs,
    read_each,
    store_each,
)
from tilewright.lower.nests import Loop, Nest
from tilewright.lower.statements import Body, Builder, Context

TERMS_IN_A_ROW = 256  # Fewer would cost a matrix product's tile more than a hundredth of its time.
BLOCKS_IN_A_ROW = 64
_LONGEST_PLANNED = 2**28  # Of a range that data or sizes decide.

# For each loop, the steps in a block; then the blocks in a block of those, and so on.
Cuts = Mapping[Loop, Sequence[int]]


@dataclass(frozen=True, eq=False)
class Accumulator:
    """Where a reduction gathers results."""

    loops: Sequence[Loop]  # Those that tell its elements apart.
    values: Sequence[Expr]  # The current element.
    assign: Callable[[Sequence[Expr]], Body]
    scope: str = "local"


def in_buffers(builder: Builder, loops: Sequence[Loop], buffers: Sequence[Buffer], slot: Expr) -> Accumulator:
    """An accumulator whose current element is at `slot` in each of `buffers`."""

    def assign(values: Sequence[Expr]) -> Body:
        return lambda at: store_each(buffers, slot, [builder.lower(value, at.facts) for value in values])

    return Accumulator(loops, read_each(buffers, slot), assign, buffers[0].scope)


def in_new_buffers(
    builder: Builder, nest: Nest, purpose: str, loops: Sequence[Loop], scope: str
) -> tuple[list[Buffer], Accumulator]:
    shape = tuple(index.as_size(each.extent) for each in loops if not each.is_unit)
    buffers = [Buffer(f"{nest.stage.name}.{purpose}", tensor.dtype, shape, scope) for tensor in nest.tensors]
    return buffers, in_buffers(builder, loops, buffers, index.row_major((each.position, each.extent) for each in loops))


def is_folded_in_blocks(op: ComputeOp) -> bool:
    """Whether the order is ours to choose, and each step rounds."""
    if op.reducer is None or not op.is_reorderable:
        return False
    nodes = postorder(op.reducer.combined)
    return any(node.op in (Op.ADD, Op.SUB, Op.MUL) and node.dtype.is_float for node in nodes)


def roundings_in_a_row(terms: int) -> int:
    """About the most additions between a term and the result of a sum in blocks."""
    if terms <= TERMS_IN_A_ROW:
        return terms
    return TERMS_IN_A_ROW + BLOCKS_IN_A_ROW * math.ceil(math.log(terms / TERMS_IN_A_ROW, BLOCKS_IN_A_ROW))


def plan_cuts(nest: Nest, steps: Sequence[Loop]) -> Cuts:
    """`steps` are the loops, outermost first, whose iterations all add to one element of an accumulator."""
    assert isinstance(nest.stage.op, ComputeOp)
    if not is_folded_in_blocks(nest.stage.op):
        return {}
    cuts: dict[Loop, list[int]] = {}
    in_a_row, limit = 1, TERMS_IN_A_ROW
    for each in reversed(steps):
        count = max(each.extent.hi if each.extent.is_const else min(each.extent.hi, _LONGEST_PLANNED), 1)
        while in_a_row * count > limit:
            length = _even_length(count, limit // in_a_row)
            cuts.setdefault(each, []).append(length)
            in_a_row, limit, count = 1, BLOCKS_IN_A_ROW, -(-count // length)
        # A varying range that turns out short is run as it is, and may then take a whole block's additions.
        in_a_row = limit if each in cuts and not each.extent.is_const else in_a_row * count
    return cuts


def _even_length(count: int, most: int) -> int:
    """A length that leaves no tail, if there is one near `most`."""
    return next((length for length in range(most, (most - 1) // 2, -1) if count % length == 0), most)


class BlockedSum:
    def __init__(self, builder: Builder, nest: Nest, accumulator: Accumulator, cuts: Cuts) -> None:
        assert nest.reducer
        self._builder, self._nest, self._reducer = builder, nest, nest.reducer
        self._accumulator, self._cuts = accumulator, cuts

    def fold(self, loops: Sequence[Loop], here: Context, updated: Sequence[Expr]) -> Block:
        """Give the accumulator the values `updated` at every point that the reduction visits."""
        nest, update = self._nest, self._accumulator.assign(updated)
        early = [condition for condition in nest.filters if not condition.reads_data or _spares(condition, loops)]
        on_data = all_of(condition for condition in nest.filters if condition not in set(early))
        inside = here.adding([*nest.reduce_guards, *early])
        return self.enter(loops, inside, lambda at: guarded(self._builder.lower(on_data, at.facts), update(at)))

    def enter(self, loops: Sequence[Loop], here: Context, body: Body, count: int | None = None) -> Block:
        """Like `Builder.enter`, with the loops in `cuts` run block by block."""

        def from_loop(start: int, at: Context) -> Block:
            following = next((n for n in range(start + 1, len(loops)) if loops[n] in self._cuts), None)
            inner, end = (body, count) if following is None else (partial(from_loop, following), following)
            block = self._builder.enter(self._nest, loops[start:], at, inner, end and end - start)
            return self._in_blocks(block, loops[start:], at) if loops[start] in self._cuts else block

        return from_loop(0, here) if self._cuts else self._builder.enter(self._nest, loops, here, body, count)

    def _in_blocks(self, block: Block, loops: Sequence[Loop], here: Context) -> Block:
        """`block` is the first of `loops`, perhaps under a guard."""
        inner = [each for each in loops if each in self._accumulator.loops]
        summed = {each.var for each in loops if each not in inner}
        around = replace(here, guards=tuple(guard for guard in here.guards if summed.isdisjoint(guard.vars)))
        has_tail = any(loops[0].var in guard.vars for guard in self._nest.reduce_guards)

        def cut(stmt: Stmt) -> Block:
            if isinstance(stmt, If):
                return (map_blocks(stmt, lambda body: self._in_blocks(body, loops, here)),)
            assert isinstance(stmt, For)
            lengths = self._cuts[loops[0]]
            sums = replace(self._accumulator, loops=inner)
            if self._builder.keeps_whole(loops[0]):
                return self._carrying(stmt, lengths, sums, around)
            in_blocks = partial(self._cut, stmt, lengths, sums, around, has_tail)
            if stmt.extent.is_const:
                return in_blocks(TRUE)
            # A body with other stages or blocks is too large to copy, and a few tests are nothing beside it.
            if loops[0].attached or any(each in self._cuts for each in loops[1:]):
                return in_blocks(index.less(lengths[0], stmt.extent))
            return guarded(index.less_equal(stmt.extent, lengths[0]), (stmt,), in_blocks(TRUE))

        return tuple(new for stmt in block for new in cut(stmt))

    def _cut(
        self, steps: For, lengths: Sequence[int], sums: Accumulator, here: Context, has_tail: bool, is_long: Expr
    ) -> Block:
        """`steps` adds to `sums`, and so does the result. It is just one block unless `is_long` holds."""
        if not lengths:
            return (steps,)
        buffers, totals = in_new_buffers(self._builder, self._nest, "total", sums.loops, sums.scope)

        def each_result(*bodies: Body) -> Block:
            return guarded(is_long, self._each_result(sums, here, *bodies))

        restart, joined = sums.assign(self._reducer.identity), self._reducer.apply(totals.values, sums.values)
        blocks, rest = _strips(steps, lengths[0], each_result(totals.assign(joined), restart), has_tail)
        upper, is_longer = totals, is_long
        if not steps.extent.is_const and lengths[1:]:
            upper, is_longer = _rolled(totals), index.less(lengths[1], blocks.extent)
        return (
            *map(Allocate, buffers),
            *each_result(totals.assign(sums.values), restart),
            *self._cut(blocks, lengths[1:], upper, here, has_tail=False, is_long=is_longer),
            *rest,
            *each_result(sums.assign(joined if rest else totals.values)),
        )

    def _carrying(self, steps: For, lengths: Sequence[int], sums: Accumulator, here: Context) -> Block:
        """All levels' totals share a buffer, and a step that ends blocks carries them upwards as a counter does."""
        periods, level = list(accumulate(lengths, mul)), Loop.over("level", const(len(lengths)))
        buffers, _ = in_new_buffers(self._builder, self._nest, "total", [level, *sums.loops], sums.scope)
        used = [index.less(period, steps.extent) for period in periods]
        ends = [
            all_of([test, index.equal(index.floormod(steps.var, n), n - 1)])
            for test, n in zip(used, periods, strict=True)
        ]

        def totals(at: Expr) -> Accumulator:
            slot = index.row_major([(at, level.extent), *((each.position, each.extent) for each in sums.loops)])
            return in_buffers(self._builder, sums.loops, buffers, slot)

        def added(source: Accumulator, target: Accumulator) -> Body:
            return target.assign(self._reducer.apply(target.values, source.values))

        def moved(source: Accumulator, target: Accumulator) -> Block:
            return self._each_result(sums, here, added(source, target), source.assign(self._reducer.identity))

        def lowest(tests: Sequence[Expr], body: Callable[[Expr], Block]) -> Block:
            """For as many levels as there are tests that hold."""
            if len(tests) < 2:
                return guarded(tests[0], body(ZERO)) if tests else ()
            each = Loop.over("level", index.linear((arith.select(test, ONE, ZERO), 1) for test in tests))
            return loop(each.var, each.extent, body(each.var))

        carry = moved(sums, totals(ZERO)) + lowest(ends[1:], lambda at: moved(totals(at), totals(index.add(at, 1))))
        return (
            *map(Allocate, buffers),
            *lowest(used, lambda at: self._each_result(sums, here, totals(at).assign(self._reducer.identity))),
            replace(steps, body=steps.body + guarded(ends[0], carry)),
            *lowest(used, lambda at: self._each_result(sums, here, added(totals(at), sums))),
        )

    def _each_result(self, sums: Accumulator, here: Context, *bodies: Body) -> Block:
        def all_of_them(at: Context) -> Block:
            return tuple(stmt for body in bodies for stmt in body(at))

        return self._builder.enter(self._nest, sums.loops, here, all_of_them, visit=False)


def _rolled(sums: Accumulator) -> Accumulator:
    """Most calls never reach the upper levels of a range that varies, so those get little code."""
    return replace(sums, loops=[replace(each, kind="serial") if each.kind == "unroll" else each for each in sums.loops])


def _spares(condition: Expr, loops: Sequence[Loop]) -> bool:
    """Whether a filter on data is known before some attached stages run, which it can then leave out as well."""
    hosts = [n for n, each in enumerate(loops) if each.attached]
    if not hosts or any(each.var in condition.vars for each in loops[hosts[-1] + 1 :]):
        return False
    made = {tensor for each in loops for inner in each.attached for tensor in inner.tensors}
    return made.isdisjoint(load.value for load in reads([condition]))


def _strips(steps: For, length: int, after_each: Block, has_tail: bool) -> tuple[For, Block]:
    """A loop over blocks of `length` steps, and the steps that are left after it.

    A last block that is short, or that ends in the tail of a split, is apart so that the others test nothing.
    """

    def strip(first: Expr, count: Expr) -> Block:
        within = Loop.over(steps.var.name, index.minimum(count, length))
        body = map_exprs(steps.body, Substitution({steps.var: index.add(first, within.position)}))
        return body if within.is_unit else loop(within.var, within.extent, body, kind)

    kind = steps.kind if steps.extent.is_const else "serial"
    count = index.ceildiv(steps.extent, length)
    last_is_apart = steps.extent.is_const and count.value > 1 and (has_tail or steps.extent.value % length != 0)
    blocks = Loop.over(f"{steps.var.name}.block", index.sub(count, int(last_is_apart)))
    first = index.mul(blocks.var, length)
    whole = For(blocks.var, blocks.extent, strip(first, index.sub(steps.extent, first)) + after_each, kind)
    if not last_is_apart:
        return whole, ()
    done = blocks.extent.value * length
    return whole, strip(const(done), const(steps.extent.value - done))
