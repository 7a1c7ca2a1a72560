"""A schedule: the stages of a DAG, and the steps that have been applied to them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from tilewright import display
from tilewright.errors import ScheduleError
from tilewright.ir import Axis, ComputeOp, Operation, PlaceholderOp, ScanOp, Tensor, UpdateOp
from tilewright.ir.graph import UniqueNames, dag_order
from tilewright.schedule import loop_steps, rewrites, steps
from tilewright.schedule.formulas import Formulas
from tilewright.schedule.stage import Stage
from tilewright.schedule.state import SCOPES, Lookahead
from tilewright.schedule.steps import CacheRead, Rfactor, Step
from tilewright.schedule.winograd import winograd_stages
from tilewright.schedule.zeros import SumWithZeros, find_zeros

Scheduled = Tensor | Operation | Stage

_LOOP_STEPS: dict[type[Step], Callable[[Stage, Any], Any]] = {
    steps.Split: loop_steps.split,
    steps.Fuse: loop_steps.fuse,
    steps.Reorder: loop_steps.reorder,
    steps.Mark: loop_steps.mark,
    steps.AutoUnroll: loop_steps.auto_unroll,
    steps.SetScope: loop_steps.set_scope,
    steps.DoubleBuffer: loop_steps.double_buffer,
    steps.Interleave: loop_steps.interleave,
    steps.Pack: loop_steps.pack,
    steps.StorageAlign: loop_steps.storage_align,
}


class Schedule:
    """Starts as the definition's plain serial loops. Placeholders among `outputs` are ignored.

    A model of fixed shapes stands for its `tensors`.
    """

    stage_class: type[Stage] = Stage

    def __init__(self, outputs: Tensor | Operation | Iterable[Any]) -> None:
        outputs = getattr(outputs, "tensors", outputs)
        listed = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
        ops = [entry.op if isinstance(entry, Tensor) else entry for entry in listed]
        self.outputs = tuple(dict.fromkeys(op for op in ops if isinstance(op, ComputeOp | ScanOp | UpdateOp)))
        if not self.outputs:
            raise ScheduleError(f"a schedule needs a computed tensor or its op, not {outputs!r}")
        #: Set by a space whose schedule is for a definition of its own: the arguments of that definition.
        self.arguments: Sequence[Tensor] | None = None
        self._steps: list[Step] = []
        self._names: UniqueNames[Operation] = UniqueNames()
        self._numbered: list[Stage] = []
        self._stage_of: dict[Operation, Stage] = {}
        self.stages = [self._new_stage(op) for op in dag_order(self.outputs)]  # Producers first.

    @classmethod
    def replay(cls, outputs: Tensor | Operation | Iterable[Any], recorded: Iterable[Step]) -> Schedule:
        schedule = cls(outputs)
        for step in recorded:
            schedule.apply(step)
        return schedule

    @property
    def steps(self) -> tuple[Step, ...]:
        return tuple(self._steps)

    def __getitem__(self, key: Scheduled) -> Stage:
        op = key.op if isinstance(key, Tensor) else key.origin_op if isinstance(key, Stage) else key
        if not isinstance(op, Operation) or op not in self._stage_of:
            raise ScheduleError(f"{key!r} is not part of this schedule")
        return self._stage_of[op]

    def __contains__(self, key: Tensor | Operation) -> bool:
        return (key.op if isinstance(key, Tensor) else key) in self._stage_of

    def numbered(self, number: int) -> Stage:
        if not 0 <= number < len(self._numbered):
            raise ScheduleError(f"a step names stage {number}, but there are {len(self._numbered)} stages")
        return self._numbered[number]

    def cache_read(self, tensor: Tensor, scope: str, readers: Scheduled | Sequence[Scheduled]) -> Tensor:
        """A copy of `tensor` that `readers` read instead. Reorder and `pack` it to change the layout."""
        numbers = tuple(self[reader].number for reader in (readers if isinstance(readers, Sequence) else [readers]))
        output = tensor.value_index if isinstance(tensor, Tensor) else 0
        copy: Tensor = self.apply(steps.CacheRead(self[tensor].number, output, scope, numbers))
        return copy

    def cache_write(self, tensor: Tensor | Sequence[Tensor], scope: str) -> Any:
        """A new stage that does the work of `tensor`'s, which then only copies. A list gives a list."""
        stages = {self[each] for each in (tensor if isinstance(tensor, Sequence) else [tensor])}
        if len(stages) != 1:
            raise ScheduleError(f"cache_write takes a tensor, or the outputs of one te.compute, not {tensor!r}")
        outputs = self.apply(steps.CacheWrite(stages.pop().number, scope))
        return list(outputs) if isinstance(tensor, Sequence) else outputs[getattr(tensor, "value_index", 0)]

    def rfactor(self, tensor: Tensor, axis: Axis, factor_axis: int = 0) -> Any:
        """A new stage of partial results, in which the reduction loop `axis` is dimension `factor_axis`."""
        stage = self[tensor]
        position = stage.whole_number(factor_axis, "rfactor")
        position += stage.tensor.ndim + 1 if position < 0 else 0
        outputs = self.apply(steps.Rfactor(stage.number, stage.position_of(axis, "rfactor"), position))
        return outputs[0] if len(outputs) == 1 else outputs

    def separate(self, tensor: Tensor, axis: Axis) -> Any:
        """Fold a sliding window in two passes: over the other reduction loops in a new stage, then over `axis`."""
        stage = self[tensor]
        outputs = self.apply(steps.Separate(stage.number, stage.position_of(axis, "separate")))
        return outputs[0] if len(outputs) == 1 else outputs

    def winograd(self, tensor: Tensor, size: int = 4) -> tuple[Tensor, Tensor, Tensor]:
        """Compute a convolution with 3-tap windows in tiles of `size` (2 or 4) outputs a side.

        Returns the new stages: the transformed filter, the transformed data, and their products.
        """
        filters, data, products = self.apply(
            steps.Winograd(self[tensor].number, self[tensor].whole_number(size, "use Winograd's form"))
        )
        return filters, data, products

    def to_python(self) -> str:
        """The source of `def schedule(tensors)`, which builds this schedule again."""
        from tilewright.schedule.python_text import to_python

        return to_python(self)

    def __str__(self) -> str:
        from tilewright.schedule.outline import outline

        return outline(self)

    def __repr__(self) -> str:
        return f"<Schedule of {display.counted(len(self._steps), 'step')}>"

    def _repr_html_(self) -> str:
        loops = display.listing("loops", str(self), folded=False)
        return display.panel(repr(self)[1:-1], loops, display.listing("Python", self.to_python()))

    def apply(self, step: Step) -> Any:
        """Carry out a step and return what it made. A refused step changes nothing."""
        stage = self.numbered(step.stage)
        if isinstance(stage.op, PlaceholderOp) and not isinstance(step, steps.CacheRead):
            raise stage.refuse("schedule anything", "it is a placeholder; cache_read makes a stage that copies it")
        if (scope := getattr(step, "scope", "global")) not in SCOPES:
            raise stage.refuse(f"use the scope {scope!r}", f"the scopes are {', '.join(SCOPES)}")
        result = _LOOP_STEPS[type(step)](stage, step) if type(step) in _LOOP_STEPS else self._restructure(stage, step)
        self._steps.append(step)
        return result

    def _restructure(self, stage: Stage, step: Step) -> Any:
        match step:
            case steps.ComputeAt():
                target = self.numbered(step.target)
                self._check_movable(stage, f"compute at {target.name!r}")
                if self.stages.index(target) <= self.stages.index(stage):
                    raise stage.refuse(f"compute at {target.name!r}", "that is not one of its consumers")
                move(stage, (target, target.loop_at(step.loop, "attach another stage")))
            case steps.ComputeInline():
                self._check_inlinable(stage)
                move(stage, None, inlined=True)
            case steps.ComputeRoot():
                move(stage, None)
            case steps.CacheRead():
                return self._cache_read(stage, step)
            case steps.CacheWrite():
                cache, copy = rewrites.write_cache(
                    stage, self._rewritable(stage, "cache_write"), f"{stage.name}.{step.scope}"
                )
                self._insert_before(stage, cache, copy).scope = step.scope
                return cache.outputs
            case steps.Rfactor():
                return self._rfactor(stage, step)
            case steps.Separate():
                return self._separate(stage, step.loop)
            case steps.Winograd():
                return self._winograd(stage, step.size)
            case steps.SkipZeros():
                self._skip_zeros(stage)
            case steps.Prefetch():
                loop = stage.loop_at(step.loop, "prefetch")
                stage.prefetches.append(Lookahead(loop, self.numbered(step.source).tensor, step.distance))
        return None

    def _new_stage(self, op: Operation) -> Stage:
        stage = self._stage_of[op] = self.stage_class(self, len(self._numbered), self._names(op, op.name), op)
        self._numbered.append(stage)
        return stage

    def _check_movable(self, stage: Stage, action: str) -> None:
        if stage.origin_op in self.outputs:
            raise stage.refuse(action, "it is an output, which is computed whole; cache_write it and move the cache")
        if isinstance(stage.op, ScanOp | UpdateOp):
            raise stage.refuse(action, f"{'a scan' if isinstance(stage.op, ScanOp) else 'an update'} is computed whole")

    def _check_inlinable(self, stage: Stage) -> None:
        self._check_movable(stage, "inline")
        if isinstance(stage.op, ComputeOp) and stage.op.reducer:
            raise stage.refuse("inline", "it is a reduction; use compute_at")
        if stage.attached:
            raise stage.refuse("inline", f"{stage.attached[0].name!r} is computed inside its loops")

    def _cache_read(self, stage: Stage, step: CacheRead) -> Tensor:
        readers = [self.numbered(number) for number in dict.fromkeys(step.readers)]
        if not readers or not 0 <= step.output < stage.origin_op.num_outputs:
            raise stage.refuse("cache_read", "it needs one of the stage's outputs and at least one reader")
        tensor = stage.origin_op.output(step.output)
        for reader in readers:
            if tensor not in reader.inputs or not isinstance(reader.op, ComputeOp):
                raise stage.refuse("cache_read", f"{reader.name!r} is not a te.compute that reads it directly")
        copy = self._new_stage(rewrites.copy_of(tensor, f"{stage.name}.{step.scope}"))
        copy.scope = step.scope
        self.stages.insert(self.stages.index(stage) + 1, copy)
        for reader in readers:
            reads = zip(reader.op.input_tensors, reader.inputs, strict=True)
            reader.redirects |= {written: copy.tensor for written, actual in reads if actual is tensor}
        return copy.tensor

    def _rewritable(self, stage: Stage, action: str) -> ComputeOp:
        if not isinstance(stage.op, ComputeOp):
            raise stage.refuse(action, "it is not a te.compute")
        if stage.attached:
            raise stage.refuse(action, f"{stage.attached[0].name!r} is attached to loops that would be replaced")
        return stage.op

    def _rfactor(self, stage: Stage, step: Rfactor) -> tuple[Tensor, ...]:
        op, loop = self._rewritable(stage, "rfactor"), stage.loop_at(step.loop, "rfactor")
        action = f"rfactor {loop.name!r}"
        if not loop.reduces:
            raise stage.refuse(action, "it is not a reduction loop")
        if not 0 <= step.position <= len(op.axis):
            raise stage.refuse(action, f"factor_axis must be from {-len(op.axis) - 1} to {len(op.axis)}")
        loop_steps.require_reorderable(stage, action)
        if not loop.extent.is_const and (loop.extent.reads_data or stage.varying_roots(loop)):
            raise stage.refuse(action, "its extent depends on an index or on data; split it and factor the inner loop")
        if any(needed.reduces for root in op.reduce_axis for needed in stage.varying_roots(root)):
            raise stage.refuse(action, "the range of one reduction axis depends on another")
        partial, total = rewrites.factor(stage, op, loop, step.position, f"{stage.name}.rf")
        self._insert_before(stage, partial, total)
        return partial.outputs

    def _separate(self, stage: Stage, position: int) -> tuple[Tensor, ...]:
        op, loop = self._rewritable(stage, "separate"), stage.loop_at(position, "separate")
        action, formulas = f"separate {loop.name!r}", Formulas(self)
        loop_steps.require_reorderable(stage, action)
        if not loop.reduces or not all(axis.begin.is_const and axis.extent.is_const for axis in op.reduce_axis):
            raise stage.refuse(action, "it takes a loop of a reduction whose ranges are fixed")
        *body, where = (formulas.own(stage, value) for value in (*op.body, op.where))
        parts = rewrites.factor(stage, replace(op, body=tuple(body), where=where), loop, 0, f"{stage.name}.lines")
        if (shared := rewrites.share_partials(*parts, formulas.expand)) is None:
            raise stage.refuse(action, "the formula must use it only as a shift of one spatial axis, as in x[i + r]")
        self._insert_before(stage, *shared).redirects.clear()
        return shared[0].outputs

    def _winograd(self, stage: Stage, size: int) -> tuple[Tensor, ...]:
        op = self._rewritable(stage, "use Winograd's form")
        if not (rewritten := winograd_stages(op, size, stage.name)):
            raise stage.refuse(
                "use Winograd's form",
                "it takes tiles of 2 or 4, and a float sum over channels and windows of 3 taps with stride 1",
            )
        *added, remainder = rewritten
        return tuple(self._insert_before(stage, work, remainder).tensor for work in added)

    def _skip_zeros(self, stage: Stage) -> SumWithZeros:
        if (found := find_zeros(self._rewritable(stage, "skip zeros"))) is None:
            raise stage.refuse("skip zeros", "it is no sum with a factor that is zero unless two indices agree")
        self._restart(stage, found.shortened)
        return found

    def _restart(self, stage: Stage, op: ComputeOp) -> None:
        self._stage_of[op] = stage
        stage.restart(op)

    def _insert_before(self, stage: Stage, work: ComputeOp, remainder: ComputeOp) -> Stage:
        added = self._new_stage(work)
        added.redirects = dict(stage.redirects)
        self.stages.insert(self.stages.index(stage), added)
        self._restart(stage, remainder)
        return added


def move(stage: Stage, attachment: tuple[Stage, Axis] | None, inlined: bool = False) -> None:
    if stage.attachment:
        stage.attachment[0].attached.remove(stage)
    if attachment:
        attachment[0].attached.append(stage)
    stage.attachment, stage.inlined = attachment, inlined


def create_schedule(ops: Tensor | Operation | Iterable[Any]) -> Schedule:
    """The plain schedule of some outputs, given as ops or tensors."""
    return Schedule(ops)
