"""Each stage's formulas as they will be evaluated: clamped, reading cached copies, with inlined stages expanded."""

from collections.abc import Callable, Container

from tilewright.errors import ScheduleError
from tilewright.ir import ComputeOp, Expr, Op
from tilewright.ir.arith import rebuild
from tilewright.ir.dag import scan_first_rows
from tilewright.ir.ranges import clamp_reads
from tilewright.ir.walk import Rewriter, substitute
from tilewright.schedule.state import ScheduleState, StageState

MAX_EXPANSIONS = 4096  # Reads of inlined stages in one formula, beyond one for each stage. Stencils multiply them.


class Formulas:
    def __init__(self, schedule: ScheduleState[StageState], also_inlined: Container[StageState] = ()) -> None:
        self._schedule, self._also_inlined = schedule, also_inlined
        self._first_rows = scan_first_rows(stage.origin_op for stage in schedule.stages)
        self._rewriters: dict[StageState, Callable[[Expr], Expr]] = {}

    def own(self, stage: StageState, value: Expr) -> Expr:
        """One of `stage.op`'s expressions, with its reads made safe and redirected."""
        if not value.reads_data:
            return value
        if stage not in self._rewriters:
            assert isinstance(stage.op, ComputeOp)
            clamp, copies = clamp_reads(stage.op, self._first_rows.get(stage.op, 0)), stage.redirects
            redirect = Rewriter(
                lambda node: (
                    copies[node.value].load(node.args) if node.op is Op.LOAD and node.value in copies else None
                ),
                lambda node: node.reads_data,
            )
            self._rewriters[stage] = (lambda root: redirect(clamp(root))) if copies else clamp
        return self._rewriters[stage](value)

    def _is_inlined(self, stage: StageState) -> bool:
        return stage.inlined or stage in self._also_inlined

    def expand(self, root: Expr) -> Expr:
        """`root` with no read of an inlined stage left."""
        done: dict[Expr, Expr] = {}
        bodies: dict[Expr, Expr] = {}
        stack = [root]
        while stack:
            node = stack[-1]
            needed = [bodies[node]] if node in bodies else node.args
            if waiting := [part for part in needed if part.reads_data and part not in done]:
                stack += waiting
                continue
            args = tuple([done.get(part, part) for part in needed])
            if node in done or node in bodies:
                done.setdefault(stack.pop(), args[0] if node in bodies else node)
            elif node.op is Op.LOAD and self._is_inlined(stage := self._schedule[node.value]):
                if len(bodies) >= MAX_EXPANSIONS + len(self._schedule.stages):
                    raise ScheduleError(
                        f"inlining {stage.name!r} and its readers makes a formula of over {MAX_EXPANSIONS} reads; "
                        "leave some of those stages at the root"
                    )
                assert isinstance(stage.op, ComputeOp)
                body = self.own(stage, stage.op.body[node.value.value_index])
                bodies[node] = substitute(body, {axis.var: arg for axis, arg in zip(stage.op.axis, args, strict=True)})
            else:
                unchanged = all(new is old for new, old in zip(args, node.args, strict=True))
                done[stack.pop()] = node if unchanged else rebuild(node, args)
        return done[root]
