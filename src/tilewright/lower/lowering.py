"""The way from a schedule to loops, and what a device may change about it. As it stands, it gives serial ones."""

from collections.abc import Collection, Sequence
from functools import partial

from tilewright.ir import FALSE, ComputeOp, Dag, Expr, Facts, Tensor, reads
from tilewright.lower.loops import Allocate, Block, Function, Pass, Role, accessed, guarded
from tilewright.lower.nests import Nest
from tilewright.lower.plan import NestPlan, Planner
from tilewright.lower.reduction import Reduction
from tilewright.lower.statements import Builder, Context
from tilewright.lower.storage import Rooms, argument_storages
from tilewright.machine import Target
from tilewright.schedule import Schedule, Stage
from tilewright.schedule.safeguards import safeguarded


class PlainBuilder(Builder):
    def compute(self, nest: Nest, here: Context) -> Block:
        if nest.reducer:
            return Reduction(self, nest).build(here)
        return self.enter(nest, nest.loops, here, partial(self.assign, nest, nest.values))


class Lowering:
    builder: type[Builder] = PlainBuilder
    #: What is done to each task's plain loops, in order, before they are linked and emitted.
    passes: Sequence[Pass] = ()
    #: How many neighbouring tiles of an online softmax must agree on the blocks of keys that they skip.
    tiles_together = 1

    def __init__(self, target: Target) -> None:
        self.target = target

    def plan(self, schedule: Schedule, outputs: Sequence[Tensor], constants: Collection[Tensor]) -> NestPlan:
        return Planner(schedule, outputs, self.target.vector_bytes, self.arrange_write).plan(constants)

    def build(self, dag: Dag, schedule: Schedule, constants: Collection[Tensor] = (), rooms: Rooms = ()) -> Function:
        """Plain loops, whose parameters are the DAG's arguments and then each result of `setup` that a call reads."""
        storages, buffers = argument_storages(dag, rooms)
        roles: dict[Tensor, Role] = dict.fromkeys(dag.inputs, "input")
        roles.update(dict.fromkeys(constants, "constant"))
        parameters = [(buffer, roles.get(x, "output")) for x, buffer in zip(dag.arguments, buffers, strict=True)]

        guarded_schedule, is_wild = safeguarded(schedule, self)
        tests = [load.value for load in reads([is_wild])]
        builder = self.builder(self.plan(guarded_schedule, [*dag.outputs, *tests], constants), storages, self.target)
        setup, body = builder.produce_roots()
        if is_wild is not FALSE:
            plain = self.builder(self.plan(self.plain_way(schedule), dag.outputs, ()), storages, self.target)
            once, again = plain.produce_roots()
            body += self.only_if(builder.lower(is_wild, Facts()), once + again)

        used = set(accessed(body)) if setup else set()
        prepared = [stmt for stmt in setup if isinstance(stmt, Allocate) and stmt.buffer in used]
        parameters += [(stmt.buffer, "prepared") for stmt in prepared]
        return Function(tuple(parameters), tuple(stmt for stmt in setup if stmt not in prepared), body, dag.sizes)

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
