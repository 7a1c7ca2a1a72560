"""The bytes that one core fetches into each cache. Nests that share a loop share the cache there too."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from tilewright.devices.cpu.core import CACHE_LINE
from tilewright.devices.cpu.cost.outline import AccessGroup, Footprint, Outline
from tilewright.lower.nests import Loop
from tilewright.lower.storage import Storage
from tilewright.machine import Target
from tilewright.space.operations import reach

_USABLE = (0.6, 1.0)  # Of a cache. Misses set in gradually, so the result is the mean over these sizes.
_WRITE = 1.5  # A written line is fetched, and later written back.
_NEAR_BYTES = 4 * CACHE_LINE


@dataclass
class Traffic:
    """In bytes. Each list after `sizes` has an entry for L1, L2 and L3."""

    sizes: list[float]  # In the cache during a call, and during an iteration of each loop, outermost first.
    missed: list[float] = field(default_factory=lambda: [0.0] * 3)
    scattered: list[float] = field(default_factory=lambda: [0.0] * 3)  # Of those, the first lines of runs.
    written: list[float] = field(default_factory=lambda: [0.0] * 3)
    hinted: list[float] = field(default_factory=lambda: [0.0] * 3)  # Of those, prefetched by the code.
    crossing: float = 0  # Read after another core wrote them.


def cache_traffic(outlines: Sequence[Outline], target: Target) -> list[Traffic]:
    """For nests in the order in which they run."""
    held: dict[Loop | None, dict[Storage, float]] = defaultdict(dict)  # In one iteration of a loop, or in a call.
    for outline in outlines:
        for level, scope in enumerate((None, *outline.serial)):
            for access, prints in outline.footprints.items():
                held[scope][access.storage] = max(held[scope].get(access.storage, 0), prints[level].crowded)
    sizes = {scope: sum(each.values()) for scope, each in held.items()}
    caches = (target.l1_bytes, target.l2_bytes, max(target.l3_bytes / target.threads / 2, target.l2_bytes))
    writers = {access.storage: each for each in outlines for access in each.writes}

    touched: set[tuple[Loop | None, Storage]] = set()
    results = []
    for outline in outlines:
        scopes, found = [None, *outline.serial], outline.footprints
        traffic = Traffic([sizes[scope] for scope in scopes])
        hinted = {tensor for loop in (*outline.nest.outer, *outline.nest.loops) for tensor, _ in loop.lookaheads}
        for cache, capacity in enumerate(caches):
            for usable in _USABLE:
                # The data of one iteration stays for the next, so the loop around it fetches each byte once.
                fitting = (level for level, size in enumerate(traffic.sizes) if size <= usable * capacity)
                level = next(fitting, len(scopes))
                repeats = math.prod(outline.own_extents[loop.var] for loop in outline.serial[: max(level - 1, 0)])
                for access, prints in found.items() if level else ():
                    private = access.storage in writers and writers[access.storage].depth >= level
                    if private or (level < len(scopes) and (scopes[level], access.storage) in touched):
                        continue
                    size = prints[level - 1].bytes * repeats * (_WRITE if access.writes else 1) / len(_USABLE)
                    traffic.missed[cache] += size
                    traffic.scattered[cache] += size * min(CACHE_LINE / moving_footprint(prints).run, 1)
                    traffic.written[cache] += size * access.writes
                    traffic.hinted[cache] += size * (access.tensor in hinted)
        for access in outline.reads:
            if writer := writers.get(access.storage):
                traffic.crossing += found[access][0].bytes * _foreign(writer, outline, access, target.threads)
        touched.update((scope, access.storage) for scope in scopes for access in found)
        results.append(traffic)
    return results


def moving_footprint(prints: Sequence[Footprint]) -> Footprint:
    """In the innermost loop that moves the access by more than a few lines."""
    return next((each for each in reversed(prints) if each.bytes > prints[-1].bytes + _NEAR_BYTES), prints[0])


def _foreign(writer: Outline, reader: Outline, access: AccessGroup, threads: int) -> float:
    """The part of what a thread reads that other threads wrote."""
    written = _divided(writer, writer.writes[0])
    if writer.parallel is reader.parallel or (written and written == _divided(reader, access)):
        return 0.0
    return (threads - 1) / threads if writer.parallel else 1.0


def _divided(outline: Outline, access: AccessGroup) -> tuple[int, ...]:
    """The dimensions of which each thread has only a part."""
    parts = ((reach(place, outline.own_extents), reach(place, outline.extents)) for place in access.subscripts)
    return tuple(dimension for dimension, (own, whole) in enumerate(parts) if own < whole) if outline.parallel else ()
