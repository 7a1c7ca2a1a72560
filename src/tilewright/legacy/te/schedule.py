"""Native schedules, plus the calls that only TVM had."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any, NoReturn

from tilewright import schedule as native
from tilewright.ir import Axis, ComputeOp, Expr, Operation
from tilewright.ir.dag import scan_first_rows
from tilewright.ir.expr import variable
from tilewright.legacy.te.operation import check_used
from tilewright.legacy.unsupported import refuse
from tilewright.schedule import steps

_NEAREST_SCOPES = {"warp": "shared", "shared.dyn": "shared", "": "global"}
_HINTS = ("debug_skip_region", "parallel_launch_point", "parallel_stride_pattern", "parallel_barrier_when_finish")


@dataclass(frozen=True)
class ThreadAxis(native.ThreadAxis):
    @property
    def var(self) -> Expr:
        return variable(self.tag)

    def equal(self, other: Any) -> Any:
        return self.var.equal(other)


def thread_axis(dom: Any = None, tag: str = "", name: str = "") -> ThreadAxis:
    return ThreadAxis(native.thread_axis(dom, tag).tag)


class Stage(native.Stage):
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
        if pragma_type in ("import_llvm", "import_c"):
            refuse("te.Stage.tensorize")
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

    def tensorize(self, var: Axis, tensor_intrin: Any) -> NoReturn:
        refuse("te.Stage.tensorize")

    def transform_layout(self, mapping_function: Any) -> NoReturn:
        refuse("te.Stage.transform_layout")


class Schedule(native.Schedule):
    stage_class = Stage

    @property
    def stage_map(self) -> dict[Operation, native.Stage]:
        return {stage.origin_op: stage for stage in self.stages}

    def cache_read(self, tensor: Any, scope: str, readers: Any) -> Any:
        return super().cache_read(tensor, _NEAREST_SCOPES.get(scope, scope), readers)

    def cache_write(self, tensor: Any, scope: str) -> Any:
        return super().cache_write(tensor, _NEAREST_SCOPES.get(scope, scope))

    def normalize(self) -> Schedule:
        return self

    def create_group(self, outputs: Any, inputs: Any, include_inputs: bool = False) -> NoReturn:
        refuse("te.Schedule.create_group")


def create_schedule(ops: Any) -> Schedule:
    schedule = Schedule(ops)
    check_used(stage.op for stage in schedule.stages)
    return schedule


def _inline_untouched(schedule: native.Schedule, only_elementwise: bool) -> None:
    touched = {step.stage for step in schedule.steps}
    in_scans = scan_first_rows(stage.op for stage in schedule.stages)
    for stage in schedule.stages:
        op = stage.op
        if not isinstance(op, ComputeOp) or op.reducer or op in schedule.outputs or op in in_scans:
            continue
        own = [axis.var for axis in op.axis]
        if only_elementwise and any(list(map(id, load.args)) != list(map(id, own)) for load in op.loads):
            continue
        if stage.number not in touched and not stage.attached:
            schedule.apply(steps.ComputeInline(stage.number))


def AutoInlineInjective(schedule: native.Schedule) -> None:
    _inline_untouched(schedule, only_elementwise=False)


def AutoInlineElemWise(schedule: native.Schedule) -> None:
    _inline_untouched(schedule, only_elementwise=True)
