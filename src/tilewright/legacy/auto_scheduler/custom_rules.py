"""Ansor's custom sketch rules, as one native rule."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from tilewright.adapter import Choices, with_whole_arguments
from tilewright.legacy.auto_scheduler._ffi_api import readers_of
from tilewright.legacy.auto_scheduler.loop_state import State, StateObject
from tilewright.legacy.auto_scheduler.steps import AnsorStep, Replay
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
            state, number = _inlined_if_plain(State(state, dag), number), number - 1
    steps = [_filled(step, position, choices) for position, step in enumerate(state.transform_steps)]
    return dag.replay(StateObject(tuple(steps))) if applied else None


def _inlined_if_plain(state: State, number: int) -> StateObject:
    """Rules count on Ansor having inlined the elementwise stages after theirs."""
    op, touched = state[number].op, any(step[1] == number for step in state.transform_steps)
    if isinstance(op, ComputeOp) and not op.reducer and not touched and readers_of(state.state_object, number):
        state.compute_inline(number)
    return state.state_object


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
