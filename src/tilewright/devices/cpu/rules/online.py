"""Attention and its like, as an online softmax: each thread takes a tile of rows through all the blocks of keys."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tilewright.devices.cpu.code.transposing import SIDE
from tilewright.devices.cpu.core import CACHE_LINE, CORE
from tilewright.devices.cpu.rules.blocks import PARALLEL_WORK
from tilewright.ir import Axis, ComputeOp, typical
from tilewright.lower.nests import lane_bytes
from tilewright.lower.plan import constant_stages
from tilewright.machine import Target
from tilewright.schedule import Schedule, Stage
from tilewright.schedule.online import Blocks
from tilewright.schedule.softmax import WeightedSum, find_weighted_sum
from tilewright.space import Choices, Profile, ceil_div
from tilewright.space.profile import matching_loops
from tilewright.task import Task

_MOST_VECTORS = 4
_MOST_BROADCASTS = 8
_KEYS = (32, 48, 64, 96, 128, 192, 256)
_MANY_KEYS = 2048
_CHEAP = 4  # Operations on a key or a value, which each tile can afford to repeat.
_TILES_FOR_EACH_THREAD = 8


@dataclass(frozen=True, eq=False)
class OnlinePass:
    result: Stage
    found: WeightedSum
    blocks: Blocks
    broadcasts: int  # Keys in a register tile.
    stages: Sequence[Stage]  # As `Schedule.online_softmax` lists them.


def start_online_passes(task: Task, schedule: Schedule, choices: Choices, taken: Collection[Stage]) -> list[OnlinePass]:
    """Rewrites each sum that a softmax weighs, unless it has too few rows to fill vectors."""
    passes, fixed = [], constant_stages(schedule, (), task.constant_tensors)
    for stage in list(schedule.stages) if not taken else ():
        if stage in fixed or stage.inlined or (found := find_weighted_sum(stage)) is None:
            continue
        lanes = max(task.target.vector_bytes // found.product.dtype.bytes, 1)
        needs_two = found.row.extent.is_const and task.target.vector_bytes >= CACHE_LINE  # One is bound by its loads.
        fills_vectors = typical(found.row.extent) >= (2 * lanes if needs_two else lanes / 2)
        if choices.pick(f"{stage.number}.online", (False, True), fills_vectors):
            blocks, broadcasts = _sizes(found, lanes, task.target, choices, stage.number)
            made = schedule.online_softmax(stage.tensor, *blocks)
            for total in (schedule[each.stage] for each in found.totals):
                if not total.inlined and total.origin_op not in schedule.outputs:
                    total.compute_inline()
            passes.append(OnlinePass(stage, found, blocks, broadcasts, [schedule[tensor] for tensor in made]))
    return passes


def _sizes(found: WeightedSum, lanes: int, target: Target, choices: Choices, number: int) -> tuple[Blocks, int]:
    """A tile of rows is one register tile wide."""
    rows, keys, width = typical(found.row.extent), typical(found.key.extent), int(found.column.extent)

    def broadcasts(vectors: int) -> int:
        return min((target.vector_registers - 1) // vectors - 1, _MOST_BROADCASTS)

    def cycles(vectors: int) -> float:
        """For one key in all the tiles, of which an open size leaves half of the last one empty on average."""
        tiles = ceil_div(rows, vectors * lanes) if found.row.extent.is_const else rows / (vectors * lanes) + 0.5
        columns = _even_part(width, broadcasts(vectors))
        # Sums that only just cover the latency never make up for a late load.
        step = CORE.step_cycles(target.vector_bytes, columns * vectors, columns + vectors, CORE.latency + 0.5, 0)
        return tiles * ceil_div(width, columns) * step

    options = range(1, _MOST_VECTORS + 1)
    vectors = choices.pick(f"{number}.row_vectors", options, min(options, key=cycles))
    # Long blocks are joined less often, and short ones fit more closely around what a mask leaves.
    is_masked = found.key.var in found.bias.vars
    block = choices.pick(f"{number}.keys", _KEYS, 64 if is_masked and keys < _MANY_KEYS else 128)
    block = _even_part(max(keys, 1), block) if found.key.extent.is_const else block
    most = broadcasts(vectors)
    return Blocks(vectors * lanes, ceil_div(block, most) * most, _even_part(width, most)), most


def _even_part(length: int, most: int) -> int:
    return ceil_div(length, ceil_div(length, most))


class OnlineLoops:
    """Gives the stages of one pass their loops. Vectors run along the rows in all of them."""

    def __init__(self, online: OnlinePass, profiles: Sequence[Profile], target: Target, choices: Choices) -> None:
        self._online, self._target, self._choices = online, target, choices
        self._schedule: Schedule = online.result.schedule  # type: ignore[assignment]
        self._profiles = {self._schedule.numbered(profile.number): profile for profile in profiles}
        self._queries, self._keys, self._values, *self._masks = online.stages[:-8]
        self._products, self._scores, *self._by_block, self._mixed, self._fold, self._sums = online.stages[-8:]
        self.added: list[Stage] = []
        self._lanes = max(target.vector_bytes // online.result.tensor.dtype.bytes, 1)

    def apply(self) -> Stage:
        """Returns the stage inside which all of them run."""
        fold, sums = self._fold, self._sums
        host, loops = self._host()
        shared, own = self._share_tiles(host, loops)
        for stage in (self._queries, fold, sums):
            if stage is not host and (host is not fold or stage is not sums):
                stage.compute_at(host, own)
        groups, _, block = fold.roots[-3:]
        fold.reorder(block, groups)
        sums.unroll(sums.split(sums.roots[-2], self._online.blocks.columns)[1])
        for mask in self._masks:
            mask.compute_at(*((fold, block) if self._has_keys(mask) and shared is own else (host, shared)))
        for stage in (self._scores, *self._by_block):
            stage.compute_at(fold, block)
        for stage in (self._keys, self._values):
            self._read_or_copy(stage, block)
        self._tile_products()
        self._mixed.compute_at(fold, groups)
        self._as_register_tile(self._mixed)
        self._compute_before_transposing(self._queries, host, own)
        for stage in (self._queries, *filter(self._has_keys, self._masks)):
            self._transpose(stage, *stage.roots[-2:])
        for stage in (*(mask for mask in self._masks if not self._has_keys(mask)), *self._by_block, fold, sums):
            self._vectorize(stage)
        if (rows := self._online.found.row.extent).is_const and rows.value < self._online.blocks.rows:
            tiles = (self._products, self._scores, *self._by_block, self._mixed)
            for stage in (self._queries, *tiles, fold, sums):  # They hold just those rows.
                stage.storage_align(stage.roots[len(stage.tensor.shape) - 2], self._lanes, 0)
        return host

    def _host(self) -> tuple[Stage, list[Axis]]:
        """The last stage that takes the results row by row, and its loops down to the one over tiles."""
        host, found = self._online.result, self._online.found
        profile, others = self._profiles[host], {reader for reader, _ in self._profiles[self._fold].readers}
        others -= {self._profiles[self._sums]}
        loops = {axis: axis for axis in host.roots}
        if profile.movable and len(profile.readers) == 1:
            [(reader, read)] = profile.readers
            epilogue = self._schedule.numbered(reader.number)
            matches = matching_loops(reader, read, profile)
            if matches and others <= {reader} and not (epilogue.attached or epilogue.attachment):
                host.compute_inline()
                loops = {axis: epilogue.roots[n] for axis, n in zip(host.roots, matches, strict=True) if n is not None}
                host, others = epilogue, set()
        if others or not self._profiles[self._fold].movable:  # The totals are wanted elsewhere.
            return self._fold, list(self._fold.roots[:-3])
        named = {loops[axis] for axis in (*found.batch, found.row, found.column)}
        outer = [*(loop for loop in host.roots if loop not in named), *map(loops.__getitem__, found.batch)]
        tile, row = host.split(loops[found.row], self._online.blocks.rows)
        host.reorder(*outer, tile, row, loops[found.column])
        self._transpose(host, row, loops[found.column])
        return host, [*outer, tile]

    def _share_tiles(self, host: Stage, loops: Sequence[Axis]) -> tuple[Axis, Axis]:
        """The threads' loop, and the one over single tiles. Between them are heads that share a stored mask."""
        found, threads = self._online.found, self._target.threads
        *outer, tile = loops
        stored = [mask for mask in self._masks if self._has_keys(mask)]
        inner = None
        if stored and found.batch and not any(found.batch[-1] in self._batch_of(mask) for mask in stored):
            heads = outer.pop()
            tiles = math.prod(typical(loop.extent) for loop in (*outer, tile))
            parts, inner = host.split(heads, nparts=1 if tiles >= _TILES_FOR_EACH_THREAD * threads else threads)
            outer.append(parts)
            host.reorder(tile, inner)
        fused = host.fuse(*outer, tile)
        work = self._profiles[self._mixed].work(self._profiles[self._mixed].extents)
        if threads > 1 and self._pick("parallel", 2 * work >= PARALLEL_WORK):
            host.parallel(fused)
        return fused, fused if inner is None else inner

    def _batch_of(self, copy: Stage) -> set[Axis]:
        """The axes of the batch along which a copy differs."""
        assert isinstance(scores := self._scores.op, ComputeOp)
        [load] = [load for load in scores.loads if load.value is copy.tensor]
        pairs = zip(self._online.found.batch, scores.axis, strict=False)
        return {ours for ours, its in pairs if its.var in load.vars}

    def _has_keys(self, mask: Stage) -> bool:
        return len(mask.roots) > len(self._batch_of(mask)) + 2

    def _transpose(self, stage: Stage, across: Axis, along: Axis) -> None:
        """Each lane reads a run of its own, whose elements a few steps of `across` take together."""
        steps, run = stage.split(across, SIDE)
        vectors, lanes = stage.split(along, self._lanes)
        stage.reorder(vectors, steps, run, lanes) if stage.attachment else stage.reorder(steps, vectors, run, lanes)
        stage.unroll(run)
        stage.vectorize(lanes)

    def _compute_before_transposing(self, copy: Stage, host: Stage, loop: Axis) -> None:
        """A formula with several reads, such as a rotary embedding, would gather each of them across the lanes."""
        profile = self._profiles[copy]
        if len(profile.inputs) == 1 and len(profile.operands) > 1:
            source = profile.inputs[0].direct.tensor_in(self._schedule)
            plain = self._schedule[self._schedule.cache_read(source, "global", [copy])]
            plain.vectorize(plain.roots[-1])
            plain.compute_at(host, loop)
            self.added.append(plain)

    def _read_or_copy(self, copy: Stage, block: Axis) -> None:
        """Keys and values that need no arithmetic are read where they lie."""
        profile = self._profiles[copy]
        if not profile.operations and len(profile.operands) == 1:
            copy.compute_inline()
            return
        copy.vectorize(copy.roots[-1])
        if self._choices.pick(f"{copy.number}.in_block", (False, True), profile.operations <= _CHEAP):
            copy.compute_at(self._fold, block)
        elif self._target.threads > 1 and profile.work(profile.extents) >= PARALLEL_WORK:
            copy.parallel(copy.fuse(*copy.roots[:-1]))

    def _tile_products(self) -> None:
        scores = self._scores
        tiles, keys = scores.split(scores.roots[-2], self._online.broadcasts)
        scores.unroll(keys)
        self._vectorize(scores)
        self._products.compute_at(scores, tiles)
        self._as_register_tile(self._products)

    def _as_register_tile(self, stage: Stage) -> None:
        *_, broadcast, lane, steps = stage.roots
        stage.reorder(steps, broadcast, lane)
        stage.unroll(broadcast)
        stage.vectorize(lane)

    def _vectorize(self, stage: Stage) -> None:
        """A mask of wider elements would halve the lanes."""
        assert isinstance(op := stage.op, ComputeOp)
        lane = op.axis[-1]
        stage.reorder(*(loop for loop in stage.leaf_iter_vars if loop is not lane), lane)
        stage.vectorize(lane)
        if stage is self._scores and lane_bytes(op) > stage.tensor.dtype.bytes:
            stage.interleave(2)

    def _pick(self, name: str, default: bool) -> bool:
        return self._choices.pick(f"{self._online.result.number}.{name}", (False, True), default)
