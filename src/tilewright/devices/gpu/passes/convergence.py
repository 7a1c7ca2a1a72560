"""Keeps the statements that every thread of a block must reach out from under guards that only some pass."""

from collections.abc import Callable, Mapping
from itertools import groupby

from tilewright.devices.gpu.passes.walk import THREAD_TAGS, allocated
from tilewright.errors import ScheduleError
from tilewright.ir import Expr, all_of, conjuncts, logical_not, reads
from tilewright.lower.loops import Allocate, Block, For, If, Stmt, find_each, guarded, map_blocks, replace_each


def converge(
    block: Block, indices: Mapping[str, Expr], collective: type[Stmt], excuse: Callable[[Stmt], Block] = lambda _: ()
) -> Block:
    """Move divergent guards inside, around the runs of statements between collective ones.

    The threads that fail a guard run `excuse(statement)` before they take part in a collective statement.
    """
    threads, private = {indices[tag] for tag in THREAD_TAGS if tag in indices}, set(allocated(block, "local"))

    def diverges(value: Expr) -> bool:
        return not threads.isdisjoint(value.vars) or any(read.value in private for read in reads([value]))

    def holds_collective(stmt: Stmt) -> bool:
        return bool(find_each((stmt,), collective))

    def sink(condition: Expr, body: Block) -> Block:
        result: list[Stmt] = [stmt for stmt in body if isinstance(stmt, Allocate)]
        for together, run in groupby((stmt for stmt in body if not isinstance(stmt, Allocate)), holds_collective):
            if not together:
                result += guarded(condition, tuple(run))
                continue
            for stmt in run:
                if isinstance(stmt, collective):
                    result += (*guarded(logical_not(condition), excuse(stmt)), stmt)
                else:
                    result.append(map_blocks(stmt, lambda inner: sink(condition, inner)))
        return tuple(result)

    def move_inside(test: If) -> Block:
        if not holds_collective(test) or not diverges(test.condition):
            return (test,)
        if test.otherwise:
            return sink(test.condition, test.body) + sink(logical_not(test.condition), test.otherwise)
        parts = list(conjuncts(test.condition))
        uniform = all_of(part for part in parts if not diverges(part))
        return guarded(uniform, sink(all_of(filter(diverges, parts)), test.body))

    for loop in find_each(block, For):
        if diverges(loop.extent) and holds_collective(loop):
            raise ScheduleError(
                f"the length of the loop {loop.var.name!r} differs between the threads of a block, so they cannot "
                "work together inside it; compute shared stages and reductions across threads outside that loop"
            )
    return replace_each(block, If, move_inside)
