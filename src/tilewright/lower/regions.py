"""Bounds inference: the box of a tensor that its readers touch while some loops stand still."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tilewright.ir import ZERO, Expr, Facts, Op, Shape, const, index
from tilewright.ir.expr import is_open, is_size
from tilewright.ir.reach import highest, lowest

_MAX_NESTING = 8  # Deeper terms are bounded by their ranges alone.
_MAX_BEYOND = 64  # How far past a clamp its operand may go, for a span to follow the operand.


class Span(NamedTuple):
    start: Expr  # In terms of the loops that stand still. The span may stick out of the tensor.
    size: Expr  # A constant, or in terms of symbolic sizes.
    covered: frozenset[Expr] = frozenset()  # The readers' subscripts that fall inside even where guards fail.


Region = tuple[Span, ...]
GuardedRead = tuple[Sequence[Expr], Facts]  # Its subscripts, and its reader's guards.


def whole(shape: Shape) -> Region:
    return tuple(Span(ZERO, index.as_index(size)) for size in shape)


def for_all_sizes(region: Region, shape: Shape) -> Region:
    """For a stage that runs once, before any call has given its sizes."""
    pairs = zip(region, whole(shape), strict=True)
    return tuple(span if span.start.is_const and span.size.is_const else every for span, every in pairs)


@dataclass(frozen=True)
class Bounds:
    fixed: frozenset[Expr]  # The variables that stand still.
    steady: bool = False  # Whether a span should move evenly, even if it is then a little longer.

    def region(self, shape: Shape, readers: Sequence[GuardedRead]) -> Region:
        return tuple(
            self._hull([(subscripts[dimension], facts) for subscripts, facts in readers], index.as_index(size))
            for dimension, size in enumerate(shape)
        )

    def _hull(self, subscripts: Sequence[tuple[Expr, Facts]], limit: Expr) -> Span:
        ways = (self._unclamped_span, self._guarded_span)[:: 1 if self.steady else -1]
        merged = next(filter(None, (_merge([way(*each) for each in dict.fromkeys(subscripts)]) for way in ways)), None)
        if merged is None or merged.start.is_const or merged.size.lo >= limit.hi:
            return merged if merged and merged.start is ZERO and merged.size is limit else _static(subscripts, limit)
        if not merged.size.is_const and Facts().prove(index.less_equal(limit, merged.size)):
            return Span(ZERO, limit)
        return merged

    def _guarded_span(self, subscript: Expr, facts: Facts) -> Span | None:
        if (found := self._sweep(subscript, _MAX_NESTING)) is None:
            return None
        start, width = found
        if facts.slacks and width.is_const and (reach := facts.upper(index.sub(subscript, start))) < width.value:
            return Span(start, const(max(reach + 1, 1)))  # A split's guard stops short of its overshoot.
        return Span(start, index.add(width, 1), frozenset([subscript]))

    def _unclamped_span(self, subscript: Expr, facts: Facts) -> Span | None:
        """One that moves with a clamp's operand, and is long enough to reach the limit when that is beyond it.

        Clamps of neighbours then move together, as the taps of a filter that repeats an image's edge do.
        """
        terms, shift = index.terms_of(subscript)
        clamp = next(iter(terms)) if list(terms.values()) == [1] else subscript
        if clamp.op not in (Op.MIN, Op.MAX) or not (clamp.args[1].is_const or is_open(clamp.args[1])):
            return self._guarded_span(subscript, facts)
        operand, limit = clamp.args
        if (span := self._unclamped_span(operand, facts)) is None or not span.size.is_const:
            return None
        last = index.add(span.start, span.size.value - 1)
        beyond = max(facts.upper(index.sub(limit, last) if clamp.op is Op.MAX else index.sub(span.start, limit)), 0)
        if beyond > _MAX_BEYOND:
            return None
        return Span(index.add(span.start, shift - beyond * (clamp.op is Op.MIN)), index.add(span.size, beyond))

    def _sweep(self, value: Expr, nesting: int) -> tuple[Expr, Expr] | None:
        """(start, width) with start <= value <= start + width as the other loops run."""
        terms, constant = index.terms_of(value)
        starts, widths = [], []
        for term, factor in terms.items():
            if (found := self._sweep_term(term, nesting)) is None:
                return None
            start, width = found
            starts += [(start, factor), (width, min(factor, 0))]
            widths.append((width, abs(factor)))
        return index.linear(starts, constant), index.linear(widths)

    def _sweep_term(self, term: Expr, nesting: int) -> tuple[Expr, Expr] | None:
        if not term.reads_data:  # Data may not have been computed yet when the region is.
            if all(variable in self.fixed or is_size(variable) for variable in term.vars):
                return term, ZERO
            followed = self._follow(term, nesting - 1) if nesting and term.vars & self.fixed else None
            if followed and followed[1].lo < term.hi - term.lo:
                return followed
        if math.isfinite(term.hi - term.lo):
            return const(term.lo), const(term.hi - term.lo)
        first, last = lowest(term), highest(term)
        return None if first is None or last is None else (first, index.sub(last, first))

    def _follow(self, term: Expr, nesting: int) -> tuple[Expr, Expr] | None:
        """Quotients, clamps and multiples by a size move with their operand."""
        if term.op is Op.MUL and is_open(by := term.args[1]) and by.lo >= 0:
            found = self._sweep(term.args[0], nesting)
            return found and (index.mul(found[0], by), index.mul(found[1], by))
        if term.op not in (Op.FLOORDIV, Op.MIN, Op.MAX):
            return None
        operand, by = term.args
        found = self._sweep(operand, nesting) if by.is_const or (is_open(by) and term.op is not Op.FLOORDIV) else None
        if found is None or not found[1].is_const:
            return None
        start, width = found
        if term.op is not Op.FLOORDIV:
            return (index.minimum if term.op is Op.MIN else index.maximum)(start, by), width
        (terms, constant), n = index.terms_of(start), by.value
        step = math.gcd(n, *terms.values())
        return index.floordiv(start, n), const((n - step + constant % step + width.value) // n)


def _merge(spans: Sequence[Span | None]) -> Span | None:
    """One span around several that move together."""
    if len(spans) == 1:
        return spans[0]
    known = [span for span in spans if span]
    if len(known) < len(spans):
        return None
    shifts = [index.sub(span.start, known[0].start) for span in known]
    if not all(shift.is_const for shift in shifts):
        return None
    first, size = min(shift.value for shift in shifts), ZERO
    for span, shift in zip(known, shifts, strict=True):
        size = index.maximum(size, index.add(span.size, shift.value - first))
    return Span(index.add(known[0].start, first), size, frozenset().union(*(span.covered for span in known)))


def _static(subscripts: Sequence[tuple[Expr, Facts]], limit: Expr) -> Span:
    """Everything inside the tensor that is ever touched."""
    if not limit.is_const:
        return Span(ZERO, limit)
    low = max(min(facts.lower(subscript) for subscript, facts in subscripts), 0)
    high = min(max(facts.upper(subscript) for subscript, facts in subscripts), limit.value - 1)
    return Span(const(low), const(high - low + 1)) if low <= high else Span(ZERO, index.minimum(limit, 1))
