"""Operators that move elements without changing them."""

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

from tilewright import te
from tilewright.errors import DefinitionError
from tilewright.ir import FALSE, Expr, Tensor, all_of, arith, define, index, is_open, vouched_for, within
from tilewright.ir import dtype as dt
from tilewright.ir.ranges import from_end
from tilewright.ir.sizes import requiring
from tilewright.ir.update import as_formula, concatenation
from tilewright.ops import extents
from tilewright.ops.arguments import (
    Axes,
    edge_pairs,
    is_integer,
    is_negative,
    is_whole,
    listed,
    one_axis,
    per_dimension,
    replaced,
    some_axes,
)
from tilewright.ops.stages import stage
from tilewright.te.tensors import check_tensors

_FUSIBLE_PARTS = 4  # With so few, a formula that its readers can inline beats a copy of each part.


def reshape(x: Tensor, shape: Any, *, name: str = "reshape") -> Tensor:
    """The same elements in row-major order. One size may be -1."""
    check_tensors(name, x)
    sizes = listed(shape)
    free = [n for n, size in enumerate(sizes) if is_integer(size) and size == -1]
    if len(free) == 1:
        rest = define.parse_shape(replaced(sizes, free[0]), name)
        sizes[free[0]] = extents.quotient(x.size, rest) if 0 not in rest else -1
    new = define.parse_shape(sizes, name) if not any(map(is_negative, sizes)) else None
    misfit = f"{name!r} cannot give {x.name!r}, of shape {x.shape}, the shape {tuple(listed(shape))}"
    if new is None or (fits := index.equal(x.size, math.prod(new))) is FALSE:
        raise DefinitionError(misfit)
    result = stage(new, lambda *i: x(*extents.same_element(i, new, x.shape)), name, tag="reshape")
    return requiring(_surely_inside(result), fits, misfit)


def with_shape(x: Tensor, shape: Sequence[Any], *, name: str = "with_shape") -> Tensor:
    """`x`, with other expressions for sizes that are known to be equal to its own."""
    return stage(shape, lambda *i: x(*i), name)


def _surely_inside(result: Tensor) -> Tensor:
    """For a stage that reads in range by construction, which may not be provable where sizes are open."""
    return vouched_for(result) if result.op.sizes else result


def flatten(x: Tensor, start: int = 0, end: int = -1, *, name: str = "flatten") -> Tensor:
    """Merge the dimensions from `start` to `end` inclusive."""
    check_tensors(name, x)
    first, last = (one_axis(name, axis, max(x.ndim, 1)) for axis in (start, end))
    if first > last:
        raise DefinitionError(f"{name!r} cannot merge from axis {start} back to axis {end}")
    return reshape(x, (*x.shape[:first], math.prod(x.shape[first : last + 1]), *x.shape[last + 1 :]), name=name)


def expand_dims(x: Tensor, axis: int | Sequence[int], *, name: str = "expand_dims") -> Tensor:
    """`x` with a dimension of size 1 at each `axis` of the result."""
    check_tensors(name, x)
    rank = x.ndim + len(listed(axis))
    new, old = some_axes(name, axis, rank), iter(x.shape)
    return reshape(x, [1 if n in new else next(old) for n in range(rank)], name=name)


def squeeze(x: Tensor, axis: Axes = None, *, name: str = "squeeze") -> Tensor:
    """`x` without the dimensions of size 1 that `axis` names, or without all of them."""
    check_tensors(name, x)
    ones = [n for n, size in enumerate(x.shape) if size == 1]
    dropped = ones if axis is None else some_axes(name, axis, x.ndim)
    kept = [size for n, size in enumerate(x.shape) if n not in dropped]
    misfit = f"{name!r} cannot drop axis {axis} of the shape {x.shape}: its size is not 1"
    define.check_sizes([x.shape[n] for n in dropped], [1] * len(dropped), lambda: misfit)
    stay_long = all_of(~index.equal(size, 1) for size in (kept if axis is None else ()))
    unclear = f"{name!r} keeps the open sizes of {x.shape}, so none of them may be 1; name the axes to drop"
    return requiring(reshape(x, kept, name=name), stay_long, unclear)


def transposition(name: str, axes: Sequence[int] | None, rank: int) -> list[int]:
    order = list(reversed(range(rank))) if axes is None else some_axes(name, axes, rank)
    if len(order) != rank:
        raise DefinitionError(f"{name!r} needs an order of all {rank} dimensions, not {axes}")
    return order


def transpose(x: Tensor, axes: Sequence[int] | None = None, *, name: str = "transpose") -> Tensor:
    """Dimension n of the result is dimension `axes[n]` of `x`. By default they are reversed."""
    check_tensors(name, x)
    order = transposition(name, axes, x.ndim)
    return stage([x.shape[n] for n in order], lambda *i: x(*(i[order.index(n)] for n in range(x.ndim))), name)


