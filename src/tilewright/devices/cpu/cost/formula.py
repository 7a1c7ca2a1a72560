"""Estimates a CPU schedule's time from its planned loops: instructions in the tile, traffic at each cache, threads."""

import numpy as np

from tilewright.devices.cpu.core import core_of
from tilewright.devices.cpu.cost.features import NestCost, describe
from tilewright.devices.cpu.cost.instructions import TileWork
from tilewright.devices.cpu.cost.outline import Outline
from tilewright.devices.cpu.cost.traffic import Traffic, cache_traffic
from tilewright.devices.cpu.lowering import CpuLowering
from tilewright.lower.nests import Nest
from tilewright.lower.storage import plain_storage, stage_storage
from tilewright.machine import Target
from tilewright.schedule import Schedule
from tilewright.space.estimate import NEST_FEATURES, Estimate
from tilewright.task import Task

_CALL_CYCLES = 10
_L1_FELT = 0.4  # Of the time to fetch from L2. The instructions in flight hide the rest.
_EXPOSED = 0.4  # Of the shorter of computing and fetching, as the two overlap only in part.


def estimate_cpu(task: Task, schedule: Schedule) -> Estimate:
    target = task.target
    outputs = [tensor for op in schedule.outputs for tensor in op.outputs]
    plan = CpuLowering(target).plan(schedule, outputs, task.constant_tensors)
    storages = {tensor: plain_storage(tensor, "") for stage in schedule.stages for tensor in stage.origin_op.outputs}
    running: list[Nest] = []
    for root in plan.roots:
        nests = [nest for nest in root.descendants() if nest.values][::-1]  # Producers first.
        storages |= {tensor: stage_storage(nest, tensor) for nest in nests for tensor in nest.tensors}
        running += [] if root in plan.once else nests
    outlines = [Outline(nest, storages, target.threads) for nest in running]
    costs = [_cost(*pair, target) for pair in zip(outlines, cache_traffic(outlines, target), strict=True)]
    costs.sort(key=lambda cost: -cost.cycles)
    cycles = sum(cost.cycles for cost in costs) + _CALL_CYCLES
    table = np.array(describe(costs, cycles, task), dtype=np.float32).reshape(len(costs), len(NEST_FEATURES))
    slowest, shares = table[:1].sum(axis=0), table[:, :1]
    features = (cycles, *slowest.tolist(), *(shares * table).sum(axis=0).tolist())
    return Estimate(cycles / core_of(target).cycles_per_second, features, table)


def _cost(outline: Outline, traffic: Traffic, target: Target) -> NestCost:
    core, tile = core_of(target), TileWork(outline, target)
    instructions = tile.instructions()
    compute = instructions.cycles / outline.speed_up
    sizes = [_L1_FELT * traffic.missed[0], *(traffic.missed[cache] + traffic.scattered[cache] for cache in (1, 2))]
    memory = sum(size / rate for size, rate in zip(sizes, core.bytes_per_cycle, strict=True))
    memory += traffic.crossing / core.crossing_bytes_per_cycle
    forks = 0
    if outline.parallel in outline.nest.loops:
        forks = outline.count(outline.path[: outline.path.index(outline.parallel)])
    cycles = max(compute, memory) + _EXPOSED * min(compute, memory) + forks * core.fork_cycles
    return NestCost(cycles, forks, outline, tile, instructions, traffic)
