"""Measuring AutoTVM's configs with the native workers."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from tilewright import Dag
from tilewright.adapter import Outcome, Trials, with_whole_arguments
from tilewright.legacy.autotvm.space import ConfigEntity, InstantiationError
from tilewright.legacy.autotvm.templates import Task
from tilewright.legacy.measuring import LapTimer, MeasureErrorNo, error_number
from tilewright.te import PlaceholderOp, Schedule


class MeasureInput(NamedTuple):
    target: Any
    task: Task
    config: ConfigEntity


class MeasureResult(NamedTuple):
    costs: Sequence[Any]  # On failure, the cause.
    error_no: int
    all_cost: float
    timestamp: float


Record = tuple[MeasureInput, MeasureResult]


class _Settings:
    """Trials are built and timed by Tilewright's own workers, which choose their own repeats and time limits."""

    def __init__(self, *_: Any, **named: Any) -> None:
        vars(self).update(named)


class LocalBuilder(_Settings):
    pass


class LocalRunner(_Settings):
    pass


def measure_option(builder: Any, runner: Any) -> dict[str, Any]:
    return {
        "builder": LocalBuilder() if builder == "local" else builder,
        "runner": LocalRunner() if runner == "local" else runner,
    }


def scheduled(task: Task, config: ConfigEntity) -> Schedule:
    """The template's schedule, with its own tensors as `arguments`."""
    config.errors.clear()
    schedule, tensors = task.instantiate(config)
    if config.errors:
        raise InstantiationError("; ".join(config.errors))
    schedule = with_whole_arguments(schedule, tensors)
    # Workers find the stages from the arguments, so these must hold every output of the schedule.
    known = [x for x in tensors if isinstance(x.op, PlaceholderOp) or x in schedule]
    outputs = [tensor for op in schedule.outputs for tensor in op.outputs]
    schedule.arguments = Dag(dict.fromkeys([*known, *outputs])).arguments
    return schedule


class ConfigBench:
    """Makes AutoTVM's records of the `trials` of a task's configs."""

    def __init__(self, task: Task, trials: Trials) -> None:
        self._task, self.trials, self._timer = task, trials, LapTimer()

    def measure(self, configs: Sequence[ConfigEntity]) -> list[Record]:
        refused, accepted, schedules = [], [], []
        for config in configs:
            try:
                schedules.append(scheduled(self._task, config))
                accepted.append(config)
            except Exception as error:  # Templates turn configs down with assertions too.
                refused.append(self._record(config, error, MeasureErrorNo.INSTANTIATION_ERROR))
        return [*refused, *map(self.record_of, accepted, self.trials.measure(schedules))]

    def record_of(self, config: ConfigEntity, outcome: Outcome) -> Record:
        return self._record(config, outcome.seconds if outcome.status == "ok" else outcome.error, error_number(outcome))

    def _record(self, config: ConfigEntity, cost: object, error_no: int) -> Record:
        result = MeasureResult((cost,), error_no, self._timer.lap(), time.time())
        return MeasureInput(self._task.target, self._task, config), result
