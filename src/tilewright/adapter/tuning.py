"""The task scheduler, for a caller that keeps a log of its own and so must hear of every trial."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from random import Random
from typing import Any

from tilewright.adapter.trials import Outcome, outcome_of, steady_seconds, workers_and_scratch
from tilewright.adapter.workloads import Workload
from tilewright.ir import Tensor
from tilewright.machine import Target
from tilewright.measure import Conditions, Measurer
from tilewright.program import Part
from tilewright.program.budget import Budget
from tilewright.program.job import Job, Search
from tilewright.program.scheduler import TaskScheduler
from tilewright.records import Candidate, Database, Trial
from tilewright.runtime import Array
from tilewright.search import CostModel, Rule, automatic_space
from tilewright.search.points import Explorer
from tilewright.task import Task

_TRIES_FOR_EACH = 4


@dataclass(frozen=True)
class Request:
    """A workload for `Tuning`, with the `seed`, `rules` and `cost_model` that `tw.tune` would take."""

    workload: Workload
    target: Target
    seed: int = 0
    rules: Sequence[Rule] = ()
    cost_model: CostModel | None = None
    #: Whether to try nothing but the plain loops, and not to report the default schedule.
    is_naive: bool = False
    #: Inputs to time on. The others are made up.
    samples: Mapping[Tensor, Array] = field(default_factory=dict)
    #: What is not to be reported again: a candidate for each task, and their seconds, which are infinite for a failure.
    earlier: Sequence[tuple[Sequence[Candidate], float]] = ()

    def search_of(self, task: Task) -> Search:
        """For the adapter's own use."""
        spaces = [lambda choices: task.schedule()] if self.is_naive else []
        return Search(self.seed, spaces, self.rules, self.cost_model)

    def draw(self, count: int) -> list[tuple[Candidate, ...]]:
        """Up to `count` schedules, each as a candidate for every task: the default one, then others at random."""
        columns = []
        for part in self.workload.program.parts:
            task = part.task(self.target)
            spaces = self.search_of(task).spaces or [automatic_space(task, self.rules)]
            explorer = Explorer(task, spaces, Random(self.seed))
            tries = itertools.chain([explorer.at({})], itertools.islice(explorer.at_random(), _TRIES_FOR_EACH * count))
            columns.append([point.candidate for point in itertools.islice(filter(None, tries), count)])
        return list(zip(*columns, strict=False))


class Tuning:
    """Spends a `budget` of trials on several requests, and adds them to the user's records unless those are read-only.

    A request's first trial is its default schedule, whatever the budget. The run ends after `patience` trials without
    a gain, and leaves a request after `patience_each` of its own; 0 is no limit.
    """

    def __init__(self, requests: Sequence[Request], budget: int, patience: int = 0, patience_each: int = 0) -> None:
        self._requests, self._budget = requests, budget
        self._patience, self._patience_each = patience, patience_each
        #: How many have been reported for each request.
        self.trials = [0] * len(requests)
        #: The least of each request, counting its earlier trials.
        self.best_seconds = [min((seconds for _, seconds in each.earlier), default=math.inf) for each in requests]
        self._in_vain, self._in_vain_each = 0, [0] * len(requests)  # Trials since the last gain.
        self._defaults = [request.workload.defaults(request.target) for request in requests]
        self._jobs: list[list[_ReportingJob]] = []  # One for each task that runs in a call.

    def report(self, number: int, outcome: Outcome, is_best: bool) -> None:
        """A subclass hears of each trial: the number of its request, and whether it is that request's best so far."""

    def run(
        self,
        weigh: Callable[[], Sequence[float]] = lambda: [1.0],
        in_turns: bool = False,
        after_trial: Callable[[int], None] = lambda number: None,
    ) -> None:
        """Spend the trials where they promise most, or else evenly if `in_turns`.

        Once every default has been timed, `weigh` gives the weights of the requests. From then on, `after_trial` is
        called with a request's number whenever the work on it has moved on.
        """
        with workers_and_scratch(self._requests[0].target) as (measurer, scratch), Database() as kept:
            kept.copy_if_read_only()  # The caller asked only for its log.
            for number, request in enumerate(self._requests):
                parts = request.workload.program.tunable
                self._jobs.append([_ReportingJob(self, number, part, scratch, kept) for part in parts])
            for number in range(len(self._requests)):
                self._start(number, measurer)
            for jobs, weight in zip(self._jobs, weigh(), strict=True):
                for job in jobs:
                    job.weight = job.calls * weight
            spent = sum(self.trials)
            budget = Budget(None, max(self._budget - spent, 0 if spent else 1))
            jobs = [job for jobs in self._jobs for job in jobs]

            def changed(job: Any) -> None:
                after_trial(job.number)

            scheduler = (_InTurns if in_turns else TaskScheduler)(jobs, measurer, budget, changed)
            scheduler.run(lambda: 0.0, interim_rounds=False)  # They would move the unit of the reported seconds.

    def _start(self, number: int, measurer: Measurer) -> None:
        request, jobs = self._requests[number], self._jobs[number]
        for job in jobs:
            job.open(measurer, ())
        was_reported = any(
            all(candidates[job.position].identity == job.leader.identity for job in jobs)
            for candidates, _ in request.earlier
        )
        if not (was_reported or request.is_naive):
            self._note(jobs[0], jobs[0].leader)

    def _note(self, tried_by: _ReportingJob, trial: Trial) -> None:
        """A trial of one task is reported with the best of its request's other tasks."""
        number = tried_by.number
        candidates, seconds = list(self._defaults[number]), 0.0
        for job in self._jobs[number]:
            candidates[job.position] = chosen = trial if job is tried_by else job.leader
            seconds += job.seconds(chosen)
        outcome = outcome_of(trial, candidates, seconds)
        self.trials[number] += 1
        self._in_vain += 1
        self._in_vain_each[number] += 1
        if is_best := outcome.seconds < self.best_seconds[number]:
            self.best_seconds[number] = outcome.seconds
            self._in_vain = self._in_vain_each[number] = 0
        self.report(number, outcome, is_best)

    def _has_stalled(self, number: int) -> bool:
        return 0 < self._patience <= self._in_vain or 0 < self._patience_each <= self._in_vain_each[number]


