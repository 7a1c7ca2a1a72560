"""Ansor's cost models. `XGBModel` is the native ranking model, and one of the user's takes its place in the search."""

from __future__ import annotations

import itertools
import random
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tilewright.cost.ranker import Ranker
from tilewright.errors import ScheduleError
from tilewright.files.protection import refuse_same
from tilewright.legacy.auto_scheduler.measure import MAX_FLOAT, MeasureInput, MeasureResult
from tilewright.legacy.auto_scheduler.measure_record import Record, dump_record_to_string, load_records, mean_cost
from tilewright.legacy.auto_scheduler.search_task import SearchTask
from tilewright.legacy.logs import FileName, rewrite_lines
from tilewright.records import Candidate
from tilewright.search import Point, estimate


class PythonBasedModel:
    def update(self, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        raise NotImplementedError

    def predict(self, task: SearchTask, states: Sequence[Any]) -> Sequence[float]:
        """Higher is better."""
        raise NotImplementedError


CostModel = PythonBasedModel


class RandomModel(PythonBasedModel):
    """TVM's way to ask for no learning costs time and saves none here, so the search uses the native model anyway."""

    def update(self, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        pass

    def predict(self, task: SearchTask, states: Sequence[Any]) -> list[float]:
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
        self.records += itertools.islice(load_records(file_name), n_lines)
        self._logs.append(file_name)

    def save(self, file_name: FileName) -> None:
        refuse_same(file_name, *self._logs)
        rewrite_lines(file_name, itertools.starmap(dump_record_to_string, self.records))

    def load(self, file_name: FileName) -> None:
        self.records += load_records(file_name)

    def predict(self, task: SearchTask, states: Sequence[Any]) -> list[float]:
        own = [(inp.state, result) for inp, result in self.records if inp.task.workload_key == task.workload_key]
        known = [(point, mean_cost(result)) for state, result in own if (point := _point(task, state))]
        ranker = Ranker(self._seed)
        ranker.fit([point for point, _ in known], [seconds for _, seconds in known])
        points = [_point(task, state) for state in states]
        scores = iter(ranker.predict([point for point in points if point]))
        return [-next(scores) if point else float("-inf") for point in points]


def _point(task: SearchTask, state: Any) -> Point | None:
    whole = replace(task.compute_dag.program.parts[0].task(task.target.to_native()), dag=task.compute_dag.dag)
    try:
        schedule, _ = task.compute_dag.apply_steps_from_state(state)
        return Point(whole, Candidate(schedule.steps), estimate(whole, schedule), {})
    except ScheduleError:
        return None


class UsersModel:
    """A `PythonBasedModel` as a native cost model. Its costs are ratios to the default schedule's time."""

    def __init__(self, model: PythonBasedModel, task: SearchTask) -> None:
        self._model, self._task, self._told = model, task, 0

    def _state(self, point: Point) -> Any:
        return self._task.compute_dag.state_of([point.candidate])

    def fit(self, points: Sequence[Point], relative_times: Sequence[float]) -> None:
        times = relative_times[self._told :]
        results = [MeasureResult([min(t, MAX_FLOAT)], 8 * (t > MAX_FLOAT), "", 0.0, time.time()) for t in times]
        self._model.update([MeasureInput(self._task, self._state(point)) for point in points[self._told :]], results)
        self._told = len(points)

    def predict(self, points: Sequence[Point]) -> list[float]:
        return [-float(score) for score in self._model.predict(self._task, [self._state(point) for point in points])]
