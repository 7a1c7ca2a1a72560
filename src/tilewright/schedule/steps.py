"""Every kind of step: the data that is stored, and what it does to a stage.

A `target`, a `source` or a reader is a stage's number, as `Step.stage` is. A `loop` is a position among the stage's
loops just before the step. Names play no part.
"""

from dataclasses import replace

from tilewright import instructions
from tilewright.ir import Axis, ComputeOp, ScanOp, Tensor, UpdateOp, index
from tilewright.schedule import online, rewrites, tiles
from tilewright.schedule.factors import find_product, plan_for
from tilewright.schedule.formulas import Formulas
from tilewright.schedule.packing import in_words
from tilewright.schedule.relations import FuseRelation, SplitRelation, split_extents
from tilewright.schedule.softmax import find_weighted_sum
from tilewright.schedule.state import THREAD_TAGS, Layout, Lookahead, StageState
from tilewright.schedule.state import Step as Step
from tilewright.schedule.winograd import winograd_stages
from tilewright.schedule.zeros import find_zeros

MAX_LOOPS = 64
MAX_LENGTH = 2**31
MAX_PIPELINE = 8


class Split(Step):
    loop: int
    length: int
    fixes_outer: bool = False

    def apply(self, stage: StageState) -> tuple[Axis, Axis]:
        parent = _changeable(stage, self.loop, "split")
        if not 1 <= self.length <= MAX_LENGTH:
            raise stage.refuse(f"split {parent.name!r}", f"the length must be from 1 to 2**31, not {self.length}")
        _require_room(stage, f"split {parent.name!r}")
        extents = split_extents(parent.extent, self.length, self.fixes_outer)
        outer = Axis(f"{parent.name}.outer", extents[0], reduces=parent.reduces)
        inner = Axis(f"{parent.name}.inner", extents[1], reduces=parent.reduces)
        stage.relations.append(SplitRelation(parent, outer, inner, self.length, self.fixes_outer))
        _replace_loops(stage, self.loop, [parent], [outer, inner])
        return outer, inner


class Fuse(Step):
    loop: int
    count: int

    def apply(self, stage: StageState) -> Axis:
        parts = [_changeable(stage, self.loop + n, "fuse") for n in range(self.count)]
        action = f"fuse {' and '.join(repr(part.name) for part in parts)}"
        if len(parts) == 1:
            return parts[0]
        if not parts and (self.loop or self.count or not isinstance(stage.op, ComputeOp)):
            raise stage.refuse("fuse no loops", "that adds an outermost loop to a te.compute")
        if not parts:
            _require_room(stage, "fuse no loops")
        if len({part.reduces for part in parts}) > 1:
            raise stage.refuse(action, "a reduction loop cannot be fused with a spatial one")
        if any(stage.varying_roots(part) or part.extent.reads_data for part in parts):
            raise stage.refuse(action, "the range of one depends on an index or on data")
        for other in stage.attached:
            if other.attachment and other.attachment[1] in set(parts[:-1]):
                raise stage.refuse(action, f"{other.name!r} is computed between them")
        name = ".".join(part.name for part in parts) + ".fused" if parts else "singleton"
        fused = Axis(name, index.product(part.extent for part in parts), reduces=bool(parts) and parts[0].reduces)
        stage.relations.append(FuseRelation(tuple(parts), fused))
        _replace_loops(stage, self.loop, parts, [fused])
        return fused


class Reorder(Step):
    order: tuple[int, ...]

    def apply(self, stage: StageState) -> None:
        loops = stage.leaf_iter_vars
        if sorted(self.order) != list(range(len(loops))):
            raise stage.refuse("reorder", f"{self.order} does not list each loop once; {stage.describe_loops()}")
        reordered = [loops[position] for position in self.order]
        reductions = [position for position in self.order if loops[position].reduces]
        if reductions != sorted(reductions):
            _require_reorderable(stage, "reorder reduction loops")
        for position, loop in enumerate(reordered):
            needed = stage.varying_roots(loop) if loop.reduces else set()
            for inner in reordered[position + 1 :] if needed else ():
                if needed & stage.origins[inner]:
                    raise stage.refuse(f"put {loop.name!r} outside {inner.name!r}", "its range depends on that loop")
        stage.leaf_iter_vars = reordered


