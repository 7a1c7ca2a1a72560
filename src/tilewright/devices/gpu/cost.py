"""A formula for a GPU schedule's time, and the features for the learned model. Neither needs the loops built."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass

from tilewright.devices.gpu.lowering import GpuLowering
from tilewright.errors import ScheduleError
from tilewright.instructions.fragments import WARP
from tilewright.ir import ONE, ZERO, Expr, Op, ScanOp, Substitution, Tensor, index
from tilewright.ir.typical import at_typical_sizes, typical_shape
from tilewright.lower.nests import Loop, Nest, Tile
from tilewright.machine import GpuLimits
from tilewright.schedule import Schedule
from tilewright.space import Estimate, arithmetic_cost, step_values, typical_extent
from tilewright.task import Task

# Round figures for recent devices. Only the ratios between schedules matter.
_HERTZ = 1.7e9
_LAUNCH_CYCLES = 3000
_ISSUED_WARPS = 4  # In a cycle, on one multiprocessor.
_DRAM_BYTES, _L2_BYTES = 12, 32  # In a cycle, for each multiprocessor.
_SECTOR_BYTES = 32
_MEMORY_LATENCY, _BARRIER_CYCLES = 500, 40
_BASE_REGISTERS, _MAX_REGISTERS = 32, 255


@dataclass
class _Launch:
    """Counts are for one thread, except where they say otherwise."""

    blocks: float = 1
    threads: float = 1
    arithmetic: float = 0
    loop_steps: float = 0
    guards: float = 0
    global_accesses: float = 0
    sector_bytes: float = 0  # What those accesses move, as memory comes in whole sectors.
    round_trips: float = 0  # Waits for global memory that follow one another.
    shared_accesses: float = 0
    shared_traffic: float = 0
    barriers: float = 0
    shared_bytes: float = 0  # For the block.
    registers: float = 0
    unrolled: float = 0
    virtual_threads: float = 1
    double_buffered: float = 0
    turned: float = 0
    footprint: float = 0  # The bytes of the tensors that the launch touches.


def estimate(task: Task, schedule: Schedule) -> Estimate:
    device = task.target.gpu
    plan = GpuLowering(task.target).plan(schedule, task.dag.outputs, task.constant_tensors)
    timed = []
    for root in plan.roots:
        if root not in plan.once:
            steps, nests = _launches(root)
            for nest in nests:
                launch = _survey(nest, device)
                parts = _cycles(launch, device)
                timed.append((steps * (_LAUNCH_CYCLES + math.hypot(*parts[1:])), launch, parts))
    total = sum(cycles for cycles, _, _ in timed) or 1.0
    longest, launch, parts = max(timed, key=lambda entry: entry[0], default=(0, _Launch(), _cycles(_Launch(), device)))
    features = (total, len(timed), longest, *parts, *astuple(launch))
    return Estimate(total / _HERTZ, tuple(math.log2(1 + value) for value in features))


def _launches(root: Nest) -> tuple[int, list[Nest]]:
    """How many times they run, and the nests that are each a launch."""
    if isinstance(root.stage.op, ScanOp):
        return typical_extent(root.loops[0].extent), root.loops[0].attached
    return 1, root.prologue or [root]


def _cycles(launch: _Launch, device: GpuLimits) -> tuple[float, ...]:
    """The resident blocks on a multiprocessor; then the time if issue, shared memory, L2, DRAM or latency set it."""
    room = min(_MAX_REGISTERS, device.registers / launch.threads)
    spilled = max(launch.registers + _BASE_REGISTERS - room, 0) / room
    warps, blocks = math.ceil(launch.threads / device.warp_size), math.ceil(launch.blocks / device.multiprocessors)
    resident = min(
        device.resident_threads // (warps * device.warp_size),
        device.registers // (launch.threads * min(launch.registers + _BASE_REGISTERS, room)),
        device.shared_bytes // max(launch.shared_bytes, 1),
        blocks,
        32,
    )
    resident = max(resident, 1)
    accesses = launch.global_accesses + launch.shared_accesses
    instructions = launch.arithmetic + launch.guards + 3 * launch.loop_steps + accesses + 2 * launch.global_accesses
    instructions *= 1 + 4 * spilled
    issue = instructions * blocks * warps / min(_ISSUED_WARPS, resident * warps / 1.5)
    shared = (launch.shared_traffic / 8 + launch.sector_bytes / 4) * blocks * warps
    l2 = launch.sector_bytes * launch.threads * blocks / _L2_BYTES / (1 if launch.shared_bytes else 2)
    dram = launch.footprint / (_DRAM_BYTES * min(device.multiprocessors, 3 * launch.blocks))
    latency = (launch.round_trips * _MEMORY_LATENCY + launch.barriers * _BARRIER_CYCLES) * math.ceil(blocks / resident)
    return resident, issue, shared, l2, dram, latency


def _survey(root: Nest, device: GpuLimits) -> _Launch:
    nests, launch = list(root.descendants()), _Launch()
    sizes: dict[str, int] = {}
    for loop in (loop for nest in nests for loop in nest.loops if "Idx" in loop.kind):
        sizes[loop.kind] = max(sizes.get(loop.kind, 1), typical_extent(loop.extent))
    launch.blocks = math.prod(size for tag, size in sizes.items() if tag.startswith("block"))
    launch.threads = math.prod(size for tag, size in sizes.items() if tag.startswith("thread"))
    homes = {tensor: nest for nest in nests[1:] for tensor in nest.tensors}
    outside: set[Tensor] = set(root.tensors)
    for nest in nests:
        _count(launch, nest, (*nest.outer[len(root.outer) :], *nest.loops), homes)
        outside.update(load.value for load in nest.loads if load.value not in homes)
    launch.footprint = sum(math.prod(typical_shape(tensor.shape)) * tensor.dtype.bytes for tensor in outside)
    if launch.threads > device.max_threads or launch.shared_bytes > device.shared_bytes:
        raise ScheduleError(
            f"the launch that computes {root.stage.name!r} needs {launch.threads} threads and {launch.shared_bytes} "
            f"bytes of shared memory in a block; the device allows {device.max_threads} and {device.shared_bytes}"
        )
    return launch


def _count(launch: _Launch, nest: Nest, path: Sequence[Loop], homes: dict[Tensor, Nest]) -> None:
    stage, is_shared = nest.stage, nest.stage.scope == "shared"
    whole = nest.tile.loops if nest.tile else []
    loops = [loop for loop in path if "Idx" not in loop.kind and not loop.is_unit and loop not in whole]
    loops = [loop for loop in loops if not (is_shared and loop.kind == "vthread")]
    rolled = max((depth for depth, loop in enumerate(loops, 1) if loop.kind in ("serial", "parallel")), default=0)
    straight = [loop for depth, loop in enumerate(loops) if depth >= rolled or loop.kind == "vthread"]
    runs, unrolled = _steps(loops), _steps(straight)
    launch.loop_steps += runs / unrolled
    if nest.tile:
        _count_tile(launch, nest, nest.tile, straight, runs)
        return
    launch.arithmetic += runs * arithmetic_cost(step_values(nest))
    guards = (*nest.guards, *nest.reduce_guards)
    launch.guards += sum(runs / _steps([loop for loop in straight if loop.var not in each.vars]) for each in guards)
    launch.unrolled = max(launch.unrolled, unrolled)
    virtual = _steps([loop for loop in path if loop.kind == "vthread"])
    launch.virtual_threads = max(launch.virtual_threads, virtual)

    own_threads = _steps([loop for loop in nest.loops if loop.kind.startswith("threadIdx")])
    elements = math.prod(typical_extent(span.size) for span in nest.region) * len(nest.tensors)
    visits = runs / _steps([loop for loop in loops if loop in nest.loops])
    if nest.tensors[0] in homes and is_shared:
        launch.shared_bytes += elements * nest.tensors[0].dtype.bytes * max(1 + stage.double_buffered, stage.depth)
        launch.barriers += visits * (0.5 if stage.double_buffered or stage.depth > 1 else 1)
        launch.double_buffered += max(stage.double_buffered, stage.depth - 1)
        launch.turned += stage.layout is not None
        launch.registers += elements / own_threads * stage.double_buffered
    elif nest.tensors[0] in homes:
        launch.registers += math.ceil(elements / own_threads) * virtual * max(nest.tensors[0].dtype.bytes // 4, 1)
    if team := [loop for loop in nest.loops if loop.reduces and loop.kind.startswith("threadIdx")]:
        launch.arithmetic += visits * 3 * math.log2(_steps(team))
        launch.barriers += visits * (1 + math.log2(_steps(team)))

    stores = [tensor.load(nest.subscripts) for tensor in nest.tensors]
    for position, access in enumerate((*nest.loads, *stores)):
        home = homes.get(access.value)
        if home and home.stage.scope != "shared":
            continue
        writes = position >= len(nest.loads)
        still = [loop for loop in loops if loop.var not in access.vars]
        count = runs / _steps([loop for loop in still if loop in straight or (writes and loop.reduces)])
        lanes, nbytes = _lanes(access, straight, home), access.dtype.bytes
        if home:
            launch.shared_accesses += count / lanes
            launch.shared_traffic += count * max(nbytes, 8 / lanes)
            continue
        launch.global_accesses += count / lanes
        launch.sector_bytes += count / lanes * _bytes_moved(access, path, lanes * nbytes)
        if not writes:
            hidden = 0.15 / (stage.depth - 1) if stage.depth > 1 else 0.15 if stage.double_buffered else 1
            launch.round_trips += hidden * max(runs / unrolled, count / lanes / 8) / len(nest.loads)


def _count_tile(launch: _Launch, nest: Nest, tile: Tile, straight: Sequence[Loop], runs: float) -> None:
    """A warp's instruction, whose cost is in the multiply-adds that the warp could have issued meanwhile."""
    instruction, spatial = tile.instruction, [loop for loop in straight if loop in nest.loops and not loop.reduces]
    launch.arithmetic += runs * instruction.cost
    launch.registers += _steps(spatial) * instruction.results / WARP
    for load, operand in zip(instruction.operands, tile.operands, strict=True):
        loads = runs / _steps([loop for loop in spatial if loop.var not in operand.vars])
        nbytes = (
            load.value.size * load.dtype.bytes / WARP / (instruction.warps if load is instruction.operands[-1] else 1)
        )
        launch.shared_accesses += loads * nbytes / 16
        launch.shared_traffic += loads * nbytes


