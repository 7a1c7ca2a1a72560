"""A term of an index as a product: at most one factor that varies within a call, and sizes in a fixed order."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from tilewright.ir.expr import ONE, Expr, Op, is_open

_MOST_FACTORS = 6  # Each doubles the terms that a product expands to.


class Monomial(NamedTuple):
    varying: Expr  # ONE if there is no such factor.
    sizes: tuple[Expr, ...]  # Each is a size or a quotient, a minimum and so on of sizes. They are sorted by rank.

    @staticmethod
    def of(term: Expr) -> "Monomial":
        varying, rest = ONE, term
        if term.op is Op.MUL and is_open(term.args[1]) and not is_open(term):
            varying, rest = term.args
        if not is_open(rest):
            return Monomial(term, ())
        sizes = []
        while rest.op is Op.MUL:
            rest, last = rest.args
            sizes.append(last)
        return Monomial(varying, (rest, *reversed(sizes)))

    @property
    def order(self) -> tuple[object, ...]:
        """Higher powers come later, and multiplying two monomials by a third keeps their order."""
        return len(self.sizes), [size.rank for size in reversed(self.sizes)]

    def times(self, sizes: tuple[Expr, ...]) -> "Monomial":
        return Monomial(self.varying, tuple(sorted((*self.sizes, *sizes), key=lambda size: size.rank)))

    def over(self, sizes: tuple[Expr, ...]) -> "Monomial | None":
        """None unless it has all those factors."""
        rest = list(self.sizes)
        for size in sizes:
            if (position := next((n for n, own in enumerate(rest) if own is size), None)) is None:
                return None
            del rest[position]
        return Monomial(self.varying, tuple(rest))


def polynomial_range(terms: Mapping[Expr, int], constant: int) -> tuple[Any, Any]:
    """Each factor is written as its least plus a rest, which shows that b * n - b >= 0 if n >= 1."""
    rests: dict[tuple[Expr, ...], int] = defaultdict(int)
    for term, coefficient in terms.items():
        varying, sizes = Monomial.of(term)
        factors = sizes if varying is ONE else (varying, *sizes)
        if len(factors) > _MOST_FACTORS or any(factor.lo < 0 for factor in factors):
            return -math.inf, math.inf
        parts: list[tuple[tuple[Expr, ...], int]] = [((), coefficient)]
        for factor in factors:
            least = [(rest, n * factor.lo) for rest, n in parts] if factor.lo else []
            parts = [((*rest, factor), n) for rest, n in parts] + least
        for rest, n in parts:
            rests[rest] += n
    start = constant + rests.pop((), 0)
    rises, falls = (any(sign * n > 0 for n in rests.values()) for sign in (1, -1))
    return -math.inf if falls else start, math.inf if rises else start
