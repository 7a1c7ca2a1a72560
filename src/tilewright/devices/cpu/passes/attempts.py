"""Marks the code that is first run as if no NaN could reach its minima and maxima.

An x86 minimum is one instruction, and three if it must keep NaN. But the one instruction raises a flag when it meets
a NaN, so a stage can run with that, and run again with the three only if the flag went up. A stage computes its
results from scratch, so running it twice does no harm.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from tilewright.ir import ONE, Op, postorder
from tilewright.ir.typical import longest
from tilewright.lower.loops import Block, For, If, map_blocks, statements
from tilewright.lower.nests import Loop, Nest
from tilewright.machine import Target
from tilewright.space.operations import operation_cost, step_values

_LEAST_EXTREMES = 96  # Vectors' worth in one attempt, to pay for a call and for reading the flag twice.
_LEAST_SHARE = 0.25  # Of an attempt's operations, to pay for compiling it twice.


def attempted_nests(roots: Sequence[Nest], target: Target) -> set[Nest]:
    """The outermost nests that spend much of their time on minima and maxima."""
    if target.architecture != "x86_64" or target.assume_no_nan:
        return set()
    chosen, pending = set(), list(roots)
    while pending:
        nest = pending.pop()
        if _gains(nest):
            chosen.add(nest)
        else:
            pending += [inner for loop in nest.loops for inner in loop.attached]
    return chosen


def as_attempt(block: Block) -> Block:
    """Each thread has a flag of its own, so the attempt goes inside the parallel loop."""
    if not any(isinstance(stmt, For) and stmt.kind == "parallel" for stmt in statements(block)):
        return (For(Loop.over("attempt", ONE).var, ONE, block, "attempt"),) if block else ()
    [stmt] = block
    assert isinstance(stmt, For | If)
    return (replace(stmt, body=as_attempt(stmt.body)) if isinstance(stmt, For) else map_blocks(stmt, as_attempt),)


def _gains(nest: Nest) -> bool:
    members = list(nest.descendants())
    counts = [_count(member) for member in members]
    if nest.prologue or not any(extremes for extremes, _ in counts):
        return False
    running = [loop for loop in nest.loops if not loop.is_unit]
    shared = running[:1] if running and running[0].kind == "parallel" and not running[0].reduces else []
    others = (loop for member in members for loop in member.loops if loop not in shared)
    if any(loop.kind == "parallel" and not loop.is_unit for loop in others):
        return False
    if shared and any(loop.attached or loop.lookaheads for loop in nest.loops[: nest.loops.index(shared[0])]):
        return False
    extremes = total = 0.0
    for member, (its_extremes, its_total) in zip(members, counts, strict=True):
        loops = [loop for loop in (*member.outer[len(nest.outer) :], *member.loops) if loop not in shared]
        steps = math.prod(longest(loop.extent) for loop in loops if loop.kind != "vectorize")
        extremes += steps * its_extremes * any(loop.kind == "vectorize" for loop in member.loops)
        total += steps * its_total
    return extremes >= max(_LEAST_EXTREMES, _LEAST_SHARE * total)


def _count(nest: Nest) -> tuple[int, int]:
    """The extremes that need care, which one with a constant does not, and the cost of all in an attempt."""
    extremes = cost = 0
    for node in postorder(step_values(nest), lambda node: node.op is not Op.LOAD):
        if node.op in (Op.MIN, Op.MAX) and node.dtype.is_float:
            extremes += not any(arg.is_const for arg in node.args)
            cost += 1
        elif node.args and node.op is not Op.LOAD and node.dtype.is_float:
            cost += operation_cost(node) if node.op is Op.CALL else 1  # A division waits in a unit of its own.
    return extremes, cost
