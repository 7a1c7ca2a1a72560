"""Gives edge tiles code of their own, so that whole tiles test nothing and tails have constant shapes.

A *tile* is what the unrolled and vector loops cover. A condition on a tile is `outer + inner >= 0`, where
`inner` varies within the tile. Just inside the last loop that `outer` depends on, the code forks on whether
the condition holds for the whole tile. For the tail of a split, `outer` then has only one value left,
unless the size is open: then the tail keeps its tests.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

from tilewright.ir import (
    FALSE,
    TRUE,
    Expr,
    Facts,
    Op,
    Rewriter,
    all_of,
    conjuncts,
    index,
    logical_not,
    postorder,
    typical,
)
from tilewright.ir import dtype as dt
from tilewright.ir.expr import is_size
from tilewright.lower.loops import (
    Block,
    For,
    If,
    Stmt,
    expressions,
    find_each,
    free_variables,
    guarded,
    loop,
    map_exprs,
)
from tilewright.lower.tiles import ROWS

MAX_COPIES = 16  # Of any one statement.
_IN_TILE = ("unroll", "vectorize", ROWS)


@dataclass(frozen=True, eq=False)
class _Split:
    """A condition as `scale * unit + inner >= 0`."""

    unit: Expr
    scale: int
    inner: Expr

    @property
    def always(self) -> Expr:
        return index.less_equal(-self.inner.lo, index.mul(self.unit, self.scale))

    @property
    def never(self) -> Expr:
        return index.less(index.mul(self.unit, self.scale), -self.inner.hi)

    @property
    def mostly_holds(self) -> bool:
        ends = self.unit.lo + self.unit.hi if math.isfinite(self.unit.hi - self.unit.lo) else 2 * typical(self.unit)
        return bool(self.scale * ends + self.inner.lo + self.inner.hi >= 0)


@dataclass(frozen=True, eq=False)
class _Place:
    facts: Facts = Facts()
    bound: frozenset[Expr] = frozenset()
    settled: frozenset[tuple[Expr, bool]] = frozenset()  # Units forked on, and whether that was for a guard.
    copies: int = 1
    at_border: bool = False

    def assuming(self, condition: Expr) -> "_Place":
        return self if condition.reads_data else replace(self, facts=self.facts.assuming([condition]))


def peel_edges(block: Block) -> Block:
    return tuple(
        new for stmt in block for new in _Peeler(stmt).block((stmt,), _Place(bound=frozenset(free_variables((stmt,)))))
    )


class _Peeler:
    def __init__(self, root: Stmt) -> None:
        self._tile = frozenset(each.var for each in find_each((root,), For) if each.kind in _IN_TILE)
        self._split = cache(partial(_split, self._tile))

    def block(self, block: Block, place: _Place) -> Block:
        if not self._tile:
            return block
        result: list[Stmt] = []
        for stmt in block:
            if isinstance(stmt, If):
                otherwise = self.block(stmt.otherwise, place)
                result += guarded(stmt.condition, self.block(stmt.body, place.assuming(stmt.condition)), otherwise)
            elif isinstance(stmt, For) and stmt.kind != "vectorize":
                inside = replace(place, bound=place.bound | {stmt.var})
                in_tile = stmt.var in self._tile
                body = self.block(stmt.body, inside) if in_tile else self._fork(stmt.body, stmt.var, inside)
                result += loop(stmt.var, stmt.extent, body, stmt.kind)
            else:
                result.append(stmt)
        return tuple(result)

    def _fork(self, body: Block, var: Expr, place: _Place) -> Block:
        """The body of the loop over `var`, forked on the conditions that it is the last to decide."""
        if len(body) == 1 and isinstance(test := body[0], If) and not test.otherwise:
            return guarded(test.condition, self._fork(test.body, var, place.assuming(test.condition)))
        if place.copies >= MAX_COPIES:
            return self.block(body, place)
        guards = (part for stmt in find_each(body, If) for part in conjuncts(stmt.condition))
        if tails := [split for split in self._decided(guards, var, place, True) if not split.inner.is_const]:
            forked = [split for split in tails if split.unit is tails[0].unit]
            whole_tile, edge = all_of(split.always for split in forked), place
        else:
            values = (value for value in expressions(body) if value.dtype != dt.BOOL)
            forked = [] if place.at_border else self._decided(postorder(values), var, place, False)
            whole_tile = all_of(split.always if split.mostly_holds else split.never for split in forked)
            edge = replace(place, at_border=True)
        is_known_edge = any(map(is_size, whole_tile.vars)) and _refuted(whole_tile, place.facts)
        if not forked or is_known_edge:
            return self.block(body, place)

        def branch(condition: Expr, base: _Place) -> Block:
            if condition is FALSE:
                return ()
            settled = base.settled | {(split.unit, bool(tails)) for split in forked}
            inside = replace(base.assuming(condition), settled=settled, copies=base.copies * 2)
            return self._fork(self._simplify(body, inside.facts), var, inside)

        whole_tile = _strongest(place.facts.unproven(whole_tile))
        return guarded(whole_tile, branch(whole_tile, place), branch(logical_not(whole_tile), edge))

    def _decided(self, conditions: Iterator[Expr], var: Expr, place: _Place, are_guards: bool) -> list[_Split]:
        splits = (self._split(condition) for condition in conditions if var in condition.vars)
        decided = (split for split in splits if split and var in split.unit.vars and split.unit.vars <= place.bound)
        return [split for split in decided if (split.unit, are_guards) not in place.settled]

    def _simplify(self, body: Block, facts: Facts) -> Block:
        range_of = cache(lambda unit: (facts.lower(unit), facts.upper(unit)))

        def decide(node: Expr) -> Expr | None:
            if (split := self._split(node)) is None:
                return None
            low, high = sorted(split.scale * end for end in range_of(split.unit))
            always, never = low + split.inner.lo >= 0, high + split.inner.hi < 0
            if node.op is not Op.LT:
                return node.args[0] if always else node.args[1] if never else None
            return index.less_equal(-low, split.inner) if low == high else TRUE if always else FALSE if never else None

        return map_exprs(body, Rewriter(decide))


def _split(tile: frozenset[Expr], condition: Expr) -> _Split | None:
    """A clamp of an index across a tile counts as the condition that it changes nothing."""
    if condition.op in (Op.MIN, Op.MAX) and condition.dtype == dt.INDEX and not tile.isdisjoint(condition.vars):
        condition = _is_unclamped(condition)
    if condition.op is not Op.LT or condition.reads_data or (slack := index.slack(condition)) is None:
        return None
    terms = index.terms_of(slack)[0]
    outer = {term: factor for term, factor in terms.items() if tile.isdisjoint(term.vars)}
    # A test of a clamp is settled along with that clamp.
    if not outer or any(x.op in (Op.MIN, Op.MAX) and x not in outer and not x.vars <= tile for x in terms):
        return None
    scale = math.gcd(*outer.values()) * (1 if next(iter(outer.values())) > 0 else -1)
    unit = index.linear((term, factor // scale) for term, factor in outer.items())
    inner = index.linear([(slack, 1), (unit, -scale)])
    return _Split(unit, scale, inner) if math.isfinite(inner.hi - inner.lo) else None


def _is_unclamped(clamp: Expr) -> Expr:
    """Looks through a clamp from the other side."""
    (operand, limit), order = clamp.args, 1 if clamp.op is Op.MIN else -1
    is_opposite = operand.op in (Op.MIN, Op.MAX) and operand.op is not clamp.op
    if is_opposite and index.less_equal(*(operand.args[1], limit)[::order]) is TRUE:
        operand = operand.args[0]
    return index.less_equal(*(operand, limit)[::order])


def _refuted(condition: Expr, facts: Facts) -> bool:
    return any(facts.prove(logical_not(part)) for part in conjuncts(condition))


def _strongest(condition: Expr) -> Expr:
    """`condition` without the parts that its other parts imply."""
    parts = list(conjuncts(condition))
    for part in list(parts):
        if Facts().assuming(other for other in parts if other is not part).prove(part):
            parts = [other for other in parts if other is not part]
    return all_of(parts)
