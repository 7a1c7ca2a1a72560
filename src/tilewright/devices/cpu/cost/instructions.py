"""The cycles that a nest takes if all its data is in L1: its tile's instructions, their latency, and its loops."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

from tilewright.devices.cpu.cost.cycles import GATHER_CYCLES, ISSUED, LATENCY, PORTS, WINDOW, load_slots
from tilewright.devices.cpu.cost.outline import Access, Extents, Outline, passing
from tilewright.devices.cpu.passes.prefetch import CACHE_LINE
from tilewright.ir import Expr, Op
from tilewright.ir.walk import postorder
from tilewright.lower.reduction import tile_start
from tilewright.machine import Target
from tilewright.space.operations import arithmetic_cost, away_from_borders

_LOOP_CYCLES = 6  # To enter and leave an innermost loop.
_FOLD_CYCLES = 3  # To fold one vector's lanes, when several folds overlap.
_DIVISION = 3  # Instructions for a quotient or remainder of indices.
_LONG_FORMULA = 48  # Instructions. The core no longer overlaps one vector's with the next one's.
_MOST_COUNTED = 512  # Unrolled reads that are checked for overlap.
_MOST_TAILS = 3


@dataclass
class Instructions:
    """Totals over all of the nest's steps."""

    cycles: float = 0
    # The cycles that each of these would take if nothing else held the core up:
    arithmetic: float = 0
    loads: float = 0
    stores: float = 0
    latency: float = 0
    issue: float = 0
    # Cycles, or instructions, of one kind:
    loops: float = 0
    results: float = 0  # To start, fold and store accumulators.
    indices: float = 0
    spills: float = 0
    broadcasts: float = 0
    shuffled: float = 0
    gathered: float = 0
    scattered: float = 0
    split_loads: float = 0  # Vectors that straddle two cache lines.
    split_stores: float = 0
    masked_loads: float = 0
    masked_stores: float = 0
    tests: float = 0  # Of conditions on indices, in the tiles at a border.
    tails: float = 0


class _Loads(NamedTuple):
    values: float  # Distinct vectors or scalars.
    slots: float
    stride: int | None