def _steps(loops: Sequence[Loop]) -> int:
    return max(math.prod(typical_extent(loop.extent) for loop in loops), 1)


def _lanes(access: Expr, straight: Sequence[Loop], home: Nest | None) -> int:
    """How many elements one instruction moves. The compiler merges unrolled reads of shared memory by itself."""
    order, shape = list(range(len(access.args))), typical_shape(access.value.shape)
    if home and home.stage.layout:
        order = [home.stage.roots.index(axis) for axis in home.stage.layout.dimensions if axis in set(home.stage.roots)]
    last = next((access.args[place] for place in reversed(order) if shape[place] > 1), ZERO)
    factors = index.terms_of(last)[0]
    for loop in reversed(straight):
        wraps = any(term.op is Op.FLOORMOD and loop.var in term.vars for term in factors)
        follows = wraps or factors.get(loop.var) == 1
        if follows and (home or loop.kind == "vectorize"):
            return math.gcd(typical_extent(loop.extent), max(16 // access.dtype.bytes, 1))
    return 1


def _bytes_moved(access: Expr, path: Sequence[Loop], width: int) -> float:
    """For one thread's access of `width` bytes, judged by how far off its neighbour's is."""
    thread = next((loop.var for loop in reversed(path) if loop.kind == "threadIdx.x" and loop.extent.hi > 1), None)
    if thread is None or any(subscript.reads_data for subscript in access.args):
        return _SECTOR_BYTES
    offset = index.row_major(zip(access.args, access.value.shape, strict=True))
    origin = dict.fromkeys(offset.vars, ZERO) | at_typical_sizes([offset])
    step = index.sub(Substitution(origin | {thread: ONE})(offset), Substitution(origin)(offset))
    return float(min(abs(step.hi) * access.dtype.bytes, _SECTOR_BYTES)) or width / 8
