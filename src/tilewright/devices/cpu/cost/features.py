"""A schedule's estimate, with what a learned ranker knows of each nest: all relative to the machine or the formula."""

import math
from collections.abc import Sequence

import numpy as np

from tilewright.devices.cpu.core import CACHE_LINE, CORE
from tilewright.devices.cpu.cost.formula import NestCost, nest_costs
from tilewright.devices.cpu.cost.instructions import TileWork
from tilewright.devices.cpu.cost.outline import Outline
from tilewright.devices.cpu.cost.traffic import Traffic, moving_footprint
from tilewright.ir import ComputeOp
from tilewright.machine import Target
from tilewright.schedule import Schedule
from tilewright.space import typical_extent
from tilewright.space.estimate import CACHES, NEST_FEATURES, SUMMED_UP, TRAFFIC, Estimate
from tilewright.task import Task

_CALL_CYCLES = 10


def estimate_cpu(task: Task, schedule: Schedule) -> Estimate:
    costs = sorted(nest_costs(task, schedule), key=lambda cost: -cost.cycles)
    cycles = sum(cost.cycles for cost in costs) + _CALL_CYCLES
    table = np.array(_describe(costs, cycles, task), dtype=np.float32).reshape(len(costs), len(NEST_FEATURES))
    own = table[:, : len(SUMMED_UP)]
    features = (cycles, *own[:1].sum(axis=0).tolist(), *(own[:, :1] * own).sum(axis=0).tolist())
    return Estimate(cycles / CORE.cycles_per_second, features, table)


def _describe(costs: Sequence[NestCost], cycles: float, task: Task) -> list[list[float]]:
    """A row of `NEST_FEATURES` for each nest."""
    target = task.target
    ideal = max(task.dag.flops, 1) / (2 * CORE.ports * target.vector_bytes / 4 * target.threads)
    rows = []
    for cost in costs:
        found = {
            "share": cost.cycles / cycles,
            "forks": cost.cycles / CORE.fork_cycles,
            "parallel_forks": sum(each.forks for each in costs) * CORE.fork_cycles / cycles,
            "over_ideal": cost.cycles / ideal,
            "nests": len(costs),
            "nest_work": cost.tile.operations * cost.outline.steps / CORE.ports / max(cost.cycles, 1),
            **_machine(target),
            **_shares(cost),
            **_registers(cost.outline, cost.tile, target),
            **_loops(cost, target),
            **_data(cost.outline, cost.traffic, target),
            **_runs(cost.outline),
        }
        rows.append([min(found[name], 1e30) for name in NEST_FEATURES])
    return rows


def _machine(target: Target) -> dict[str, float]:
    return {
        "vector_bytes": target.vector_bytes,
        "registers": target.vector_registers,
        "threads": target.threads,
        "l2_over_l1": target.l2_bytes / target.l1_bytes,
        "l3_over_l2": target.l3_bytes / target.l2_bytes,
    }


def _shares(cost: NestCost) -> dict[str, float]:
    cycles, speed_up = max(cost.cycles, 1), cost.outline.speed_up
    shares = {f"{name}_share": part / speed_up / cycles for name, part in vars(cost.instructions).items()}
    for kind in TRAFFIC:
        for cache, size, rate in zip(CACHES, getattr(cost.traffic, kind), CORE.bytes_per_cycle, strict=True):
            shares[f"{cache}_{kind}_share"] = size / rate / cycles
    shares["crossing_share"] = cost.traffic.crossing / CORE.crossing_bytes_per_cycle / cycles
    return shares | {"fork_share": cost.forks * CORE.fork_cycles / cycles}


def _registers(outline: Outline, tile: TileWork, target: Target) -> dict[str, float]:
    registers, lane = target.vector_registers, outline.lane
    filled = outline.share(()) / outline.share([lane.var]) if lane else 1
    vectors = outline.count(loop for loop in outline.unrolled if loop.in_lanes)
    rows = outline.count(loop for loop in outline.unrolled if not loop.in_lanes and not loop.reduces)
    return {
        "reduces": bool(outline.nest.reducer) + tile.in_registers,
        "lanes_reduce": bool(lane and lane.reduces),
        "lanes_used": filled * tile.lanes * tile.lane_bytes / tile.side_by_side / target.vector_bytes,
        "lane_bytes": tile.lane_bytes,
        "instruction": outline.nest.stage.tensorized is not None,
        "side_by_side": tile.side_by_side,
        "partial_vectors": tile.partial_vectors,
        "at_border": tile.at_border,
        "accumulators": tile.accumulators / registers,
        "vectors": vectors / registers,
        "rows": rows / registers,
        "live": (tile.accumulators + min(vectors, rows) + 1) / registers,
        "hoisted": tile.hoisted / registers,
        "chains": tile.accumulators / (CORE.latency * CORE.ports),
        "overlap": tile.overlap,
        "unrolled_steps": tile.updates / (vectors * rows),
    }


