"""Attention in one launch, on tensor cores. Each warp takes 16 rows through all the blocks of keys.

The scores stay in the registers where the first product left them, and the second takes them from there.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from tilewright.devices.gpu.passes.walk import THREAD_TAGS
from tilewright.devices.gpu.rules.tensor_cores import Fit, WarpSum, fits, may_be_default, pack
from tilewright.devices.gpu.rules.warp_tiles import Launch, SharedTile, give_to_warps, overlap, spread_as_totals
from tilewright.errors import ScheduleError
from tilewright.instructions import named
from tilewright.ir import Axis, ComputeOp, reads, typical
from tilewright.ir import dtype as dt
from tilewright.lower.plan import constant_stages, scans_around
from tilewright.machine.description import EXACT
from tilewright.schedule import Schedule, Stage
from tilewright.schedule.factors import find_product
from tilewright.schedule.softmax import WeightedSum, find_weighted_sum
from tilewright.space import Choices, ceil_div
from tilewright.task import Task

_ROWS = 16
_COLUMNS = 2  # Those that lie side by side in a thread.
_KEYS = (32, 64, 128)
_WIDTHS = range(8, 129)  # Of a head. More would not fit the registers.


@dataclass(frozen=True)
class Attention:
    launch: Launch
    result: Stage
    found: WeightedSum
    stages: Sequence[Stage]  # As `Schedule.online_softmax` lists them.
    sums: tuple[WarpSum, WarpSum]
    keys: int
    warps: int

    @property
    def kept(self) -> list[Stage]:
        """The stages whose place it decides."""
        return [self.result, *self.stages[-7:-3], *self.stages[-2:], *(x for each in self.sums for x in each.operands)]


def rewrite_attention(
    task: Task, schedule: Schedule, choices: Choices, taken: Collection[Stage]
) -> Iterator[Attention]:
    """The second product rounds the softmax's weights, so it needs a precision that allows that."""
    if task.target.precision == EXACT or not task.target.has(["sm_80"]) or taken:
        return
    skipped = {*constant_stages(schedule, (), task.constant_tensors), *scans_around(schedule)}
    for stage in [each for each in schedule.stages if each not in skipped]:
        if stage.inlined or (found := find_weighted_sum(stage)) is None or not _suits(found):
            continue
        launch, rows = Launch(task, schedule, choices, stage.number), typical(found.row.extent)
        if not launch.pick("online", (0, 1), may_be_default(named("mma.tf32"), task.target)):
            continue
        keys = launch.pick("keys", _KEYS, 64)
        warps = launch.pick("warps", [n for n in (1, 2, 4, 8) if n == 1 or n * _ROWS < 2 * rows], 4)
        stages = [schedule[each] for each in schedule.online_softmax(stage.tensor, _ROWS, keys, _COLUMNS)]
        for each in (*stages[:-8], *(schedule[total.stage] for total in found.totals)):
            if not each.inlined and each.origin_op not in schedule.outputs:
                each.compute_inline()
        first, second = _packed(launch, stages[-8], keys, warps), _packed(launch, stages[-3], None, warps)
        yield Attention(launch, stage, found, stages, (first, second), keys, warps)


def _suits(found: WeightedSum) -> bool:
    is_narrow = all(axis.extent.is_const and axis.extent.value in _WIDTHS for axis in (found.depth, found.column))
    is_long = min(typical(found.row.extent), typical(found.key.extent)) >= _ROWS // 2
    return is_narrow and is_long and found.product.dtype == dt.FLOAT32 and found.column.var in found.value.vars


def _packed(launch: Launch, stage: Stage, keys: int | None, warps: int) -> WarpSum:
    """Its last two dimensions are the columns and the rows. The columns come in blocks of `keys`, or all at once."""
    assert isinstance(op := stage.op, ComputeOp)
    product, columns = find_product(stage, takes_where=True), keys or int(op.axis[-2].extent)
    options = fits(product, op.axis[-1].var, -1, launch.task.target) if product else {}

    def cost(fit: Fit) -> float:
        instruction = fit.running
        rows, width = instruction.formula.output().shape
        if rows != _ROWS or warps % instruction.warps or (keys and keys % width):
            return math.inf
        return float(
            instruction.cost * ceil_div(columns, width) * ceil_div(int(op.reduce_axis[0].extent), instruction.depth)
        )

    if not (names := sorted((x for x in options if cost(options[x]) < math.inf), key=lambda x: cost(options[x]))):
        raise ScheduleError(f"no instruction computes {stage.name!r}")
    fit = options[launch.choices.pick(f"{stage.number}.instruction", names)]
    made = pack(launch.schedule, stage, (len(op.axis) - 1, len(op.axis) - 2), 0, fit)
    stage.compute_inline()
    return made


