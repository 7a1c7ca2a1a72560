"""A planned nest as the formula sees it: how often each loop runs, what the guards let through, what it touches."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from tilewright.devices.cpu.core import CACHE_LINE, PAGE_BYTES
from tilewright.ir import Expr, Op, Tensor, index, reads
from tilewright.lower.nests import Loop, Nest
from tilewright.lower.storage import Storage
from tilewright.space.operations import ceil_div, copies, reach, typical_extent, word_reads

Extents = Mapping[Expr, int]


class Footprint(NamedTuple):
    bytes: float  # In whole cache lines.
    run: float  # Bytes that lie together.
    crowded: float  # The cache that it takes. Rows a power of two apart compete for a few sets.


class AccessGroup:
    """A nest's write, or those of its reads of one tensor that lie a constant apart."""

    def __init__(self, tensor: Tensor, storage: Storage, places: Sequence[Sequence[Expr]], writes: bool) -> None:
        self.tensor, self.storage, self.writes, self.subscripts = tensor, storage, writes, places[0]
        self.element = storage.buffer.dtype.bytes
        offset = storage.offset(places[0])
        self.vars, (self.terms, shift) = offset.vars, index.terms_of(offset)
        self.run = 1  # The neighbours that each read fetches as one word.
        self.shifts = {shift}
        self._spreads: list[tuple[int, int]] = []  # The reads' differences, as if they were loops.
        if len(places) > 1:
            self.shifts.update(index.terms_of(storage.offset(place))[1] for place in places[1:])
            sizes = [span.size.hi for span in storage.region]
            for dimension, subscripts in enumerate(zip(*places, strict=True)):
                if len(found := {index.terms_of(subscript)[1] for subscript in subscripts}) > 1:
                    step = (max(found) - min(found)) // (len(found) - 1)
                    self._spreads.append((step * math.prod(sizes[dimension + 1 :]), len(found)))
        self.uneven = frozenset().union(*(term.vars for term in self.terms if term.op is not Op.VAR))

    def stride(self, variable: Expr) -> int | None:
        """None if it does not move evenly."""
        return None if variable in self.uneven else self.terms.get(variable, 0)

    def repeats_along(self, lane: Expr) -> bool:
        """Whether neighbouring lanes read the same elements, in a fixed pattern."""
        moving = [(term, factor) for term, factor in self.terms.items() if lane in term.vars]
        return all(term.op is Op.FLOORDIV and len(term.vars) == 1 and factor == 1 for term, factor in moving)

    def footprint(self, running: Extents) -> Footprint:
        moves = [(abs(factor), _count_values(term, running)) for term, factor in self.terms.items()]
        run = 1
        rows: list[list[int]] = []  # Pitch and count, innermost first.
        for stride, count in sorted(move for move in (*moves, *self._spreads) if move[0] and move[1] > 1):
            if not rows and stride <= max(run, CACHE_LINE // self.element):
                run += stride * (count - 1)
            elif rows and stride <= rows[-1][0] * rows[-1][1]:
                rows[-1][1] += (count - 1) * stride // rows[-1][0]
            else:
                rows.append([stride, count])
        period = math.gcd(rows[0][0] * self.element, PAGE_BYTES) if rows else CACHE_LINE
        length = run * self.element
        length = ceil_div(length, CACHE_LINE) * CACHE_LINE if period >= CACHE_LINE else length + CACHE_LINE - period
        whole = self.storage.buffer.bytes
        size = min(length * math.prod(count for _, count in rows), whole)
        competing = math.prod(count for pitch, count in rows if pitch * self.element % period == 0)
        return Footprint(size, max(min(length, whole), 1), max(size, min(competing * period, whole)))


def _count_values(term: Expr, running: Extents) -> int:
    return running.get(term, 1) if term.op is Op.VAR else min(reach(term, running), copies(term, running))


class Outline:
    """The *tile* is the innermost loops that are unrolled or vectorised. A *step* runs it once."""

    def __init__(self, nest: Nest, storages: Mapping[Tensor, Storage], threads: int) -> None:
        self.nest = nest
        self.path = path = [loop for loop in (*nest.outer, *nest.loops) if not loop.is_unit]
        self.extents = {loop.var: max(typical_extent(loop.extent), 1) for loop in path}
        self.depth = sum(not loop.is_unit for loop in nest.outer)
        first = len(path)
        while first > self.depth and path[first - 1].kind in ("unroll", "vectorize"):
            first -= 1
        self.serial, self.unrolled = path[:first], [loop for loop in path[first:] if loop.kind == "unroll"]
        self.lane = next((loop for loop in path if loop.kind == "vectorize"), None)
        self.lane_vars = {self.lane.var} if self.lane else set()
        self.tile = frozenset(loop.var for loop in path[first:])
        self.guards = (*nest.guards, *nest.reduce_guards)
        self.steps = self.count(self.serial) * self.share(self.tile)

        groups: dict[tuple[Tensor, object], list[Sequence[Expr]]] = {}
        runs = word_reads(nest.values)
        later = set(reads(nest.values)).difference(runs)
        for load in (load for load in nest.loads if load not in later):
            moving = tuple(frozenset(index.terms_of(subscript)[0].items()) for subscript in load.args)
            groups.setdefault((load.value, moving), []).append(load.args)
        self.reads = [AccessGroup(tensor, storages[tensor], places, False) for (tensor, _), places in groups.items()]
        for access in self.reads:
            access.run = runs.get(access.tensor.load(access.subscripts), 1)
        self.writes = [AccessGroup(tensor, storages[tensor], [nest.subscripts], True) for tensor in nest.tensors]

        self.parallel = next((loop for loop in path if loop.kind == "parallel"), None) if threads > 1 else None
        self.blocks, self.speed_up = 1, 1.0
        self.own_extents = self.extents  # For the busiest thread.
        if self.parallel:
            self.blocks = self.extents[self.parallel.var]
            self.own_extents = self.extents | {self.parallel.var: ceil_div(self.blocks, threads)}
            self.speed_up = self._speed_up(self.parallel.var, threads)
        self.footprints = {access: self._footprints(access) for access in (*self.reads, *self.writes)}

    def count(self, loops: Iterable[Loop]) -> int:
        return math.prod(self.extents[loop.var] for loop in loops)

    def share(self, inner: Collection[Expr]) -> float:
        """The part of the other loops' iterations in which the guards pass for some value of `inner`."""
        return math.prod(passing(guard, inner)[0] for guard in self.guards)

    def _footprints(self, access: AccessGroup) -> list[Footprint]:
        """For one thread, in a call and in one iteration of each serial loop."""
        running = {variable: self.extents[variable] for variable in self.tile}
        found = [access.footprint(running)]
        for loop in reversed(self.serial):
            running[loop.var] = self.own_extents[loop.var]
            found.append(access.footprint(running) if loop.var in access.vars else found[-1])
        return found[::-1]

    def _speed_up(self, variable: Expr, threads: int) -> float:
        """Threads steal work, so short blocks count as a few whole ones and a rest."""
        work = self.blocks * math.prod(passing(guard, ())[0] for guard in self.guards if variable in guard.vars)
        whole, rest = divmod(work, 1)
        longest = whole / threads + rest if whole % threads == 0 else whole // threads + 1
        return max(work / min(longest, self.own_extents[variable]), 1.0)


def passing(condition: Expr, inner: Collection[Expr]) -> tuple[float, float]:
    """The parts of the other loops' iterations in which `condition` holds for some value of `inner`, and for all."""
    slack = index.slack(condition)
    if slack is None or condition.reads_data or not math.isfinite(slack.hi - slack.lo):
        return 1.0, 1.0
    terms, constant = index.terms_of(slack)
    outer = {term: factor for term, factor in terms.items() if term.vars.isdisjoint(inner)}
    worst, best = index.range_of({term: factor for term, factor in terms.items() if term not in outer}, constant)
    (low, high), step = index.range_of(outer), math.gcd(*outer.values()) or 1
    count = (high - low) // step + 1
    some, every = (min(max((high + bound) // step + 1, 0), count) for bound in (best, worst))
    return max(some, 1) / count, every / count
