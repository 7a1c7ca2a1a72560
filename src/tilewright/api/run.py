"""One tuning run, from the start of its workers to the timing of the whole."""

import functools
import time

from tilewright.api.contest import Contest, Outcome
from tilewright.api.definition import Definition
from tilewright.api.progress import Progress
from tilewright.api.results import TaskResult, TuneResult
from tilewright.api.timing import TaskTimer, time_whole
from tilewright.measure import Measurer
from tilewright.measure.inputs import Samples
from tilewright.program import Part, Program, ProgramSchedule
from tilewright.program.budget import Budget
from tilewright.program.choose import schedule_of
from tilewright.program.job import Job, Search
from tilewright.program.scheduler import TaskScheduler
from tilewright.records import Database, Timing

CEILINGS_FROM_SECONDS = 5.0  # A shorter run cannot spare the time to measure them.
BUILD_MARGIN = 1.2  # Tuned schedules tend to be unrolled further than default ones.


class Run:
    def __init__(
        self,
        definition: Definition,
        program: Program,
        inputs: Samples,
        measurer: Measurer,
        budget: Budget,
        search: Search,
    ) -> None:
        self._definition, self._program, self._inputs = definition, program, inputs
        self._measurer, self._target, self._stopwatch = measurer, measurer.target, measurer.stopwatch
        self._budget, self._search = budget, search
        self._jobs: dict[Part, Job] = {}
        self._curve = [(0.0, 1.0)]  # Seconds, and the whole's time as a fraction of the default's.

    def tune(self, db: Database, progress: Progress) -> TuneResult:
        progress.show("building")
        start = time.monotonic()
        self._jobs = {part: Job(part, self._target, db, *self._samples(part)) for part in self._program.tunable}
        contest = Contest(self._definition, self._program, self._inputs, self._measurer, self._budget, db)
        interrupted = self._search_tasks(progress, contest, BUILD_MARGIN * (time.monotonic() - start))
        self._measurer.close()

        progress.show("timing")
        return self._result(contest.decide(self._jobs, interrupted), interrupted)

    def _samples(self, part: Part) -> tuple[Samples, Samples]:
        """What is known of a task's arrays. Of a program's constants, only indices and masks bear on the time."""
        definition = self._definition
        if not self._program.cuts:
            return self._inputs, list(definition.constants.values())
        given = dict(zip(definition.inputs, self._inputs or (), strict=False))
        tensors = list(enumerate(self._program.arguments_of(part)[: len(part.dag.inputs)]))
        fixed = [tensor for position, tensor in tensors if position in part.constants]
        return (
            [given.get(tensor) for position, tensor in tensors if position not in part.constants],
            [None if tensor.dtype.is_float else definition.value_of(tensor) for tensor in fixed],
        )

    def _search_tasks(self, progress: Progress, contest: Contest, build_seconds: float) -> bool:
        """Returns whether Ctrl-C cut the search short."""
        jobs, budget = list(self._jobs.values()), self._budget
        choosing = len(jobs) > 1 and budget.trials > 0 and budget.seconds >= CEILINGS_FROM_SECONDS

        def changed(job: Job) -> None:
            if not any(other.is_open for other in jobs):
                return
            default, best = scheduler.totals()
            if best / default != self._curve[-1][1]:
                self._curve.append((budget.elapsed, best / default))
            progress.show(job.part.name, (default, best))

        def afterwards() -> float:
            return build_seconds + contest.seconds(scheduler.totals()[0])

        scheduler = TaskScheduler(jobs, self._measurer, self._search, budget, None, changed)
        try:
            if choosing:
                scheduler.ceilings = self._stopwatch.ceilings(self._target)
            scheduler.run(afterwards)
            return False
        except KeyboardInterrupt:
            pass  # Leaving this block lets go of the requests that were under way.
        scheduler.wind_up()
        return True

    def _result(self, outcome: Outcome, interrupted: bool) -> TuneResult:
        definition, program, inputs, target = self._definition, self._program, self._inputs, self._target
        stopwatch, default, best = self._stopwatch, outcome.default, outcome.best

        @functools.cache
        def time_naive() -> Timing:
            naive = definition.kernel(ProgramSchedule(program), target)
            return time_whole(stopwatch, definition, [naive], inputs, 0.3)[0]

        def task_result(job: Job) -> TaskResult:
            timer, chosen = TaskTimer(stopwatch, job, self._search.cold), outcome.records.get(job.part, job.default)
            known = job.timings_of(chosen) if program.cuts else (default, best)
            return TaskResult(
                job.part.name,
                tuple(job.part.nodes),
                job.part.count,
                job.task,
                schedule_of(chosen, job.task),
                job.trials,
                timer.naive if program.cuts else time_naive,
                lambda: timer.default_and(chosen),
                known,
            )

        tasks = tuple(map(task_result, self._jobs.values()))
        seconds = self._budget.elapsed
        history = (*((when, ratio * default.median) for when, ratio in self._curve), (seconds, best.median))
        return TuneResult(
            kernel=outcome.kernel,
            schedule=outcome.schedule.simplest(),
            trials=self._budget.trials_spent,
            seconds=seconds,
            target=target,
            default=default,
            best=best,
            tasks=tasks,
            history=history,
            interrupted=interrupted,
            rejected=outcome.rejected,
            _time_naive=time_naive,
            _stopwatch=stopwatch,
        )
