"""How a schedule becomes loops for a CPU, and the passes that then run on them."""

from contextlib import suppress

from tilewright.caching import cached_property
from tilewright.devices.cpu import arranging
from tilewright.devices.cpu.passes.attempts import as_attempt, attempted_nests
from tilewright.devices.cpu.passes.peel import peel_edges
from tilewright.devices.cpu.passes.prefetch import prefetches
from tilewright.devices.cpu.passes.tighten import tighten_loops
from tilewright.devices.cpu.passes.unroll import unroll_loops
from tilewright.errors import ScheduleError
from tilewright.ir import FALSE, TRUE, ComputeOp, Expr, Op
from tilewright.ir.walk import postorder, substitute
from tilewright.lower.loops import Block, For, find_each, guarded
from tilewright.lower.lowering import Lowering, PlainBuilder
from tilewright.lower.nests import Loop, Nest
from tilewright.lower.statements import Context
from tilewright.schedule import Schedule, Stage
from tilewright.schedule.state import THREAD_TAGS


class CpuBuilder(PlainBuilder):
    def compute(self, nest: Nest, here: Context) -> Block:
        found = None if nest.reducer else _uniform_flag(nest)
        block = self._branch_on(nest, here, *found) if found else super().compute(nest, here)
        return as_attempt(block) if nest in self._attempted else block

    def before_step(self, nest: Nest, loop: Loop) -> Block:
        return prefetches(nest, loop, self.storages)

    @cached_property
    def _attempted(self) -> set[Nest]:
        return attempted_nests([nest for nest in self.plan.roots if nest not in self.plan.once], self.target)

    def _branch_on(self, nest: Nest, here: Context, flag: Expr, depth: int) -> Block:
        """Where one flag chooses for whole vectors, only one side need run."""

        def side(known: Expr, at: Context) -> Block:
            values = [substitute(value, {flag: known}) for value in nest.values]
            return self.assign_each(nest, values, nest.loops[depth:], at)

        def branch(at: Context) -> Block:
            return guarded(self.lower(flag, at.facts), side(TRUE, at), side(FALSE, at))

        return self.enter(nest, nest.loops, here, branch, depth)


def _uniform_flag(nest: Nest) -> tuple[Expr, int] | None:
    """A stored condition that the formula chooses by, and how many loops decide it, if inner ones remain."""
    for node in postorder(nest.values, lambda node: node.reads_data):
        if node.op is Op.SELECT and (flag := node.args[0]).op is Op.LOAD and flag.vars:
            outside = [each.var in flag.vars or each.attached or each.kind == "parallel" for each in nest.loops]
            depth = max((n + 1 for n, stays in enumerate(outside) if stays), default=0)
            if depth < len(nest.loops):
                return flag, depth
    return None


def _refuse_threads(block: Block) -> Block:
    for stmt in find_each(block, For):
        if stmt.kind in THREAD_TAGS:
            raise ScheduleError(f"the loop {stmt.var.name!r} is bound to {stmt.kind}, which needs a GPU target")
    return block


class CpuLowering(Lowering):
    builder = CpuBuilder
    passes = (_refuse_threads, peel_edges, tighten_loops, unroll_loops)

    def arrange_write(self, stage: Stage, write: ComputeOp, free: list[int]) -> None:
        arranging.arrange_write(stage, write, free)

    def arrange_safeguard(self, stage: Stage) -> None:
        arranging.arrange_safeguard(stage, self.target)

    def plain_way(self, schedule: Schedule) -> Schedule:
        result = super().plain_way(schedule)
        for stage in result.stages:
            if isinstance(stage.op, ComputeOp) and stage.op.is_reorderable:
                with suppress(ScheduleError):  # Ranges that vary allow no vectors.
                    self.arrange_safeguard(stage)
        return result
