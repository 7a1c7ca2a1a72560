"""Ansor's `TaskScheduler`: one budget for several tasks."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tilewright.adapter import Role
from tilewright.legacy.auto_scheduler.search_policy import PreloadMeasuredStates, SketchPolicy, Tuning, TuningOptions
from tilewright.legacy.auto_scheduler.search_task import SearchTask
from tilewright.legacy.error import ArgumentError
from tilewright.legacy.logs import FileName, append_lines, rewrite_lines


class TaskSchedulerCallback:
    def pre_tune(self, task_scheduler: TaskScheduler, task_id: int) -> None:
        """Called before each `num_measures_per_round` trials."""

    def post_tune(self, task_scheduler: TaskScheduler, task_id: int) -> None:
        """Called after them, and at the end."""


class PrintTableInfo(TaskSchedulerCallback):
    def post_tune(self, task_scheduler: TaskScheduler, task_id: int) -> None:
        if task_scheduler.tune_option.verbose:
            print("|  ID  | Latency (ms) | Speed (GFLOPS) | Trials | Task")
            rows = zip(task_scheduler.tasks, task_scheduler.best_costs, task_scheduler.task_cts, strict=True)
            for number, (task, cost, trials) in enumerate(rows):
                speed = task.compute_dag.flop_ct / cost / 1e9
                print(f"| {number:4} | {cost * 1e3:12.3f} | {speed:14.2f} | {trials:6} | {task.desc}")
            print(f"Estimated total latency: {task_scheduler.cur_score * 1e3:.3f} ms\tTrials: {task_scheduler.ct}")


class LogEstimatedLatency(TaskSchedulerCallback):
    def __init__(self, log_file: FileName) -> None:
        self.log_file = log_file
        if Path(log_file).is_file():
            rewrite_lines(log_file, (), Role.LATENCIES)

    def post_tune(self, task_scheduler: TaskScheduler, task_id: int) -> None:
        elapsed, latency = time.time() - task_scheduler.tic, task_scheduler.cur_score * 1e3
        line = f"ElapsedTime(s)\t{elapsed:.0f}\tEstimatedLatency(ms)\t{latency:.3f}\tTrials\t{task_scheduler.ct}"
        append_lines(self.log_file, [line], Role.LATENCIES)


class TaskScheduler:
    def __init__(
        self,
        tasks: Sequence[SearchTask],
        task_weights: Sequence[float] | None = None,
        objective_func: Callable[[Sequence[float]], float] | None = None,
        strategy: str = "gradient",
        load_model_file: FileName | None = None,
        load_log_file: FileName | None = None,
        alpha: float = 0.2,
        beta: float = 2,
        gamma: float = 0.5,
        backward_window_size: int = 3,
        callbacks: Sequence[TaskSchedulerCallback] | None = None,
    ) -> None:
        if not tasks or strategy not in ("gradient", "round-robin"):
            raise ArgumentError('a TaskScheduler needs some tasks, and the strategy "gradient" or "round-robin"')
        weights = [1] * len(tasks) if task_weights is None else task_weights
        self.tasks, self.strategy, self.load_log_file = list(tasks), strategy, load_log_file
        self.objective_func = objective_func or (lambda costs: sum(c * w for c, w in zip(costs, weights, strict=True)))
        if callbacks is None:
            callbacks = [PrintTableInfo(), LogEstimatedLatency("total_latency.tsv")]
        self.callbacks = callbacks
        self.best_costs, self.task_cts = [math.inf] * len(tasks), [0] * len(tasks)
        self.ct, self.tic, self.tune_option = 0, time.time(), TuningOptions()

    @property
    def cur_score(self) -> float:
        return self.objective_func(self.best_costs)

    def tune(
        self,
        tune_option: TuningOptions,
        search_policy: Any = "default",
        search_policy_params: Any = None,
        adaptive_training: bool = False,
        per_task_early_stopping: int | None = None,
        adapative_training: bool = False,
    ) -> None:
        self.tune_option, self.tic, self.ct = tune_option, time.time(), 0
        if isinstance(policies := search_policy, str):
            preload = [PreloadMeasuredStates(self.load_log_file)] if self.load_log_file else []
            policies = [
                SketchPolicy(task, None, search_policy_params, init_search_callbacks=preload) for task in self.tasks
            ]
        tuning = Tuning(policies, tune_option, per_task_early_stopping)
        self.best_costs, self.task_cts = tuning.best_seconds, tuning.trials  # The run keeps them current.
        tuning.run(weigh=self._slopes, in_turns=self.strategy == "round-robin", after_trial=self._end_round_if_due)
        self.ct = sum(self.task_cts)
        self._call("post_tune", len(self.tasks) - 1)

    def _slopes(self) -> list[float]:
        """Of the objective, along each task's time. The first round starts when they are asked for."""
        self._call("pre_tune", 0)
        costs = self.best_costs
        doubled = [self.objective_func([*costs[:n], 2 * cost, *costs[n + 1 :]]) for n, cost in enumerate(costs)]
        return [(score - self.cur_score) / cost for score, cost in zip(doubled, costs, strict=True)]

    def _end_round_if_due(self, task_id: int) -> None:
        trials, options = sum(self.task_cts), self.tune_option
        if self.ct + options.num_measures_per_round <= trials < options.num_measure_trials:
            self.ct = trials
            self._call("post_tune", task_id)
            self._call("pre_tune", task_id)

    def _call(self, event: str, task_id: int) -> None:
        for callback in self.callbacks:
            getattr(callback, event)(self, task_id)
