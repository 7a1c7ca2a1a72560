"""Each stage's formulas as they will be evaluated: clamped, reading cached copies, with inlined stages expanded."""

from collections.abc import Callable, Container, Iterator

from tilewright.errors import ScheduleError
from tilewright.ir import ComputeOp, Expr, Op
from tilewright.ir.arith import rebuild
from tilewright.ir.dag import scan_first_rows
from tilewright.ir.ranges import clamp_reads
from tilewright.ir.walk import postorder, redirecting, substitute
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
            clamp, redirect = clamp_reads(stage.op, self._first_rows.get(stage.op, 0)), redirecting(stage.redirects)
            self._rewriters[stage] = (lambda root: redirect(clamp(root))) if stage.redirects else clamp
        return self._rewriters[stage](value)

    def expand(self, root: Expr) -> Expr:
        """`root` with no read of an inlined stage left."""
        done: dict[Expr, Expr] = {}
        bodies: dict[Expr, Expr] = {}

        def parts(node: Expr) -> Iterator[Expr]:
            """Its operands; and once those are done, the formula that it stands for if it reads an inlined stage."""
            yield from reversed(node.args)
            stage = self._schedule[node.value] if node.op is Op.LOAD else None
            if stage and (stage.inlined or stage in self._also_inlined):
                if len(bodies) >= MAX_EXPANSIONS + len(self._schedule.stages):
                    raise ScheduleError(
                        f"inlining {stage.name!r} and its readers makes a formula of over {MAX_EXPANSIONS} reads; "
                        "leave some of those stages at the root"
                    )
                assert isinstance(stage.op, ComputeOp)
                place = {axis.var: done.get(arg, arg) for axis, arg in zip(stage.op.axis, node.args, strict=True)}
                bodies[node] = substitute(self.own(stage, stage.op.body[node.value.value_index]), place)
                yield bodies[node]

        for node in postorder([root], lambda node: node.reads_data, parts):
            if node in bodies:
                done[node] = done.get(bodies[node], bodies[node])
            elif any(done.get(arg, arg) is not arg for arg in node.args):
                done[node] = rebuild(node, tuple([done.get(arg, arg) for arg in node.args]))
        return done.get(root, root)
