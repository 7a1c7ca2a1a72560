"""Solves a read's subscripts for its loops, so that each element can gather its gradient from where it was read.

Whatever cannot be solved for stays a loop, and whatever the solution takes for granted becomes a condition.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tilewright.ir import (
    ONE,
    ZERO,
    Axis,
    Expr,
    Facts,
    Op,
    Substitution,
    all_of,
    index,
    is_open,
    postorder,
    typical,
    within,
)
from tilewright.ir.reach import highest, lowest


class Solution(NamedTuple):
    values: dict[Expr, Expr]  # Of the loops' variables.
    summed: tuple[Axis, ...]
    condition: Expr


def solve(loops: Sequence[Axis], subscripts: Sequence[Expr], place: Sequence[Expr]) -> Solution | None:
    """The points of `loops`, whose ranges are a box, at which the `subscripts` are `place`. None if it cannot tell."""
    if any(subscript.reads_data for subscript in subscripts):
        return None
    return _System(loops, subscripts, place).solved()


class _System:
    def __init__(self, loops: Sequence[Axis], subscripts: Sequence[Expr], place: Sequence[Expr]) -> None:
        self._free: dict[Expr, Axis] = {}
        self._values = {loop.var: index.add(loop.begin, self._fresh(loop.name, loop.extent)) for loop in loops}
        self._equations = list(map(index.sub, map(Substitution(self._values), subscripts), place))  # Each is zero.
        self._conditions: list[Expr] = []

    def solved(self) -> Solution | None:
        patience = 2 * len(self._equations)  # Solving may bring new divisions, and so need not end.
        while self._equations:
            # The simplest first, as its solution may simplify the others.
            self._equations.sort(key=lambda each: (bool(self._uneven(each)), len(each.vars & self._free.keys())))
            if uneven := self._uneven(self._equations[0]):
                if (patience := patience - 1) < 0 or not self._name_digits(uneven[0]):
                    return None
            else:
                self._solve(self._equations.pop(0))
        return Solution(self._values, tuple(self._free.values()), all_of(self._conditions))

    def _fresh(self, name: str, extent: index.Index) -> Expr:
        if index.as_index(extent) is ONE:
            return ZERO
        axis = Axis(name, extent, reduces=True)
        self._free[axis.var] = axis
        return axis.var

    def _uneven(self, equation: Expr) -> list[Expr]:
        """Its terms that do not move evenly with the unknowns."""
        terms = [term for term in index.terms_of(equation)[0] if not term.vars.isdisjoint(self._free)]
        return [
            x for x in terms if any(index.open_stride_along(x, each) is None for each in x.vars & self._free.keys())
        ]

    def _name_digits(self, term: Expr) -> bool:
        """Makes unknowns of a quotient and its remainder, which turns a division into a sum."""
        divisions = (node for node in postorder([term]) if node.op in (Op.FLOORDIV, Op.FLOORMOD))
        division = next((node for node in divisions if not node.vars.isdisjoint(self._free)), None)
        if division is None or not (division.args[1].is_const or is_open(division.args[1])):
            return False
        whole, base = division.args
        first, last = lowest(whole_parts := index.floordiv(whole, base)), highest(whole_parts)
        if first is None or last is None or base.lo < 0 or self._uneven(whole):
            return False
        quotient = index.add(first, self._fresh("whole", index.add(index.sub(last, first), 1)))
        rest = self._fresh("rest", index.unpromised(base))
        named = Substitution({whole_parts: quotient, index.floormod(whole, base): rest})
        joined = index.add(index.mul(quotient, index.unpromised(base)), rest)
        self._equations = [*map(named, self._equations), index.sub(whole, joined)]
        self._values = {variable: named(value) for variable, value in self._values.items()}
        return True

    def _solve(self, equation: Expr) -> None:
        found = ((x, index.open_stride_along(equation, x)) for x in self._free if x in equation.vars)
        strides = {unknown: stride for unknown, stride in found if stride is not None}
        if not strides:
            self._conditions.append(index.equal(equation, 0))
            return
        # The unknown that covers most ground goes, so that few terms are left to sum.
        pivot = max(strides, key=lambda x: abs(typical(strides[x])) * typical(self._free[x].extent))
        if typical(strides[pivot]) < 0:
            equation, strides = index.mul(equation, -1), {x: index.mul(s, -1) for x, s in strides.items()}
        stride = strides.pop(pivot)
        others = index.linear((index.mul(x, s), 1) for x, s in strides.items())
        goal = index.mul(Substitution(dict.fromkeys([pivot, *strides], ZERO))(equation), -1)
        if stride is ONE:
            self._replace(pivot, index.sub(goal, others))
        elif not (stride.is_const or stride.lo >= 0):
            self._conditions.append(index.equal(equation, 0))
        elif strides and Facts().prove(within(others, stride)):  # They are a lower digit.
            self._equations.append(index.sub(others, index.floormod(goal, index.promised_positive(stride))))
            self._replace(pivot, index.floordiv(goal, index.promised_positive(stride)))
        elif stride.is_const:
            self._solve_strided(pivot, stride.value, strides, index.sub(goal, others))
        else:
            self._conditions.append(index.equal(equation, 0))

    def _solve_strided(self, pivot: Expr, stride: int, others: dict[Expr, Expr], goal: Expr) -> None:
        """For `stride * pivot == goal`. Of a window's taps, only every so many can make that come out whole."""
        taps = (x for x, s in others.items() if s.is_const and math.gcd(s.value, stride) == 1)
        if (tap := next(taps, None)) is None:
            self._conditions.append(index.equal(index.floormod(goal, stride), 0))
            self._replace(pivot, index.floordiv(goal, stride))
            return
        step, rest = others[tap].value, Substitution({tap: ZERO})(goal)
        first = index.floormod(index.mul(rest, pow(step, -1, stride)), stride)
        turn = self._fresh(self._free[tap].name, index.ceildiv(self._free[tap].extent, stride))
        whole = rest if step == 1 else index.sub(rest, index.mul(first, step))
        self._replace(pivot, index.sub(index.floordiv(whole, stride), index.mul(turn, step)))
        self._replace(tap, index.add(first, index.mul(turn, stride)))

    def _replace(self, unknown: Expr, value: Expr) -> None:
        bind = Substitution({unknown: value})
        self._values = {variable: bind(each) for variable, each in self._values.items()}
        self._equations = list(map(bind, self._equations))
        self._conditions = [*map(bind, self._conditions), within(value, self._free.pop(unknown).extent)]
