"""What a device may change about the way from a schedule to loops. As it stands, it gives plain serial ones."""

from collections.abc import Collection, Sequence

from tilewright.ir import ComputeOp, Expr, Tensor
from tilewright.lower.loops import Block, Pass, guarded
from tilewright.lower.nests import Nest
from tilewright.lower.plan import NestPlan, plan_schedule
from tilewright.lower.reduction import build_reduction
from tilewright.lower.statements import Builder, Context
from tilewright.machine import Target
from tilewright.schedule import Schedule, Stage


class PlainBuilder(Builder):
    def compute(self, nest: Nest, here: Context) -> Block:
        if nest.reducer:
            return build_reduction(self, nest, here)
        return self.assign_each(nest, nest.values, nest.loops, here)


class Lowering:
    builder: type[Builder] = PlainBuilder
    #: What is done to each task's plain loops, in order, before they are linked and emitted.
    passes: Sequence[Pass] = ()

    def __init__(self, target: Target) -> None:
        self.target = target

    def plan(self, schedule: Schedule, outputs: Collection[Tensor], constants: Collection[Tensor]) -> NestPlan:
        return plan_schedule(schedule, outputs, constants, self.target.vector_bytes, self.arrange_write)

    def arrange_write(self, stage: Stage, write: ComputeOp, free: list[int]) -> None:
        """Choose the loops of one write of an update. Only those at the `free` positions may run out of order."""

    def arrange_safeguard(self, stage: Stage) -> None:
        """Choose the loops of a stage that tests whether a rewrite holds, or that does without it."""

    def arrange_moved_out(self, stage: Stage) -> None:
        """Adapt a stage that was scheduled inside another, and now runs at the root because a safeguard reads it."""

    def plain_way(self, schedule: Schedule) -> Schedule:
        """The same outputs with nothing rewritten. It runs only when they hold a NaN, so simple loops will do."""
        return Schedule(schedule.outputs)

    def only_if(self, condition: Expr, block: Block) -> Block:
        """Whole stages that run only if a condition on the data holds."""
        return guarded(condition, block)
