"""Ansor's measuring, for scripts that build and time states themselves."""

import functools
import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import tilewright as tw
from tilewright.errors import Error, ScheduleError
from tilewright.legacy.auto_scheduler.loop_state import StateObject
from tilewright.legacy.auto_scheduler.measure_record import (
    MAX_FLOAT,
    MeasureCallback,
    MeasureInput,
    MeasureResult,
    PythonBasedMeasureCallback,
)
from tilewright.legacy.auto_scheduler.search_task import SearchTask, register_task_input_check_func
from tilewright.legacy.contrib.utils import TempDirectory
from tilewright.legacy.logs import MeasureErrorNo
from tilewright.legacy.runtime.module import sample_times

__all__ = ["MeasureCallback", "MeasureErrorNo", "PythonBasedMeasureCallback", "register_task_input_check_func"]

_folder = functools.cache(TempDirectory)
_serials = itertools.count()


@dataclass
class BuildResult:
    filename: str | None
    args: Sequence[Any] | None
    error_no: int
    error_msg: str | None
    time_cost: float  # Of compiling, not of running.


def recover_measure_input(inp: MeasureInput, rebuild_state: bool = False) -> MeasureInput:
    task = inp.task
    if task.compute_dag is None:
        task = SearchTask(
            workload_key=task.workload_key,
            target=task.target,
            hardware_params=task.hardware_params,
            layout_rewrite_option=task.layout_rewrite_option,
            task_inputs=task.task_input_names,
        )
    return MeasureInput(task, StateObject(inp.state.transform_steps, task.compute_dag))


def _build(inp: MeasureInput) -> BuildResult:
    start, task = time.monotonic(), recover_measure_input(inp).task
    try:
        schedule, args = task.compute_dag.apply_steps_from_state(inp.state, task.layout_rewrite_option)
        kernel = tw.build(args, schedule if inp.state.transform_steps else "naive", target=task.target.to_native())
    except Error as error:
        number = MeasureErrorNo.INSTANTIATION_ERROR if isinstance(error, ScheduleError) else MeasureErrorNo.COMPILE_HOST
        return BuildResult("", [], number, str(error), time.monotonic() - start)
    kernel.save(filename := _folder().relpath(f"{next(_serials)}.twk"))
    return BuildResult(filename, args, MeasureErrorNo.NO_ERROR, "", time.monotonic() - start)


def local_builder_build(
    inputs: Sequence[MeasureInput], timeout: float, n_parallel: int, build_func: Any = "default", verbose: int = 1
) -> list[BuildResult]:
    return [_build(each) for each in inputs]


class ProgramBuilder:
    """The base of builders."""

    def build(self, measure_inputs: Sequence[MeasureInput], verbose: int = 1) -> list[BuildResult]:
        raise NotImplementedError


class ProgramRunner:
    """The base of runners."""

    def run(
        self, measure_inputs: Sequence[MeasureInput], build_results: Sequence[BuildResult], verbose: int = 1
    ) -> list[MeasureResult]:
        raise NotImplementedError


class LocalBuilder(ProgramBuilder):
    def __init__(self, timeout: float = 15, n_parallel: int = 1, build_func: Any = "default") -> None:
        self.timeout, self.n_parallel = timeout, n_parallel

    def build(self, measure_inputs: Sequence[MeasureInput], verbose: int = 1) -> list[BuildResult]:
        return local_builder_build(measure_inputs, self.timeout, self.n_parallel)


@dataclass
class LocalRunner(ProgramRunner):
    """Runs in this process: a call is never cut short, and one that outlasts `timeout` is reported once it ends."""

    timeout: float = 10
    number: int = 3
    repeat: int = 1
    min_repeat_ms: float = 100
    cooldown_interval: float = 0.0
    enable_cpu_cache_flush: bool = False
    device: int = 0

    def run(
        self, measure_inputs: Sequence[MeasureInput], build_results: Sequence[BuildResult], verbose: int = 1
    ) -> list[MeasureResult]:
        return [self._run(*pair) for pair in zip(measure_inputs, build_results, strict=True)]

    def _run(self, inp: MeasureInput, built: BuildResult) -> MeasureResult:
        start = time.monotonic() - built.time_cost
        costs, number, message = [MAX_FLOAT], built.error_no, built.error_msg
        if number == MeasureErrorNo.NO_ERROR:
            task, kernel = recover_measure_input(inp).task, tw.load(str(built.filename))
            bound = task.compute_dag.workload.bind(kernel, task.samples)
            if (seconds := bound.time(1)) > self.timeout:
                number, message = MeasureErrorNo.RUN_TIMEOUT, f"one call took {seconds:.3g} s"
            else:
                costs = sample_times(bound.time, self.number, self.repeat, self.min_repeat_ms)
        return MeasureResult.now(costs, number, message, time.monotonic() - start)


def local_run(
    inputs: Sequence[MeasureInput],
    build_results: Sequence[BuildResult],
    timeout: float = 10,
    number: int = 3,
    repeat: int = 1,
    min_repeat_ms: float = 0,
    *_: Any,
    **__: Any,
) -> list[MeasureResult]:
    return LocalRunner(timeout, number, repeat, min_repeat_ms).run(inputs, build_results)


class LocalRPCMeasureContext:
    """Tuning always measures in processes of its own, so this starts nothing."""

    def __init__(self, priority: int = 1, n_parallel: int = 1, *settings: Any, **named: Any) -> None:
        if len(settings) < 4:
            named.setdefault("min_repeat_ms", 0)
        self.runner = LocalRunner(*settings, **named)


@dataclass
class ProgramMeasurer:
    builder: Any
    runner: Any
    callbacks: Sequence[Any] | None
    verbose: int
    max_continuous_error: int | None = None
