"""Turns guards into loop bounds."""

from tilewright.ir import Expr, index
from tilewright.ir.arith import all_of, conjuncts
from tilewright.ir.walk import Substitution
from tilewright.lower.loops import Block, For, If, Stmt, guarded, loop, map_blocks, map_exprs


def tighten_loops(block: Block) -> Block:
    result: list[Stmt] = []
    for stmt in block:
        stmt = map_blocks(stmt, tighten_loops)
        result += _tighten(stmt) if isinstance(stmt, For) and stmt.kind in ("serial", "parallel") else [stmt]
    return tuple(result)


def _tighten(stmt: For) -> Block:
    if len(stmt.body) != 1 or not isinstance(test := stmt.body[0], If):
        return (stmt,)
    if test.otherwise:
        return _peel_last(stmt, test)
    extent, remaining = stmt.extent, []
    for condition in conjuncts(test.condition):
        if (limit := _limit(stmt.var, condition)) is None:
            remaining.append(condition)
        else:
            extent = index.minimum(extent, limit)
    tighter = For(stmt.var, extent, guarded(all_of(remaining), test.body), stmt.kind)
    return loop(stmt.var, extent, tighter.body, stmt.kind) if remaining or extent.hi <= 0 else _tighten(tighter)


def _peel_last(stmt: For, test: If) -> Block:
    """A loop whose last iteration alone takes the other branch is a shorter loop, and then that branch."""
    limit = _limit(stmt.var, test.condition)
    if stmt.kind != "serial" or limit is None or not limit.is_const or stmt.extent is not index.add(limit, 1):
        return (stmt,)
    last = map_exprs(test.otherwise, Substitution({stmt.var: limit})) if limit.value >= 0 else ()
    return loop(stmt.var, limit, test.body) + last


def _limit(var: Expr, condition: Expr) -> Expr | None:
    """n, if `condition` says just var < n."""
    if (slack := index.slack(condition)) is None or condition.reads_data:
        return None
    step = -index.terms_of(slack)[0].get(var, 0)
    rest = index.linear([(slack, 1), (var, step)])
    return index.add(index.floordiv(rest, step), 1) if step > 0 and var not in rest.vars else None
