"""Arithmetic on sizes that may be open. Each function gives a Python int wherever the result is known."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tilewright.ir import Expr, Facts, all_of, arith, index, is_open, ravel, unravel
from tilewright.ir.sizes import MAX_SIZE
from tilewright.ops.arguments import as_whole, is_whole


def larger(a: Any, b: Any) -> Any:
    return index.as_size(index.maximum(a, b))


def smaller(a: Any, b: Any) -> Any:
    return index.as_size(index.minimum(a, b))


def may_be_positive(value: Any) -> bool:
    return bool(index.as_index(value).hi > 0)


def divides(count: Any, size: Any) -> Expr:
    return index.equal(index.floormod(size, count), 0)


def none_negative(values: Iterable[Any]) -> Expr:
    return all_of(index.less_equal(0, value) for value in values)


def quotient(size: Any, factors: Iterable[Any]) -> Any:
    """`size` over the product of `factors`, rounded down. Sizes that both have cancel, even if they turn out zero."""
    rest = 1
    for factor in sorted(factors, key=is_open, reverse=True):
        if is_open(factor) and (exact := index.exact_quotient(size, factor)) is not None:
            size = exact
        else:
            rest = rest * factor
    return index.as_size(index.floordiv(size, rest))


def matching_runs(old: Sequence[Any], new: Sequence[Any]) -> list[tuple[slice, slice]]:
    """Cuts two shapes into the most runs of dimensions such that each pair of runs has equally many elements."""
    shared = 0
    while shared < min(len(old), len(new)) and old[-1 - shared] == new[-1 - shared]:
        shared += 1
    old_end, new_end = len(old) - shared, len(new) - shared
    starts = {index.product(old[:n]): n for n in range(old_end + 1)}
    cuts = [(0, 0)]
    for n in range(1, new_end):
        if (found := starts.get(index.product(new[:n]))) is not None and found >= cuts[-1][0]:
            cuts.append((found, n))
    cuts += [(old_end + n, new_end + n) for n in range(shared + 1)]
    return [(slice(a, c), slice(b, d)) for (a, b), (c, d) in itertools.pairwise(cuts)]


def same_element(subscripts: Sequence[Expr], shape: Sequence[Any], other: Sequence[Any]) -> list[Expr]:
    """The subscripts in the shape `other` of the element that has the same row-major position."""
    is_fixed = not any(map(is_open, (*shape, *other)))
    # Ranges remove the needless divisions by numbers, but not those by sizes.
    runs = [(slice(None), slice(None))] if is_fixed else matching_runs(other, shape)
    return [each for old, new in runs for each in _unravelled(ravel(subscripts[new], shape[new]), other[old], is_fixed)]


def _unravelled(position: Expr, shape: Sequence[Any], keeps_ones: bool) -> list[Expr]:
    long = iter(unravel(position, [size for size in shape if keeps_ones or size != 1]))
    return [next(long) if keeps_ones or size != 1 else index.as_index(0) for size in shape]


class Run(NamedTuple):
    """The positions that a slice picks."""

    start: Any
    step: int
    length: Any


def span(start: Any, length: Any) -> Run | slice:
    """So many positions in a row, which are known to exist."""
    return Run(start, 1, length) if is_open(start) or is_open(length) else slice(int(start), int(start + length))


def run_of(cut: slice, size: Any, known: Facts | None = None) -> Run:
    """As `range(size)[cut]`. The bounds may be open too, but not the step. What is `known` may spare some clamping."""
    if not any(map(is_open, (size, cut.start, cut.stop))):
        picked = range(size)[cut]
        return Run(picked.start, picked.step if len(picked) > 1 else 0, len(picked))
    step = range(0)[:: cut.step].step
    if not all(bound is None or is_whole(bound) for bound in (cut.start, cut.stop)):
        raise TypeError("the bounds of a slice must be whole numbers")
    facts = (known or Facts()).assuming([index.less_equal(0, size)])

    def at_most(a: Any, b: Any) -> Any:
        return a if facts.prove(index.less_equal(a, b)) else b if facts.prove(index.less_equal(b, a)) else smaller(a, b)

    def at_least(a: Any, b: Any) -> Any:
        return -at_most(-a, -b)

    def placed(bound: Any, default: Any, low: Any, high: Any) -> Any:
        """A bound past the far end is not clamped: it leaves no elements in any case."""
        if bound is None:
            return default
        if not is_open(bound) and abs(int(bound)) >= MAX_SIZE:
            return (size if high is None else high) if bound > 0 else (-1 if low is None else low)
        forward = bound if high is None else at_most(bound, high)
        backward = bound + size if low is None else at_least(bound + size, low)
        is_forward = index.less_equal(0, bound)
        return forward if facts.prove(is_forward) else arith.select(is_forward, forward, backward)

    if step > 0:
        start = placed(cut.start, 0, 0, None)
        distance = placed(cut.stop, size, None, size) - start
    else:
        start = placed(cut.start, size - 1, None, size - 1)
        distance = start - placed(cut.stop, -1, -1, None)
    return Run(as_whole(start), step, index.as_size(index.ceildiv(at_least(distance, 0), abs(step))))
