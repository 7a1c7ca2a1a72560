"""Ansor's search policies, which say how the native search is set up for a task, and the runs that they make."""

import contextlib
import copy
import itertools
import math
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from tilewright import Timing, adapter
from tilewright.errors import Error
from tilewright.legacy.auto_scheduler.cost_model import RandomModel, UsersModel, XGBModel
from tilewright.legacy.auto_scheduler.custom_rules import PreloadCustomSketchRule, native_rule
from tilewright.legacy.auto_scheduler.loop_state import StateObject
from tilewright.legacy.auto_scheduler.measure_record import MeasureInput, MeasureResult, Record, load_records
from tilewright.legacy.error import UnsupportedError
from tilewright.legacy.logs import FileName, LapTimer, error_number, mean_cost

__all__ = ["EmptyPolicy", "PreloadCustomSketchRule", "PreloadMeasuredStates", "SketchPolicy"]


@dataclass
class TuningOptions:
    """Trials are built and timed by Tilewright's own workers, so `builder` and `runner` change nothing."""

    num_measure_trials: int = 0
    early_stopping: int | None = None
    num_measures_per_round: int = 64
    verbose: int = 1
    builder: Any = "local"
    runner: Any = "local"
    measure_callbacks: Sequence[Any] | None = field(default_factory=list)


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

    def __init__(
        self,
        task: Any,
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

    def request(self) -> adapter.Request:
        task = self.search_task
        is_users = self.model is not None and type(self.model) not in (RandomModel, XGBModel)
        if (is_users or self._rules) and task.compute_dag.workload.is_cut:
            raise UnsupportedError(
                "a DAG this deep is tuned in parts, which Ansor's custom rules and cost models cannot address; "
                "pass rules= or cost_model= to tilewright.tune"
            )
        rules = [native_rule(self, self._rules)] if self._rules else []
        model = UsersModel(self.model, task) if is_users else None
        return adapter.Request(task.compute_dag.workload, task.target.to_native(), self._seed, rules, model)

    def continue_search_one_round(self, num_measure: int, measurer: Any) -> tuple[list[Any], list[Any]]:
        before = len(self.measured)
        Tuning([self], TuningOptions(num_measure, verbose=measurer.verbose, measure_callbacks=measurer.callbacks)).run()
        return [inp for inp, _ in self.measured[before:]], [result for _, result in self.measured[before:]]

    def _sample(self, count: int) -> list[StateObject]:
        """The default schedule, then others at random."""
        return list(dict.fromkeys(map(self.search_task.compute_dag.state_of, self.request().draw(count))))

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
        legal = [state for state in states if scores[state] > -math.inf]
        return sorted(legal, key=lambda state: -scores[state])[:out_size]


class EmptyPolicy(SketchPolicy):
    def __init__(self, task: Any, init_search_callbacks: Sequence[Any] | None = None) -> None:
        super().__init__(task, init_search_callbacks=init_search_callbacks)

    def request(self) -> adapter.Request:
        task = self.search_task
        return adapter.Request(task.compute_dag.workload, task.target.to_native(), is_naive=True)


class Tuning(adapter.Tuning):
    """One run for some policies, in which each trial becomes one of Ansor's records."""

    def __init__(self, policies: Sequence[SketchPolicy], options: TuningOptions, patience: int | None = None) -> None:
        requests = list(map(_resumed, policies))
        super().__init__(requests, options.num_measure_trials, options.early_stopping or 0, patience or 0)
        self._policies, self._options, self._timer = policies, options, LapTimer()

    def report(self, number: int, outcome: adapter.Outcome, is_best: bool) -> None:
        policy, verbose = self._policies[number], self._options.verbose
        task = copy.copy(policy.search_task)
        task.layout_rewrite_option = 0  # Packing is among the logged steps.
        inp = MeasureInput(task, task.compute_dag.state_of(outcome.candidates))
        result = MeasureResult.now([outcome.seconds], error_number(outcome), outcome.error, self._timer.lap())
        policy.measured.append((inp, result))
        if hasattr(policy.model, "records"):
            policy.model.update([inp], [result])
        for callback in self._options.measure_callbacks or ():
            callback.callback(policy, [inp], [result])
        if verbose > 1 or (verbose and is_best and len(self._policies) == 1):
            line = f"Trial {sum(self.trials)}: {result.error_msg if result.error_no else Timing((outcome.seconds,))}"
            print(f"{line}\n{inp.state}" if verbose > 1 else line, flush=True)


def _resumed(policy: SketchPolicy) -> adapter.Request:
    """The policy's request, with its task's inputs and the records so far."""
    earlier = []
    for inp, result in policy.measured:
        with contextlib.suppress(Error):  # A trial that failed, or one from before the workload was edited.
            if candidates := policy.search_task.compute_dag.candidates_of(inp.state, inp.task.layout_rewrite_option):
                earlier.append((candidates, mean_cost(result)))
    return replace(policy.request(), samples=policy.search_task.samples, earlier=earlier)