def broadcast_to(x: Tensor, shape: Any, *, name: str = "broadcast_to") -> Tensor:
    """`x` repeated along new leading dimensions, and along those of size 1, until it has `shape`."""
    check_tensors(name, x)
    sizes = define.parse_shape(shape, name)
    both = define.broadcast_shape([x.shape, sizes], name)
    define.check_sizes(both, sizes, lambda: f"{name!r} cannot broadcast the shape {x.shape} to {sizes}")
    return stage(sizes, lambda *i: define.broadcast_read(x, i), name)


def concatenate(tensors: Sequence[Tensor], axis: int = 0, *, name: str = "concatenate") -> Tensor:
    """The tensors one after another along `axis`."""
    parts = _parts(name, tensors)
    axis = one_axis(name, axis, parts[0].ndim)

    def misfit() -> str:
        shapes = " and ".join(str(part.shape) for part in parts)
        return f"{name!r} needs shapes that differ only along axis {axis}, not {shapes}"

    for part in parts[1:]:
        define.check_sizes(part.shape, replaced(parts[0].shape, axis, *part.shape[axis : axis + 1] or [0]), misfit)
    parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    joined = concatenation(parts, axis, reduce(dt.promote, (part.dtype for part in parts)), str(name))
    define.parse_shape(joined.shape, name)
    may_grow = is_open(parts[0].shape[axis]) and len(parts) > 1  # As a cache does, in place.
    return as_formula(joined) if len(parts) <= _FUSIBLE_PARTS and not may_grow else joined.output()


def stack(tensors: Sequence[Tensor], axis: int = 0, *, name: str = "stack") -> Tensor:
    """Tensors of one shape, joined along a new `axis`."""
    return concatenate(
        [expand_dims(part, axis, name=f"{name}.part") for part in _parts(name, tensors)], axis, name=name
    )