class Mark(Step):
    loop: int
    kind: str  # "parallel", "vectorize", "unroll" or a thread tag

    def apply(self, stage: StageState) -> None:
        if self.kind not in ("parallel", "vectorize", "unroll", *THREAD_TAGS):
            raise stage.refuse(f"bind to {self.kind!r}", f"the thread tags are {', '.join(THREAD_TAGS)}")
        verb = {"parallel": "parallelise", "vectorize": "vectorize", "unroll": "unroll"}.get(self.kind, "bind")
        loop = _changeable(stage, self.loop, verb)
        action = f"{verb} {loop.name!r}"
        if loop.reduces and self.kind != "unroll":
            if self.kind != "vectorize" and not self.kind.startswith("threadIdx"):
                raise stage.refuse(action, "its iterations add to one result and would race; rfactor it first")
            _require_reorderable(stage, action)
        if self.kind != "parallel" and _has_varying_extent(stage, loop):
            raise stage.refuse(action, "its extent depends on an index or on data; split it and use the inner loop")
        if verb == "bind" and self.kind != "vthread" and self.kind in stage.marks.values():
            raise stage.refuse(action, f"another of its loops is bound to {self.kind}")
        stage.marks[loop] = self.kind


class Interleave(Step):
    vectors: int

    def apply(self, stage: StageState) -> None:
        if self.vectors not in (1, 2, 4):
            raise stage.refuse("interleave vectors", f"it takes 1, 2 or 4, not {self.vectors}")
        stage.interleaving = self.vectors


class AutoUnroll(Step):
    loop: int
    max_steps: int

    def apply(self, stage: StageState) -> None:
        stage.unroll_limits[stage.loop_at(self.loop, "set an unroll limit")] = self.max_steps


class SetScope(Step):
    scope: str

    def apply(self, stage: StageState) -> None:
        stage.scope = self.scope


class DoubleBuffer(Step):
    def apply(self, stage: StageState) -> None:
        stage.double_buffered = True


class Pipeline(Step):
    depth: int

    def apply(self, stage: StageState) -> None:
        if not 1 <= self.depth <= MAX_PIPELINE:
            raise stage.refuse("pipeline", f"the depth must be from 1 to {MAX_PIPELINE}, not {self.depth}")
        stage.depth = self.depth


class Pack(Step):
    def apply(self, stage: StageState) -> None:
        if not isinstance(stage.op, ComputeOp):
            reason = "only a te.compute has a layout of our choosing; cache_read it and pack the copy"
            raise stage.refuse("pack", reason)
        if stage.alignments:
            raise stage.refuse("pack", "storage_align has already padded its plain layout")
        stage.layout = Layout(tuple(stage.relations), tuple(loop for loop in stage.leaf_iter_vars if not loop.reduces))


class StorageAlign(Step):
    dimension: int
    factor: int
    offset: int

    def apply(self, stage: StageState) -> None:
        action = "align storage"
        if not isinstance(stage.op, ComputeOp) or not 0 <= self.dimension < len(stage.op.axis):
            raise stage.refuse(action, "it takes one of the axes in op.axis")
        if stage.layout and stage.op.axis[self.dimension] not in set(stage.layout.dimensions):
            raise stage.refuse(action, "that axis was split or fused before pack, so it has no stride of its own")
        if not 0 <= self.offset < self.factor <= MAX_LENGTH:
            raise stage.refuse(action, f"it needs 0 <= offset < factor, not {self.offset} and {self.factor}")
        stage.alignments[self.dimension] = (self.factor, self.offset)


