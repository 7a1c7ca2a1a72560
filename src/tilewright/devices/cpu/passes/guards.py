"""Nests the tests in the tail of an open size, so that a short tile stops at its first missing row.

The rows that are there then share their loads, as those of a whole tile do. One copy of the code serves every length
of tail, but for a long innermost loop: with tests among its accumulators, LLVM would move those about in each step.
"""

import math
from dataclasses import replace

from tilewright.ir import Expr, index
from tilewright.lower.loops import Block, For, If, Stmt, Store, find_each, guarded, map_blocks

_MAX_NESTED = 32
_LONG_LOOP = 64
_MAX_COPIED_STORES = 32


def nest_guards(block: Block, known: tuple[Expr, ...] = ()) -> Block:
    """Each of `known` is not negative here."""
    result: list[Stmt] = []
    position = 0
    while position < len(block):
        stmt = block[position]
        position += 1
        if (slack := _open_slack(stmt)) is None:
            stmt = map_blocks(stmt, lambda inner: nest_guards(inner, known))
            result += _for_each_length(stmt) if isinstance(stmt, For) and _is_hot(stmt) else (stmt,)
            continue
        assert isinstance(stmt, If)
        if any(_is_at_least(slack, each) for each in known):
            result += nest_guards(stmt.body, known)
            continue
        first = position
        while position < min(len(block), first + _MAX_NESTED) and _is_at_least(slack, _open_slack(block[position])):
            position += 1
        result.append(If(stmt.condition, nest_guards(stmt.body + block[first:position], (*known, slack))))
    return tuple(result)


def _is_hot(loop: For) -> bool:
    if loop.kind != "serial" or not loop.extent.is_const or loop.extent.value < _LONG_LOOP:
        return False
    is_innermost = all(inner.kind == "vectorize" for inner in find_each(loop.body, For))
    return is_innermost and len(list(find_each(loop.body, Store))) <= _MAX_COPIED_STORES


def _for_each_length(loop: For) -> Block:
    """A copy of the loop for each place where its nested tests may stop."""
    *before, last = loop.body
    if _open_slack(last) is None or not isinstance(last, If) or loop.var in last.condition.vars:
        return (loop,)
    shorter = (replace(loop, body=tuple(before)),) if any(find_each(tuple(before), Store)) else ()
    return guarded(last.condition, _for_each_length(replace(loop, body=(*before, *last.body))), shorter)


def _open_slack(stmt: Stmt) -> Expr | None:
    if not isinstance(stmt, If) or stmt.otherwise or stmt.condition.reads_data:
        return None
    slack = index.slack(stmt.condition)
    return None if slack is None or math.isfinite(slack.hi - slack.lo) else slack


def _is_at_least(slack: Expr, other: Expr | None) -> bool:
    return other is not None and slack.vars == other.vars and bool(index.sub(slack, other).lo >= 0)
