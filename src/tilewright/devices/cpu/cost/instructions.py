"""The cycles that a nest takes if all its data is in L1: its tile's instructions, their latency, and its loops."""

import math
from dataclasses import dataclass

from tilewright.devices.cpu.core import CACHE_LINE, CORE, is_shuffled
from tilewright.devices.cpu.cost.outline import AccessGroup, Extents, Outline, passing
from tilewright.ir import Expr, Op, postorder
from tilewright.lower.reduction import tile_start
from tilewright.machine import Target
from tilewright.space.operations import arithmetic_cost, away_from_borders, ceil_div, copies, step_values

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


class TileWork:
    """What one step of a nest's tile does."""

    def __init__(self, outline: Outline, target: Target) -> None:
        self._outline, self._target = outline, target
        nest, lane = outline.nest, outline.lane
        self.lanes = outline.extents[lane.var] if lane else 1
        self.lane_bytes = max(value.dtype.widened.bytes for value in (*nest.values, *nest.loads))
        self.side_by_side = min(ceil_div(self.lanes * self.lane_bytes, target.vector_bytes), self.lanes)
        self._extents = {loop.var: outline.extents[loop.var] for loop in outline.unrolled}
        self.updates = math.prod(self._extents.values())
        values = step_values(nest)
        cost = arithmetic_cost(away_from_borders(values), self._extents)
        self.operations = max(cost, self.updates if nest.reducer else 0)
        self._inner = outline.serial[-1].var if outline.serial else None
        self.trips = outline.count(outline.serial[-1:])

        start = tile_start(nest.loops) if nest.reducer else None
        self.in_registers = start is not None
        held = [loop for loop in nest.loops[start:] if not loop.is_unit] if self.in_registers else []
        unrolled = [loop for loop in held if loop.kind == "unroll"]
        self._accumulating = [loop.var for loop in unrolled if loop.in_lanes or not loop.reduces]
        self.accumulators = self._accumulators(self._extents)
        self.steps_per_result = outline.count(loop for loop in held if loop.var not in outline.tile)
        self.rounds = outline.count(loop for loop in nest.loops[:start] if loop.reduces and not loop.is_unit)

        nodes = postorder((*values, *nest.filters))
        self._conditions = [node for node in nodes if node.op is Op.LT and not node.reads_data]
        self.at_border = 1 - math.prod(map(self._settled, self._conditions))
        partial = [passing(guard, outline.lane_vars) for guard in outline.guards if guard.vars & outline.lane_vars]
        self.partial_vectors = 1 - math.prod(min(every / some, 1) for some, every in partial)
        self._masked = self.at_border * any(test.vars & outline.lane_vars for test in self._conditions)
        self.shapes = self._shapes()
        # `instructions` finds these three, for a whole tile:
        self.overlap = 1.0  # Reads as written, for each distinct one. The distinct ones then stay in registers.
        self.hoisted = 0.0  # Reads that the innermost loop does not change.
        self.size = 0.0  # Instructions.

    def _accumulators(self, extents: Extents) -> int:
        count = math.prod(extents.get(variable, 1) for variable in self._accumulating)
        return count * self.side_by_side * len(self._outline.writes) if self.in_registers else 0

    def _settled(self, condition: Expr) -> float:
        """The part of the tiles that run code from which the condition has been peeled."""
        if condition.vars <= self._extents.keys():
            return 1.0
        some, every = passing(condition, self._outline.tile)
        return max(every, 1 - some)

    def _shapes(self) -> list[tuple[float, Extents]]:
        """Whole tiles and tails, each with its part of the steps."""
        outline = self._outline
        tails: dict[Expr, tuple[float, int]] = {}  # For an unrolled loop, how often it is cut short and to what.
        for guard in outline.guards:
            variable = next((each for each in self._extents if each in guard.vars), None)
            some, every = passing(guard, outline.tile)
            if variable is not None and every < some and len(tails) < _MOST_TAILS:
                chance, extent = 1 - every / some, self._extents[variable]
                filled = (passing(guard, outline.lane_vars)[0] / some - 1 + chance) / chance
                tails[variable] = chance, min(max(round(filled * extent), 1), extent)
        shapes: list[tuple[float, Extents]] = [(1, self._extents)]
        for variable, (chance, size) in tails.items():
            sides: list[tuple[float, Extents]] = [(1 - chance, {}), (chance, {variable: size})]
            shapes = [(part * share, {**extents, **cut}) for part, extents in shapes for share, cut in sides]
        return [(part, extents) for part, extents in shapes if part > 0]

    def instructions(self) -> Instructions:
        total = Instructions()
        for part, extents in reversed(self.shapes):
            step = self._step(extents)
            step.tails = step.cycles * (extents != self._extents)
            for name, value in vars(step).items():
                setattr(total, name, getattr(total, name) + value * part * self._outline.steps)
        return total

    def _loads(self, access: AccessGroup, extents: Extents) -> tuple[float, float, int | None]:
        """Its distinct vectors or scalars, the slots that they take, and its stride along the lanes."""
        lane = self._outline.lane
        stride = access.stride(lane.var) if lane else 0
        stride = 2 if lane and stride is None and access.repeats_along(lane.var) else stride  # It is shuffled alike.
        stride = stride and (None if stride % access.run else stride // access.run)
        moving = [variable for variable in extents if variable in access.vars]
        count = len(access.shifts) * math.prod(extents[variable] for variable in moving)
        if count <= _MOST_COUNTED and len(moving) + len(access.shifts) > 2 and access.uneven.isdisjoint(moving):
            places = access.shifts
            for variable in moving:
                moves = [step * access.terms[variable] for step in range(extents[variable])]
                places = {place + move for place in places for move in moves}
            self.overlap, count = max(self.overlap, count / len(places)), len(places)
        count *= self.side_by_side if stride != 0 else 1
        width = self.lanes // self.side_by_side
        scatters = access.writes and stride not in (0, 1)
        slots = CORE.gather_slots(width) if scatters else CORE.load_slots(stride, width)
        return count, count * slots, stride

    def _straddling(self, access: AccessGroup) -> float:
        """The part of a contiguous access's vectors that lie across two cache lines."""
        assert self._outline.lane
        size = min(self.lanes * access.element, self._target.vector_bytes)
        others = [factor for term, factor in access.terms.items() if term is not self._outline.lane.var]
        grain = math.gcd(size, *(factor * access.element for factor in others))
        odd = sum(shift * access.element % grain != 0 for shift in access.shifts) / len(access.shifts)
        return (size - grain + odd * grain) / CACHE_LINE

    def _count_reads(self, step: Instructions, extents: Extents) -> float:
        """Adds to the step's counts, and returns the slots that the loads take."""
        outline = self._outline
        loads = self.hoisted = 0.0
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
            elif is_shuffled(stride):
                step.shuffled += slots
            else:
                step.gathered += slots
        return loads

    def _count_writes(self, step: Instructions, extents: Extents) -> float:
        """The same for the stores of one set of results."""
        whole = {each: size for each, size in extents.items() if not self.in_registers or each in self._accumulating}
        stores = 0.0
        for access in self._outline.writes:
            count, slots, stride = self._loads(access, whole)
            stores += slots
            step.indices += self._index_instructions(access, whole) / self.steps_per_result
            step.scattered += slots / self.steps_per_result * (stride not in (0, 1))
            if stride == 1:
                step.split_stores += count / self.steps_per_result * self._straddling(access)
                step.masked_stores += count / self.steps_per_result * self.partial_vectors
        return stores

    def _step(self, extents: Extents) -> Instructions:
        outline, step = self._outline, Instructions()
        updates, accumulators = math.prod(extents.values()), self._accumulators(extents)
        loads, stores = self._count_reads(step, extents), self._count_writes(step, extents)
        room = self._target.vector_registers - 1
        step.spills = 2 * max(accumulators + 1 - room, 0) * updates / max(accumulators, 1)
        reloaded = min(max(accumulators + self.hoisted + 2 - room, 0), self.hoisted)
        loads += step.spills + reloaded + step.split_loads
        step.tests = self.at_border * sum(copies(condition, extents) for condition in self._conditions)
        operations = self.operations * updates / self.updates * self.side_by_side + step.tests / 2
        step.loops = CORE.loop_cycles / self.trips
        if self.in_registers:
            entry = (CORE.loop_cycles + stores) / 2 if self.steps_per_result > 1 else 0
            folds = accumulators * CORE.fold_cycles if outline.lane and outline.lane.reduces else 0
            resumed = stores if self.rounds > 1 else 0
            step.results, stores = (entry + folds + resumed) / self.steps_per_result, stores / self.steps_per_result
        elif outline.nest.reducer:
            loads += stores
        self.size = operations + loads + stores + step.indices + 2
        latency = self._latency(operations, updates, accumulators)
        bounds = CORE.bounds(operations, loads, latency, stores + step.split_stores, self.size)
        step.arithmetic, step.loads, step.stores, step.latency, step.issue, _ = bounds
        step.cycles = CORE.estimating.cycles(bounds) + step.loops + step.results
        return step

    def _latency(self, operations: float, updates: int, accumulators: int) -> float:
        """The cycles of a step's longest chain of dependent instructions."""
        outline, latency = self._outline, 0.0
        if self.in_registers:  # Short chains overlap with the next tile's.
            chain = updates * self.side_by_side * len(outline.writes) / accumulators * CORE.latency
            latency = chain * min(self.size * self.steps_per_result / CORE.window, 1)
        elif outline.nest.reducer and self._inner not in outline.writes[0].vars:
            latency = 2 * CORE.latency
        # A long formula is mostly one chain, and only the vectors that run side by side fill its gaps.
        waiting = min(self.operations / self.updates / _LONG_FORMULA, 1) ** 2 / self.side_by_side
        return max(latency, operations / CORE.ports * (1 + waiting) if waiting > 0.01 else 0)

    def _index_instructions(self, access: AccessGroup, extents: Extents) -> float:
        """For the quotients and remainders in an address that change in each step."""
        if self._inner not in access.uneven:
            return 0.0
        lane = self._outline.lane
        sizes = {**extents, lane.var: self.lanes} if lane else extents
        terms = (term for term in access.terms if term.op is not Op.VAR and self._inner in term.vars)
        return CORE.index_division * sum(copies(term, sizes) for term in terms)
