"""Estimates a CPU schedule's time from its planned loops: issue slots in the tile, traffic at each cache, threads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields

from tilewright.cost.estimate import Estimate
from tilewright.cost.machine import (
    BYTES_PER_CYCLE,
    CYCLES_PER_SECOND,
    FORK_CYCLES,
    LATENCY,
    PORTS,
    load_slots,
)
from tilewright.cost.operations import arithmetic_cost, reach, stride_along, typical_extent
from tilewright.ir import Expr, Tensor, index
from tilewright.ir import dtype as dt
from tilewright.lower.nests import Loop, Nest
from tilewright.lower.plan import plan_schedule
from tilewright.lower.prefetch import CACHE_LINE
from tilewright.lower.reduction import tile_start
from tilewright.lower.statements import weaken
from tilewright.lower.storage import Storage, plain_storage, stage_storage
from tilewright.schedule import Schedule
from tilewright.target import Target
from tilewright.task import Task

_DESCRIBED_NESTS = 3  # The slowest ones give their features.
_LOOP_CYCLES = 6  # To enter and leave an innermost loop.


@dataclass
class _NestCost:
    cycles: float = 0
    compute: float = 0
    l2_bytes: float = 0  # Fetched from that level.
    l3_bytes: float = 0
    memory_bytes: float = 0
    speed_up: float = 0
    parallel_blocks: float = 0
    points: float = 0
    useful_lanes: float = 0
    unrolled: float = 0
    accumulators: float = 0
    vectors_across: float = 0
    loads_per_update: float = 0
    inner_trips: float = 0
    rounds: float = 0
    buffer_bytes: float = 0
    widest_step: float = 0  # Bytes by which a vector load moves in the innermost loop.
    guards: float = 0


FEATURES = ("cycles", "nests", *(f"{x.name}{n}" for n in range(_DESCRIBED_NESTS) for x in fields(_NestCost)))


def estimate_cpu(task: Task, schedule: Schedule) -> Estimate:
    outputs = [tensor for op in schedule.outputs for tensor in op.outputs]
    plan = plan_schedule(schedule, outputs, task.constant_tensors, task.target.vector_bytes)
    nests = [nest for root in plan.roots for nest in root.descendants() if nest.values]
    storages = {tensor: plain_storage(tensor, "") for stage in schedule.stages for tensor in stage.origin_op.outputs}
    storages |= {tensor: stage_storage(nest, tensor) for nest in nests for tensor in nest.tensors}
    once = {nest for root in plan.once for nest in root.descendants()}
    costs = [_Costing(nest, storages, task.target).cost() for nest in nests if nest not in once]
    costs.sort(key=lambda cost: -cost.cycles)
    cycles = sum(cost.cycles for cost in costs) + 10
    described = [*costs, *[_NestCost()] * _DESCRIBED_NESTS][:_DESCRIBED_NESTS]
    features = [cycles, len(costs), *(getattr(cost, field.name) for cost in described for field in fields(cost))]
    return Estimate(cycles / CYCLES_PER_SECOND, tuple(features))


class _Costing:
    def __init__(self, nest: Nest, storages: dict[Tensor, Storage], target: Target) -> None:
        self._nest, self._target = nest, target
        self._path = [loop for loop in (*nest.outer, *nest.loops) if not loop.is_unit]
        self._extents = {loop.var: typical_extent(loop.extent) for loop in self._path}
        first = len(self._path)
        while first and self._path[first - 1].kind in ("unroll", "vectorize") and self._path[first - 1] in nest.loops:
            first -= 1
        self._serial, self._unrolled = (
            self._path[:first],
            [loop for loop in self._path[first:] if loop.kind == "unroll"],
        )
        self._lane = next((loop for loop in self._path if loop.kind == "vectorize"), None)
        self._accesses = [(storages[x.value], x.args) for x in (*nest.loads, nest.tensors[0].load(nest.subscripts))]

    def _count(self, loops: Sequence[Loop]) -> int:
        return math.prod(self._extents[loop.var] for loop in loops)

    def cost(self) -> _NestCost:
        nest, cost = self._nest, _NestCost()
        guards = (*nest.guards, *nest.reduce_guards)
        lanes = [self._lane.var] if self._lane else []
        filled = math.prod(_share(weaken(guard, lanes)) for guard in guards)
        cost.guards = len(guards)
        cost.useful_lanes = math.prod(map(_share, guards)) / filled * (self._extents[lanes[0]] if lanes else 1)
        cost.points = self._count(self._path) * filled
        cost.buffer_bytes = self._accesses[-1][0].buffer.bytes
        cost.compute = self._compute(cost, filled)
        fetched = self._traffic()
        cost.l2_bytes, cost.l3_bytes, cost.memory_bytes = fetched
        memory = sum(size / rate for size, rate in zip(fetched, BYTES_PER_CYCLE, strict=True))
        cost.cycles = max(cost.compute, memory) + 0.3 * min(cost.compute, memory)

        cost.speed_up = 1
        for position, loop in enumerate(self._path):
            if loop.kind == "parallel":
                cost.parallel_blocks = blocks = max(self._extents[loop.var], 1)
                cost.speed_up = blocks / -(-blocks // self._target.threads)
                forks = self._count(self._path[:position]) * (loop in nest.loops)
                cost.cycles = cost.cycles / cost.speed_up + forks * FORK_CYCLES
        return cost

    def _compute(self, cost: _NestCost, filled: float) -> float:
        nest, lane = self._nest, self._lane
        lanes = self._extents[lane.var] if lane else 1
        registers = min(nest.stage.interleaving, -(-lanes * dt.size(nest.values[0].dtype) // self._target.vector_bytes))
        cost.unrolled = updates = max(self._count(self._unrolled), 1)
        cost.inner_trips = self._count(self._serial[-1:])
        slots = []
        for storage, subscripts in self._accesses:
            offset = storage.offset(subscripts)
            copies = self._count([loop for loop in self._unrolled if loop.var in offset.vars])
            stride = stride_along(offset, lane.var) if lane else 0
            slots.append(copies * load_slots(stride, lanes // registers) * (registers if stride else 1))
            if stride and self._serial and storage is not self._accesses[-1][0]:
                cost.vectors_across = max(cost.vectors_across, copies)
                jump = abs(stride_along(offset, self._serial[-1].var) or 0) * dt.size(storage.buffer.dtype)
                cost.widest_step = max(cost.widest_step, jump)
        loads, stores = sum(slots[:-1]), slots[-1]
        cost.loads_per_update = loads / updates
        values = nest.reducer.apply(nest.reducer.so_far, nest.values) if nest.reducer else nest.values
        each = {loop.var: self._extents[loop.var] for loop in self._unrolled}
        operations = max(arithmetic_cost(values, each), updates * bool(nest.reducer)) * registers
        steps = self._count(self._serial) * filled
        overhead = steps / max(cost.inner_trips, 1) * _LOOP_CYCLES

        if not nest.reducer or (start := tile_start(nest.loops)) is None:
            loads += stores if nest.reducer else 0
            return steps * (max(operations / PORTS, loads / PORTS, stores) + 0.5) + overhead
        tile = [loop for loop in nest.loops[start:] if not loop.is_unit]
        cost.accumulators = self._count([x for x in tile if x.kind == "unroll" and (x.in_lanes or not x.reduces)])
        cost.rounds = self._count([loop for loop in nest.loops[:start] if loop.reduces and not loop.is_unit])
        spilled = max(cost.accumulators + 2 - self._target.vector_registers, 0) / max(cost.accumulators, 1) * updates
        chained = updates / max(cost.accumulators, 1) * LATENCY
        step = max(operations / PORTS, (loads + 2 * spilled) / PORTS, chained, (operations + loads + 3) / 5)
        tiles = self._count([loop for loop in self._path if loop not in tile]) * filled
        folding = 10 if lane and lane.reduces else 1
        return (
            steps * (step + 0.03 * loads)
            + overhead
            + tiles * (2 * _LOOP_CYCLES + stores * folding * min(cost.rounds + 1, 3))
        )

    def _traffic(self) -> list[float]:
        """For each cache, the bytes that miss it: the data of the largest loop that fits, as often as that runs."""
        target = self._target
        capacities = [target.l1_bytes * 0.75, target.l2_bytes * 0.75, max(target.l3_bytes, target.l2_bytes) * 0.5]
        fetched: list[float] = []
        running: dict[Expr, int] = {}
        inner = 0.0
        for position in reversed(range(len(self._path))):
            running[self._path[position].var] = self._extents[self._path[position].var]
            if position > len(self._serial):
                continue
            footprints: dict[object, float] = {}
            for storage, subscripts in self._accesses:  # Reads a constant apart overlap, unless in different planes.
                footprints[storage, *(x for x in subscripts if x.is_const)] = _footprint(storage, subscripts, running)
            size = sum(footprints.values())
            while len(fetched) < len(capacities) and size > capacities[len(fetched)]:
                # What one iteration leaves in the cache still serves the next, unless that alone overflowed.
                whole = size * self._count(self._path[:position])
                fetched.append(
                    whole if inner <= capacities[len(fetched)] else inner * self._count(self._path[: position + 1])
                )
            inner = size
        return fetched + [0.0] * (len(capacities) - len(fetched))


def _footprint(storage: Storage, subscripts: Sequence[Expr], running: dict[Expr, int]) -> float:
    sizes = [
        min(reach(subscript, running), span.size.hi, math.prod(running.get(variable, 1) for variable in subscript.vars))
        for subscript, span in zip(subscripts, storage.region, strict=True)
    ]
    element = dt.size(storage.buffer.dtype)
    row = max(sizes[-1] * element, min(CACHE_LINE, storage.region[-1].size.hi * element)) if sizes else element
    return float(math.prod(sizes[:-1]) * row)


def _share(guard: Expr) -> float:
    """The part of the iterations that pass, if they are spread evenly."""
    slack = index.slack(guard)
    if slack is None or guard.reads_data or not math.isfinite(slack.hi - slack.lo):
        return 1.0
    return float((slack.hi + 1) / (slack.hi - slack.lo + 1))
