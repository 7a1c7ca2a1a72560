"""Nests the tests in the tail of an open size, so that a short tile stops at its first missing row.

The rows that are there then share their loads, as those of a whole tile do, and one copy of the code serves every
length of tail.
"""

import math

from tilewright.ir import Expr, index
from tilewright.lower.loops import Block, If, Stmt, map_blocks

_MAX_NESTED = 32


def nest_guards(block: Block, known: tuple[Expr, ...] = ()) -> Block:
    """Each of `known` is not negative here."""
    result: list[Stmt] = []
    position = 0
    while position < len(block):
        stmt = block[position]
        position += 1
        if (slack := _open_slack(stmt)) is None:
            result.append(map_blocks(stmt, lambda inner: nest_guards(inner, known)))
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


def _open_slack(stmt: Stmt) -> Expr | None:
    if not isinstance(stmt, If) or stmt.otherwise or stmt.condition.reads_data:
        return None
    slack = index.slack(stmt.condition)
    return None if slack is None or math.isfinite(slack.hi - slack.lo) else slack


def _is_at_least(slack: Expr, other: Expr | None) -> bool:
    return other is not None and slack.vars == other.vars and bool(index.sub(slack, other).lo >= 0)
