"""The steps that move, add or rewrite stages. Each checks everything before it changes anything."""

from dataclasses import replace

from tilewright.ir import ComputeOp, ScanOp, Tensor, UpdateOp
from tilewright.schedule import rewrites, steps
from tilewright.schedule.formulas import Formulas
from tilewright.schedule.loop_steps import require_reorderable
from tilewright.schedule.state import Lookahead, ScheduleState, StageState
from tilewright.schedule.winograd import winograd_stages
from tilewright.schedule.zeros import find_zeros

Stages = ScheduleState[StageState]


def compute_at(schedule: Stages, stage: StageState, step: steps.ComputeAt) -> None:
    target = schedule.numbered(step.target)
    _require_movable(schedule, stage, f"compute at {target.name!r}")
    if schedule.stages.index(target) <= schedule.stages.index(stage):
        raise stage.refuse(f"compute at {target.name!r}", "that is not one of its consumers")
    stage.move((target, target.loop_at(step.loop, "attach another stage")))


def compute_inline(schedule: Stages, stage: StageState, step: steps.ComputeInline) -> None:
    _require_movable(schedule, stage, "inline")
    if isinstance(stage.op, ComputeOp) and stage.op.reducer:
        raise stage.refuse("inline", "it is a reduction; use compute_at")
    if stage.attached:
        raise stage.refuse("inline", f"{stage.attached[0].name!r} is computed inside its loops")
    stage.move(None, inlined=True)


def compute_root(schedule: Stages, stage: StageState, step: steps.ComputeRoot) -> None:
    stage.move(None)


def prefetch(schedule: Stages, stage: StageState, step: steps.Prefetch) -> None:
    loop = stage.loop_at(step.loop, "prefetch")
    stage.prefetches.append(Lookahead(loop, schedule.numbered(step.source).tensor, step.distance))


def cache_read(schedule: Stages, stage: StageState, step: steps.CacheRead) -> Tensor:
    readers = [schedule.numbered(number) for number in dict.fromkeys(step.readers)]
    if not readers or not 0 <= step.output < stage.origin_op.num_outputs:
        raise stage.refuse("cache_read", "it needs one of the stage's outputs and at least one reader")
    tensor = stage.origin_op.output(step.output)
    for reader in readers:
        if tensor not in reader.inputs or not isinstance(reader.op, ComputeOp):
            raise stage.refuse("cache_read", f"{reader.name!r} is not a te.compute that reads it directly")
    copy = schedule.insert(schedule.stages.index(stage) + 1, rewrites.copy_of(tensor, f"{stage.name}.{step.scope}"))
    copy.scope = step.scope
    for reader in readers:
        reads = zip(reader.op.input_tensors, reader.inputs, strict=True)
        reader.redirects |= {written: copy.tensor for written, actual in reads if actual is tensor}
    return copy.tensor


def cache_write(schedule: Stages, stage: StageState, step: steps.CacheWrite) -> tuple[Tensor, ...]:
    cache, copy = rewrites.write_cache(stage, _rewritable(stage, "cache_write"), f"{stage.name}.{step.scope}")
    _hand_over(schedule, stage, cache, copy).scope = step.scope
    return cache.outputs


def rfactor(schedule: Stages, stage: StageState, step: steps.Rfactor) -> tuple[Tensor, ...]:
    op, loop = _rewritable(stage, "rfactor"), stage.loop_at(step.loop, "rfactor")
    action = f"rfactor {loop.name!r}"
    if not loop.reduces:
        raise stage.refuse(action, "it is not a reduction loop")
    if not 0 <= step.position <= len(op.axis):
        raise stage.refuse(action, f"factor_axis must be from {-len(op.axis) - 1} to {len(op.axis)}")
    require_reorderable(stage, action)
    if not loop.extent.is_const and (loop.extent.reads_data or stage.varying_roots(loop)):
        raise stage.refuse(action, "its extent depends on an index or on data; split it and factor the inner loop")
    if any(needed.reduces for root in op.reduce_axis for needed in stage.varying_roots(root)):
        raise stage.refuse(action, "the range of one reduction axis depends on another")
    partial, total = rewrites.factor(stage, op, loop, step.position, f"{stage.name}.rf")
    _hand_over(schedule, stage, partial, total)
    return partial.outputs


def separate(schedule: Stages, stage: StageState, step: steps.Separate) -> tuple[Tensor, ...]:
    op, loop = _rewritable(stage, "separate"), stage.loop_at(step.loop, "separate")
    action, formulas = f"separate {loop.name!r}", Formulas(schedule)
    require_reorderable(stage, action)
    if not loop.reduces or not all(axis.begin.is_const and axis.extent.is_const for axis in op.reduce_axis):
        raise stage.refuse(action, "it takes a loop of a reduction whose ranges are fixed")
    *body, where = (formulas.own(stage, value) for value in (*op.body, op.where))
    parts = rewrites.factor(stage, replace(op, body=tuple(body), where=where), loop, 0, f"{stage.name}.lines")
    if (shared := rewrites.share_partials(*parts, formulas.expand)) is None:
        raise stage.refuse(action, "the formula must use it only as a shift of one spatial axis, as in x[i + r]")
    lines, total = shared
    _hand_over(schedule, stage, lines, total).redirects.clear()
    return lines.outputs


def winograd(schedule: Stages, stage: StageState, step: steps.Winograd) -> tuple[Tensor, ...]:
    action = "use Winograd's form"
    if not (rewritten := winograd_stages(_rewritable(stage, action), step.size, stage.name)):
        raise stage.refuse(
            action, "it takes tiles of 2 or 4, and a float sum over channels and windows of 3 taps with stride 1"
        )
    *added, remainder = rewritten
    return tuple(_hand_over(schedule, stage, work, remainder).tensor for work in added)


def skip_zeros(schedule: Stages, stage: StageState, step: steps.SkipZeros) -> None:
    if (found := find_zeros(_rewritable(stage, "skip zeros"))) is None:
        raise stage.refuse("skip zeros", "it is no sum with a factor that is zero unless two indices agree")
    schedule.rewrite(stage, found.shortened)


def _require_movable(schedule: Stages, stage: StageState, action: str) -> None:
    if stage.origin_op in schedule.outputs:
        raise stage.refuse(action, "it is an output, which is computed whole; cache_write it and move the cache")
    if isinstance(stage.op, ScanOp | UpdateOp):
        raise stage.refuse(action, f"{'a scan' if isinstance(stage.op, ScanOp) else 'an update'} is computed whole")


def _rewritable(stage: StageState, action: str) -> ComputeOp:
    if not isinstance(stage.op, ComputeOp):
        raise stage.refuse(action, "it is not a te.compute")
    if stage.attached:
        raise stage.refuse(action, f"{stage.attached[0].name!r} is attached to loops that would be replaced")
    return stage.op


def _hand_over(schedule: Stages, stage: StageState, work: ComputeOp, remainder: ComputeOp) -> StageState:
    """Give `work` to a new stage just before this one, which goes on to compute `remainder`."""
    added = schedule.insert(schedule.stages.index(stage), work)
    added.redirects = dict(stage.redirects)
    schedule.rewrite(stage, remainder)
    return added