class Tile:
    """What one step does."""

    def __init__(self, outline: Outline, target: Target) -> None:
        self._outline, self._target = outline, target
        nest, lane = outline.nest, outline.lane
        self.lanes = outline.extents[lane.var] if lane else 1
        self.lane_bytes = max(x.dtype.widened.bytes for x in (*nest.values, *nest.loads))
        self.side_by_side = min(-(-self.lanes * self.lane_bytes // target.vector_bytes), self.lanes)
        self._extents = {loop.var: outline.extents[loop.var] for loop in outline.unrolled}
        self.updates = math.prod(self._extents.values())
        values = nest.reducer.apply(nest.reducer.so_far, nest.values) if nest.reducer else nest.values
        self.operations = max(
            arithmetic_cost(away_from_borders(values), self._extents), self.updates * bool(nest.reducer)
        )
        self._inner = outline.serial[-1].var if outline.serial else None
        self.trips = outline.count(outline.serial[-1:])

        start = tile_start(nest.loops) if nest.reducer else None
        self.in_registers = start is not None
        held = [loop for loop in nest.loops[start:] if not loop.is_unit] if self.in_registers else []
        self._accumulating = [x.var for x in held if x.kind == "unroll" and (x.in_lanes or not x.reduces)]
        self.accumulators = self._accumulators(self._extents) if self.in_registers else 0
        self.steps_per_result = outline.count(loop for loop in held if loop.var not in outline.tile)
        self.rounds = outline.count(loop for loop in nest.loops[:start] if loop.reduces and not loop.is_unit)

        self._conditions = [x for x in postorder((*values, *nest.filters)) if x.op is Op.LT and not x.reads_data]
        self.at_border = 1 - math.prod(map(self._settled, self._conditions))
        lanes = [lane.var] if lane else []
        partial = [passing(guard, lanes) for guard in outline.guards if not guard.vars.isdisjoint(lanes)]
        self.partial_vectors = 1 - math.prod(min(every / some, 1) for some, every in partial)
        self._masked = self.at_border * any(not x.vars.isdisjoint(lanes) for x in self._conditions)
        self.shapes = self._shapes()
        # `instructions` finds these three, for a whole tile:
        self.overlap = 1.0  # Reads as written, for each distinct one. The distinct ones then stay in registers.
        self.hoisted = 0.0  # Reads that the innermost loop does not change.
        self.size = 0.0  # Instructions.

    def _accumulators(self, extents: Extents) -> int:
        count = math.prod(extents.get(variable, 1) for variable in self._accumulating)
        return count * self.side_by_side * len(self._outline.writes)

    def _settled(self, condition: Expr) -> float:
        """The part of the tiles that run code from which the condition has been peeled."""
        if condition.vars <= self._extents.keys():
            return 1.0
        some, every = passing(condition, self._outline.tile)
        return max(every, 1 - some)

    def _shapes(self) -> list[tuple[float, Extents]]:
        """Whole tiles and tails, each with its part of the steps."""
        outline = self._outline
        lanes = [outline.lane.var] if outline.lane else []
        tails: dict[Expr, tuple[float, int]] = {}
        for guard in outline.guards:
            variable = next((x for x in self._extents if x in guard.vars), None)
            some, every = passing(guard, outline.tile)
            if variable is not None and every < some and len(tails) < _MOST_TAILS:
                chance = 1 - every / some
                filled = (passing(guard, lanes)[0] / some - 1 + chance) / chance
                tails[variable] = chance, min(max(round(filled * self._extents[variable]), 1), self._extents[variable])
        sides = [[(1 - chance, {}), (chance, {variable: size})] for variable, (chance, size) in tails.items()]
        shapes = [
            (math.prod(part for part, _ in each), self._extents | {x: n for _, cut in each for x, n in cut.items()})
            for each in itertools.product(*sides)
        ]
        return [shape for shape in shapes if shape[0] > 0]

    def instructions(self) -> Instructions:
        total = Instructions()
        for part, extents in reversed(self.shapes):
            step = self._step(extents)
            step.tails = step.cycles * (extents != self._extents)
            for name, value in vars(step).items():
                setattr(total, name, getattr(total, name) + value * part * self._outline.steps)
        return total

    def _loads(self, access: Access, extents: Extents) -> _Loads:
        lane = self._outline.lane
        stride = access.stride(lane.var) if lane else 0
        moving = [variable for variable in extents if variable in access.vars]
        count = len(access.shifts) * math.prod(extents[variable] for variable in moving)
        if count <= _MOST_COUNTED and len(moving) + len(access.shifts) > 2 and access.uneven.isdisjoint(moving):
            places = access.shifts
            for variable in moving:
                places = {place + n * access.terms[variable] for place in places for n in range(extents[variable])}
            self.overlap, count = max(self.overlap, count / len(places)), len(places)
        count *= self.side_by_side if stride != 0 else 1
        width = self.lanes // self.side_by_side
        slots = width * GATHER_CYCLES * PORTS if access.writes and stride != 1 and stride != 0 else None
        return _Loads(count, count * (slots or load_slots(stride, width)), stride)

    def _straddling(self, access: Access) -> float:
        """The part of a contiguous access's vectors that lie across two cache lines."""
        assert self._outline.lane
        size = min(self.lanes * access.element, self._target.vector_bytes)
        others = [factor for term, factor in access.terms.items() if term is not self._outline.lane.var]
        grain = math.gcd(size, *(n * access.element for n in others))
        odd = sum(shift * access.element % grain != 0 for shift in access.shifts) / len(access.shifts)
        return (size - grain + odd * grain) / CACHE_LINE

    def _step(self, extents: Extents) -> Instructions:
        outline, step = self._outline, Instructions()
        updates = math.prod(extents.values())
        operations = self.operations * updates / self.updates * self.side_by_side
        loads = stores = self.hoisted = 0.0
        for access in outline.reads:
            count, slots, stride = self._loads(access, extents)
            if self._inner is not None and self._inner not in access.vars:
                self.hoisted += count
                loads += slots / self.trips
                continue
            loads += slots
            step.indices += self._index_instructions(access, extents)
            if stride == 0:
                step.broadcasts += count * bool(outline.lane)
            elif stride == 1:
                step.split_loads += count * self._straddling(access)
                step.masked_loads += count * max(self.partial_vectors, self._masked)
            elif stride is not None and abs(stride) <= 4:
                step.shuffled += slots
            else:
                step.gathered += slots
        for access in outline.writes:
            whole = {x: n for x, n in extents.items() if not self.in_registers or x in self._accumulating}
            count, slots, stride = self._loads(access, whole)
            stores += slots
            step.indices += self._index_instructions(access, whole) / self.steps_per_result
            step.scattered += slots / self.steps_per_result * (stride not in (0, 1))
            if stride == 1:
                step.split_stores += count / self.steps_per_result * self._straddling(access)
                step.masked_stores += count / self.steps_per_result * self.partial_vectors

        accumulators = self._accumulators(extents) if self.in_registers else 0
        room = self._target.vector_registers - 1
        step.spills = 2 * max(accumulators + 1 - room, 0) * updates / max(accumulators, 1)
        loads += step.spills + min(max(accumulators + self.hoisted + 2 - room, 0), self.hoisted) + step.split_loads
        step.tests = self.at_border * sum(
            math.prod(extents.get(variable, 1) for variable in condition.vars) for condition in self._conditions
        )
        operations += step.tests / 2
        step.loops = _LOOP_CYCLES / self.trips
        if self.in_registers:
            folds = accumulators * _FOLD_CYCLES if outline.lane and outline.lane.reduces else 0
            ends = (self.steps_per_result > 1) * (_LOOP_CYCLES + stores) / 2 + folds + stores * (self.rounds > 1)
            step.results, stores = ends / self.steps_per_result, stores / self.steps_per_result
        elif outline.nest.reducer:
            loads += stores
        step.arithmetic, step.loads, step.stores = operations / PORTS, loads / PORTS, stores + step.split_stores
        self.size = operations + loads + stores + step.indices + 2
        step.issue = self.size / ISSUED
        if self.in_registers:  # Short chains overlap with the next tile's.
            chain = updates * self.side_by_side * len(outline.writes) / accumulators * LATENCY
            step.latency = chain * min(self.size * self.steps_per_result / WINDOW, 1)
        elif outline.nest.reducer and self._inner not in outline.writes[0].vars:
            step.latency = 2 * LATENCY
        # A long formula is mostly one chain, and only the vectors that run side by side fill its gaps.
        waiting = min(self.operations / self.updates / _LONG_FORMULA, 1) ** 2 / self.side_by_side
        step.latency = max(step.latency, step.arithmetic * (1 + waiting) if waiting > 0.01 else 0)
        bounds = (step.arithmetic, step.loads, step.stores, step.latency, step.issue)
        step.cycles = sum(bound**6 for bound in bounds) ** (1 / 6) + 0.2 * step.loads + step.loops + step.results
        return step

    def _index_instructions(self, access: Access, extents: Extents) -> float:
        """For the quotients and remainders in an address that change in each step."""
        if self._inner not in access.uneven:
            return 0.0
        lane = self._outline.lane
        sizes = {**extents, lane.var: self.lanes} if lane else extents
        terms = (term for term in access.terms if term.op is not Op.VAR and self._inner in term.vars)
        return sum(_DIVISION * math.prod(sizes.get(variable, 1) for variable in term.vars) for term in terms)