class _InTurns(TaskScheduler):
    def _most_promising(self) -> Job | None:
        return min((job for job in self.jobs if not job.exhausted), key=lambda job: job.trials, default=None)


class _ReportingJob(Job):
    """Searches in the scratch records, and copies its trials to the user's own, which are `kept`."""

    def __init__(self, tuning: Tuning, number: int, part: Part, scratch: Database, kept: Database) -> None:
        self._tuning, self._kept, self.number = tuning, kept, number
        request = tuning._requests[number]
        self.position = request.workload.program.parts.index(part)
        self._earlier: dict[Any, float] = {}  # The least seconds, by a candidate's identity.
        for candidates, seconds in request.earlier:
            identity = candidates[self.position].identity
            self._earlier[identity] = min(seconds, self._earlier.get(identity, math.inf))
        task = part.task(request.target)
        self._preload(task, scratch)
        passed = dict(zip(part.dag.arguments, request.workload.program.arguments_of(part), strict=True))
        inputs = [request.samples.get(passed[own]) for own in part.dag.inputs if own not in task.constant_tensors]
        super().__init__(part, Conditions.of(task, inputs), request.search_of(task), scratch)

    def _preload(self, task: Task, scratch: Database) -> None:
        """A log lacks the decisions behind its steps, which the search breeds; the user's records may have them."""
        decisions = {trial.identity: trial.choices for trial in self._kept.trials(task)}
        timed = {identity: seconds for identity, seconds in self._earlier.items() if seconds < math.inf}
        lowest = min(timed.values(), default=math.inf)
        unit = timed.get(self._tuning._defaults[self.number][self.position].identity, lowest)
        trials = []
        for (steps, variant), seconds in timed.items():
            if seconds > 0:
                trial = Trial(steps, variant, decisions.get((steps, variant), {}), samples=(seconds,))
                trials.append(replace(trial, relative=seconds / unit, verified=seconds == lowest))
        trials += [Trial(*identity, status="illegal") for identity in self._earlier if identity not in timed]
        trials += [hint.trial for hint in self._kept.hints(task) if hint.trial.status == "imported"]
        scratch.add(task, *trials)

    @property
    def exhausted(self) -> bool:
        return super().exhausted or self._tuning._has_stalled(self.number)

    @property
    def leader(self) -> Trial:
        assert self.bench
        return self.bench.incumbent

    def seconds(self, trial: Trial) -> float:
        assert self.bench
        return self.calls * steady_seconds(trial, self.bench)

    def open(self, measurer: Measurer, similar: Iterable[Candidate]) -> None:
        if not self.is_open:
            best = self._kept.best(self.task)
            super().open(measurer, [best] if best else [])

    def round(self, count: int, deadline: float, progress: float, similar: Iterable[Candidate]) -> Iterator[Trial]:
        for trial in super().round(count, deadline, progress, similar):
            self._kept.add(self.task, trial)
            if trial.identity not in self._earlier:  # The best of those is timed again, but not reported twice.
                self._tuning._note(self, trial)
                yield trial
            if self._tuning._has_stalled(self.number):
                return

    def final_round(self, finalists: Sequence[Trial], seconds: float) -> list[Trial]:
        """A log has no place for it, but the user's records need it to name a winner."""
        trials = super().final_round(finalists, seconds)
        self._kept.add(self.task, *trials)
        return trials
