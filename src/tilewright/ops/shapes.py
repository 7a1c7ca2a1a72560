"""Operators that move elements without changing them."""

import itertools
import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

from tilewright import te
from tilewright.errors import DefinitionError
from tilewright.ir import Expr, Tensor, arith, define, index, ravel, unravel, vouched_for
from tilewright.ir import dtype as dt
from tilewright.ir.update import as_formula, concatenation
from tilewright.ops.arguments import (
    Axes,
    edge_pairs,
    is_integer,
    is_negative,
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
        sizes[free[0]] = x.size // math.prod(rest) if 0 not in rest else -1
    new = define.parse_shape(sizes, name) if not any(map(is_negative, sizes)) else None
    if new is None or (is_integer(x.size - math.prod(new)) and x.size != math.prod(new)):
        raise DefinitionError(f"{name!r} cannot give {x.name!r}, of shape {x.shape}, the shape {tuple(listed(shape))}")
    # Symbolic sizes that turn out not to agree make every read leave `x`, which is refused once they are known.
    misfit = te.if_then_else(index.equal(x.size, math.prod(new)), 0, x.size)
    return stage(new, lambda *i: x(*unravel(ravel(i, new) + misfit, x.shape)), name, tag="reshape")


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
    if not set(dropped) <= set(ones):
        raise DefinitionError(f"{name!r} cannot drop axis {axis} of the shape {x.shape}: its size is not 1")
    return reshape(x, [size for n, size in enumerate(x.shape) if n not in dropped], name=name)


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
    if define.broadcast_shape([x.shape, sizes], name) != sizes:
        raise DefinitionError(f"{name!r} cannot broadcast the shape {x.shape} to {sizes}")
    return stage(sizes, lambda *i: define.broadcast_read(x, i), name)


def concatenate(tensors: Sequence[Tensor], axis: int = 0, *, name: str = "concatenate") -> Tensor:
    """The tensors one after another along `axis`."""
    parts = _parts(name, tensors)
    axis = one_axis(name, axis, parts[0].ndim)
    if any(
        part.ndim != parts[0].ndim or replaced(part.shape, axis) != replaced(parts[0].shape, axis) for part in parts
    ):
        shapes = " and ".join(str(part.shape) for part in parts)
        raise DefinitionError(f"{name!r} needs shapes that differ only along axis {axis}, not {shapes}")
    parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    joined = concatenation(parts, axis, reduce(dt.promote, (part.dtype for part in parts)), str(name))
    define.parse_shape(joined.shape, name)
    return as_formula(joined) if len(parts) <= _FUSIBLE_PARTS else joined.output()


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
    size, cuts = _known_size(name, x, axis), listed(sections)
    if is_integer(sections):
        if cuts[0] < 1 or size % cuts[0]:
            raise DefinitionError(f"{name!r} cannot cut {size} elements into {sections} equal parts")
        cuts = [size // cuts[0] * n for n in range(1, cuts[0])]
    whole = (slice(None),) * axis
    return [strided_slice(x, (*whole, slice(a, b)), name=name) for a, b in itertools.pairwise([0, *cuts, size])]


def strided_slice(x: Tensor, key: Any, *, name: str = "slice") -> Tensor:
    """NumPy's `x[key]` for slices, integers, None and `...`; write `key` with `np.s_[1:, ::2]`."""
    check_tensors(name, x)
    entries = list(key) if isinstance(key, tuple) else [key]
    spare = x.ndim - sum(entry is not None and entry is not ... for entry in entries)
    gaps = [n for n, entry in enumerate(entries) if entry is ...]
    if spare < 0 or len(gaps) > 1:
        raise DefinitionError(f"{name!r} cannot index the {x.ndim} dimensions of {x.name!r} with {key!r}")
    shape: list[Any] = []
    walks: list[tuple[int, int, int]] = []  # For each dimension of x: start, step and the result's dimension.
    for entry in replaced(entries, gaps[0] if gaps else len(entries), *[slice(None)] * spare):
        if entry is None:
            shape.append(1)
        elif isinstance(entry, slice) and entry == slice(None):
            walks.append((0, 1, len(shape)))
            shape.append(x.shape[len(walks) - 1])
        else:
            try:
                picked = range(_known_size(name, x, len(walks)))[entry]
            except (IndexError, TypeError, ValueError) as error:
                raise DefinitionError(f"{name!r} cannot index the shape {x.shape} with {entry!r}: {error}") from None
            if isinstance(picked, range):
                walks.append((picked.start, picked.step if len(picked) > 1 else 0, len(shape)))
                shape.append(len(picked))
            else:
                walks.append((picked, 0, 0))
    return stage(shape, lambda *i: x(*(start + step * i[n] if step else start for start, step, n in walks)), name)


def _known_size(name: str, x: Tensor, axis: int) -> int:
    if not is_integer(x.shape[axis]):
        raise DefinitionError(f"{name!r} needs a constant size along axis {axis}, not {x.shape[axis]}")
    return int(x.shape[axis])


def flip(x: Tensor, axis: Axes = None, *, name: str = "flip") -> Tensor:
    """`x` reversed along `axis`, or along all axes."""
    check_tensors(name, x)
    axes = some_axes(name, axis, x.ndim)
    return stage(x.shape, lambda *i: x(*(x.shape[n] - 1 - v if n in axes else v for n, v in enumerate(i))), name)


def tile(x: Tensor, reps: int | Sequence[int], *, name: str = "tile") -> Tensor:
    """The whole of `x`, `reps` times along each dimension."""
    check_tensors(name, x)
    counts = per_dimension(name, "repeats", reps, len(listed(reps)), least=0)
    extra = len(counts) - x.ndim
    shape = [a * b for a, b in zip([1] * extra + list(x.shape), [1] * -extra + counts, strict=True)]
    return stage(shape, lambda *i: x(*(v % size for v, size in zip(i[max(extra, 0) :], x.shape, strict=True))), name)


def repeat(x: Tensor, repeats: int, axis: int, *, name: str = "repeat") -> Tensor:
    """Each element `repeats` times in a row."""
    check_tensors(name, x)
    axis, (count,) = one_axis(name, axis, x.ndim), per_dimension(name, "repeats", repeats, 1, least=0)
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

    kept = [size + min(before, 0) + min(after, 0) for size, (before, after) in zip(x.shape, pairs, strict=True)]

    def element(*i: Expr) -> Expr:
        subscripts, inside = [], [True]
        for position, size, (before, after) in zip(i, kept, pairs, strict=True):
            cropped, offset = max(-before, 0), position - max(before, 0)
            subscripts.append(cropped + (_FOLDS[mode](offset, size) if before > 0 or after > 0 else offset))
            if before > 0:
                inside.append(offset >= 0)
            if after > 0:
                inside.append(offset < size)
        if mode != "constant":
            return x(*subscripts)
        return te.if_then_else(te.all(*inside), x(*subscripts), arith.fitted(value, x.dtype, f"in {name!r}, the value"))

    result = stage(shape, element, name)
    mirrors = mode == "reflect" and all(is_integer(size) and size > 0 for size in kept)
    return vouched_for(result) if mirrors else result


def tril(x: Tensor, k: int = 0, *, name: str = "tril") -> Tensor:
    """Zero above diagonal `k` of the last two dimensions."""
    check_tensors(name, x, min_rank=2)
    return stage(x.shape, lambda *i: te.if_then_else(i[-1] - i[-2] <= k, x(*i), te.const(0, x.dtype)), name)


def triu(x: Tensor, k: int = 0, *, name: str = "triu") -> Tensor:
    """Zero below diagonal `k` of the last two dimensions."""
    check_tensors(name, x, min_rank=2)
    return stage(x.shape, lambda *i: te.if_then_else(i[-1] - i[-2] >= k, x(*i), te.const(0, x.dtype)), name)