class ComputeAt(Step):
    target: int
    loop: int

    def apply(self, stage: StageState) -> None:
        target = stage.schedule.numbered(self.target)
        _require_movable(stage, f"compute at {target.name!r}")
        if stage.schedule.stages.index(target) <= stage.schedule.stages.index(stage):
            raise stage.refuse(f"compute at {target.name!r}", "that is not one of its consumers")
        stage.move((target, target.loop_at(self.loop, "attach another stage")))


class Slide(Step):
    def apply(self, stage: StageState) -> None:
        if stage.attachment is None:
            raise stage.refuse(
                "slide a window", "it slides along the loop that it is computed at; use compute_at first"
            )
        stage.slides = True


class ComputeInline(Step):
    def apply(self, stage: StageState) -> None:
        _require_movable(stage, "inline")
        if isinstance(stage.op, ComputeOp) and stage.op.reducer:
            raise stage.refuse("inline", "it is a reduction; use compute_at")
        if stage.attached:
            raise stage.refuse("inline", f"{stage.attached[0].name!r} is computed inside its loops")
        stage.move(None, inlined=True)


class ComputeRoot(Step):
    def apply(self, stage: StageState) -> None:
        stage.move(None)


class Prefetch(Step):
    loop: int
    source: int
    distance: int

    def apply(self, stage: StageState) -> None:
        loop = stage.loop_at(self.loop, "prefetch")
        stage.prefetches.append(Lookahead(loop, stage.schedule.numbered(self.source).tensor, self.distance))


class CacheRead(Step):
    output: int
    scope: str
    readers: tuple[int, ...]

    takes_placeholders = True

    def apply(self, stage: StageState) -> Tensor:
        readers = [stage.schedule.numbered(number) for number in dict.fromkeys(self.readers)]
        if not readers or not 0 <= self.output < stage.origin_op.num_outputs:
            raise stage.refuse("cache_read", "it needs one of the stage's outputs and at least one reader")
        tensor = stage.origin_op.output(self.output)
        for reader in readers:
            if tensor not in reader.inputs or not isinstance(reader.op, ComputeOp):
                raise stage.refuse("cache_read", f"{reader.name!r} is not a te.compute that reads it directly")
        just_after = stage.schedule.stages.index(stage) + 1
        copy = stage.schedule.insert(just_after, rewrites.copy_of(tensor, f"{stage.name}.{self.scope}"))
        copy.scope = self.scope
        for reader in readers:
            reads = zip(reader.op.input_tensors, reader.inputs, strict=True)
            reader.redirects |= {written: copy.tensor for written, actual in reads if actual is tensor}
        return copy.tensor


class CacheWrite(Step):
    scope: str

    def apply(self, stage: StageState) -> tuple[Tensor, ...]:
        cache, copy = rewrites.write_cache(stage, _rewritable(stage, "cache_write"), f"{stage.name}.{self.scope}")
        _hand_over(stage, cache, copy).scope = self.scope
        return cache.outputs


class Rfactor(Step):
    loop: int
    position: int

    def apply(self, stage: StageState) -> tuple[Tensor, ...]:
        op, loop = _rewritable(stage, "rfactor"), stage.loop_at(self.loop, "rfactor")
        action = f"rfactor {loop.name!r}"
        if not loop.reduces:
            raise stage.refuse(action, "it is not a reduction loop")
        if not 0 <= self.position <= len(op.axis):
            raise stage.refuse(action, f"factor_axis must be from {-len(op.axis) - 1} to {len(op.axis)}")
        _require_reorderable(stage, action)
        if _has_varying_extent(stage, loop):
            raise stage.refuse(action, "its extent depends on an index or on data; split it and factor the inner loop")
        if any(needed.reduces for root in op.reduce_axis for needed in stage.varying_roots(root)):
            raise stage.refuse(action, "the range of one reduction axis depends on another")
        partial, total = rewrites.factor(stage, op, loop, self.position, f"{stage.name}.rf")
        _hand_over(stage, partial, total)
        return partial.outputs


