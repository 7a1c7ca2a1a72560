"""What a learned ranker knows about each nest. All of it is relative to the machine, or to the formula's estimate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.devices.cpu.core import Core, core_of
from tilewright.devices.cpu.cost.instructions import Instructions, TileWork
from tilewright.devices.cpu.cost.outline import Outline
from tilewright.devices.cpu.cost.traffic import Traffic
from tilewright.devices.cpu.passes.prefetch import CACHE_LINE
from tilewright.ir import ComputeOp
from tilewright.machine import Target
from tilewright.space.estimate import CACHES, NEST_FEATURES, TRAFFIC
from tilewright.space.operations import typical_extent
from tilewright.task import Task


@dataclass(frozen=True)
class NestCost:
    cycles: float  # For the busiest thread.
    forks: int
    outline: Outline
    tile: TileWork
    instructions: Instructions
    traffic: Traffic


def describe(costs: Sequence[NestCost], cycles: float, task: Task) -> list[list[float]]:
    """A row of `NEST_FEATURES` for each nest."""
    target, core = task.target, core_of(task.target)
    ideal = max(task.dag.flops, 1) / (2 * core.ports * target.vector_bytes / 4 * target.threads)
    rows = []
    for cost in costs:
        found = {
            "share": cost.cycles / cycles,
            "forks": cost.cycles / core.fork_cycles,
            "parallel_forks": sum(each.forks for each in costs) * core.fork_cycles / cycles,
            "over_ideal": cost.cycles / ideal,
            **_shares(cost, core),
            **_registers(cost.outline, cost.tile, target),
            **_loops(cost, target),
            **_data(cost.outline, cost.traffic, target),
        }
        rows.append([min(found[name], 1e30) for name in NEST_FEATURES])
    return rows


def _shares(cost: NestCost, core: Core) -> dict[str, float]:
    cycles, speed_up = max(cost.cycles, 1), cost.outline.speed_up
    shares = {f"{name}_share": part / speed_up / cycles for name, part in vars(cost.instructions).items()}
    for kind in TRAFFIC:
        for cache, size, rate in zip(CACHES, getattr(cost.traffic, kind), core.bytes_per_cycle, strict=True):
            shares[f"{cache}_{kind}_share"] = size / rate / cycles
    shares["crossing_share"] = cost.traffic.crossing / core.crossing_bytes_per_cycle / cycles
    return shares | {"fork_share": cost.forks * core.fork_cycles / cycles}


def _registers(outline: Outline, tile: TileWork, target: Target) -> dict[str, float]:
    core, registers, lane = core_of(target), target.vector_registers, outline.lane
    filled = outline.share(()) / outline.share([lane.var]) if lane else 1
    vectors = outline.count(loop for loop in outline.unrolled if loop.in_lanes)
    rows = outline.count(loop for loop in outline.unrolled if not loop.in_lanes and not loop.reduces)
    return {
        "reduces": bool(outline.nest.reducer) + tile.in_registers,
        "lanes_reduce": bool(lane and lane.reduces),
        "lanes_used": filled * tile.lanes * tile.lane_bytes / tile.side_by_side / target.vector_bytes,
        "side_by_side": tile.side_by_side,
        "partial_vectors": tile.partial_vectors,
        "at_border": tile.at_border,
        "accumulators": tile.accumulators / registers,
        "vectors": vectors / registers,
        "rows": rows / registers,
        "live": (tile.accumulators + min(vectors, rows) + 1) / registers,
        "hoisted": tile.hoisted / registers,
        "chains": tile.accumulators / (core.latency * core.ports),
        "overlap": tile.overlap,
        "unrolled_steps": tile.updates / (vectors * rows),
    }


def _loops(cost: NestCost, target: Target) -> dict[str, float]:
    outline, tile, nest = cost.outline, cost.tile, cost.outline.nest
    core, op = core_of(target), nest.stage.op
    axes = (*op.axis, *op.reduce_axis) if isinstance(op, ComputeOp) else ()
    needed = math.prod(typical_extent(axis.extent) for axis in axes)
    read = {access.tensor for access in outline.reads}
    hinted = [level for level, loop in enumerate(outline.serial) if any(hint in read for hint, _ in loop.lookaheads)]
    return {
        "operations": tile.operations / tile.updates,
        "tile_size": tile.size / core.window,
        "code_size": tile.size * len(tile.shapes) * (1 + (tile.at_border > 0)) / core.window,
        "loop_size": tile.size * tile.trips / core.window,
        "trips": tile.trips,
        "result_size": tile.size * tile.steps_per_result / core.window,
        "rounds": tile.rounds,
        "repeats": outline.count(outline.path) * outline.share(()) / max(needed, 1) if axes else 1,
        "busy": outline.speed_up / target.threads if outline.parallel else 0,
        "blocks": outline.blocks / target.threads if outline.parallel else 0,
        "block_forks": cost.cycles * outline.speed_up / outline.blocks / core.fork_cycles,
        "attached": bool(nest.outer) + 2 * any(loop.attached for loop in nest.loops),
        "visit_size": cost.instructions.cycles / outline.count(outline.path[: outline.depth]) / core.window,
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
        "own_l2": traffic.fetched / target.l2_bytes,
        "buffer_l1": outline.writes[0].storage.buffer.bytes / target.l1_bytes,
        "crowding": traffic.crowding,
        "streams": traffic.streams,
        "shortest_run": traffic.shortest_run / CACHE_LINE,
        "written_run": traffic.written_run / CACHE_LINE,
        "widest_step": max(jumps, default=0) / CACHE_LINE,
        "pitches": sum(pitches),
    }
