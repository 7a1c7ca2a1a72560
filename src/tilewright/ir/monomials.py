"""A term of an index as a product: at most one factor that varies within a call, and sizes in a fixed order."""

from typing import NamedTuple

from tilewright.ir.expr import ONE, Expr, Op, is_open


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
