"""Measuring AutoTVM's configs with the native workers."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tilewright.adapter import with_whole_arguments
from tilewright.errors import TuningError
from tilewright.ir import Dag, PlaceholderOp
from tilewright.legacy.autotvm.task.space import ConfigEntity, InstantiationError
from tilewright.legacy.autotvm.task.task import Task
from tilewright.legacy.measuring import MeasureErrorNo, error_number, steady_seconds
from tilewright.measure import Bench, Measurer
from tilewright.records import Candidate, Trial
from tilewright.schedule import Schedule
from tilewright.task import Task as NativeTask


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
    schedule.arguments = list(dict.fromkeys([*known, *(tensor for op in schedule.outputs for tensor in op.outputs)]))
    return schedule


class ConfigBench:
    """The first config that compiles and is right becomes the baseline, against which the others are timed."""

    def __init__(self, task: Task, measurer: Measurer) -> None:
        self._task, self._measurer = task, measurer
        self.bench: Bench | None = None
        self._last = time.monotonic()

    def measure(self, configs: Sequence[ConfigEntity]) -> Iterator[Record]:
        waiting = []
        for number, config in enumerate(configs):
            try:
                schedule = scheduled(self._task, config)
                own = NativeTask(Dag(schedule.arguments or ()), self._measurer.target)
            except Exception as error:  # Templates turn configs down with assertions too.
                yield self._record(config, [error], MeasureErrorNo.INSTANTIATION_ERROR)
                continue
            candidate = Candidate(schedule.steps, choices={"number": number})
            if self.bench:
                waiting.append(
                    candidate if own.key == self.bench.task.key else replace(candidate, variant=own.dag.to_json())
                )
                continue
            try:
                self.bench = self._measurer.open(own, candidate)
            except TuningError as error:
                yield self._record(config, [error], MeasureErrorNo.COMPILE_HOST)
            else:
                yield self.record_of(config, self.bench.baseline)
        if self.bench:
            for trial in sorted(self.bench.measure(waiting), key=lambda trial: trial.choices["number"]):
                yield self.record_of(configs[trial.choices["number"]], trial)

    def record_of(self, config: ConfigEntity, trial: Trial) -> Record:
        assert self.bench
        cost = steady_seconds(trial, self.bench) if trial.status == "ok" else trial.error
        return self._record(config, [cost], error_number(trial))

    def _record(self, config: ConfigEntity, costs: Sequence[Any], error_no: int) -> Record:
        spent, self._last = time.monotonic() - self._last, time.monotonic()
        return MeasureInput(self._task.target, self._task, config), MeasureResult(
            tuple(costs), error_no, spent, time.time()
        )
