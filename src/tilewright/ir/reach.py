"""How far an index can go where sizes are open, and its numeric range therefore says little."""

import math
from collections.abc import Mapping
from typing import Any

from tilewright.ir import index
from tilewright.ir.dtype import BOOL, INDEX
from tilewright.ir.expr import ONE, ZERO, Expr, Op, const, is_open, variable
from tilewright.ir.monomials import Monomial
from tilewright.ir.walk import postorder

_NESTING = 8  # How deep it looks into terms, and how many it relaxes.

#: Expressions of sizes that some indices are known to stay below.
Limits = Mapping[Expr, Expr]


_PLAIN = {Op.VAR, Op.CONST, Op.LINEAR, Op.MUL, Op.FLOORDIV, Op.FLOORMOD, Op.MIN, Op.MAX, Op.SELECT}
_CONDITIONS = {Op.CONST, Op.LT, Op.EQ, Op.NE, Op.NOT, Op.AND, Op.OR}


def is_plain(*values: Expr) -> bool:
    """Whether they use only the arithmetic of whole numbers, which bounds follow and a call can work out."""
    return all(
        node.op in _CONDITIONS if node.dtype == BOOL else node.dtype == INDEX and node.op in _PLAIN
        for node in postorder(values)
    )


def loop_variable(name: str, extent: Expr, begin: Expr = ZERO) -> Expr:
    end = extent if begin is ZERO else index.add(begin, extent)
    limit = highest(end) if end.hi == math.inf else None
    return variable(name, bounds=(begin.lo, max(end.hi - 1, begin.lo)), limit=limit)


def highest(value: Expr, limits: Mapping[Expr, Expr] = {}, nesting: int = _NESTING) -> Expr | None:
    """An expression of sizes that `value` never exceeds, if one can be found."""
    if value in limits:
        return index.sub(limits[value], 1)
    if not index.is_exact(value):
        return const(value.hi)
    terms, constant = index.terms_of(value)
    parts = []
    for varying, stride in _open_strides(terms).items():
        if (end := (highest if stride.lo >= 0 else lowest)(varying, limits, nesting)) is None:
            return None
        parts.append((index.mul(end, stride), 1))
        terms = {term: factor for term, factor in terms.items() if Monomial.of(term).varying is not varying}
    for term, factor in terms.items():
        if (end := _end_of_term(term, factor > 0, limits, nesting)) is None:
            return None
        parts.append((end, factor))
    return index.linear(parts, constant)


def _open_strides(terms: index.Terms) -> dict[Expr, Expr]:
    """For what occurs in terms of both signs, as i does in i * n - i, the sum of its factors if that has one sign."""
    signs: dict[Expr, set[bool]] = {}
    for term, factor in terms.items() if any(term.op is Op.MUL for term in terms) else ():
        signs.setdefault(Monomial.of(term).varying, set()).add(factor > 0)
    strides = {}
    for varying in (each for each, own in signs.items() if len(own) > 1 and each is not ONE):
        own = ((Monomial.of(term), factor) for term, factor in terms.items())
        strides[varying] = index.linear((index.product(x.sizes), n) for x, n in own if x.varying is varying)
    return {varying: stride for varying, stride in strides.items() if stride.lo >= 0 or stride.hi <= 0}


def lowest(value: Expr, limits: Mapping[Expr, Expr] = {}, nesting: int = _NESTING) -> Expr | None:
    found = highest(index.mul(value, -1), limits, nesting)
    return None if found is None else index.mul(found, -1)


def _end_of_term(term: Expr, upper: bool, limits: Limits, nesting: int) -> Expr | None:
    if is_open(term):
        return term
    if upper and (limit := limits.get(term, term.limit if term.op is Op.VAR else None)) is not None:
        return index.sub(limit, 1)
    if (
        nesting
        and index.is_exact(term)
        and (followed := _end_of_operation(term, upper, limits, nesting - 1)) is not None
    ):
        return followed
    number = term.hi if upper else term.lo
    return const(number) if math.isfinite(number) else None


def _end_of_operation(term: Expr, upper: bool, limits: Limits, nesting: int) -> Expr | None:
    def end(value: Expr) -> Expr | None:
        return (highest if upper else lowest)(value, limits, nesting)

    if term.op in (Op.MIN, Op.MAX, Op.SELECT):
        ends = [found for side in term.args[-2:] if (found := end(side)) is not None]
        either_will_do = term.op is (Op.MIN if upper else Op.MAX)
        if len(ends) < 2:
            return ends[0] if ends and either_will_do else None
        return (index.minimum if upper == either_will_do else index.maximum)(*ends)
    if term.op not in (Op.MUL, Op.FLOORDIV, Op.FLOORMOD):
        return None
    operand, by = term.args
    size = index.unpromised(by)
    if by.lo < 0 or not (by.is_const or is_open(by)):
        return None
    if term.op is Op.FLOORMOD:
        if not upper or by.is_const:
            return None
        return index.sub(size if _is_positive(by, operand, limits, nesting) else index.maximum(by, ONE), 1)
    if (found := end(operand)) is None:
        return None
    if term.op is Op.MUL:
        return index.mul(found, by)
    count = index.exact_quotient(index.add(found, 1), size) if upper and operand.lo >= 0 and is_open(by) else None
    return index.floordiv(found, by) if count is None else index.sub(count, 1)


def _is_positive(size: Expr, beside: Expr, limits: Limits, nesting: int) -> bool:
    """A size is not zero where some index counts up to a multiple of it."""
    ends = (highest(each, limits, nesting) for each in (beside, *beside.vars) if each.lo >= 0 and not is_open(each))
    return size.lo > 0 or any(end is not None and index.exact_quotient(end + 1, size) is not None for end in ends)


def largest(value: Expr, relaxations: int = _NESTING) -> Any:
    """A number that `value` never exceeds. Unlike its `hi`, it sees that n // 2 * 2 - n is at most 0."""
    terms = index.terms_of(value)[0]
    loose = [term for term in terms if _can_relax(term)]
    if not loose or not relaxations or math.isfinite(value.hi - value.lo):
        return index.exact_high(value)
    term = max(loose, key=lambda each: each.rank[2])  # The newest is inside no other.
    factor = terms[term]
    rest = index.linear([(value, 1), (term, -factor)])
    if term.op is Op.FLOORDIV:
        whole, divisor = term.args[0], term.args[1].value
        scaled = index.linear([(rest, divisor), (whole, factor)], min(factor, 0) * (1 - divisor))
        return min(value.hi, index.floor_quotient(largest(scaled, relaxations - 1), divisor))
    sides = [largest(index.linear([(rest, 1), (side, factor)]), relaxations - 1) for side in term.args]
    return min(value.hi, (min if (term.op is Op.MIN) == (factor > 0) else max)(sides))


def _can_relax(term: Expr) -> bool:
    is_known = term.op in (Op.MIN, Op.MAX) or (term.op is Op.FLOORDIV and term.args[1].is_const)
    return is_known and all(map(index.is_exact, term.args))
