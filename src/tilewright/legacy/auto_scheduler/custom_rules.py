"""Ansor's custom sketch rules, as one native rule, and the two functions of TVM's `_ffi_api` that such rules call."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from tilewright.adapter import Choices
from tilewright.legacy.auto_scheduler.loop_state import StateObject
from tilewright.legacy.auto_scheduler.steps import AnsorStep, Replay
from tilewright.legacy.containers import box
from tilewright.legacy.te.schedule import is_at_own_index, with_whole_arguments
from tilewright.te import ComputeOp, Schedule, Stage

_LONGEST_LENGTH = 64


@dataclass
class PreloadCustomSketchRule:
    meet_condition_func: Callable[[Any, StateObject, int], int]
    apply_func: Callable[[Any, StateObject, int], Sequence[Any]]
    rule_name: str = "CustomSketchRule"

    PASS: ClassVar[int] = 0
    APPLY: ClassVar[int] = 1
    APPLY_AND_SKIP_REST: ClassVar[int] = 2


def native_rule(policy: Any, rules: Sequence[PreloadCustomSketchRule]) -> Callable[..., bool]:
    """Ansor's rules reach from one stage to its consumers, so all of them run at the first call, before any other."""

    def rule(schedule: Schedule, stage: Stage, choices: Choices) -> bool:
        if not schedule.steps and stage is schedule.stages[-1]:
            sketch = _sketch(policy, rules, choices)
            for step in with_whole_arguments(sketch.schedule, sketch.tensors).steps if sketch else ():
                schedule.apply(step)
            for touched in [each for each in schedule.stages if each.relations and not each.marks]:
                _annotate(touched, choices)
        return any(step.stage == stage.number for step in schedule.steps)

    return rule


def _sketch(policy: Any, rules: Sequence[PreloadCustomSketchRule], choices: Choices) -> Replay | None:
    """None if no rule applied."""
    dag = policy.search_task.compute_dag
    state, number, applied = dag.init_state, len(dag.ops) - 1, False
    while number >= 0:
        outcomes: list[Any] = []
        for rule in rules:
            verdict = rule.meet_condition_func(policy, state, number)
            outcomes += rule.apply_func(policy, state, number) if verdict != rule.PASS else []
            if verdict == rule.APPLY_AND_SKIP_REST:
                break
        else:
            outcomes.append(None)  # The built-in rules.
        decision = f"rule.{number}.{len(state.transform_steps)}"
        if outcomes and (outcome := outcomes[choices.pick(decision, range(len(outcomes)))]):
            state, number, applied = StateObject(outcome[0].transform_steps, dag), int(outcome[1]), True
        else:
            state, number = StateObject(_inlined_if_plain(dag.replay(state), number), dag), number - 1
    steps = [_filled(step, position, choices) for position, step in enumerate(state.transform_steps)]
    return dag.replay(StateObject(tuple(steps))) if applied else None


def _inlined_if_plain(replay: Replay, number: int) -> tuple[AnsorStep, ...]:
    """The steps, with the stage inlined if it is elementwise: rules count on that for the stages after theirs."""
    op, touched = replay.stage(number).op, any(step[1] == number for step in replay.steps)
    if isinstance(op, ComputeOp) and not op.reducer and not touched and _readers(replay.stages, number):
        replay.apply(("CI", number))
    return tuple(replay.steps)


def _filled(step: AnsorStep, position: int, choices: Choices) -> AnsorStep:
    if step[0] != "SP":
        return step
    lengths = list(step[4])
    for level in reversed([level for level, length in enumerate(lengths) if length is None]):
        rest = max(step[3] // math.prod(length or 1 for length in lengths), 1)
        options = [n for n in range(1, min(rest, _LONGEST_LENGTH) + 1) if rest % n == 0]
        lengths[level] = choices.pick(f"rule.length.{position}.{level}", options, 8 if level == len(lengths) - 1 else 2)
    return (*step[:4], tuple(lengths), step[5])


def _annotate(stage: Stage, choices: Choices) -> None:
    """What Ansor adds to a sketch: a parallel outer loop, a vector inner one, and unrolling."""
    first, last = stage.leaf_iter_vars[0], stage.leaf_iter_vars[-1]
    hosts = {other.attachment[1] for other in stage.attached if other.attachment}
    if not last.reduces and last not in hosts and choices.pick(f"{stage.number}.rule.vectorize", (True, False)):
        stage.vectorize(last)
    can_share = not (stage.attachment or first.reduces or first in stage.marks)
    if can_share and choices.pick(f"{stage.number}.rule.parallel", (True, False)):
        stage.parallel(first)
    if limit := choices.pick(f"{stage.number}.rule.unroll", (0, 16, 64, 512)):
        stage.pragma(first, "auto_unroll_max_step", limit)


class _Map(dict[Any, Any]):
    def items(self) -> Any:
        return list(super().items())


def _readers(stages: Sequence[Stage], number: int) -> list[int]:
    """The stages that read one, seen through those that are inlined."""
    sources, readers = {stages[number].origin_op}, []
    for position, stage in enumerate(stages):
        if any(tensor.op in sources for tensor in stage.inputs):
            if stage.inlined:
                sources.add(stage.origin_op)
            else:
                readers.append(position)
    return readers


def SearchPolicyUtilsGetConsumers(task: Any, state: StateObject, stage_id: int) -> _Map:
    readers = _readers(task.compute_dag.replay(state).stages, int(stage_id))
    return _Map((box(reader), box(reader)) for reader in readers)


def SearchPolicyUtilsIsElementwiseMatch(task: Any, state: StateObject, stage_id: int, target_stage_id: int) -> bool:
    """Whether a chain of sole readers, each reading the element at its own index, leads from one stage to the other."""
    stages = task.compute_dag.replay(state).stages
    stage, goal = stages[int(stage_id)], stages[int(target_stage_id)]
    while stage is not goal:
        readers = [other for other in stages if stage.tensor in other.inputs]
        op = readers[0].op if len(readers) == 1 else None
        if not isinstance(op, ComputeOp) or op.output().shape != stage.tensor.shape:
            return False
        reads = [load for load in op.loads if readers[0].redirects.get(load.value, load.value) is stage.tensor]
        if not all(is_at_own_index(load, op) for load in reads):
            return False
        stage = readers[0]
    return True
