"""Finds the values of sizes from the shapes of a call's arguments."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from tilewright.errors import CallError
from tilewright.ir import ZERO, Expr, arith, index, substitute
from tilewright.ir.expr import size_variable
from tilewright.runtime.arithmetic import Arithmetic
from tilewright.runtime.arrays import label_of
from tilewright.runtime.artifact import Parameter


class _Source(NamedTuple):
    """A number that a call brings: a dimension of an argument, or with no dimension, its value."""

    argument: int
    dimension: int | None


class Solver:
    """Takes one unknown at a time, as n from 2 * n + 1 == 9, and prefers earlier arguments and plainer dimensions.

    The equations are solved once, as formulas. The caller still has to compare every shape with what the sizes give.
    The values of the `given` sizes are not looked for, but passed.
    """

    def __init__(self, sizes: Sequence[Expr], parameters: Sequence[Parameter], given: Sequence[Expr] = ()) -> None:
        self._parameters = parameters
        self._numbers: dict[_Source, Expr] = {}
        self._solutions = {size: size for size in given}
        self._origins: dict[Expr, _Source] = {}
        for roles in (("input",), ("input", "output")):
            equations = _equations(parameters, roles)
            while self._solve_another(equations):
                pass
        #: The sizes that nothing gives.
        self.missing = [size for size in sizes if size not in self._solutions]
        self.needs_outputs = any(parameters[source.argument].role == "output" for source in self._numbers)
        self._arithmetic = Arithmetic([*self._numbers.values(), *given])
        self._slots = [self._arithmetic.slot(self._solutions.get(size, 0)) for size in sizes]

    def numbers(self, arguments: Sequence[Any]) -> list[int]:
        """What the sizes follow from. Each argument has a `shape` of the right rank, or is an integer."""
        return [
            operator.index(arguments[argument]) if dimension is None else arguments[argument].shape[dimension]
            for argument, dimension in self._numbers
        ]

    def sizes(self, numbers: Sequence[int]) -> tuple[int, ...]:
        """Their values, in order, from a call's `numbers` and then the given ones."""
        if self.missing:
            name = self.missing[0].name
            raise CallError(f"no input's shape gives {name!r}; list it among the tensors and pass its value")
        return tuple(map(self._arithmetic(numbers).__getitem__, self._slots))

    def origin(self, size: Expr) -> str | None:
        """Where a size's value comes from, as an error says it."""
        if (source := self._origins.get(size)) is None:
            return None
        label = label_of(self._parameters[source.argument])
        return label if source.dimension is None else f"dimension {source.dimension} of {label}"

    def _solve_another(self, equations: dict[Expr, _Source]) -> bool:
        ways = [way for extent, source in equations.items() if (way := self._way(extent, source))]
        if not ways:
            return False
        ways.sort(key=lambda way: (not way.factor.is_const, way.rest is not ZERO))
        best = ways[0]
        # A factor that depends on sizes may be 0 in a call. Then that equation says nothing, and the next one is used.
        tried = [best] if best.factor.is_const else [way for way in ways if way.size is best.size]
        value = index.as_index(max(best.size.lo, 0))
        for way in reversed(tried):
            number = self._numbers.setdefault(way.source, size_variable("number"))
            rest, factor = (substitute(part, self._solutions) for part in (way.rest, way.factor))
            value = arith.select(index.equal(factor, 0), value, index.floordiv(index.sub(number, rest), factor))
        self._solutions[best.size], self._origins[best.size] = value, best.source
        return True

    def _way(self, extent: Expr, source: _Source) -> "_Way | None":
        unknowns = [size for size in extent.vars if size not in self._solutions]
        if len(unknowns) != 1:
            return None
        [size] = unknowns
        rest = index.linear(*_terms_without(size, extent))
        factor = index.exact_quotient(index.sub(extent, rest), size)
        return None if factor is None or size in factor.vars else _Way(size, factor, rest, source)


class _Way(NamedTuple):
    """The number at `source` is factor * size + rest."""

    size: Expr
    factor: Expr
    rest: Expr
    source: _Source


def _terms_without(size: Expr, extent: Expr) -> tuple[list[tuple[Expr, int]], int]:
    terms, constant = index.terms_of(extent)
    return [(term, factor) for term, factor in terms.items() if size not in term.vars], constant


def _equations(parameters: Sequence[Parameter], roles: Sequence[str]) -> dict[Expr, _Source]:
    """Each expression once. Integers come first, so that a shape that differs is what an error blames."""
    found: dict[Expr, _Source] = {}
    for argument, parameter in enumerate(parameters):
        if parameter.size is not None:
            found.setdefault(parameter.size, _Source(argument, None))
    for argument, parameter in enumerate(parameters):
        for dimension, extent in enumerate(parameter.shape):
            if parameter.role in roles and isinstance(extent, Expr):
                found.setdefault(extent, _Source(argument, dimension))
    return found
