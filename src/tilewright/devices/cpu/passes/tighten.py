"""Turns guards into loop bounds, and a fork on a loop's own variable into loops one after another."""

import math

from tilewright.devices.cpu.passes.unroll import unrolled_size
from tilewright.ir import ONE, ZERO, Expr, Substitution, all_of, conjuncts, index
from tilewright.ir.reach import largest
from tilewright.lower.loops import Block, For, If, find_each, guarded, loop, map_exprs, replace_each

_SMALL_BODY = 16  # Statements. Only so short a loop feels a test in each step, and is cheap to copy.


def tighten_loops(block: Block) -> Block:
    return replace_each(block, For, _tighten)


def _tighten(stmt: For) -> Block:
    if stmt.kind not in ("serial", "parallel") or len(stmt.body) != 1 or not isinstance(test := stmt.body[0], If):
        return (stmt,)
    begin, end, remaining = ZERO, stmt.extent, []
    for condition in conjuncts(test.condition):
        step, rest = _solved(stmt.var, condition)
        if step < 0:
            end = _lesser(end, index.add(index.floordiv(rest, -step), 1))
        elif step > 0 and test.otherwise:
            begin = index.maximum(begin, index.mul(index.floordiv(rest, step), -1))
        else:
            remaining.append(condition)
    if not test.otherwise:
        body = guarded(all_of(remaining), test.body)
        return loop(stmt.var, end, body, stmt.kind) if remaining else _run(stmt, ZERO, end, body)
    just_the_last = begin is ZERO and end.is_const and stmt.extent is index.add(end, 1)
    if stmt.kind != "serial" or remaining or not (just_the_last or _is_small(test.body)):
        return (stmt,)
    begin = _lesser(begin, stmt.extent)
    end = index.maximum(end, begin)
    ranges = [(ZERO, begin, test.otherwise), (begin, end, test.body), (end, stmt.extent, test.otherwise)]
    return tuple(new for each in ranges for new in _run(stmt, *each))


def _lesser(a: Expr, b: Expr) -> Expr:
    """Ranges alone do not show that n // 16 is never above (n + 15) // 16."""
    if math.isinf(a.hi) and math.isinf(b.hi):
        for low, high in ((a, b), (b, a)):
            if largest(index.sub(low, high)) <= 0:
                return low
    return index.minimum(a, b)


def _run(stmt: For, begin: Expr, end: Expr, body: Block) -> Block:
    """`body` for those iterations of `stmt`."""
    count = index.sub(end, begin)
    if count.hi <= 0 or not body:
        return ()
    if count is ONE and stmt.kind == "serial":
        return map_exprs(body, Substitution({stmt.var: begin}))
    if count.hi == math.inf and largest(count) <= 1 and stmt.kind == "serial":
        return guarded(index.less(0, count), map_exprs(body, Substitution({stmt.var: begin})))
    if begin is not ZERO:
        body = map_exprs(body, Substitution({stmt.var: index.add(stmt.var, begin)}))
    return _tighten(For(stmt.var, count, body, stmt.kind))


def _is_small(block: Block) -> bool:
    """Of a fork, only the usual side counts."""
    while len(block) == 1 and isinstance(block[0], If):
        block = block[0].body
    has_loops = any(inner.kind == "serial" for inner in find_each(block, For))
    return not has_loops and unrolled_size(block) <= _SMALL_BODY


def _solved(var: Expr, condition: Expr) -> tuple[int, Expr]:
    """The condition as step * var + rest >= 0; the step is 0 if it has another form."""
    if (slack := index.slack(condition)) is None or condition.reads_data:
        return 0, ZERO
    step = index.stride_along(slack, var) or 0
    return step, index.linear([(slack, 1), (var, -step)])