class Separate(Step):
    loop: int

    def apply(self, stage: StageState) -> tuple[Tensor, ...]:
        op, loop = _rewritable(stage, "separate"), stage.loop_at(self.loop, "separate")
        action, formulas = f"separate {loop.name!r}", Formulas(stage.schedule)
        _require_reorderable(stage, action)
        if not loop.reduces or not all(axis.begin.is_const and axis.extent.is_const for axis in op.reduce_axis):
            raise stage.refuse(action, "it takes a loop of a reduction whose ranges are fixed")
        *body, where = (formulas.own(stage, value) for value in (*op.body, op.where))
        parts = rewrites.factor(stage, replace(op, body=tuple(body), where=where), loop, 0, f"{stage.name}.lines")
        if (shared := rewrites.share_partials(*parts, formulas.expand)) is None:
            raise stage.refuse(action, "the formula must use it only as a shift of one spatial axis, as in x[i + r]")
        lines, total = shared
        _hand_over(stage, lines, total).redirects.clear()
        return lines.outputs


class Winograd(Step):
    size: int

    def apply(self, stage: StageState) -> tuple[Tensor, ...]:
        action = "use Winograd's form"
        if not (rewritten := winograd_stages(_rewritable(stage, action), self.size, stage.name)):
            raise stage.refuse(
                action, "it takes tiles of 2 or 4, and a float sum over channels and windows of 3 taps with stride 1"
            )
        *added, remainder = rewritten
        return tuple(_hand_over(stage, work, remainder).tensor for work in added)


class OnlineSoftmax(Step):
    rows: int
    keys: int
    columns: int

    def apply(self, stage: StageState) -> tuple[Tensor, ...]:
        action = "use an online softmax"
        if (found := find_weighted_sum(stage)) is None:
            raise stage.refuse(action, "it takes a float sum of values, weighted by the softmax of a matrix product")
        blocks = online.Blocks(self.rows, self.keys, self.columns)
        if min(blocks) < 1 or max(blocks) > MAX_LENGTH or self.columns > online.MAX_COLUMNS:
            raise stage.refuse(action, f"the sizes must be from 1 to 2**31, with at most {online.MAX_COLUMNS} columns")
        for each in (stage, *(total.stage for total in found.totals)):
            _rewritable(each, action)
        return online.fold_in_blocks(stage, found, blocks)


class SkipZeros(Step):
    def apply(self, stage: StageState) -> None:
        if (found := find_zeros(_rewritable(stage, "skip zeros"))) is None:
            raise stage.refuse("skip zeros", "it is no sum with a factor that is zero unless two indices agree")
        stage.schedule.rewrite(stage, found.shortened)


class Tensorize(Step):
    loop: int
    instruction: str

    def apply(self, stage: StageState) -> None:
        _changeable(stage, self.loop, "tensorize")
        tiles.tensorize(stage, self.loop, instructions.named(self.instruction))


class PackFactors(Step):
    instruction: str
    axis: int  # Among the reduction's axes, or -1.
    weights: int  # Which factor is prepared once, or -1.

    def apply(self, stage: StageState) -> tuple[Tensor, ...]:
        instruction, action = instructions.named(self.instruction), f"pack the factors for {self.instruction!r}"
        op, product = _rewritable(stage, action), find_product(stage, takes_where=bool(instruction.fragments))
        if product is None or (plan := plan_for(product, instruction, self.weights)) is None:
            raise stage.refuse(action, "it takes a sum of products over fixed ranges, of factors that fit its operands")
        along = op.reduce_axis[self.axis] if 0 <= self.axis < len(op.reduce_axis) else None
        if self.axis != -1 and not (along and all(along.var in each.core.vars for each in plan.factors)):
            raise stage.refuse(action, "both factors must change along the reduction axis that is given")
        added, remainder = in_words(product.op, plan, instruction, along, stage.name)
        stage.redirects.clear()  # The factors read the cached copies by themselves.
        return tuple(_hand_over(stage, work, remainder).tensor for work in added)


