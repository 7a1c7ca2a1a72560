"""Native schedules, plus the calls and the liberties that only TVM had."""

import warnings
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NoReturn, Self

from tilewright import te
from tilewright.adapter import Axis, Expr, Operation, steps
from tilewright.legacy.te import intrinsics
from tilewright.legacy.te.operation import check_used
from tilewright.legacy.unsupported import refuse

_NEAREST_SCOPES = {"warp": "shared", "shared.dyn": "shared", "": "global"}
_HINTS: tuple[str, ...] = (
    "debug_skip_region",
    "parallel_launch_point",
    "parallel_stride_pattern",
    "parallel_barrier_when_finish",
)
_HINTS += ("import_llvm", "import_c")  # The code of an intrinsic, whose formula is used instead.


class ThreadAxis(str):
    """A tag such as "threadIdx.x", which is all that `bind` needs. Scripts also write conditions on it."""

    @property
    def tag(self) -> str:
        return str(self)

    @property
    def var(self) -> Expr:
        return Axis(self.tag, te.var()).var

    def equal(self, other: Any) -> Any:
        return self.var.equal(other)


def thread_axis(dom: Any = None, tag: str = "", name: str = "") -> ThreadAxis:
    return ThreadAxis(te.thread_axis(dom, tag).tag)


class Stage(te.Stage):
    def split(
        self, parent: Axis, factor: int | None = None, nparts: int | None = None, disable_predication: bool = False
    ) -> tuple[Axis, Axis]:
        return super().split(parent, factor, nparts)

    def parallel(self, var: Axis) -> None:
        if self.leaf_iter_vars[self.position_of(var, "parallel")].reduces:
            message = f"the reduction loop {var.name!r} of {self.name!r} stays serial, since threads would race"
            warnings.warn(f"{message}; rfactor it to run it in parallel", stacklevel=2)
        else:
            super().parallel(var)

    def pragma(self, var: Axis, pragma_type: str, pragma_value: Any = None) -> None:
        if pragma_type not in _HINTS:
            super().pragma(var, pragma_type, pragma_value)

    def set_scope(self, scope: str) -> None:
        super().set_scope(_NEAREST_SCOPES.get(scope, scope))

    def set_store_predicate(self, predicate: Any) -> None:
        """Nothing to do: one thread always stores the result of a reduction across threads."""

    def env_threads(self, threads: Any) -> None:
        """Nothing to do: the threads follow from the bound loops."""

    def rolling_buffer(self) -> None:
        """Nothing to do: the overlap between tiles is computed again, with the same result."""

    def tensorize(self, var: Axis, instruction: Any) -> None:
        if isinstance(instruction, intrinsics.TensorIntrin):
            intrinsics.tensorize(self, var, instruction)
        else:
            super().tensorize(var, instruction)

    def transform_layout(self, mapping_function: Any) -> NoReturn:
        refuse("te.Stage.transform_layout")


class Schedule(te.Schedule):
    stage_class = Stage

    @property
    def stage_map(self) -> dict[Operation, te.Stage]:
        return {stage.origin_op: stage for stage in self.stages}

    def cache_read(self, tensor: Any, scope: str, readers: Any) -> Any:
        return super().cache_read(tensor, _NEAREST_SCOPES.get(scope, scope), readers)

    def cache_write(self, tensor: Any, scope: str) -> Any:
        return super().cache_write(tensor, _NEAREST_SCOPES.get(scope, scope))

    def normalize(self) -> Self:
        return self

    def create_group(self, outputs: Any, inputs: Any, include_inputs: bool = False) -> NoReturn:
        refuse("te.Schedule.create_group")


def create_schedule(ops: Any) -> Schedule:
    schedule = Schedule(ops)
    check_used(stage.op for stage in schedule.stages)
    return schedule


def inputs_and_outputs(schedule: te.Schedule) -> tuple[list[te.Tensor], list[te.Tensor]]:
    """The state of a scan is a placeholder too, but no input."""
    ops = [stage.origin_op for stage in schedule.stages]
    states = {state.op for op in ops if isinstance(op, te.ScanOp) for state in op.state}
    inputs = [op.output() for op in ops if isinstance(op, te.PlaceholderOp) and op not in states]
    return inputs, [tensor for op in schedule.outputs for tensor in op.outputs]


def with_whole_arguments(schedule: te.Schedule, arguments: Iterable[object]) -> te.Schedule:
    """TVM may inline or attach an argument. This takes them to the root, with each stage that they would not reach."""
    own = {schedule[x] for x in arguments if isinstance(x, te.Tensor) and x in schedule}
    moved = {stage for stage in own if stage.inlined or stage.attachment}
    readers: dict[te.Stage, set[te.Stage]] = defaultdict(set)  # Seen through the stages that stay inlined.
    for stage in reversed(schedule.stages):
        if stage.attachment and any(_leaves(reader, stage.attachment[0], moved) for reader in readers[stage]):
            moved.add(stage)
        for tensor in stage.inputs:
            readers[schedule[tensor]].update(readers[stage] if stage.inlined and stage not in moved else [stage])
    at_root = {stage.number for stage in own | moved}
    moves = (steps.ComputeAt, steps.ComputeInline)
    kept = [step for step in schedule.steps if not (isinstance(step, moves) and step.stage in at_root)]
    return schedule if len(kept) == len(schedule.steps) else schedule.replay(schedule.outputs, kept)


def _leaves(stage: te.Stage, host: te.Stage, moved: set[te.Stage]) -> bool:
    """Whether taking the `moved` stages to the root takes `stage` out of the loops of `host`."""
    while stage is not host and stage not in moved and stage.attachment:
        stage = stage.attachment[0]
    return stage is not host and stage in moved


def _inline_untouched(schedule: te.Schedule, only_elementwise: bool) -> None:
    touched = {step.stage for step in schedule.steps}
    in_scans = {op for stage in schedule.stages if isinstance(stage.op, te.ScanOp) for op in stage.op.cell}
    for stage in schedule.stages:
        op = stage.op
        if not isinstance(op, te.ComputeOp) or op.reducer or op in schedule.outputs or op in in_scans:
            continue
        if only_elementwise and not all(is_at_own_index(load, op) for load in op.loads):
            continue
        if stage.number not in touched and not stage.attached:
            stage.compute_inline()


def is_at_own_index(load: Expr, reader: te.ComputeOp) -> bool:
    return list(map(id, load.args)) == [id(axis.var) for axis in reader.axis]


def AutoInlineInjective(schedule: te.Schedule) -> None:
    _inline_untouched(schedule, only_elementwise=False)


def AutoInlineElemWise(schedule: te.Schedule) -> None:
    _inline_untouched(schedule, only_elementwise=True)
