"""Adds the stages that make a rewrite for tame data right on all data, just before a schedule is lowered.

They come with their own loops and are no part of what a user or the search sees. So no step can undo them, and the
numbers by which stored steps name stages stay as they are.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Protocol

from tilewright.ir import FALSE, TRUE, ComputeOp, Expr, Op, arith
from tilewright.ir.dag import scan_first_rows
from tilewright.schedule import steps
from tilewright.schedule.formulas import Formulas
from tilewright.schedule.masks import visible_blocks
from tilewright.schedule.online import Blocks
from tilewright.schedule.schedule import Schedule
from tilewright.schedule.softmax import find_weighted_sum
from tilewright.schedule.stage import Stage
from tilewright.schedule.tameness import winograd_fallback
from tilewright.schedule.winograd import find_convolution
from tilewright.schedule.zeros import find_zeros


class Arranger(Protocol):
    """What the device decides about safeguards: see `lower.Lowering`."""

    tiles_together: int

    def arrange_safeguard(self, stage: Stage) -> None: ...

    def arrange_moved_out(self, stage: Stage) -> None: ...


def safeguarded(schedule: Schedule, arranger: Arranger) -> tuple[Schedule, Expr]:
    """Also gives whether zeros were skipped that should have made a NaN, in which case all is computed again."""
    if not any(isinstance(step, steps.Winograd | steps.SkipZeros | steps.OnlineSoftmax) for step in schedule.steps):
        return schedule, FALSE
    guard = _Guard(schedule.outputs, arranger.tiles_together)
    for step in schedule.steps:
        guard.apply(step)
    guard.place_safeguards(arranger)
    return guard.schedule, guard.is_wild


class _Guard:
    """Applies steps to a schedule of its own, and adds the safeguards of each rewrite as it goes."""

    def __init__(self, outputs: Iterable[object], tiles_together: int) -> None:
        self.schedule, self._tiles_together = Schedule(outputs), tiles_together
        self.is_wild = FALSE
        self._safeguards: list[Stage] = []

    def apply(self, step: steps.Step) -> None:
        stage = self.schedule.numbered(step.stage)
        if isinstance(step, steps.OnlineSoftmax):
            self._skip_hidden_blocks(stage, step)
            return
        op, made = stage.op, self.schedule.apply(step)
        if isinstance(op, ComputeOp) and isinstance(step, steps.Winograd):
            _, transformed_data, _ = made
            self._guard_winograd(stage, op, step.size, self.schedule[transformed_data])
        elif isinstance(op, ComputeOp) and isinstance(step, steps.SkipZeros):
            self._guard_zeros(stage, op)

    def _guard_winograd(self, stage: Stage, op: ComputeOp, size: int, transform: Stage) -> None:
        """The tests come just before the data's transform, which then finds the data in the cache."""
        match = find_convolution(op)
        assert match and isinstance(stage.op, ComputeOp)
        fallback = winograd_fallback(op, match, size, stage.name)
        for test in fallback.tests:
            self._add(test, before=transform)
        self._add(fallback.plain, before=transform).needed = fallback.needed
        chosen = arith.select(fallback.is_tame, stage.op.body[0], fallback.plain_value)
        self.schedule.rewrite(stage, replace(op, body=(chosen,), reducer=None, reduce_axis=()))

    def _guard_zeros(self, stage: Stage, op: ComputeOp) -> None:
        found = find_zeros(op)
        assert found
        if found.other is None:
            return
        if stage.origin_op in scan_first_rows(each.origin_op for each in self.schedule.stages):
            self.is_wild = TRUE  # A cell's values are gone by the time they could be tested.
            return
        for parts, total in found.finiteness_tests(stage.name):
            self._add(parts, before=stage)
            self._add(total, before=stage)
            zero_or_nan = total.output().load(())
            self.is_wild = arith.combine(Op.OR, self.is_wild, arith.combine(Op.NE, zero_or_nan, zero_or_nan))

    def _skip_hidden_blocks(self, stage: Stage, step: steps.OnlineSoftmax) -> None:
        found = find_weighted_sum(stage)
        fold = self.schedule[self.schedule.apply(step)[-2]]
        assert found and isinstance(fold.op, ComputeOp)
        blocks = Blocks(step.rows, step.keys, step.columns)
        if sight := visible_blocks(found, blocks, fold.op, stage.name, self._tiles_together):
            for test in sight.tests:
                self._add(test, before=fold).needed = sight.is_tested
            self.schedule.rewrite(fold, replace(fold.op, where=sight.is_needed))

    def _add(self, op: ComputeOp, before: Stage) -> Stage:
        """It gets its number after all the steps."""
        self._safeguards.append(self.schedule.insert(self.schedule.stages.index(before), op, numbered=False))
        return self._safeguards[-1]

    def place_safeguards(self, arranger: Arranger) -> None:
        """They run at the root, so what they read of stages inside loops is computed again, or else moved out."""
        attached = [stage for stage in self.schedule.stages if stage.attachment]
        repeatable = {stage for stage in attached if isinstance(stage.op, ComputeOp) and not stage.op.reducer}
        formulas = Formulas(self.schedule, also_inlined=repeatable)
        for stage in self._safeguards:
            assert isinstance(op := stage.op, ComputeOp)
            body = tuple(formulas.expand(formulas.own(stage, value)) for value in op.body)
            self.schedule.rewrite(stage, replace(op, body=body))
            self.schedule.give_number(op)
            arranger.arrange_safeguard(stage)
        self._move_sources_out(arranger)

    def _move_sources_out(self, arranger: Arranger) -> None:
        direct = {self.schedule[tensor] for stage in self._safeguards for tensor in stage.inputs}
        needed, outside = set(direct), set[Stage]()
        for stage in reversed(self.schedule.stages):
            if stage not in needed or not (stage.attachment or stage.inlined):
                continue
            if stage.attachment and (stage in direct or stage.attachment[0] not in outside):
                stage.move(None)
                stage.scope = "global"
                arranger.arrange_moved_out(stage)
            outside.add(stage)
            needed.update(self.schedule[tensor] for tensor in stage.inputs)
