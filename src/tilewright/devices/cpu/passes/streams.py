"""Shares the prefetching for a loop's next iteration among all the stages inside it.

Only the first and the last stages of a fused group touch memory. With their hints alone, memory would idle while the
others compute.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tilewright.devices.cpu.core import CACHE_LINE
from tilewright.ir import Expr, Facts, Tensor, index, substitute, typical
from tilewright.lower.loops import Block, Buffer, Prefetch
from tilewright.lower.nests import Loop, Nest
from tilewright.lower.regions import Bounds
from tilewright.lower.storage import Storage
from tilewright.lower.windows import find_window
from tilewright.space.operations import arithmetic_cost, ceil_div, step_values, typical_extent

_MAX_STREAMS = 64  # Of one tensor.
_MAX_HINTS = 4  # For one stream in one step.
_LEAST_STAGES = 3


class Stream(NamedTuple):
    """Elements that lie together."""

    buffer: Buffer
    start: Expr
    length: int


class Sharing:
    """Of the lookaheads at one of `host`'s loops, those for `tensors`."""

    def __init__(self, host: Nest, at: Loop, storages: Mapping[Tensor, Storage]) -> None:
        self._at = at
        inside = [nest for nest in host.descendants() if nest is host or at in nest.outer]
        stepping = [nest for nest in inside if self._steps(nest) and not any(x.attached for x in self._steps(nest))]
        self.tensors: set[Tensor] = set()
        streams: list[Stream] = []
        for tensor, distance in at.lookaheads if len(stepping) >= _LEAST_STAGES else ():
            if found := _streams(tensor, inside, (*host.outer, *host.loops[: host.loops.index(at) + 1]), storages):
                later = {at.var: index.add(at.var, distance)}
                streams += [stream._replace(start=substitute(stream.start, later)) for stream in found]
                self.tensors.add(tensor)
        self._shares = _dealt(streams, {nest: self._work(nest) for nest in stepping})

    def hints(self, nest: Nest, here: Loop) -> Block:
        """Those that open the body of one of the nest's loops."""
        if nest not in self._shares or here is not (steps := self._steps(nest))[-1]:
            return ()
        counts = [typical_extent(loop.extent) for loop in steps]
        step = index.row_major(zip((loop.var for loop in steps), counts, strict=True))
        hints = []
        for buffer, start, length in self._shares[nest]:
            share, line = ceil_div(length, max(math.prod(counts), 1)), CACHE_LINE // buffer.dtype.bytes
            shifts = range(0, share, line)[:_MAX_HINTS]
            hints += [Prefetch(buffer, index.linear([(start, 1), (step, share)], shift)) for shift in shifts]
        return tuple(hints)

    def _inner(self, nest: Nest) -> Sequence[Loop]:
        path = [*nest.outer, *nest.loops]
        return path[path.index(self._at) + 1 :]

    def _steps(self, nest: Nest) -> list[Loop]:
        return [loop for loop in self._inner(nest) if loop.kind == "serial" and not loop.is_unit]

    def _work(self, nest: Nest) -> float:
        vectors = math.prod(typical_extent(loop.extent) for loop in self._inner(nest) if loop.kind != "vectorize")
        return vectors * (arithmetic_cost(step_values(nest)) + len(nest.loads) + 1)


def _streams(
    tensor: Tensor, nests: Sequence[Nest], around: Sequence[Loop], storages: Mapping[Tensor, Storage]
) -> list[Stream]:
    """The rows of what one iteration of the last loop `around` touches, and the one before did not."""
    places = [(load.args, nest) for nest in nests for load in nest.loads if load.value is tensor]
    places += [(nest.subscripts, nest) for nest in nests if tensor in nest.tensors]
    storage, bounds = storages.get(tensor), Bounds(frozenset(loop.var for loop in around), steady=True)
    if not places or not tensor.ndim or storage is None or storage.buffer.shape != tensor.shape:
        return []
    region = bounds.region(tensor.shape, [(place, Facts().assuming(nest.guards)) for place, nest in places])
    region = window.fresh(region) if (window := find_window(region, around[-1].var)) else region
    counts, first = [typical(span.size) for span in region], tensor.ndim - 1
    while first and region[first].size is index.as_index(tensor.shape[first]):
        first -= 1
    rows = list(itertools.islice(itertools.product(*map(range, counts[:first])), _MAX_STREAMS + 1))
    if len(rows) > _MAX_STREAMS or not any(around[-1].var in span.start.vars for span in region):
        return []
    starts = [span.start for span in region]
    corners = ([*map(index.add, starts, row), *starts[first:]] for row in rows)
    return [Stream(storage.buffer, storage.offset(corner), math.prod(counts[first:])) for corner in corners]


def _dealt(streams: Sequence[Stream], work: Mapping[Nest, float]) -> dict[Nest, list[Stream]]:
    """In proportion to the nests' work, with a few long streams cut into more."""
    parts = ceil_div(2 * len(work), len(streams)) if 0 < len(streams) < len(work) else 1
    shares: dict[Nest, list[Stream]] = {nest: [] for nest in work}
    for (buffer, start, length), part in itertools.product(streams, range(parts)):
        size = ceil_div(length, parts)
        nest = min(work, key=lambda nest: (sum(each.length for each in shares[nest]) + size / 2) / max(work[nest], 1))
        shares[nest].append(Stream(buffer, index.add(start, part * size), size))
    return shares
