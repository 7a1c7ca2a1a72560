"""Ansor's cost models. `XGBModel` is the native ranking model, and one of the user's takes its place in the search."""

import itertools
import math
import random
from collections.abc import Sequence
from typing import Any

from tilewright.adapter import Role, check_output
from tilewright.errors import ScheduleError
from tilewright.legacy.auto_scheduler import measure_record
from tilewright.legacy.auto_scheduler.measure_record import LoggedTask, MeasureInput, MeasureResult, Record
from tilewright.legacy.logs import FileName, MeasureErrorNo, mean_cost, rewrite_lines


class PythonBasedModel:
    def update(self, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        raise NotImplementedError

    def predict(self, task: LoggedTask, states: Sequence[Any]) -> Sequence[float]:
        """Higher is better."""
        raise NotImplementedError


CostModel = PythonBasedModel


class RandomModel(PythonBasedModel):
    """TVM's way to ask for no learning costs time and saves none here, so the search uses the native model anyway."""

    def update(self, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        pass

    def predict(self, task: LoggedTask, states: Sequence[Any]) -> list[float]:
        return [random.random() for _ in states]


class XGBModel(PythonBasedModel):
    """Training takes milliseconds, so the model is its records, and `save` writes those."""

    def __init__(
        self, verbose_eval: int = 25, num_warmup_sample: int = 100, seed: int | None = None, *_: Any, **__: Any
    ) -> None:
        self.records: list[Record] = []
        self._logs: list[FileName] = []
        self._seed = seed or 0

    def update(self, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        self.records += zip(inputs, results, strict=True)

    def update_from_file(self, file_name: FileName, n_lines: int | None = None) -> None:
        self.records += itertools.islice(measure_record.load_records(file_name), n_lines)
        self._logs.append(file_name)

    def save(self, file_name: FileName) -> None:
        check_output(file_name, Role.LOG, self._logs)
        rewrite_lines(file_name, itertools.starmap(measure_record.dump_record_to_string, self.records))

    def load(self, file_name: FileName) -> None:
        self.records += measure_record.load_records(file_name)

    def predict(self, task: LoggedTask, states: Sequence[Any]) -> list[float]:
        own = [(inp.state, result) for inp, result in self.records if inp.task.workload_key == task.workload_key]
        timed = [(_schedule(task, state), mean_cost(result)) for state, result in own]
        schedules, target = [_schedule(task, state) for state in states], task.target.to_native()
        return [-cost for cost in task.compute_dag.workload.rank(schedules, timed, target, self._seed)]


def _schedule(task: LoggedTask, state: Any) -> Any:
    try:
        return task.compute_dag.apply_steps_from_state(state)[0]
    except ScheduleError:
        return None


class UsersModel:
    """A `PythonBasedModel` as a native cost model. Its costs are ratios to the default schedule's time."""

    def __init__(self, model: PythonBasedModel, task: LoggedTask) -> None:
        self._model, self._task, self._told = model, task, 0

    def _state(self, point: Any) -> Any:
        return self._task.compute_dag.state_of([point.candidate])

    def fit(self, points: Sequence[Any], relative_times: Sequence[float]) -> None:
        inputs = [MeasureInput(self._task, self._state(point)) for point in points[self._told :]]
        self._model.update(inputs, list(map(_result, relative_times[self._told :])))
        self._told = len(points)

    def predict(self, points: Sequence[Any]) -> list[float]:
        return [-float(score) for score in self._model.predict(self._task, [self._state(point) for point in points])]


def _result(cost: float) -> MeasureResult:
    return MeasureResult.now([cost], MeasureErrorNo.NO_ERROR if cost < math.inf else MeasureErrorNo.UNKNOWN_ERROR)
