"""One tuning run, from the building of the default to the timing of the whole."""

import functools
import time
from collections.abc import Callable

from tilewright.api.contest import Contest, Outcome
from tilewright.api.progress import Progress
from tilewright.api.results import TaskResult, TuneResult
from tilewright.api.timing import TaskTimer, time_naive
from tilewright.api.workload import Workload
from tilewright.measure import Measurer
from tilewright.program.budget import Budget
from tilewright.program.choose import schedule_of
from tilewright.program.job import Job, Search
from tilewright.program.scheduler import TaskScheduler
from tilewright.records import Database, Timing

CEILINGS_FROM_SECONDS = 5.0  # A shorter run cannot spare the time to measure them.
BUILD_MARGIN = 1.2  # Tuned schedules tend to be unrolled further than default ones.


class Run:
    """It is told what to tune, how to search, for how long, where to measure, and whom to tell."""

    def __init__(
        self, workload: Workload, search: Search, budget: Budget, measurer: Measurer, progress: Progress
    ) -> None:
        self._workload, self._search, self._budget = workload, search, budget
        self._measurer, self._stopwatch, self._progress = measurer, measurer.stopwatch, progress
        self._jobs: list[Job] = []
        self._curve = [(0.0, 1.0)]  # Seconds, and the whole's time as a fraction of the default's.

    def tune(self, db: Database) -> TuneResult:
        self._progress.show("building")
        start = time.monotonic()
        self._jobs = [self._workload.job(part, db) for part in self._workload.program.tunable]
        contest = Contest(self._workload, self._jobs, self._stopwatch, self._budget, db)
        interrupted = self._search_tasks(contest, build_seconds=BUILD_MARGIN * (time.monotonic() - start))
        self._measurer.close()

        self._progress.show("timing")
        return self._result(contest.decide(in_haste=interrupted), interrupted)

    def _search_tasks(self, contest: Contest, build_seconds: float) -> bool:
        """Returns whether Ctrl-C cut the search short."""
        jobs, budget = self._jobs, self._budget

        def changed(job: Job) -> None:
            if not any(other.is_open for other in jobs):
                return
            default, best = scheduler.totals()
            _, last_fraction = self._curve[-1]
            if best / default != last_fraction:
                self._curve.append((budget.elapsed, best / default))
            self._progress.show(job.part.name, (default, best))

        def seconds_afterwards() -> float:
            default, _ = scheduler.totals()
            return build_seconds + contest.seconds(default)

        scheduler = TaskScheduler(jobs, self._measurer, self._search, budget, None, changed)
        try:
            # They serve only to choose between tasks.
            if len(jobs) > 1 and budget.trials > 0 and budget.seconds >= CEILINGS_FROM_SECONDS:
                scheduler.ceilings = self._stopwatch.ceilings(self._workload.target)
            scheduler.run(seconds_afterwards)
            return False
        except KeyboardInterrupt:
            pass  # Leaving this block lets go of the requests that were under way.
        scheduler.wind_up()
        return True

    def _result(self, outcome: Outcome, interrupted: bool) -> TuneResult:
        naive = functools.cache(functools.partial(time_naive, self._workload, self._stopwatch))
        tasks = tuple(self._task_result(job, outcome, naive) for job in self._jobs)
        seconds = self._budget.elapsed
        history = [(when, fraction * outcome.default.median) for when, fraction in self._curve]
        history.append((seconds, outcome.best.median))
        return TuneResult(
            kernel=outcome.winner.kernel,
            schedule=outcome.winner.schedule.simplest(),
            trials=self._budget.trials_spent,
            seconds=seconds,
            target=self._workload.target,
            default=outcome.default,
            best=outcome.best,
            tasks=tasks,
            history=tuple(history),
            interrupted=interrupted,
            rejected=outcome.rejected,
            _time_naive=naive,
            _stopwatch=self._stopwatch,
        )

    def _task_result(self, job: Job, outcome: Outcome, time_naive_whole: Callable[[], Timing]) -> TaskResult:
        chosen = outcome.winner.records.get(job.part, job.default)
        is_whole = not self._workload.program.cuts
        known = (outcome.default, outcome.best) if is_whole else job.timings_of(chosen)
        timer = TaskTimer(job, chosen, self._stopwatch, known)
        return TaskResult(
            name=job.part.name,
            nodes=tuple(job.part.nodes),
            count=job.part.count,
            task=job.task,
            schedule=schedule_of(chosen, job.task),
            trials=job.trials,
            _time_naive=time_naive_whole if is_whole else timer.naive,
            _timer=timer,
        )
