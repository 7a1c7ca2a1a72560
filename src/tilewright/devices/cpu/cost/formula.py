"""Estimates a CPU schedule's time from its planned loops: instructions in the tile, traffic at each cache, threads."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from tilewright.devices.cpu.core import CORE
from tilewright.devices.cpu.cost.instructions import Instructions, TileWork
from tilewright.devices.cpu.cost.outline import Outline
from tilewright.devices.cpu.cost.traffic import Traffic, cache_traffic
from tilewright.devices.cpu.lowering import CpuLowering
from tilewright.errors import ScheduleError
from tilewright.ir import ONE, Expr, Tensor, const, copy_operations
from tilewright.ir.order import dag_order
from tilewright.ir.sizes import with_sizes
from tilewright.ir.typical import at_typical_sizes
from tilewright.lower.nests import Nest
from tilewright.lower.storage import plain_storage, stage_storage
from tilewright.machine import Target
from tilewright.schedule import Schedule
from tilewright.schedule.carrying import carried
from tilewright.task import Task

_L1_FELT = 0.4  # Of the time to fetch from L2. The instructions in flight hide the rest.
_EXPOSED = 0.4  # Of the shorter of computing and fetching, as the two overlap only in part.


class NestCost:
    """The `cycles` of a nest's busiest thread, and what they come from."""

    def __init__(self, outline: Outline, traffic: Traffic, target: Target) -> None:
        self.outline, self.traffic, self.tile = outline, traffic, TileWork(outline, target)
        self.instructions = self.tile.instructions()
        if whole := outline.nest.tile:  # One instruction stands for all that its loops would do.
            uses = self.tile.updates * self.tile.lanes / (whole.instruction.results * whole.instruction.depth)
            cycles = outline.steps * uses * whole.instruction.cost / CORE.ports
            self.instructions = Instructions(cycles=cycles, arithmetic=cycles)
        compute = self.instructions.cycles / outline.speed_up
        sizes = [_L1_FELT * traffic.missed[0], *(traffic.missed[cache] + traffic.scattered[cache] for cache in (1, 2))]
        memory = sum(size / rate for size, rate in zip(sizes, CORE.bytes_per_cycle, strict=True))
        memory += traffic.crossing / CORE.crossing_bytes_per_cycle
        self.forks = 0
        if outline.parallel in outline.nest.loops:
            self.forks = outline.count(outline.path[: outline.path.index(outline.parallel)])
        self.cycles = max(compute, memory) + _EXPOSED * min(compute, memory) + self.forks * CORE.fork_cycles


def nest_costs(task: Task, schedule: Schedule) -> list[NestCost]:
    if not task.dag.sizes:
        return _fixed_costs(task.target, schedule, task.constant_tensors)

    def costs_at(sizes: Mapping[Expr, Expr]) -> list[NestCost]:
        copies = copy_operations(dag_order(schedule.outputs), {}, sizes)
        constants = frozenset(copies[each] for each in task.constant_tensors if each in copies)
        return _fixed_costs(task.target, carried(schedule, copies), constants)

    usual = at_typical_sizes(task.dag.sizes)
    with suppress(ScheduleError):
        return costs_at(usual)
    # A step that rewrites formulas may leave out an axis of length 1, so that the later steps no longer fit.
    doubled = {size: const(2) if value is ONE else value for size, value in usual.items()}
    try:
        costs, share = costs_at(doubled), task.dag.flops / max(with_sizes(task.dag, doubled).flops, 1)
    except ScheduleError:  # Or the sizes may fold away what it looks for.
        if not schedule.steps:
            raise
        return nest_costs(task, task.schedule())
    for cost in costs:
        cost.cycles *= share
    return costs


def _fixed_costs(target: Target, schedule: Schedule, constants: frozenset[Tensor]) -> list[NestCost]:
    outputs = [tensor for op in schedule.outputs for tensor in op.outputs]
    plan = CpuLowering(target).plan(schedule, outputs, constants)
    storages = {tensor: plain_storage(tensor, "") for stage in schedule.stages for tensor in stage.origin_op.outputs}
    running: list[Nest] = []
    for root in plan.roots:
        nests = [nest for nest in root.descendants() if nest.values][::-1]  # Producers first.
        # A ring is used just as a buffer of its size whose rows stood still would be.
        storages |= {x: replace(stage_storage(nest, x, "global"), window=None) for nest in nests for x in nest.tensors}
        running += [] if root in plan.once else nests
    outlines = [Outline(nest, storages, target.threads) for nest in running]
    return [NestCost(*pair, target) for pair in zip(outlines, cache_traffic(outlines, target), strict=True)]
