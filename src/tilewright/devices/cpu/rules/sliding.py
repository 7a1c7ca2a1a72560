"""How a root's producers move as it steps along one loop, and so what they would hold if their windows slid."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from tilewright.ir import Expr, Op, index
from tilewright.space import Profile

_LONGEST_PERIOD = 16


class Pace(NamedTuple):
    loop: int
    rows: Fraction  # For each of the root's.


@dataclass(frozen=True, eq=False)
class Sliding:
    root: Profile
    paces: Mapping[Profile, Pace]  # Readers first. A producer that moves unevenly has none.
    period: int  # The fewest rows of the root in which all move by whole rows.

    def fresh(self, member: Profile, needed: Sequence[int], step: int) -> list[int]:
        """Of the extents that its readers need in a `step` of so many rows, those that it must compute."""
        pace = self.paces.get(member)
        return [min(n, int(pace.rows * step)) if pace and loop == pace.loop else n for loop, n in enumerate(needed)]

    @property
    def is_bound_by_windows(self) -> bool:
        """Whether they see more traffic than memory does, and no stage is kept busy by weights."""
        if any(member.reduces and len(member.inputs) > 1 for member in self.paces):
            return False
        own = {member.number: member.output.bytes for member in self.paces}
        inputs = {
            read.source: read.bytes for member in self.paces for read in member.operands if read.source not in own
        }
        return sum(inputs.values()) + own.pop(self.root.number) < sum(own.values())

    def held_bytes(self, step: int) -> int:
        """In all the windows, while the root takes whole rows."""
        along, root = self.paces[self.root].loop, self.root
        own = [step if loop == along else 1 if loop < along else n for loop, n in enumerate(root.extents)]
        extents: dict[Profile, Sequence[int]] = {root: own}
        total = 0
        for member in list(self.paces)[1:]:
            needed = member.needed_extents(extents)
            extents[member] = self.fresh(member, needed, step)
            total += math.prod(needed[: member.rank]) * member.output.element_bytes
        return total


def sliding_along(root: Profile, loop: int, members: Sequence[Profile]) -> Sliding | None:
    paces = {root: Pace(loop, Fraction(1))}
    for member in members:
        if all(reader in paces for reader, _ in member.readers) and (pace := _pace(member, paces)):
            paces[member] = pace
    period = math.lcm(*((pace.rows / each.cases.get(pace.loop, 1)).denominator for each, pace in paces.items()))
    return Sliding(root, paces, period) if len(paces) > 1 and period <= _LONGEST_PERIOD else None


def _pace(member: Profile, paces: Mapping[Profile, Pace]) -> Pace | None:
    found = set()
    for reader, read in member.readers:
        along, rows = paces[reader]
        moving = [(place, each) for place, each in enumerate(read.subscripts) if reader.variables[along] in each.vars]
        if len(moving) != 1 or not (slope := _slope(moving[0][1], reader.variables[along])):
            return None
        found.add(Pace(moving[0][0], rows * slope))
    return min(found) if len(found) == 1 and min(found).rows > 0 else None


def _slope(subscript: Expr, variable: Expr) -> Fraction | None:
    """Away from any clamps."""
    slope = Fraction(1)
    while subscript is not variable:
        terms = [(term, factor) for term, factor in index.terms_of(subscript)[0].items() if variable in term.vars]
        if len(terms) != 1:
            return None
        [(subscript, factor)] = terms
        slope *= factor
        if subscript is not variable:
            if subscript.op not in (Op.FLOORDIV, Op.MIN, Op.MAX) or not subscript.args[1].is_const:
                return None
            slope /= subscript.args[1].value if subscript.op is Op.FLOORDIV else 1
            subscript = subscript.args[0]
    return slope
