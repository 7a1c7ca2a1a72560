"""The sizes that a run tunes for: those that `sizes=` names, or else a guess."""

import itertools
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from random import Random
from typing import Any, NamedTuple

import numpy as np

from tilewright.api.definition import Definition
from tilewright.display import assignments
from tilewright.errors import CallError
from tilewright.ir import Expr, Substitution, index
from tilewright.ir.expr import is_size
from tilewright.ir.sizes import MAX_SIZE, Sizes, unmet, values_at
from tilewright.ir.symbolic import as_constants
from tilewright.machine.host import memory_bytes
from tilewright.program.extents import spread
from tilewright.program.probes import presumed_values, scaled

MOST_COMBINATIONS = 12  # The whole is timed at each.
COMBINATIONS_SEEN = 512
SMALLER = 8  # With nothing to go by, a run is for the presumed sizes and for so many times less data.
COPIES_HELD = 4  # Of the arguments, to check a kernel: two sets of inputs, and what they should give.
_EXAMPLE = "{'batch': [1, 8], 'length': [16, 128]}"

Listed = Mapping[Any, int | Iterable[int]]


class Wish(NamedTuple):
    """A value for a dimension, which may be an expression of several sizes."""

    name: str
    extent: Expr
    value: int


class _Misfit(CallError):
    """The computation does not allow this combination of sizes."""


def named_sizes(definition: Definition, listed: Listed | Sequence[Listed], sampled: Sizes) -> list[Sizes]:
    """Each dict's combinations, or a few that stand for them. A size that is not named has its `sampled` value."""
    tables = [listed] if isinstance(listed, Mapping) else listed
    if not (isinstance(tables, list | tuple) and tables and all(isinstance(x, Mapping) and x for x in tables)):
        raise CallError(f"sizes= takes a dict such as {_EXAMPLE}, or a list of such dicts, not {listed!r:.80}")
    found = [sizes for table in tables for sizes in _allowed(definition, _columns(definition, table), sampled)]
    distinct = {tuple(sizes.values()): sizes for sizes in found}
    kept = spread(distinct, MOST_COMBINATIONS, apart=1) if len(distinct) > MOST_COMBINATIONS else distinct
    return [sizes for values, sizes in distinct.items() if values in kept]


def usual_sizes(definition: Definition) -> list[Sizes]:
    usual = completed(definition, [])
    smaller = scaled(usual, SMALLER ** (-1 / len(usual)), usual) if usual else usual
    return [usual] if smaller == usual or why_not(definition, smaller) else [smaller, usual]


def solved(wishes: Sequence[Wish], known: Mapping[Expr, int] = {}) -> dict[Expr, int]:
    """`known`, and what follows from the wishes one size at a time."""
    sizes, count = dict(known), -1
    while count < len(sizes):
        count = len(sizes)
        for _, extent, value in wishes:
            terms, constant = index.terms_of(Substitution(as_constants(sizes))(extent))
            if len(terms) == 1 and is_size(unknown := next(iter(terms))):
                sizes[unknown] = (value - constant) // terms[unknown]
    return sizes


def completed(definition: Definition, wishes: Sequence[Wish], preferred: Mapping[Expr, int] = {}) -> Sizes:
    """A value for every size. One that no wish gives is `preferred` or presumed, or less if it has to be."""
    order, problems = definition.dag.sizes, []
    guesses = {**presumed_values(order), **preferred}
    for halvings in range(max(guesses.values(), default=0).bit_length() + 1):
        sizes = solved(wishes)
        for size in order:
            sizes = solved(wishes, {size: scaled(guesses, 0.5**halvings, [size])[size], **sizes})
        sizes = {size: sizes[size] for size in order}
        if not (problem := _belied(wishes, sizes) or why_not(definition, sizes)):
            return sizes
        problems.append((sizes, problem))
        if len(solved(wishes)) == len(order):
            break
    sizes, problem = problems[0]
    at = {size.name: value for size, value in sizes.items()} | {name: value for name, _, value in wishes}
    advice = "" if len(problems) == 1 else "; name typical values for all of them in sizes= or --size"
    raise _Misfit(f"cannot tune for {assignments(at)}: {problem}{advice}")


