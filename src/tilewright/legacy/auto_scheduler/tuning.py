"""Runs the native task scheduler for Ansor's tasks, and reports each trial as one of Ansor's records."""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tilewright.errors import Error
from tilewright.legacy.auto_scheduler.measure import MAX_FLOAT, MeasureInput, MeasureResult
from tilewright.legacy.auto_scheduler.measure_record import mean_cost
from tilewright.legacy.auto_scheduler.search_task import LoggedTask, TuningOptions
from tilewright.legacy.measuring import error_number, steady_seconds, tuning_session
from tilewright.measure import Measurer
from tilewright.program import Part
from tilewright.program.budget import Budget
from tilewright.program.choose import default_candidate
from tilewright.program.job import Job, Search
from tilewright.program.scheduler import TaskScheduler
from tilewright.records import Candidate, Database, Trial
from tilewright.records.timing import format_seconds
from tilewright.schedule import Step

if TYPE_CHECKING:
    from tilewright.legacy.auto_scheduler.search_policy import SketchPolicy


class _ReportingJob(Job):
    """Searches in the run's scratch records, and copies its trials to the user's own."""

    def __init__(self, owner: TaskRun, part: Part, scratch: Database, kept: Database) -> None:
        task = owner.policy.search_task
        program, machine = task.compute_dag.program, task.target.to_native()
        self.owner, self.calls, self._kept = owner, part.count, kept
        self._known: set[object] = set()
        self._preload(part, scratch)
        given = [task.samples.get(tensor) for tensor in program.arguments_of(part)]
        inputs = [
            given[n] for n, x in enumerate(part.dag.arguments) if x in part.dag.inputs and n not in part.constants
        ]
        super().__init__(dataclasses.replace(part), machine, scratch, inputs, None)

    def _preload(self, part: Part, scratch: Database) -> None:
        """A log lacks the decisions behind a state, from which the search breeds; the user's records may have them."""
        search_task = self.owner.policy.search_task
        task, position = part.task(search_task.target.to_native()), search_task.compute_dag.program.parts.index(part)
        choices = {trial.identity: trial.choices for trial in self._kept.trials(task)}
        costs: dict[tuple[tuple[Step, ...], str | None], float] = {}
        for candidates, cost in self.owner.earlier:
            costs[candidates[position].identity] = min(cost, costs.get(candidates[position].identity, math.inf))
        unit = costs.get(default_candidate(task).identity, math.inf)
        lowest = min(costs.values(), default=math.inf)
        unit = unit if unit < math.inf else lowest
        trials = [
            Trial(
                *identity,
                choices=choices.get(identity, {}),
                samples=(cost,),
                relative=cost / unit,
                verified=cost == lowest,
            )
            for identity, cost in costs.items()
            if 0 < cost < math.inf
        ]
        failed = [Trial(*identity, status="illegal") for identity, cost in costs.items() if cost == math.inf]
        scratch.add(task, *trials, *failed, *(h.trial for h in self._kept.hints(task) if h.trial.status == "imported"))
        self._known.update(costs)

    @property
    def exhausted(self) -> bool:
        return super().exhausted or self.owner.has_stalled

    @property
    def leader(self) -> Trial:
        assert self._bench
        return self._bench.incumbent

    def seconds(self, trial: Trial) -> float:
        assert self._bench
        return self.calls * steady_seconds(trial, self._bench)

    def open(self, measurer: Measurer, search: Search, similar: Iterable[Candidate]) -> None:
        if not self.is_open:
            best = self._kept.best(self.task)
            super().open(measurer, self.owner.policy.native_search(self.task), [best] if best else [])

    def round(self, count: int, deadline: float, progress: float, similar: Iterable[Candidate]) -> Iterator[Trial]:
        for trial in super().round(count, deadline, progress, similar):
            self._kept.add(self.task, trial)
            if trial.identity not in self._known:  # The best of a preloaded log is timed again, but not logged twice.
                self.owner.report(self, trial)
                yield trial
            if self.owner.has_stalled:
                return

    def final_round(self, finalists: Sequence[Trial], seconds: float) -> list[Trial]:
        """The log has no place for it, but the user's records need it to name a winner."""
        trials = super().final_round(finalists, seconds)
        self._kept.add(self.task, *trials)
        return trials


