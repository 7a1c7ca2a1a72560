"""How a stage's loops derive from its axes, and the arithmetic that maps one to the other."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import dropwhile

from tilewright.ir import ONE, TRUE, ZERO, Axis, Expr, index


@dataclass(frozen=True, eq=False)
class SplitRelation:
    parent: Axis
    outer: Axis
    inner: Axis
    length: int
    fixes_outer: bool  # Whether `length` is the number of parts, rather than the size of each.


@dataclass(frozen=True, eq=False)
class FuseRelation:
    """The loop `fused` runs through all of `parts`."""

    parts: tuple[Axis, ...]  # Outermost first. With none, the fused loop runs once.
    fused: Axis


Relation = SplitRelation | FuseRelation


def split_extents(extent: Expr, length: int, fixes_outer: bool, shrink: bool = True) -> tuple[Expr, Expr]:
    """The outer and inner extents. With `shrink`, a length above the extent is cut down to it."""
    fixed = index.as_index(max(min(length, extent.hi), 1) if shrink else length)
    other = index.ceildiv(extent, fixed)
    return (fixed, other) if fixes_outer else (other, fixed)


def derive_extents(
    relations: Iterable[Relation], roots: Mapping[Axis, Expr], keep_length: Container[Axis] = ()
) -> dict[Axis, Expr]:
    """The extent of every loop, given those of the root axes."""
    extents = dict(roots)
    for relation in relations:
        if isinstance(relation, FuseRelation):
            extents[relation.fused] = index.product(extents[part] for part in relation.parts)
        else:
            shrink = (relation.outer if relation.fixes_outer else relation.inner) not in keep_length
            extents[relation.outer], extents[relation.inner] = split_extents(
                extents[relation.parent], relation.length, relation.fixes_outer, shrink
            )
    return extents


def positions_from_leaves(
    relations: Sequence[Relation], extents: Mapping[Axis, Expr], leaves: Mapping[Axis, Expr]
) -> tuple[dict[Axis, Expr], dict[Axis, Expr]]:
    """Every loop's position, counted from zero; and a guard for each loop that its parts overshoot."""
    positions, guards = dict(leaves), {}
    for relation in reversed(relations):
        if isinstance(relation, FuseRelation):
            rest = positions[relation.fused]
            # A leading part that runs once stays at zero even where a later split overshoots.
            parts = list(dropwhile(lambda part: extents[part] is ONE, relation.parts)) or relation.parts[-1:]
            positions.update(dict.fromkeys(relation.parts, ZERO))
            for part in reversed(parts[1:]):
                length = index.promised_positive(extents[part])
                positions[part], rest = index.floormod(rest, length), index.floordiv(rest, length)
            positions.update(dict.fromkeys(parts[:1], rest))
        else:
            parent, inner_extent = relation.parent, extents[relation.inner]
            positions[parent] = index.add(index.mul(positions[relation.outer], inner_extent), positions[relation.inner])
            divides = index.mul(extents[relation.outer], inner_extent) is extents[parent]
            if not divides and (guard := index.less(positions[parent], extents[parent])) is not TRUE:
                guards[parent] = guard
    return positions, guards


def positions_from_roots(
    relations: Iterable[Relation], extents: Mapping[Axis, Expr], roots: Mapping[Axis, Expr]
) -> dict[Axis, Expr]:
    """The inverse of `positions_from_leaves`, for relations among the given roots."""
    positions = dict(roots)
    for relation in relations:
        if isinstance(relation, FuseRelation):
            if all(part in positions for part in relation.parts):
                positions[relation.fused] = index.row_major((positions[part], extents[part]) for part in relation.parts)
        elif (position := positions.get(relation.parent)) is not None:
            single = extents[relation.outer] is ONE
            positions[relation.outer] = ZERO if single else index.floordiv(position, extents[relation.inner])
            positions[relation.inner] = position if single else index.floormod(position, extents[relation.inner])
    return positions
