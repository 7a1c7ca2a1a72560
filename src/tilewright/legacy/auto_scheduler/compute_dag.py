"""Ansor's `ComputeDAG`: a native DAG, and the way from states to schedules and back."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any, Self

from tilewright import Dag, ProgramSchedule
from tilewright.adapter import Workload, operation_flops, schedule_statements
from tilewright.errors import DefinitionError, StorageError
from tilewright.legacy.auto_scheduler.dag_text import dag_lines
from tilewright.legacy.auto_scheduler.layout import pack_layout_free_weights
from tilewright.legacy.auto_scheduler.loop_state import State, StateObject
from tilewright.legacy.auto_scheduler.steps import Replay, stage_order
from tilewright.legacy.auto_scheduler.workload_registry import workload_key_to_tensors
from tilewright.legacy.te.operation import check_used
from tilewright.legacy.te.schedule import inputs_and_outputs, with_whole_arguments
from tilewright.records import Candidate
from tilewright.te import ComputeOp, ScanOp, Schedule, Tensor

MAX_STAGES = 32  # A DAG with more computed stages is cut into tasks.

# A first step with one of these texts stands for what no step can say. JSON follows it.
_VARIANT, _PROGRAM = "tilewright.variant$", "tilewright.program$"


class LayoutRewriteOption:
    NO_REWRITE, INSERT_TRANSFORM_STAGE, REWRITE_FOR_PRE_TRANSFORMED = range(3)

    @classmethod
    def get_target_default(cls, target: Any, in_relay_integration: bool = False) -> int:
        if target.kind.name != "llvm":
            return cls.NO_REWRITE
        return cls.REWRITE_FOR_PRE_TRANSFORMED if in_relay_integration else cls.INSERT_TRANSFORM_STAGE


def _payload(state: State | StateObject, prefix: str) -> str | None:
    first = state.transform_steps[0] if state.transform_steps else ("",)
    return first[3].removeprefix(prefix) if first[0] == "PR" and first[3].startswith(prefix) else None


class ComputeDAG:
    def __init__(self, compute_or_sche: Any) -> None:
        tensors = workload_key_to_tensors(compute_or_sche) if isinstance(compute_or_sche, str) else compute_or_sche
        if isinstance(tensors, Schedule):
            inputs, outputs = inputs_and_outputs(tensors)
            tensors = inputs + outputs
        self.dag = Dag(tensors)
        self.tensors: list[Tensor] = list(self.dag.arguments)
        check_used(self.dag.ops)
        if self.dag.sizes or any(isinstance(op, ScanOp) for op in self.dag.ops):
            raise DefinitionError("auto_scheduler takes fixed sizes and no scan; tilewright.build and tune take both")
        self.ops = stage_order(self.tensors)
        self.init_state = StateObject((), self)
        #: What is tuned. A small DAG stays whole, so that its records are plain steps.
        self.workload = Workload(self.dag, whole=sum(isinstance(op, ComputeOp) for op in self.ops) <= MAX_STAGES)

    def __reduce__(self) -> Any:
        return _from_json, (self.dag.to_json(),)

    def get_init_state(self) -> State:
        return State(self.init_state, self)

    @property
    def flop_ct(self) -> float:
        computed = [op for op in self.ops if isinstance(op, ComputeOp)]
        return float(sum(op.attrs.get("FLOP", operation_flops(op)) for op in computed))

    def __str__(self) -> str:
        return "".join(f"{line}\n" for line in dag_lines(self.ops, self.dag.name_of))

    __repr__ = __str__

    def workload_key(self) -> str:
        text = "".join(f"{line}\n" for line in dag_lines(self.ops, lambda named: named.name, short=True))
        digest = hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()
        return json.dumps([digest, *(list(tensor.shape) for tensor in self.tensors)])

    def replay(self, state: State | StateObject) -> Replay:
        steps = state.transform_steps
        variant, program = _payload(state, _VARIANT), _payload(state, _PROGRAM)
        replay = Replay(Dag.from_json(variant).arguments if variant else self.tensors)
        if variant or program:
            replay.steps.append(steps[0])
        for step in steps[len(replay.steps) :]:
            replay.apply(step)
        return replay

    def state_of(self, candidates: Sequence[Candidate]) -> StateObject:
        """The state for one candidate of each of the workload's tasks."""
        if self.workload.is_cut:
            text = json.dumps(self.workload.dump(candidates), separators=(",", ":"))
            return StateObject((("PR", 0, 0, _PROGRAM + text),), self)
        (candidate,) = candidates
        replay = self.replay(StateObject((("PR", 0, 0, _VARIANT + candidate.variant),) if candidate.variant else ()))
        for step in candidate.steps:
            replay.apply_native(step)
        return StateObject(tuple(replay.steps), self)

    def candidates_of(self, state: State | StateObject, layout_rewrite: int = 0) -> list[Candidate]:
        """The inverse of `state_of`; empty for steps on the whole of a DAG that is tuned in parts."""
        if self.workload.is_cut:
            return self.workload.load(_parsed(text)) if (text := _payload(state, _PROGRAM)) else []
        return [Candidate(self.apply_steps_from_state(state, layout_rewrite)[0].steps, _payload(state, _VARIANT))]

    def apply_steps_from_state(self, state: State | StateObject, layout_rewrite: int = 0) -> tuple[Any, list[Tensor]]:
        if text := _payload(state, _PROGRAM):
            return self.workload.schedule(self.workload.load(_parsed(text))), list(self.tensors)
        replay = self.replay(state)
        schedule = with_whole_arguments(replay.schedule, replay.tensors)
        if layout_rewrite and state.transform_steps:
            pack_layout_free_weights(schedule)
        return schedule, list(replay.tensors)

    def print_python_code_from_state(self, state: State | StateObject, layout_rewrite: int = 0) -> str:
        """Statements that need only `te` and a fresh schedule `s`; for a deep DAG, a function of the tensors."""
        schedule, _ = self.apply_steps_from_state(state, layout_rewrite)
        if isinstance(schedule, ProgramSchedule):
            return schedule.to_python()
        lines = schedule_statements(schedule)
        if variant := _payload(state, _VARIANT):
            start = ["import tilewright", f"args = list(tilewright.Dag.from_json({variant!r}).arguments)"]
            lines = [*start, "s = te.create_schedule(args)", *lines]
        return "".join(f"{line}\n" for line in lines)

    def infer_bound_from_state(self, state: State | StateObject) -> State:
        return State(StateObject(state.transform_steps), self)

    def rewrite_layout_from_state(self, state: State | StateObject) -> Self:
        """Arguments keep their shapes: packing is a stage of the schedule."""
        return self


def _from_json(text: str) -> ComputeDAG:
    return ComputeDAG(Dag.from_json(text).arguments)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise StorageError(f"the record's schedule is damaged: {error}") from error
