"""The loops of a sum on tensor cores: tiles of its operands in shared memory, and its reader in the same registers."""

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tilewright.devices.gpu.assembly import CHUNK_BYTES, LINE_BYTES, PATTERN_BYTES
from tilewright.devices.gpu.copies import as_read
from tilewright.devices.gpu.passes.double_buffer import MAX_STAGED
from tilewright.devices.gpu.passes.walk import THREAD_TAGS
from tilewright.devices.gpu.rules.site import powers_of_two, split, unroll
from tilewright.devices.gpu.rules.tensor_cores import COPIES, WARPS, Shape, WarpSum, suits
from tilewright.errors import ScheduleError
from tilewright.instructions.fragments import LANES, WARP
from tilewright.ir import Axis, ComputeOp, Expr, index, reads, typical
from tilewright.lower.nests import lane_bytes
from tilewright.lower.plan import constant_stages, scans_around
from tilewright.schedule import Formulas, Schedule, Stage
from tilewright.space import Choices, arithmetic_cost, ceil_div
from tilewright.task import Task

_CHEAP = 4  # Operations on an operand's element, which each block that needs it can afford to repeat.
_DEPTHS = (2, 3, 4, 5, 6)
_MOST_FUSED = 5  # Axes of a reader that stand for one dimension.
_BAND = 8  # Blocks that run together cover so many rows of tiles, and so find their operands in the L2 cache.


@dataclass(frozen=True)
class Launch:
    """One in the making."""

    task: Task
    schedule: Schedule
    choices: Choices
    number: int  # Of the stage after which its decisions are named.

    def pick(self, name: str, options: Sequence[int], default: int) -> int:
        return self.choices.pick(f"{self.number}.{name}", options, default) if len(options) > 1 else options[0]

    def formula(self, stage: Stage, also_inlined: Collection[Stage] = ()) -> list[Expr]:
        assert isinstance(stage.op, ComputeOp)
        formulas = Formulas(self.schedule, also_inlined)
        return [formulas.expand(formulas.own(stage, value)) for value in stage.op.body]

    def readers(self, source: Stage) -> set[Stage]:
        """Those that are not inlined themselves."""
        behind = {source}
        for stage in self.schedule.stages:
            behind.update(
                [stage] * (stage.inlined and not behind.isdisjoint(map(self.schedule.__getitem__, stage.inputs)))
            )
        live = (stage for stage in self.schedule.stages if not stage.inlined)
        return {stage for stage in live if not behind.isdisjoint(map(self.schedule.__getitem__, stage.inputs))}

    def epilogue(self, source: Stage, taken: Collection[Stage]) -> tuple[Stage, list[list[Axis]]] | None:
        """Its only reader, if that takes each element once; and for each dimension, the axes that count through it."""
        readers = self.readers(source)
        if len(readers) != 1 or source.origin_op in self.schedule.outputs or not readers.isdisjoint(taken):
            return None
        [reader] = readers
        if not isinstance(op := reader.op, ComputeOp) or op.reducer or reader in scans_around(self.schedule):
            return None
        loads = [load for load in reads(self.formula(reader)) if load.value is source.tensor]
        if len(loads) != 1:
            return None
        groups = [
            _counting(op.axis, place, size) for place, size in zip(loads[0].args, source.tensor.shape, strict=True)
        ]
        used = [axis for group in groups for axis in group or ()]
        is_once = len(used) == len(set(used)) and all(axis in set(used) or axis.extent.hi == 1 for axis in op.axis)
        return (reader, [each or [] for each in groups]) if is_once and all(x is not None for x in groups) else None


def _counting(axes: Sequence[Axis], place: Expr, size: index.Index) -> list[Axis] | None:
    own = [axis for axis in axes if axis.var in place.vars]
    if len(own) > _MOST_FUSED or index.product(axis.extent for axis in own) is not index.as_index(size):
        return None
    orders = itertools.permutations(own)
    return next((list(each) for each in orders if index.row_major((x.var, x.extent) for x in each) is place), None)


