"""Writes out the loops marked for unrolling."""

from tilewright.ir import Expr, Substitution, const
from tilewright.lower.loops import Block, For, If, Stmt, guarded, loop, map_exprs

MAX_UNROLLED = 2048  # Statements that one loop may become. A longer one stays a loop.


def unroll_loops(block: Block) -> Block:
    return _unroll(block, {})


def _unroll(block: Block, values: dict[Expr, Expr]) -> Block:
    bind = Substitution(values)
    result: list[Stmt] = []
    for stmt in block:
        if isinstance(stmt, For) and _unrolls(stmt, unrolled_size(stmt.body)):
            for n in range(stmt.extent.value):
                result += _unroll(stmt.body, values | {stmt.var: const(n)})
        elif isinstance(stmt, For) and stmt.kind != "vectorize":
            result += loop(stmt.var, bind(stmt.extent), _unroll(stmt.body, values), stmt.kind)
        elif isinstance(stmt, If):
            condition = bind(stmt.condition)
            body = _unroll(stmt.body, values) if condition.hi else ()
            result += guarded(condition, body, () if condition.lo else _unroll(stmt.otherwise, values))
        else:
            result += map_exprs((stmt,), bind) if values else (stmt,)
    return tuple(result)


def _unrolls(stmt: For, body_size: int) -> bool:
    return stmt.kind == "unroll" and stmt.extent.is_const and stmt.extent.value * body_size <= MAX_UNROLLED


def unrolled_size(block: Block) -> int:
    total = 0
    for stmt in block:
        if isinstance(stmt, For):
            inner = unrolled_size(stmt.body)
            total += inner * (stmt.extent.value if _unrolls(stmt, inner) else 1)
        else:
            total += unrolled_size(stmt.body) + unrolled_size(stmt.otherwise) if isinstance(stmt, If) else 1
    return total
