"""One tuning run, from the start of its workers to the timing of the whole."""

import functools
import time
from collections.abc import Callable

from tilewright.api.definition import Definition
from tilewright.api.progress import Progress
from tilewright.api.results import TaskResult, TuneResult
from tilewright.api.timing import TaskTimer, time_whole
from tilewright.ir import dtype as dt
from tilewright.measure import Measurer
from tilewright.measure.inputs import Samples
from tilewright.program import Part, Program, ProgramSchedule
from tilewright.program.budget import Budget
from tilewright.program.choose import default_candidate, schedule_of, schedules_from
from tilewright.program.job import Job, Search
from tilewright.program.scheduler import TaskScheduler
from tilewright.records import Candidate, Database, Timing
from tilewright.runtime import Kernel

WHOLE_SHARE = 0.03  # Of the budget, for timing the whole at the end.
WHOLE_SECONDS = (0.2, 5.0)
WHOLE_CALLS = 8  # The fewest that this takes.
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
        self._whole_seconds = budget.share(WHOLE_SHARE, *WHOLE_SECONDS)
        self._jobs: dict[Part, Job] = {}
        self._curve = [(0.0, 1.0)]  # Seconds, and the whole's time as a fraction of the default's.

    def tune(self, db: Database, progress: Progress) -> TuneResult:
        progress.show("building")
        start = time.monotonic()
        self._jobs = {part: Job(part, self._target, db, *self._samples(part)) for part in self._program.tunable}
        default = self._build(lambda job: job.default)
        interrupted = self._search_tasks(progress, BUILD_MARGIN * (time.monotonic() - start))
        self._measurer.close()

        progress.show("timing")
        improved = any(job.best.identity != job.default.identity for job in self._jobs.values())
        tuned = self._build(lambda job: job.best) if improved else default
        before, after = self._compare(default[1], tuned[1], interrupted)
        if after.median > before.median:
            improved, tuned, after = False, default, before
        return self._result(*tuned, before, after, improved, interrupted)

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
            [None if dt.is_float(tensor.dtype) else definition.value_of(tensor) for tensor in fixed],
        )

    def _build(self, pick: Callable[[Job], Candidate]) -> tuple[ProgramSchedule, Kernel]:
        candidates = [
            pick(self._jobs[part]) if part in self._jobs else default_candidate(part.task(self._target))
            for part in self._program.parts
        ]
        schedule = schedules_from(self._program, self._target, candidates)
        return schedule, self._definition.kernel(schedule, self._target)

    def _search_tasks(self, progress: Progress, build_seconds: float) -> bool:
        """Returns whether Ctrl-C cut the search short."""
        jobs, budget = list(self._jobs.values()), self._budget
        choosing = len(jobs) > 1 and budget.trials > 0 and budget.seconds >= CEILINGS_FROM_SECONDS

        def changed(job: Job) -> None:
            if not any(other.is_open for other in jobs):
                return
            default, best = scheduler.totals()
            if best / default < self._curve[-1][1]:
                self._curve.append((budget.elapsed, best / default))
            progress.show(job.part.name, (default, best))

        def afterwards() -> float:
            timing = self._whole_seconds + WHOLE_CALLS * scheduler.totals()[0]
            return build_seconds + (timing if self._program.cuts else 0.0)

        try:
            ceilings = self._stopwatch.ceilings(self._target) if choosing and self._target.kind == "llvm" else None
            scheduler = TaskScheduler(jobs, self._measurer, self._search, budget, ceilings, changed)
            scheduler.run(afterwards)
        except KeyboardInterrupt:
            return True
        return False

    def _compare(self, default: Kernel, tuned: Kernel, interrupted: bool) -> tuple[Timing, Timing]:
        if not self._program.cuts and (final := self._jobs[self._program.parts[0]].final):
            return final
        seconds = WHOLE_SECONDS[0] if interrupted else self._whole_seconds
        kernels = list(dict.fromkeys([default, tuned]))
        timings = time_whole(self._stopwatch, self._definition, kernels, self._inputs, seconds)
        return timings[0], timings[-1]

    def _result(
        self,
        schedule: ProgramSchedule,
        kernel: Kernel,
        default: Timing,
        best: Timing,
        improved: bool,
        interrupted: bool,
    ) -> TuneResult:
        definition, program, inputs, target = self._definition, self._program, self._inputs, self._target
        stopwatch = self._stopwatch

        @functools.cache
        def time_naive() -> Timing:
            naive = definition.kernel(ProgramSchedule(program), target)
            return time_whole(stopwatch, definition, [naive], inputs, 0.3)[0]

        def task_result(job: Job) -> TaskResult:
            timer, chosen = TaskTimer(stopwatch, job, self._search.cold), job.best if improved else job.default
            known = job.final and (job.final if improved else (job.final[0],) * 2) if program.cuts else (default, best)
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
            kernel=kernel,
            schedule=schedule.simplest(),
            trials=self._budget.trials_spent,
            seconds=seconds,
            target=target,
            default=default,
            best=best,
            tasks=tasks,
            history=history,
            interrupted=interrupted,
            _time_naive=time_naive,
            _stopwatch=stopwatch,
        )
