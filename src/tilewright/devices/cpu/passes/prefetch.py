"""Places prefetch hints in the innermost loop of each stage that reads the tensor, so they come at an even pace."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from tilewright.devices.cpu.core import CACHE_LINE
from tilewright.devices.cpu.passes.streams import Sharing
from tilewright.ir import ZERO, Expr, Tensor, const, index, substitute
from tilewright.lower.loops import Block, Prefetch
from tilewright.lower.nests import Loop, Nest
from tilewright.lower.storage import Storage

_MAX_HINTS = 64  # For each read, in one iteration.


def prefetches(nest: Nest, here: Loop, storages: Mapping[Tensor, Storage], shared: Mapping[Loop, Sharing]) -> Block:
    """The hints that open the body of `here`, one of the nest's loops."""
    path = [*nest.outer, *nest.loops]
    if not any(loop.lookaheads for loop in path):
        return ()
    shares = tuple(hint for at in path if at in shared for hint in shared[at].hints(nest, here))
    return shares + _own_hints(nest, here, storages, shared)


def _own_hints(nest: Nest, here: Loop, storages: Mapping[Tensor, Storage], shared: Mapping[Loop, Sharing]) -> Block:
    path = [*nest.outer, *nest.loops]
    serial = [loop for loop in path if loop.kind not in ("unroll", "vectorize") and not loop.is_unit]
    if here is not next((loop for loop in reversed(nest.loops) if loop in serial), nest.loops[0]):
        return ()
    hints: dict[tuple[Tensor, Expr, int], Prefetch] = {}
    for position, at in enumerate(path[: path.index(here) + 1]):
        inner = path[position + 1 :]
        made_inside = {tensor for loop in (at, *inner) for other in loop.attached for tensor in other.tensors}
        wanted = [(tensor, n) for tensor, n in at.lookaheads if at not in shared or tensor not in shared[at].tensors]
        for (tensor, distance), load in itertools.product(wanted, nest.loads):
            if load.value is not tensor or tensor in made_inside or any(x.reads_data for x in load.args):
                continue
            storage, line = storages[tensor], CACHE_LINE // tensor.dtype.bytes
            later = substitute(storage.offset(load.args), {at.var: index.add(at.var, distance)})
            for offset in itertools.islice(_offsets(later, inner, serial, line, nest.guards), _MAX_HINTS):
                shift = index.terms_of(offset)[1]
                hints.setdefault((tensor, index.sub(offset, shift), shift // line), Prefetch(storage.buffer, offset))
    return tuple(hints.values())


def _offsets(
    later: Expr, inner: Sequence[Loop], serial: Sequence[Loop], line: int, guards: Sequence[Expr]
) -> Iterator[Expr]:
    """A dense stretch is fetched once, in equal shares over all the steps. Anything else is followed step by step."""
    steps, tile = [loop for loop in inner if loop in serial], [loop for loop in inner if loop not in serial]
    if not all(loop.extent.is_const and loop.extent.value > 0 for loop in inner):
        yield substitute(later, dict.fromkeys((loop.var for loop in tile), ZERO))
        return
    start = substitute(later, dict.fromkeys((loop.var for loop in inner), ZERO))
    stretch = index.sub(later, start)
    if stretch.lo == 0 and stretch.hi < math.prod(loop.extent.value for loop in inner if loop.var in later.vars):
        share = -(-(stretch.hi + 1) // math.prod(loop.extent.value for loop in steps))
        counts = [_steps_taken(loop, inner, guards) for loop in steps]
        if share < line and not (total := index.product(counts)).is_const:  # Fewer steps take larger shares.
            step = index.row_major((loop.var, count) for loop, count in zip(steps, counts, strict=True))
            yield index.add(start, _times(step, index.minimum(index.ceildiv(stretch.hi + 1, total), line)))
            return
        step = index.row_major((loop.var, loop.extent) for loop in steps)
        yield from (index.linear([(start, 1), (step, share)], shift) for shift in range(0, share, line))
        return
    for point in itertools.product(*(range(loop.extent.value if loop.kind == "unroll" else 1) for loop in tile)):
        yield substitute(later, {loop.var: const(n) for loop, n in zip(tile, point, strict=True)})


def _steps_taken(loop: Loop, inner: Sequence[Loop], guards: Sequence[Expr]) -> Expr:
    """Fewer than its extent, where an open size ends within it."""
    at_first = dict.fromkeys((each.var for each in inner), ZERO)
    for slack in (slack for slack in map(index.slack, guards) if slack is not None and slack.hi == math.inf):
        if (stride := index.stride_along(slack, loop.var) or 0) < 0:
            return index.clamp(index.add(index.floordiv(substitute(slack, at_first), -stride), 1), 1, loop.extent)
    return loop.extent


def _times(step: Expr, share: Expr) -> Expr:
    """Term by term, so that the innermost loop adds a constant."""
    return index.linear((index.mul(term, share), factor) for term, factor in index.terms_of(step)[0].items())
