"""Double buffering: the next tiles travel from global memory to registers while the present ones are in use.

Each tile gets two shared buffers, and the loop's body is written out twice, once for each. Every address is then
fixed, and a step needs one barrier where it had two.
"""

from collections.abc import Sequence
from dataclasses import replace

from tilewright.devices.gpu.passes.walk import allocated, lone_store, move_buffers, read_buffers, repeat
from tilewright.ir import Expr, Substitution, const, index, is_open
from tilewright.lower.loops import (
    Allocate,
    Block,
    Buffer,
    For,
    If,
    Stmt,
    Store,
    find_each,
    guarded,
    map_exprs,
    replace_each,
    store,
    written,
)

MAX_STAGED = 64  # Elements of one tile that a thread holds in flight. A larger share keeps its single buffer.


def double_buffer(block: Block) -> Block:
    if not any(buffer.double_buffered for buffer in allocated(block, "shared")):
        return block
    changing = written(block)
    return replace_each(block, For, lambda loop: _pipeline(loop, changing))


def _pipeline(loop: For, changing: set[Buffer]) -> Block:
    fetches: dict[Buffer, Stmt] = {}
    for tile in (stmt.buffer for stmt in loop.body if isinstance(stmt, Allocate)):
        if tile.double_buffered and tile.scope == "shared" and tile.depth == 1:
            writers = [stmt for stmt in loop.body if tile in written((stmt,))]
            if len(writers) == 1 and _can_run_early(writers[0], changing):
                fetches[tile] = writers[0]
    if not fetches or not (loop.extent.is_const or is_open(loop.extent)) or loop.extent.hi <= 1:
        return (loop,)
    staging = {tile: Buffer(f"{tile.name}.next", tile.dtype, (_share(fetches[tile]),), "local") for tile in fetches}
    loads, stores = zip(*(_split(fetch, staging[tile], ()) for tile, fetch in fetches.items()), strict=True)
    allocations = [stmt for stmt in loop.body if isinstance(stmt, Allocate) and stmt.buffer in fetches]
    use = tuple(stmt for stmt in loop.body if stmt not in (*allocations, *fetches.values()))
    sides = [{tile: replace(tile, double_buffered=False) for tile in fetches} for _ in range(2)]

    def at(block: Block, step: Expr, side: int) -> Block:
        # Fresh buffers for what the block allocates, as its two copies lie in one scope.
        new = {buffer: replace(buffer) for buffer in allocated(block, "local")} | sides[side]
        return move_buffers(map_exprs(block, Substitution({loop.var: step})), new, lambda _, offset, __: offset, {})

    def turn(step: Expr, side: int) -> Block:
        following = index.add(step, 1)
        more = index.less(following, loop.extent)
        return (
            *guarded(more, at(loads, following, side)),
            *at(use, step, side),
            *guarded(more, at(stores, following, 1 - side)),
        )

    steps, pairs = loop.extent, index.floordiv(loop.extent, 2)
    in_turns = (
        *at(loads + stores, const(0), 0),
        *repeat(loop.var.name, pairs, lambda n: turn(n * 2, 0) + turn(n * 2 + 1, 1), "serial"),
        *guarded(index.less(index.mul(pairs, 2), steps), turn(index.mul(pairs, 2), 0)),
    )
    buffers = (*sides[0].values(), *sides[1].values(), *staging.values())
    return (*map(Allocate, buffers), *guarded(index.less(0, steps), in_turns))


def _can_run_early(fetch: Stmt, changing: set[Buffer]) -> bool:
    """Whether it is one store in fixed loops, of values that the launch never changes."""
    copy, loops = lone_store(fetch), find_each((fetch,), For)
    if copy is None or len(copy.writes) > 1 or not all(loop.extent.is_const for loop in loops):
        return False
    return changing.isdisjoint(read_buffers((fetch,))) and _share(fetch) <= MAX_STAGED


def _share(fetch: Stmt) -> int:
    return int(index.product(loop.extent for loop in find_each((fetch,), For)))


def _split(fetch: Stmt, staging: Buffer, around: Sequence[tuple[Expr, Expr]]) -> tuple[Stmt, Stmt]:
    """The fetch as a load into `staging`, and a store from it."""
    if isinstance(fetch, Store):
        (write,), slot = fetch.writes, index.row_major(around)
        return store(staging, slot, write.value), store(write.buffer, write.offset, staging.read(slot))
    assert isinstance(fetch, For | If)
    if isinstance(fetch, For):
        around = [*around, (fetch.var, fetch.extent)]
        fetch = replace(fetch, kind="vectorize" if fetch.kind == "vectorize" else "unroll")
    first, second = _split(fetch.body[0], staging, around)
    return replace(fetch, body=(first,)), replace(fetch, body=(second,))