class Widen(Step):
    def apply(self, stage: StageState) -> tuple[Tensor, ...]:
        copies, remainder = rewrites.widened(_rewritable(stage, "widen the operands"), stage.name)
        if not copies:
            raise stage.refuse("widen the operands", "it widens no tensor of narrow floats")
        return tuple(_hand_over(stage, copy, remainder).tensor for copy in copies)


def _has_varying_extent(stage: StageState, loop: Axis) -> bool:
    return not loop.extent.is_const and bool(loop.extent.reads_data or stage.varying_roots(loop))


def _require_room(stage: StageState, action: str) -> None:
    if len(stage.leaf_iter_vars) >= MAX_LOOPS:
        raise stage.refuse(action, f"a stage may have at most {MAX_LOOPS} loops")


def _changeable(stage: StageState, position: int, action: str) -> Axis:
    loop = stage.loop_at(position, action)
    if isinstance(stage.op, ScanOp):
        raise stage.refuse(f"{action} {loop.name!r}", "a scan's steps run one by one; schedule its update instead")
    if stage.marks.get(loop) in THREAD_TAGS:
        raise stage.refuse(f"{action} {loop.name!r}", f"it is already bound to {stage.marks[loop]}")
    return loop


def _replace_loops(stage: StageState, position: int, old: list[Axis], new: list[Axis]) -> None:
    """Attachments and a vector mark move to the innermost new loop, and other marks to the outermost."""
    stage.leaf_iter_vars[position : position + len(old)] = new
    stage.origins.update(dict.fromkeys(new, frozenset().union(*(stage.origins[loop] for loop in old))))
    for loop in old:
        if mark := stage.marks.pop(loop, None):
            stage.marks.setdefault(new[-1] if mark == "vectorize" else new[0], mark)
        if loop in stage.unroll_limits:
            stage.unroll_limits[new[0]] = stage.unroll_limits.pop(loop)
        stage.prefetches = [hint._replace(loop=new[-1]) if hint.loop is loop else hint for hint in stage.prefetches]
        for other in stage.attached:
            if other.attachment and other.attachment[1] is loop:
                other.attachment = (stage, new[-1])


def _require_reorderable(stage: StageState, action: str) -> None:
    if not isinstance(stage.op, ComputeOp) or (reducer := stage.op.reducer) is None:
        return
    if reducer.reorderable and not stage.op.is_reorderable:
        raise stage.refuse(action, f"the reducer {reducer.name!r} is given init=, and its identity is not neutral")
    if not reducer.reorderable:
        raise stage.refuse(
            action,
            f"the reducer {reducer.name!r} is not known to be commutative and associative, so it keeps its order; "
            "if it is, pass commutative=True to te.comm_reducer",
        )


def _require_movable(stage: StageState, action: str) -> None:
    if stage.origin_op in stage.schedule.outputs:
        raise stage.refuse(action, "it is an output, which is computed whole; cache_write it and move the cache")
    if isinstance(stage.op, ScanOp | UpdateOp):
        raise stage.refuse(action, f"{'a scan' if isinstance(stage.op, ScanOp) else 'an update'} is computed whole")


def _rewritable(stage: StageState, action: str) -> ComputeOp:
    if not isinstance(stage.op, ComputeOp):
        raise stage.refuse(action, "it is not a te.compute")
    if stage.tensorized:
        raise stage.refuse(action, "an instruction has taken some of its loops")
    if stage.attached:
        raise stage.refuse(action, f"{stage.attached[0].name!r} is attached to loops that would be replaced")
    return stage.op


def _hand_over(stage: StageState, work: ComputeOp, remainder: ComputeOp) -> StageState:
    """Give `work` to a new stage just before this one, which goes on to compute `remainder`."""
    added = stage.schedule.insert(stage.schedule.stages.index(stage), work)
    added.redirects = dict(stage.redirects)
    stage.schedule.rewrite(stage, remainder)
    return added
