"""Bounds on index expressions where some conditions are known to hold."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from tilewright.caching import cached_property
from tilewright.ir import dtype as dt
from tilewright.ir import index
from tilewright.ir.arith import all_of, conjuncts
from tilewright.ir.expr import TRUE, Expr, Op, is_open
from tilewright.ir.reach import Limits, highest, largest

_CHAIN = 3  # How many facts one proof may combine, and how deep it looks into terms.


@dataclass(frozen=True, eq=False)
class Facts:
    conditions: frozenset[Expr] = frozenset()
    slacks: tuple[Expr, ...] = ()  # Each is known to be non-negative.

    def assuming(self, conditions: Iterable[Expr]) -> Facts:
        new = [part for part in conjuncts(*conditions) if part not in self.conditions]
        slacks = [slack for part in new for slack in _slacks(part)]
        return Facts(self.conditions.union(new), (*self.slacks, *slacks)) if new else self

    def upper(self, value: Expr, chain: int = _CHAIN) -> Any:
        return min(value.hi, self._exact_upper(value, chain))

    def _exact_upper(self, value: Expr, chain: int) -> Any:
        own = index.exact_high(value)
        if not chain or not any(slack.vars & value.vars or slack.reads_data for slack in self.slacks):
            return own
        terms, bound = index.terms_of(value)
        bound += sum(factor * self._term_bound(term, factor > 0, chain) for term, factor in terms.items())
        best = min(own, bound)
        for slack in self.slacks:
            for term, factor in index.terms_of(slack)[0].items():
                if terms.get(term, 0) * factor < 0:
                    # Adding something non-negative can only raise the value, and this cancels a term.
                    raised = index.linear([(value, abs(factor)), (slack, abs(terms[term]))])
                    best = min(best, index.floor_quotient(self._exact_upper(raised, chain - 1), abs(factor)))
                    break
        return best

    def lower(self, value: Expr, chain: int = _CHAIN) -> Any:
        return -self.upper(index.mul(value, -1), chain)

    def _term_bound(self, term: Expr, upper: bool, chain: int) -> Any:
        bound = self.upper if upper else self.lower
        if term.op is Op.FLOORDIV and term.args[1].is_const:
            return index.floor_quotient(bound(term.args[0], chain - 1), term.args[1].value)
        if term.op in (Op.MIN, Op.MAX):
            return (min if term.op is Op.MIN else max)(bound(side, chain - 1) for side in term.args)
        return term.hi if upper else term.lo

    def prove(self, condition: Expr) -> bool:
        return self.unproven(condition) is TRUE

    def unproven(self, condition: Expr) -> Expr:
        """What remains of `condition` once the parts that must hold are dropped."""
        return all_of(part for part in conjuncts(condition) if not self._prove_one(part))

    def _prove_one(self, condition: Expr) -> bool:
        if condition in self.conditions or (self.conditions and index.multiplied_out(condition) in self.conditions):
            return True
        slack = index.slack(condition)
        if slack is None:
            return False
        if not math.isfinite(slack.hi - slack.lo) and self._never_positive(index.mul(slack, -1), _CHAIN):
            return True
        return bool(self.lower(slack) >= 0)

    def _never_positive(self, value: Expr, chain: int) -> bool:
        """For open sizes: facts cancel what loops they can, and the other loops go to their limits."""
        if (end := highest(value, self._limits)) is not None and largest(end) <= 0:
            return True
        terms = index.terms_of(value)[0]
        for slack in self._whole_slacks if chain else ():
            cancelling = [(term, n) for term, n in index.terms_of(slack)[0].items() if terms.get(term, 0) * n < 0]
            for term, factor in [each for each in cancelling if not is_open(each[0]) or is_open(slack)][:1]:
                common = math.gcd(factor, terms[term])  # A needless multiple would hide what rounding gains.
                raised = index.linear([(value, abs(factor) // common), (slack, abs(terms[term]) // common)])
                if self._never_positive(raised, chain - 1):
                    return True
        return False

    @cached_property
    def _whole_slacks(self) -> list[Expr]:
        """From 16 * i < n it follows that i <= (n - 1) // 16, which says more than the same with fractions."""
        result = []
        for slack in reversed(self.slacks):
            moving = {term: factor for term, factor in index.terms_of(slack)[0].items() if not is_open(term)}
            result.append(slack)
            if (step := math.gcd(*moving.values())) > 1:
                result.append(index.floordiv(slack, step))
        return result

    @cached_property
    def _limits(self) -> Limits:
        orderings = (condition.args for condition in self.conditions if index.slack(condition) is not None)
        found = sorted((pair for pair in orderings if is_open(pair[1])), key=lambda pair: pair[1].rank[:2])
        return {value: limit for value, limit in found if value.vars and not is_open(value)}


def _slacks(condition: Expr) -> list[Expr]:
    return [slack for ordering in _orderings(condition) if (slack := index.slack(ordering)) is not None]


def _orderings(condition: Expr) -> list[Expr]:
    if condition.op not in (Op.EQ, Op.NE) or condition.args[0].dtype != dt.INDEX:
        return [condition]
    a, b = condition.args
    if condition.op is Op.EQ:
        return [index.less_equal(a, b), index.less_equal(b, a)]
    difference = index.sub(a, b)  # That it is not zero tells something only at an end of its range.
    if difference.lo == 0:
        return [index.less(b, a)]
    return [index.less(a, b)] if difference.hi == 0 else []