def schedule_product(launch: Launch, found: WarpSum, usual: Shape, taken: Collection[Stage]) -> Stage:
    """Returns the stage at the root."""
    schedule, work, instruction = launch.schedule, found.stage, found.instruction
    shape = _pick_shape(launch, found, usual)
    sizes = [shape.size(instruction, side) for side in (0, 1)]
    tiles = [SharedTile(launch, found, side, sizes[side]) for side in (0, 1)]
    if (epilogue := launch.epilogue(work, taken)) is None:
        epilogue, work = (work, [[axis] for axis in work.roots[: work.tensor.ndim]]), _written_locally(schedule, work)
    host, groups = epilogue
    work.set_scope("local")
    work.compute_at(host, _tile_host(launch, host, [groups[n] for n in found.sides], shape, sizes))
    outer, inner = sorted(found.sides)
    work.storage_align(work.roots[outer], sizes[found.sides.index(inner)] // shape.warps[found.sides.index(inner)], 0)

    line, length = LINE_BYTES // instruction.operands[0].dtype.bytes, typical(work.roots[-3].extent)
    wanted = line // 2 if instruction.warps == 1 and not launch.task.target.has(["sm_90a"]) else line
    is_plain = all(tile.is_plain for tile in tiles)
    wanted = wanted if is_plain else min(wanted, MAX_STAGED * WARP * math.prod(shape.warps) // max(sizes))
    options = powers_of_two(min(2 * line // instruction.depth, 2 * length - 1) or 1)
    steps = launch.pick("steps", options, max(wanted // instruction.depth, 1))
    step = give_to_warps(work, found, steps)
    nbytes = sum(tile.fetch(work, step, steps * instruction.depth, math.prod(shape.warps)) for tile in tiles)
    overlap(launch, tiles, nbytes, launch.task.target.gpu.shared_bytes // (2 if math.prod(shape.warps) <= 4 else 1))
    return host


def _written_locally(schedule: Schedule, stage: Stage) -> Stage:
    return schedule[schedule.cache_write(stage.tensor, "local")]


def _pick_shape(launch: Launch, found: WarpSum, usual: Shape) -> Shape:
    down, across = (launch.pick(f"warps{side}", WARPS, usual.warps[side]) for side in (0, 1))
    rows, columns = (launch.pick(f"copies{side}", COPIES, usual.copies[side]) for side in (0, 1))
    shape, sizes = Shape((down, across), (rows, columns)), [typical(found.stage.roots[n].extent) for n in found.sides]
    if not suits(shape, found.instruction, sizes):
        raise ScheduleError(f"{shape} does not suit {found.instruction.name!r} on {sizes[0]} by {sizes[1]} results")
    return shape


def _tile_host(
    launch: Launch, host: Stage, groups: Sequence[Sequence[Axis]], shape: Shape, sizes: Sequence[int]
) -> Axis:
    """Returns the loop over warps."""
    others = [axis for axis in host.leaf_iter_vars if axis not in {*groups[0], *groups[1]}]
    host.reorder(*others, *groups[0], *groups[1])
    blocks, warps, inside = list[Axis](), list[Axis](), list[Axis]()
    for group, size, count in zip(groups, sizes, shape.warps, strict=True):
        outer, inner = host.split(host.fuse(*group), size // count)
        outer, *warp = host.split(outer, count) if count > 1 or not (warps or shape.warps[1] > 1) else (outer,)
        blocks, warps, inside = [*blocks, outer], warps + warp, [*inside, inner]
    if blocks[0].extent.is_const and (band := math.gcd(blocks[0].extent.value, _BAND)) > 1:
        blocks[0], in_band = host.split(blocks[0], launch.pick("band", powers_of_two(band), band))
        blocks.append(in_band)
    host.reorder(*others, *blocks, *warps, *inside)
    host.bind(host.fuse(*others, *blocks), "blockIdx.x")
    host.bind(warp_loop := host.fuse(*warps), THREAD_TAGS[2])
    spread_as_totals(host, inside[0], inside[1])
    return warp_loop


def spread_as_totals(stage: Stage, rows: Axis, columns: Axis, run: int = 2) -> None:
    """Each thread takes the elements that tensor cores leave in its registers, `run` of them side by side."""
    (down, y), (across, x, neighbours) = stage.split(rows, LANES[1]), split(stage, columns, LANES[0], run)
    stage.reorder(y, x, *((across, neighbours, down) if columns.reduces else (down, across, neighbours)))
    stage.bind(x, THREAD_TAGS[0])
    stage.bind(y, THREAD_TAGS[1])
    unroll(stage, [down, across])
    (stage.unroll if stage.attachment else stage.vectorize)(neighbours)


def give_to_warps(work: Stage, found: WarpSum, steps: int) -> Axis:
    """Returns the loop whose each iteration runs the instruction `steps` times over a warp's results."""
    rank, instruction = work.tensor.ndim, found.instruction
    spatial, (*others, along, term, _) = work.leaf_iter_vars[:rank], work.leaf_iter_vars[rank:]
    work.tensorize(term, instruction)
    pairs = zip(found.sides, instruction.formula.output().shape, strict=True)
    copies, tile = zip(*(work.split(spatial[side], length) for side, length in pairs), strict=True)
    outer, inner = work.split(along, steps)
    batch = [loop for place, loop in enumerate(spatial) if place not in found.sides]
    work.reorder(*batch, *others, outer, inner, *copies, *tile)
    unroll(work, [inner, *copies, *tile])
    return work.fuse(*others, outer)


class SharedTile:
    """A block's part of one operand. Its rows run the way that the data does, in panels of at most one line."""

    def __init__(self, launch: Launch, found: WarpSum, side: int, length: int) -> None:
        self._launch, self._source = launch, (source := found.operands[side])
        assert isinstance(op := found.stage.op, ComputeOp)
        [read] = [load for load in op.loads if load.value is source.tensor]
        self._rows, self._terms = (
            next((n for n, place in enumerate(read.args) if axis.var in place.vars), None)
            for axis in (op.axis[found.sides[side]], op.reduce_axis[-2])
        )
        assert self._rows is not None
        self._length = length * abs(index.stride_along(read.args[self._rows], op.axis[found.sides[side]].var) or 1)
        [value] = launch.formula(source)
        self._is_stored = as_read(value) is None and bool(launch.pick(f"stored{side}", (0, 1), self._is_dear(value)))
        self.is_plain = self._is_stored or as_read(value) is not None
        widest = max(reads([value]), key=lambda load: len(load.vars), default=None)
        places = [axis.var for axis in source.roots] if self._is_stored or widest is None else widest.args
        self._latest = [
            max((n for n, x in enumerate(places) if axis.var in x.vars), default=-1) for axis in source.roots
        ]

    def _is_dear(self, value: Expr) -> bool:
        """Weights are converted once, unless that would take more memory than they do."""
        task, source = self._launch.task, self._source
        if source not in constant_stages(self._launch.schedule, (), task.constant_tensors):
            return arithmetic_cost([value]) > _CHEAP
        return any(load.dtype.bits >= value.dtype.bits and len(load.vars) > 1 for load in reads([value]))

    def fetch(self, host: Stage, loop: Axis, terms: int, warps: int, reader: Stage | None = None) -> int:
        """All the block's threads copy it at that loop, neighbours taking neighbouring vectors. Returns its bytes."""
        schedule, source = self._launch.schedule, self._source
        tile = schedule[schedule.cache_read(source.tensor, "shared", [reader or host])] if self._is_stored else source
        self.stage, element_bytes = tile, source.tensor.dtype.bytes
        tile.set_scope("shared")
        tile.compute_at(host, loop)
        lengths = {place: n for place, n in ((self._rows, self._length), (self._terms, terms)) if place is not None}
        slow, fast = sorted(lengths, key=self._latest.__getitem__)
        others = [axis for place, axis in enumerate(tile.roots) if place not in lengths]
        (slow_outer, rows), (fast_outer, row) = (tile.split(tile.roots[n], lengths[n]) for n in (slow, fast))
        panels, row = tile.split(row, math.gcd(lengths[fast], LINE_BYTES // element_bytes))
        tile.reorder(*others, slow_outer, fast_outer, panels, rows, row)
        tile.pack()

        assert isinstance(tile.op, ComputeOp)
        lanes = CHUNK_BYTES // element_bytes
        turns, *threads, vector = split(tile, tile.fuse(*tile.leaf_iter_vars), warps, LANES[1], LANES[0], lanes)
        for each, tag in zip(threads, reversed(THREAD_TAGS), strict=True):
            tile.bind(each, tag)
        tile.unroll(turns)
        tile.vectorize(vector)
        tile.interleave(min(lane_bytes(tile.op) // element_bytes, 4))
        return ceil_div(self._length * terms * element_bytes, PATTERN_BYTES) * PATTERN_BYTES


def overlap(launch: Launch, tiles: Sequence[SharedTile], nbytes: int, room: int) -> None:
    """Plain copies run several steps ahead. Others pass through registers, one step ahead."""
    if all(tile.is_plain for tile in tiles):
        depth = launch.pick("depth", _DEPTHS, max(min((room - PATTERN_BYTES) // nbytes, 4), 2))
        for tile in tiles:
            tile.stage.pipeline(depth)
    else:
        for tile in tiles:
            tile.stage.double_buffer()