def _parts(name: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    if not isinstance(tensors, Sequence) or not tensors:
        raise DefinitionError(f"{name!r} needs a list of at least one tensor")
    check_tensors(name, *tensors)
    return list(tensors)


def split(x: Tensor, sections: int | Sequence[int], axis: int = 0, *, name: str = "split") -> list[Tensor]:
    """That many equal parts, or the parts between the given positions, as in NumPy."""
    check_tensors(name, x)
    axis = one_axis(name, axis, x.ndim)
    size, cuts, whole = x.shape[axis], listed(sections), (slice(None),) * axis
    if not is_integer(sections):
        return [strided_slice(x, (*whole, slice(a, b)), name=name) for a, b in itertools.pairwise([0, *cuts, size])]
    misfit = f"{name!r} cannot cut {size} elements into {sections} equal parts"
    if (count := int(cuts[0])) < 1:
        raise DefinitionError(misfit)
    parts = [
        strided_slice(x, (*whole, extents.span(size // count * n, size // count)), name=name) for n in range(count)
    ]
    return [requiring(part, extents.divides(count, size), misfit) for part in parts]


def strided_slice(x: Tensor, key: Any, *, name: str = "slice") -> Tensor:
    """NumPy's `x[key]` for slices, integers, None and `...`; write `key` with `np.s_[1:, ::2]`."""
    check_tensors(name, x)
    entries = list(key) if isinstance(key, tuple) else [key]
    spare = x.ndim - sum(entry is not None and entry is not ... for entry in entries)
    gaps = [n for n, entry in enumerate(entries) if entry is ...]
    if spare < 0 or len(gaps) > 1:
        raise DefinitionError(f"{name!r} cannot index the {x.ndim} dimensions of {x.name!r} with {key!r}")
    shape: list[Any] = []
    walks: list[tuple[Any, int, int]] = []  # For each dimension of x: start, step and the result's dimension.
    inside = []
    for entry in replaced(entries, gaps[0] if gaps else len(entries), *[slice(None)] * spare):
        if entry is None:
            shape.append(1)
            continue
        size = x.shape[len(walks)]
        try:
            if isinstance(entry, slice | extents.Run):
                run = _run(entry, size)
                walks.append((run.start, run.step, len(shape)))
                shape.append(run.length)
            elif is_whole(entry) and (is_open(size) or is_open(entry)):
                walks.append((from_end(index.as_index(entry), size), 0, 0))
                inside.append(within(walks[-1][0], size))
            else:
                walks.append((range(size)[entry], 0, 0))
        except (IndexError, TypeError, ValueError) as error:
            raise DefinitionError(f"{name!r} cannot index the shape {x.shape} with {entry!r}: {error}") from None
    result = stage(
        shape,
        lambda *i: x(*(start + step * i[n] if is_open(step) or step else start for start, step, n in walks)),
        name,
    )
    return requiring(result, all_of(inside), f"{name!r} cannot index the shape {x.shape} with {key!r}")


def _run(cut: slice | extents.Run, size: Any) -> extents.Run:
    if not isinstance(cut, slice):
        return cut
    return extents.Run(0, 1, size) if cut == slice(None) else extents.run_of(cut, size)


def flip(x: Tensor, axis: Axes = None, *, name: str = "flip") -> Tensor:
    """`x` reversed along `axis`, or along all axes."""
    check_tensors(name, x)
    axes = some_axes(name, axis, x.ndim)
    return stage(x.shape, lambda *i: x(*(x.shape[n] - 1 - v if n in axes else v for n, v in enumerate(i))), name)


def tile(x: Tensor, reps: int | Sequence[int], *, name: str = "tile") -> Tensor:
    """The whole of `x`, `reps` times along each dimension."""
    check_tensors(name, x)
    counts = per_dimension(name, "repeats", reps, len(listed(reps)), least=0, may_be_open=True)
    extra = len(counts) - x.ndim
    shape = [a * b for a, b in zip([1] * extra + list(x.shape), [1] * -extra + counts, strict=True)]

    def element(*i: Expr) -> Expr:
        sizes = zip(i[max(extra, 0) :], x.shape, shape[max(extra, 0) :], strict=True)
        return x(*(v if is_open(old) and old is new else v % old for v, old, new in sizes))

    return requiring(stage(shape, element, name), extents.none_negative(counts), f"{name!r} cannot repeat {reps} times")


def repeat(x: Tensor, repeats: int, axis: int, *, name: str = "repeat") -> Tensor:
    """Each element `repeats` times in a row."""
    check_tensors(name, x)
    axis, (count,) = one_axis(name, axis, x.ndim), per_dimension(name, "repeats", repeats, 1, 0, may_be_open=True)
    shape = replaced(x.shape, axis, x.shape[axis] * count)
    return stage(shape, lambda *i: x(*replaced(i, axis, i[axis] // count)), name)


_FOLDS = {
    "constant": lambda i, size: i,
    "edge": lambda i, size: te.max(te.min(i, size - 1), 0),
    "wrap": lambda i, size: i % size,
    "reflect": lambda i, size: te.min(i % (2 * size - 2), -i % (2 * size - 2)),
}


def pad(x: Tensor, widths: Any, value: Any = 0, mode: str = "constant", *, name: str = "pad") -> Tensor:
    """`widths` is a number, or a number or a (before, after) pair for each dimension. A negative one crops.

    `mode` is "constant", "edge", "reflect" or "wrap", as in NumPy.
    """
    check_tensors(name, x)
    if mode not in _FOLDS:
        raise DefinitionError(f"{name!r} has no mode {mode!r}; choose from {', '.join(_FOLDS)}")
    pairs = edge_pairs(name, widths, x.ndim)
    shape = [size + before + after for size, (before, after) in zip(x.shape, pairs, strict=True)]

    sides = list(zip(x.shape, pairs, strict=True))
    kept = [size + extents.smaller(before, 0) + extents.smaller(after, 0) for size, (before, after) in sides]

    def element(*i: Expr) -> Expr:
        subscripts, inside = [], [True]
        for position, size, (before, after) in zip(i, kept, pairs, strict=True):
            cropped, offset = extents.larger(-before, 0), position - extents.larger(before, 0)
            grows = extents.may_be_positive(before), extents.may_be_positive(after)
            subscripts.append(cropped + (_FOLDS[mode](offset, size) if any(grows) else offset))
            inside += itertools.compress((offset >= 0, offset < size), grows)
        if mode != "constant":
            return x(*subscripts)
        return te.if_then_else(te.all(*inside), x(*subscripts), arith.fitted(value, x.dtype, f"in {name!r}, the value"))

    result = stage(shape, element, name)
    if mode == "constant":
        return _surely_inside(result)
    has_source = all_of(
        index.less(0, size) | index.less_equal(new, 0) for size, new in zip(kept, shape, strict=True) if is_open(size)
    )
    requiring(result, has_source, f"{name!r} cannot extend the shape {x.shape} by {mode!r}: it has no elements")
    mirrors = mode == "reflect" and all(is_integer(size) and size > 0 for size in kept)
    return vouched_for(result) if mirrors else _surely_inside(result)


def tril(x: Tensor, k: int = 0, *, name: str = "tril") -> Tensor:
    """Zero above diagonal `k` of the last two dimensions."""
    check_tensors(name, x, min_rank=2)
    return stage(x.shape, lambda *i: te.if_then_else(i[-1] - i[-2] <= k, x(*i), te.const(0, x.dtype)), name)


def triu(x: Tensor, k: int = 0, *, name: str = "triu") -> Tensor:
    """Zero below diagonal `k` of the last two dimensions."""
    check_tensors(name, x, min_rank=2)
    return stage(x.shape, lambda *i: te.if_then_else(i[-1] - i[-2] >= k, x(*i), te.const(0, x.dtype)), name)
