"""Finds the function that carries out each kind of step."""

from collections.abc import Callable
from typing import Any

from tilewright.ir import PlaceholderOp
from tilewright.schedule import loop_steps, stage_steps, steps
from tilewright.schedule.state import SCOPES, ScheduleState, StageState
from tilewright.schedule.steps import Step

_ON_ONE_STAGE: dict[type[Step], Callable[[StageState, Any], Any]] = {
    steps.Split: loop_steps.split,
    steps.Fuse: loop_steps.fuse,
    steps.Reorder: loop_steps.reorder,
    steps.Mark: loop_steps.mark,
    steps.AutoUnroll: loop_steps.auto_unroll,
    steps.SetScope: loop_steps.set_scope,
    steps.DoubleBuffer: loop_steps.double_buffer,
    steps.Interleave: loop_steps.interleave,
    steps.Pack: loop_steps.pack,
    steps.StorageAlign: loop_steps.storage_align,
}
_ON_THE_SCHEDULE: dict[type[Step], Callable[[ScheduleState[StageState], StageState, Any], Any]] = {
    steps.ComputeAt: stage_steps.compute_at,
    steps.ComputeInline: stage_steps.compute_inline,
    steps.ComputeRoot: stage_steps.compute_root,
    steps.Prefetch: stage_steps.prefetch,
    steps.CacheRead: stage_steps.cache_read,
    steps.CacheWrite: stage_steps.cache_write,
    steps.Rfactor: stage_steps.rfactor,
    steps.Separate: stage_steps.separate,
    steps.Winograd: stage_steps.winograd,
    steps.SkipZeros: stage_steps.skip_zeros,
}


def apply_step(schedule: ScheduleState[StageState], step: Step) -> Any:
    """Carry out a step and return what it made. A refused step changes nothing."""
    stage, kind = schedule.numbered(step.stage), type(step)
    if isinstance(stage.op, PlaceholderOp) and kind is not steps.CacheRead:
        raise stage.refuse("schedule anything", "it is a placeholder; cache_read makes a stage that copies it")
    if (scope := getattr(step, "scope", "global")) not in SCOPES:
        raise stage.refuse(f"use the scope {scope!r}", f"the scopes are {', '.join(SCOPES)}")
    made = _ON_ONE_STAGE[kind](stage, step) if kind in _ON_ONE_STAGE else _ON_THE_SCHEDULE[kind](schedule, stage, step)
    schedule.history.append(step)
    return made
