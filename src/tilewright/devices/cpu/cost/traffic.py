"""The bytes that one core fetches into each cache. Nests that share a loop share the cache there too."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from tilewright.devices.cpu.cost.outline import AccessGroup, Footprint, Outline
from tilewright.devices.cpu.passes.prefetch import CACHE_LINE
from tilewright.lower.nests import Loop
from tilewright.lower.storage import Storage
from tilewright.machine import Target
from tilewright.space.operations import reach

_USABLE = (0.6, 1.0)  # Of a cache. Misses set in gradually, so the result is the mean over these sizes.
_WRITE = 1.5  # A written line is fetched, and later written back.
_NEAR_BYTES = 4 * CACHE_LINE


@dataclass
class Traffic:
    """Each list has an entry for L1, L2 and L3."""

    missed: list[float] = field(default_factory=lambda: [0.0] * 3)
    scattered: list[float] = field(default_factory=lambda: [0.0] * 3)  # Of those, the first lines of runs.
    written: list[float] = field(default_factory=lambda: [0.0] * 3)
    hinted: list[float] = field(default_factory=lambda: [0.0] * 3)  # Of those, prefetched by the code.
    crossing: float = 0  # Read after another core wrote them.
    fetched: float = 0  # Into L1 or beyond, if each byte came just once.
    sizes: list[float] = field(default_factory=list)  # In the cache during an iteration of each loop, outermost first.
    crowding: float = 1  # How much more cache the innermost loop takes than it has data.
    streams: float = 0  # Separate runs that the innermost loop follows.
    shortest_run: float = 0  # Of the reads in the innermost loop.
    written_run: float = 0  # That a block writes in one piece.


def cache_traffic(outlines: Sequence[Outline], target: Target) -> list[Traffic]:
    """For nests in the order in which they run."""
    footprints = [{access: _footprints(each, access) for access in (*each.reads, *each.writes)} for each in outlines]
    held: dict[Loop | None, dict[Storage, float]] = defaultdict(dict)  # In one iteration of a loop, or in a call.
    for outline, found in zip(outlines, footprints, strict=True):
        for level, scope in enumerate((None, *outline.serial)):
            for access, prints in found.items():
                held[scope][access.storage] = max(held[scope].get(access.storage, 0), prints[level].crowded)
    sizes = {scope: sum(each.values()) for scope, each in held.items()}
    caches = (target.l1_bytes, target.l2_bytes, max(target.l3_bytes / target.threads / 2, target.l2_bytes))
    writers = {access.storage: each for each in outlines for access in each.writes}

    touched: set[tuple[Loop | None, Storage]] = set()
    results = []
    for outline, found in zip(outlines, footprints, strict=True):
        scopes = [None, *outline.serial]
        traffic = _described(outline, found, [sizes[scope] for scope in scopes])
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
                    traffic.scattered[cache] += size * min(CACHE_LINE / _moving(prints).run, 1)
                    traffic.written[cache] += size * access.writes
                    traffic.hinted[cache] += size * (access.tensor in hinted)
        for access in outline.reads:
            if writer := writers.get(access.storage):
                traffic.crossing += found[access][0].bytes * _foreign(writer, outline, access, target.threads)
        touched.update((scope, access.storage) for scope in scopes for access in found)
        results.append(traffic)
    return results


def _footprints(outline: Outline, access: AccessGroup) -> list[Footprint]:
    """For one thread, in a call and in one iteration of each serial loop."""
    running = {variable: outline.extents[variable] for variable in outline.tile}
    found = [access.footprint(running)]
    for loop in reversed(outline.serial):
        running[loop.var] = outline.own_extents[loop.var]
        found.append(access.footprint(running) if loop.var in access.vars else found[-1])
    return found[::-1]


def _moving(prints: Sequence[Footprint]) -> Footprint:
    """In the innermost loop that moves the access by more than a few lines."""
    return next((each for each in reversed(prints) if each.bytes > prints[-1].bytes + _NEAR_BYTES), prints[0])


def _described(outline: Outline, found: dict[AccessGroup, list[Footprint]], sizes: list[float]) -> Traffic:
    inner = max(len(outline.serial) - 1, 0)
    loop = {access: prints[inner] for access, prints in found.items()}
    block = outline.serial.index(outline.parallel) + 1 if outline.parallel else 0
    return Traffic(
        fetched=sum(prints[0].bytes for prints in found.values()),
        sizes=sizes,
        crowding=sum(each.crowded for each in loop.values()) / max(sum(each.bytes for each in loop.values()), 1),
        streams=sum(prints[-1].bytes / prints[-1].run for prints in found.values() if prints[inner] is not prints[-1]),
        shortest_run=min((_moving(found[access]).run for access in outline.reads), default=0),
        written_run=found[outline.writes[0]][block].run,
    )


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