def schedule_attention(attention: Attention, taken: Collection[Stage]) -> Stage:
    """Returns the stage at the root."""
    launch, (first, second), warps = attention.launch, attention.sums, attention.warps
    scores, largest, weights, total = attention.stages[-7:-3]
    # The fold stays in registers. Only its copy may be shared, where the threads of a row read one's total.
    fold = launch.schedule[launch.schedule.cache_write(attention.stages[-2].tensor, "local")]
    host, warp = _host(attention, taken)
    fold.compute_at(host, warp)
    groups, rows, block = fold.roots[-3:]
    fold.reorder(*fold.roots[:-3], block, rows, groups)
    spread_as_totals(fold, rows, groups, run=1)
    for stage in (first.stage, scores, largest, weights, total, second.stage):
        stage.compute_at(fold, block)
        stage.set_scope("local")
    for stage in (scores, weights):
        spread_as_totals(stage, stage.roots[-1], stage.roots[-2])
    for stage in (largest, total):
        spread_as_totals(stage, stage.roots[-2], stage.roots[-1])

    width = int(second.instruction.formula.output().shape[1])
    columns = ceil_div(int(second.stage.roots[second.sides[1]].extent), width) * width
    queries, keys = SharedTile(launch, first, 0, _ROWS), SharedTile(launch, first, 1, attention.keys)
    values = SharedTile(launch, second, 1, columns)
    second.operands[0].compute_inline()
    depth, terms = (math.prod(int(axis.extent) for axis in each.stage.roots[-3:]) for each in (first, second))
    for each in (first, second):
        give_to_warps(each.stage, each, int(each.stage.roots[-3].extent))
    room = launch.task.target.gpu.shared_bytes // 2 - warps * queries.fetch(host, warp, depth, warps, first.stage)
    nbytes = keys.fetch(fold, block, depth, warps, first.stage) + values.fetch(fold, block, terms, warps, second.stage)
    overlap(launch, [keys, values], nbytes, room)
    return host


def _host(attention: Attention, taken: Collection[Stage]) -> tuple[Stage, Axis]:
    """The last stage that takes the results row by row, and its loop over warps."""
    launch, result, found = attention.launch, attention.result, attention.found
    fold, sums = attention.stages[-2:]
    sums.compute_inline()
    host, groups = launch.epilogue(result, taken) or (result, [[axis] for axis in result.roots])
    loads = [load for load in reads(launch.formula(host, [result])) if load.value.op is fold.origin_op]
    is_one_row = len({(*map(id, load.args[:-2]), id(load.args[-1])) for load in loads}) == 1
    if is_one_row and launch.readers(fold) <= {result, host}:
        own = dict(zip(result.roots, groups, strict=True))
        if host is not result:
            result.compute_inline()
        rows, columns = own[found.row], own[found.column]
        outer = [axis for axis in host.roots if axis not in {*rows, *columns}]
        host.reorder(*outer, *rows, *columns)
        (tile, row), column, run = host.split(host.fuse(*rows), _ROWS), host.fuse(*columns), _COLUMNS
    else:  # The totals are wanted elsewhere.
        host, (*outer, tile, column, row), run = fold, fold.roots, 1
    block, warp = host.split(tile, attention.warps)
    host.bind(host.fuse(*outer, block), "blockIdx.x")
    host.bind(warp, THREAD_TAGS[2])
    spread_as_totals(host, row, column, run)
    if host is not fold:
        fold.set_scope("local")
        fold.compute_at(host, warp)
        spread_as_totals(fold, fold.roots[-1], fold.roots[-2], run=1)
    return host, warp