def why_not(definition: Definition, sizes: Sizes) -> str | None:
    """What keeps the open code from being run at these sizes, if anything."""
    for size, value in sizes.items():
        if not max(size.lo, -MAX_SIZE) <= value <= MAX_SIZE:
            return f"{size.name!r} must be " + (f"at least {size.lo}" if value < size.lo else f"at most {MAX_SIZE:,}")
    if broken := unmet((*definition.requirements, *definition.limits), sizes):
        return broken[0].reason
    passed = [tensor for tensor in definition.dag.arguments if tensor not in definition.constants]
    size_bytes = sum(math.prod(values_at(tensor.shape, sizes)) * tensor.dtype.bytes for tensor in passed)
    if sizes and COPIES_HELD * size_bytes > memory_bytes():
        return f"the inputs and outputs would take {size_bytes:,} bytes, and there is not enough memory to check them"
    return None


def _belied(wishes: Sequence[Wish], sizes: Sizes) -> str | None:
    at = Substitution(as_constants(sizes))
    wrong = (wish for wish in wishes if at(wish.extent).value != wish.value)
    return next((f"{name} is {extent}, so it cannot be {value}" for name, extent, value in wrong), None)


def _columns(definition: Definition, table: Listed) -> list[list[list[Wish]]]:
    """For each name and each of its values, a wish for every dimension that has the name."""
    columns = []
    for key, listed in table.items():
        name = key.name if is_size(key) else key
        extents = [extent for own, extent in definition.dimensions.items() if own is key or _is_called(own, key)]
        if not extents:
            names = list(dict.fromkeys(own if isinstance(own, str) else own.name for own in definition.dimensions))
            have = f"the open ones are {names}" if definition.dag.sizes else "all the sizes are fixed"
            raise CallError(f"there is no open size {name!r} to tune for; {have}")
        columns.append([[Wish(name, extent, value) for extent in extents] for value in _values(name, listed)])
    return columns


def _is_called(dimension: str | Expr, name: object) -> bool:
    return isinstance(name, str) and name == (dimension if isinstance(dimension, str) else dimension.name)


def _values(name: str, listed: Any) -> list[int]:
    listed = listed.tolist() if isinstance(listed, np.ndarray) else listed
    if isinstance(listed, range):
        listed = listed[:: len(listed) // COMBINATIONS_SEEN + 1]
    values = list(listed) if isinstance(listed, list | tuple | range | set | frozenset) else [listed]
    if not values:
        raise CallError(f"the list of typical sizes for {name!r} is empty")
    for value in values:
        if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < 0:
            raise CallError(f"the typical sizes for {name!r} must be whole numbers from 0 up, not {value!r:.80}")
    return sorted(set(map(int, values)))


def _allowed(definition: Definition, columns: Sequence[Sequence[list[Wish]]], sampled: Sizes) -> Iterator[Sizes]:
    """Sizes may depend on each other, so a combination may be ruled out. A value that is in no other is refused."""
    refusals: dict[tuple[int, int], _Misfit | None] = {}
    for picks in _combinations([len(column) for column in columns]):
        wishes = [wish for column, pick in zip(columns, picks, strict=True) for wish in column[pick]]
        try:
            yield completed(definition, wishes, sampled)
            refusals |= dict.fromkeys(enumerate(picks))
        except _Misfit as misfit:
            refusals = dict.fromkeys(enumerate(picks), misfit) | refusals
    if refusal := next(filter(None, refusals.values()), None):
        raise CallError(str(refusal))


def _combinations(lengths: Sequence[int]) -> Iterable[tuple[int, ...]]:
    if math.prod(lengths) <= COMBINATIONS_SEEN:
        return itertools.product(*map(range, lengths))
    random = Random(0)
    drawn = [tuple(map(random.randrange, lengths)) for _ in range(COMBINATIONS_SEEN)]
    return sorted({*drawn, (0,) * len(lengths), tuple(length - 1 for length in lengths)})
