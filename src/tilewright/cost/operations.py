"""Rough sizes of expressions and ranges, shared by the sketch rules and the formula."""

import math
from collections.abc import Iterable, Mapping

from tilewright.ir import Expr, Op, index
from tilewright.ir import dtype as dt
from tilewright.ir.walk import postorder

UNKNOWN_EXTENT = 16  # For a range that depends on data.

_CHEAP_CALLS = ("abs", "floor", "ceil", "trunc", "nearbyint", "popcount")
_COSTS = {Op.DIV: 8, Op.FLOORDIV: 16, Op.FLOORMOD: 16, Op.CALL: 16, Op.MIN: 2, Op.MAX: 2, Op.CONST: 0, Op.VAR: 0}


def typical_extent(extent: Expr) -> int:
    if extent.reads_data or extent.hi == math.inf:
        return UNKNOWN_EXTENT
    return int(extent.value if extent.is_const else (max(extent.lo, 0) + extent.hi + 1) // 2)


def arithmetic_cost(values: Iterable[Expr]) -> float:
    """Vector instructions for one evaluation. Reads and their subscripts are not counted."""
    total = 0.0
    for node in postorder(values, lambda node: node.op is not Op.LOAD and node.dtype != dt.INDEX):
        fused = node.op in (Op.ADD, Op.SUB) and any(arg.op is Op.MUL for arg in node.args)
        total += 0 if fused else 1 if node.op is Op.CALL and node.value in _CHEAP_CALLS else _COSTS.get(node.op, 1)
    return total


def reach(subscript: Expr, extents: Mapping[Expr, int], nesting: int = 4) -> int:
    """About how many consecutive values `subscript` spans while each variable takes `extents` of its own."""
    width = 0
    for term, factor in index.terms_of(subscript)[0].items():
        if term.op is Op.VAR:
            width += abs(factor) * (extents.get(term, 1) - 1)
        elif any(extents.get(variable, 1) > 1 for variable in term.vars):
            whole = min(term.hi - term.lo, 2**31)
            if nesting and term.op in (Op.FLOORDIV, Op.FLOORMOD, Op.MIN, Op.MAX) and term.args[1].is_const:
                divisor = term.args[1].value if term.op is Op.FLOORDIV else 1
                whole = min(whole, -(-(reach(term.args[0], extents, nesting - 1) - 1) // divisor))
            width += abs(factor) * whole
    return width + 1


def stride_along(offset: Expr, variable: Expr) -> int | None:
    """How far `offset` moves at each step of `variable`; None if not evenly."""
    terms = index.terms_of(offset)[0]
    return None if any(variable in term.vars and term is not variable for term in terms) else terms.get(variable, 0)
