"""Ansor's search policies, which say how the native search is to be set up for a task."""

from __future__ import annotations

import itertools
import math
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, ClassVar

from tilewright.legacy.auto_scheduler.cost_model import RandomModel, UsersModel, XGBModel
from tilewright.legacy.auto_scheduler.custom_rules import PreloadCustomSketchRule, native_rule
from tilewright.legacy.auto_scheduler.loop_state import StateObject
from tilewright.legacy.auto_scheduler.measure_record import Record, load_records
from tilewright.legacy.auto_scheduler.search_task import SearchTask, TuningOptions
from tilewright.legacy.auto_scheduler.tuning import Tuning
from tilewright.legacy.error import UnsupportedError
from tilewright.legacy.logs import FileName
from tilewright.program.job import Search
from tilewright.search import Point, automatic_space
from tilewright.search.points import Explorer
from tilewright.task import Task

__all__ = ["EmptyPolicy", "PreloadCustomSketchRule", "PreloadMeasuredStates", "SketchPolicy"]


@dataclass
class PreloadMeasuredStates:
    filename: FileName


class SketchPolicy:
    """Of the `params`, which tune Ansor's own search, only sample_init_min_population is used."""

    DEFAULT_PARAMS: ClassVar[dict[str, Any]] = {
        "eps_greedy": 0.05,
        "retry_search_one_round_on_empty": 1,
        "sample_init_min_population": 50,
        "sample_init_use_measured_ratio": 0.2,
        "evolutionary_search_population": 2048,
        "evolutionary_search_num_iters": 4,
        "evolutionary_search_mutation_prob": 0.85,
        "cpu_multi_level_tiling_structure": "SSRSRS",
        "gpu_multi_level_tiling_structure": "SSSRRSRS",
        "max_innermost_split_factor": 64,
        "max_vectorize_size": 16,
        "disable_change_compute_location": 0,
    }
    logs_default = True

    def __init__(
        self,
        task: SearchTask,
        program_cost_model: Any = None,
        params: Mapping[str, Any] | None = None,
        seed: int | None = None,
        verbose: int = 1,
        init_search_callbacks: Sequence[Any] | None = None,
    ) -> None:
        self.search_task, self.params, self.model = task, self.DEFAULT_PARAMS | dict(params or {}), program_cost_model
        self._seed = secrets.randbits(31) if seed is None else seed
        callbacks = init_search_callbacks or ()
        self._rules = [each for each in callbacks if isinstance(each, PreloadCustomSketchRule)]
        logs = [load_records(each.filename) for each in callbacks if isinstance(each, PreloadMeasuredStates)]
        #: The task's records so far, which are not measured again.
        self.measured: list[Record] = [
            (inp, result)
            for inp, result in itertools.chain(*logs, self.model.records if isinstance(self.model, XGBModel) else ())
            if (inp.task.workload_key, inp.task.target.kind) == (task.workload_key, task.target.kind)
        ]

    def set_verbose(self, verbose: int) -> None:
        """`TuningOptions.verbose` alone decides what is printed."""

    def native_search(self, task: Task) -> Search:
        is_users = self.model is not None and type(self.model) not in (RandomModel, XGBModel)
        if (is_users or self._rules) and self.search_task.compute_dag.program.cuts:
            raise UnsupportedError(
                "a DAG this deep is tuned in parts, which Ansor's custom rules and cost models cannot address; "
                "pass rules= or cost_model= to tilewright.tune"
            )
        rules = [native_rule(self, self._rules)] if self._rules else []
        return Search(self._seed, (), rules, UsersModel(self.model, self.search_task) if is_users else None)

    def continue_search_one_round(self, num_measure: int, measurer: Any) -> tuple[list[Any], list[Any]]:
        before = len(self.measured)
        Tuning([self], TuningOptions(num_measure, verbose=measurer.verbose, measure_callbacks=measurer.callbacks)).run()
        return [inp for inp, _ in self.measured[before:]], [result for _, result in self.measured[before:]]

    def _sample(self, count: int) -> list[StateObject]:
        """The default schedule, then others at random."""
        dag, columns = self.search_task.compute_dag, []
        for part in dag.program.parts:
            search = self.native_search(task := part.task(self.search_task.target.to_native()))
            explorer = Explorer(task, search.spaces or [automatic_space(task, search.rules)], Random(self._seed))
            tries = itertools.chain([explorer.at({})], itertools.islice(explorer.at_random(), 4 * count))
            points: list[Point] = list(itertools.islice(filter(None, tries), count))
            columns.append([point.candidate for point in points])
        return list(dict.fromkeys(map(dag.state_of, zip(*columns, strict=False))))

    def generate_sketches(self, print_for_debug: bool = False) -> list[StateObject]:
        """The native space is not a list of sketches; this gives its default schedule."""
        sketches = self._sample(1)
        if print_for_debug:
            print(*sketches)
        return sketches

    def sample_initial_population(self) -> list[StateObject]:
        return self._sample(self.params["sample_init_min_population"])

    def evolutionary_search(self, init_populations: Sequence[StateObject], out_size: int) -> list[StateObject]:
        """The best by the cost model of these states and some new ones."""
        states = list(dict.fromkeys([*init_populations, *self._sample(4 * out_size)]))
        scores = dict(zip(states, (self.model or XGBModel()).predict(self.search_task, states), strict=True))
        return sorted((state for state in states if scores[state] > -math.inf), key=lambda x: -scores[x])[:out_size]


class EmptyPolicy(SketchPolicy):
    logs_default = False

    def __init__(self, task: SearchTask, init_search_callbacks: Sequence[Any] | None = None) -> None:
        super().__init__(task, init_search_callbacks=init_search_callbacks)

    def native_search(self, task: Task) -> Search:
        return Search(spaces=[lambda choices: task.schedule()])