def _loops(cost: NestCost, target: Target) -> dict[str, float]:
    outline, tile, nest = cost.outline, cost.tile, cost.outline.nest
    op = nest.stage.op
    axes = (*op.axis, *op.reduce_axis) if isinstance(op, ComputeOp) else ()
    needed = math.prod(typical_extent(axis.extent) for axis in axes)
    read = {access.tensor for access in outline.reads}
    hinted = [level for level, loop in enumerate(outline.serial) if any(hint in read for hint, _ in loop.lookaheads)]
    return {
        "operations": tile.operations / tile.updates,
        "tile_size": tile.size / CORE.window,
        "code_size": tile.size * len(tile.shapes) * (1 + (tile.at_border > 0)) / CORE.window,
        "loop_size": tile.size * tile.trips / CORE.window,
        "trips": tile.trips,
        "result_size": tile.size * tile.steps_per_result / CORE.window,
        "rounds": tile.rounds,
        "repeats": outline.count(outline.path) * outline.share(()) / max(needed, 1) if axes else 1,
        "busy": outline.speed_up / target.threads if outline.parallel else 0,
        "blocks": outline.blocks / target.threads if outline.parallel else 0,
        "block_forks": cost.cycles * outline.speed_up / outline.blocks / CORE.fork_cycles,
        "attached": bool(nest.outer) + 2 * any(loop.attached for loop in nest.loops),
        "visit_size": cost.instructions.cycles / outline.count(outline.path[: outline.depth]) / CORE.window,
        "slides": nest.window is not None,
        "warm_up": max((loop.warm_up / outline.extents[loop.var] for loop in outline.path), default=0),
        "hints": len(hinted),
        "hint_reach": cost.traffic.sizes[hinted[0] + 1] / target.l2_bytes if hinted else 0,
    }


def _data(outline: Outline, traffic: Traffic, target: Target) -> dict[str, float]:
    call = traffic.sizes[0]
    outer, loop, step = [call, call, *traffic.sizes][-3:]  # The call stands in for loops that are lacking.
    inner = [each.var for each in outline.serial[-1:]]
    jumps = [abs(access.stride(variable) or 0) * access.element for access in outline.reads for variable in inner]
    pitches = [  # Unrolled rows that are far apart each want a register for their address.
        outline.extents[each.var]
        for access in outline.reads
        for each in outline.unrolled
        if access.stride(each.var) is None or abs(access.terms.get(each.var, 0)) * access.element > 2 * CACHE_LINE
    ]
    return {
        "step_l1": step / target.l1_bytes,
        "loop_l1": loop / target.l1_bytes,
        "outer_l1": outer / target.l1_bytes,
        "outer_l2": outer / target.l2_bytes,
        "block_l2": traffic.sizes[:2][-1] / target.l2_bytes,
        "call_l2": call / target.l2_bytes,
        "call_l3": call * target.threads / max(target.l3_bytes, target.l2_bytes),
        "own_l2": sum(prints[0].bytes for prints in outline.footprints.values()) / target.l2_bytes,
        "buffer_l1": outline.writes[0].storage.buffer.bytes / target.l1_bytes,
        "widest_step": max(jumps, default=0) / CACHE_LINE,
        "pitches": sum(pitches),
    }


def _runs(outline: Outline) -> dict[str, float]:
    """How the data of the innermost loop lies in memory, and what a block writes."""
    footprints, inner = outline.footprints, max(len(outline.serial) - 1, 0)
    in_loop = [prints[inner] for prints in footprints.values()]
    followed = [prints[-1] for prints in footprints.values() if prints[inner] is not prints[-1]]
    read_runs = [moving_footprint(footprints[access]).run for access in outline.reads]
    block = outline.serial.index(outline.parallel) + 1 if outline.parallel else 0
    return {
        "crowding": sum(each.crowded for each in in_loop) / max(sum(each.bytes for each in in_loop), 1),
        "streams": sum(each.bytes / each.run for each in followed),
        "shortest_run": min(read_runs, default=0) / CACHE_LINE,
        "written_run": footprints[outline.writes[0]][block].run / CACHE_LINE,
    }
