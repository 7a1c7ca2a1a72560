"""What each operation costs, and rough sizes of expressions and ranges: for rules, cost formulas and passes."""

import math
from collections.abc import Iterable, Mapping, Sequence

from tilewright.ir import Expr, Op, Rewriter, index, postorder, reads, words
from tilewright.ir import dtype as dt
from tilewright.ir.typical import longest
from tilewright.lower.nests import Nest

UNKNOWN_EXTENT = 16  # For a range that depends on data.

_MAX_CASES = 8
_CHEAP_CALLS = ("abs", "floor", "ceil", "trunc", "nearbyint", "popcount", "bits")
_COSTS = {
    Op.DIV: 8,
    Op.FLOORDIV: 16,
    Op.FLOORMOD: 16,
    Op.CALL: 16,
    Op.MIN: 2,
    Op.MAX: 2,
    Op.CONST: 0,
    Op.VAR: 0,
    Op.PART: 0,
}


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def typical_extent(extent: Expr) -> int:
    if extent.reads_data:
        return UNKNOWN_EXTENT
    if extent.hi == math.inf:
        return longest(extent)
    return int(extent.value if extent.is_const else (max(extent.lo, 0) + extent.hi + 1) // 2)


def copies(node: Expr, extents: Mapping[Expr, int]) -> int:
    """How many times it is computed while these variables take their values."""
    return math.prod(extents.get(variable, 1) for variable in node.vars)


def operation_cost(node: Expr) -> int:
    """In vector instructions, its operands aside."""
    if node.op is Op.APPLY:
        return math.ceil(float(node.value.cost) * len(node.args) / len(node.value.operands))
    if node.op is Op.PART:  # Its word pays for all of them.
        return 0
    if node.op is Op.WORD:
        is_widened = all(each.is_const for each in node.args[1:])
        return 0 if words.is_run(node) or is_widened else 1 if node.args[0].op is Op.PART else len(node.args)
    return 1 if node.op is Op.CALL and node.value in _CHEAP_CALLS else _COSTS.get(node.op, 1)


def arithmetic_cost(values: Iterable[Expr], unrolled: Mapping[Expr, int] = {}) -> float:
    """Vector instructions to evaluate `values` for every value of the `unrolled` variables, reads aside."""
    total = 0.0
    for node in postorder(values, lambda node: node.op is not Op.LOAD and node.dtype != dt.INDEX):
        fused = node.op in (Op.ADD, Op.SUB) and any(arg.op in (Op.MUL, Op.APPLY) for arg in node.args)
        test = node.args[0] if node.op is Op.SELECT else node
        decided = test.dtype == dt.BOOL and not test.reads_data and test.vars <= unrolled.keys()
        if not fused and not decided:
            total += operation_cost(node) * copies(node, unrolled)
    return total


def word_reads(values: Sequence[Expr]) -> dict[Expr, int]:
    """The reads, and how many elements each fetches. One stands for all the neighbours in its word."""
    runs = [node.args for node in postorder(values, lambda node: node.reads_data) if words.is_run(node)]
    lengths, later = {run[0]: len(run) for run in runs}, {load for run in runs for load in run[1:]}
    return {load: lengths.get(load, 1) for load in reads(values) if load not in later}


def step_values(nest: Nest) -> Sequence[Expr]:
    """What one step computes, with the update of its reduction."""
    return nest.reducer.apply(nest.reducer.so_far, nest.values) if nest.reducer else nest.values


def is_padding(value: Expr) -> bool:
    """Whether it is a read in some places, and in the others a constant or one integer, such as a zero point."""
    if value.op is not Op.SELECT or value.args[0].reads_data:
        return False
    inside, outside = sorted(value.args[1:], key=lambda branch: (not branch.vars, branch.is_const))
    is_uniform = outside.is_const or not (outside.vars or outside.dtype.is_float)
    return is_uniform and (inside.op is Op.LOAD or words.is_run(inside))


def away_from_borders(values: Iterable[Expr]) -> list[Expr]:
    """Padding is free there, as the borders get code of their own."""
    unpadded = Rewriter(
        lambda node: max(node.args[1:], key=lambda arg: (bool(arg.vars), arg.reads_data)) if is_padding(node) else None,
        lambda node: node.reads_data and node.op is not Op.LOAD,
    )
    return [unpadded(value) for value in values]


def case_periods(values: Iterable[Expr]) -> dict[Expr, int]:
    """The variables by whose value, or remainder, a formula chooses among a few cases; and how many each has."""
    periods: dict[Expr, int] = {}
    for node in postorder(values, lambda node: node.op is not Op.LOAD):
        if node.op is Op.EQ and node.args[0].dtype == dt.INDEX and node.args[1].is_const:
            term = node.args[0]
            variable = term.args[0] if term.op is Op.FLOORMOD and term.args[1].is_const else term
            if variable.op is Op.VAR and term.lo == 0 and term.hi < _MAX_CASES:
                periods[variable] = term.hi + 1
    return periods if math.prod(periods.values()) <= _MAX_CASES**2 else {}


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
                span = reach(term.args[0], extents, nesting - 1)  # Whole multiples are taken to be aligned.
                whole = min(whole, span // divisor - 1 if span % divisor == 0 else ceil_div(span - 1, divisor))
            width += abs(factor) * whole
    return width + 1
