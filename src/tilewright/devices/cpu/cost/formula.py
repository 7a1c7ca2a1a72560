"""Estimates a CPU schedule's time from its planned loops: instructions in the tile, traffic at each cache, threads."""

from tilewright.devices.cpu.core import CORE
from tilewright.devices.cpu.cost.instructions import TileWork
from tilewright.devices.cpu.cost.outline import Outline
from tilewright.devices.cpu.cost.traffic import Traffic, cache_traffic
from tilewright.devices.cpu.lowering import CpuLowering
from tilewright.ir import copy_operations
from tilewright.ir.order import dag_order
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
        compute = self.instructions.cycles / outline.speed_up
        sizes = [_L1_FELT * traffic.missed[0], *(traffic.missed[cache] + traffic.scattered[cache] for cache in (1, 2))]
        memory = sum(size / rate for size, rate in zip(sizes, CORE.bytes_per_cycle, strict=True))
        memory += traffic.crossing / CORE.crossing_bytes_per_cycle
        self.forks = 0
        if outline.parallel in outline.nest.loops:
            self.forks = outline.count(outline.path[: outline.path.index(outline.parallel)])
        self.cycles = max(compute, memory) + _EXPOSED * min(compute, memory) + self.forks * CORE.fork_cycles


def nest_costs(task: Task, schedule: Schedule) -> list[NestCost]:
    target, constants = task.target, task.constant_tensors
    if task.dag.sizes:
        copies = copy_operations(dag_order(schedule.outputs), {}, at_typical_sizes(task.dag.sizes))
        schedule, constants = carried(schedule, copies), frozenset(copies[each] for each in constants if each in copies)
    outputs = [tensor for op in schedule.outputs for tensor in op.outputs]
    plan = CpuLowering(target).plan(schedule, outputs, constants)
    storages = {tensor: plain_storage(tensor, "") for stage in schedule.stages for tensor in stage.origin_op.outputs}
    running: list[Nest] = []
    for root in plan.roots:
        nests = [nest for nest in root.descendants() if nest.values][::-1]  # Producers first.
        storages |= {tensor: stage_storage(nest, tensor) for nest in nests for tensor in nest.tensors}
        running += [] if root in plan.once else nests
    outlines = [Outline(nest, storages, target.threads) for nest in running]
    return [NestCost(*pair, target) for pair in zip(outlines, cache_traffic(outlines, target), strict=True)]