class TaskRun:
    """One of Ansor's tasks. A deep DAG has a job for each part, and a trial of one is logged with the others' best."""

    def __init__(self, policy: SketchPolicy, tuning: Tuning, scratch: Database, kept: Database) -> None:
        self.policy, self._tuning = policy, tuning
        self.trials, self.best_cost, self._improved_at = 0, math.inf, 0
        self._last_report = time.monotonic()
        task = policy.search_task
        self.earlier = list(self._earlier())
        self.jobs = {part: _ReportingJob(self, part, scratch, kept) for part in task.compute_dag.program.tunable}
        machine = task.target.to_native()
        self._fixed = {p: default_candidate(p.task(machine)) for p in task.compute_dag.program.parts if p.runs_once}
        # Packing is among the logged steps, so the record asks for no layout rewrite.
        self._logged = LoggedTask(**{f.name: getattr(task, f.name) for f in dataclasses.fields(LoggedTask)})
        self._logged.layout_rewrite_option = 0

    def _earlier(self) -> Iterator[tuple[list[Candidate], float]]:
        dag = self.policy.search_task.compute_dag
        for inp, result in self.policy.measured:
            try:
                candidates = dag.candidates_of(inp.state, inp.task.layout_rewrite_option)
            except Error:  # A trial that failed, or one from before the workload was edited.
                continue
            if candidates:
                yield candidates, mean_cost(result)

    @property
    def has_stalled(self) -> bool:
        return 0 < self._tuning.patience <= self.trials - self._improved_at or self._tuning.has_stalled

    def start(self, measurer: Measurer) -> None:
        for job in self.jobs.values():
            job.open(measurer, Search(), ())
        defaults = [job.leader.identity for job in self.jobs.values()]
        tunable = [n for n, part in enumerate(self.policy.search_task.compute_dag.program.parts) if part in self.jobs]
        is_known = any([candidates[n].identity for n in tunable] == defaults for candidates, _ in self.earlier)
        self.best_cost = min((cost for _, cost in self.earlier), default=math.inf)
        if self.policy.logs_default and not is_known:
            first = next(iter(self.jobs.values()))
            self.report(first, first.leader)

    def report(self, job: _ReportingJob, trial: Trial) -> None:
        dag = self.policy.search_task.compute_dag
        chosen = {part: trial if each is job else each.leader for part, each in self.jobs.items()}
        cost = (
            sum(self.jobs[part].seconds(each) for part, each in chosen.items()) if trial.status == "ok" else MAX_FLOAT
        )
        state = dag.state_of([chosen.get(part) or self._fixed[part] for part in dag.program.parts])
        spent, self._last_report = time.monotonic() - self._last_report, time.monotonic()
        record = (
            MeasureInput(self._logged, state),
            MeasureResult([cost], error_number(trial), trial.error, spent, time.time()),
        )
        self.policy.measured.append(record)
        self.trials += 1
        if improved := cost < min(self.best_cost, MAX_FLOAT):
            self.best_cost, self._improved_at = cost, self.trials
        self._tuning.announce(self, *record, improved)


class _InTurns(TaskScheduler):
    def _most_promising(self) -> Job | None:
        return min((job for job in self.jobs if not job.exhausted), key=lambda job: job.trials, default=None)


class Tuning:
    """Every task's first record is its default schedule, whatever the budget."""

    def __init__(self, policies: Sequence[SketchPolicy], options: TuningOptions, patience: int | None = None) -> None:
        self._policies, self._options = policies, options
        self.patience = patience or 0  # Trials of one task without a gain, after which it is left.
        self.runs: list[TaskRun] = []
        self._improved_at = 0

    @property
    def trials(self) -> int:
        return sum(run.trials for run in self.runs)

    @property
    def has_stalled(self) -> bool:
        return 0 < (self._options.early_stopping or 0) <= self.trials - self._improved_at

    def announce(self, run: TaskRun, inp: MeasureInput, result: MeasureResult, improved: bool) -> None:
        self._improved_at = self.trials if improved else self._improved_at
        if run.policy.model is not None and hasattr(run.policy.model, "records"):
            run.policy.model.update([inp], [result])
        for callback in self._options.measure_callbacks or ():
            callback.callback(run.policy, [inp], [result])
        if self._options.verbose > 1 or (improved and self._options.verbose and len(self.runs) == 1):
            outcome = result.error_msg if result.error_no else format_seconds(result.costs[0])
            print(
                f"Trial {self.trials}: {outcome}" + (f"\n{inp.state}" if self._options.verbose > 1 else ""), flush=True
            )

    def run(
        self,
        weigh: Callable[[], Sequence[float]] = lambda: [1.0],
        in_turns: bool = False,
        after_trial: Callable[[TaskRun], None] = lambda run: None,
    ) -> None:
        """`weigh` gives each task's weight, once every default has been timed."""
        with tuning_session(self._policies[0].search_task.target) as (measurer, scratch), Database() as kept:
            kept.copy_if_read_only()  # The script asked only for its log.
            self.runs = [TaskRun(policy, self, scratch, kept) for policy in self._policies]
            for run in self.runs:
                run.start(measurer)
            for run, weight in zip(self.runs, weigh(), strict=True):
                for job in run.jobs.values():
                    job.part.count = job.calls * weight  # type: ignore[assignment]
            least = 0 if self.trials else 1
            budget = Budget(None, max(self._options.num_measure_trials - self.trials, least))
            jobs = [job for run in self.runs for job in run.jobs.values()]

            def changed(job: Any) -> None:
                after_trial(job.owner)

            scheduler = (_InTurns if in_turns else TaskScheduler)(jobs, measurer, Search(), budget, None, changed)
            scheduler.run(lambda: 0.0, interim_rounds=False)  # They would move the unit of the log's costs.
