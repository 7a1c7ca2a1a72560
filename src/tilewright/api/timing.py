"""The timings that a run's result takes only when they are asked for."""

from collections.abc import Sequence

from tilewright.api.workload import Workload
from tilewright.compiler import compile_schedule
from tilewright.measure.stopwatch import Stopwatch
from tilewright.program import ProgramSchedule
from tilewright.program.job import Job
from tilewright.records import Candidate, Timing

NAIVE_SECONDS = 0.3
TASK_SECONDS = 0.15


def time_naive(workload: Workload, stopwatch: Stopwatch) -> Timing:
    return workload.time([workload.kernel(ProgramSchedule(workload.program))], stopwatch, NAIVE_SECONDS)[0]


class TaskTimer:
    """Times candidates for a job's task as its final round would have. It keeps nothing else of the run alive."""

    def __init__(self, job: Job, stopwatch: Stopwatch) -> None:
        self._stopwatch, self._task, self._default = stopwatch, job.task, job.default
        self._inputs, self._constants, self._cold = job.inputs, job.constants, job.cold

    def naive(self) -> Timing:
        return self._time([Candidate()])[0]

    def default_and(self, best: Candidate) -> tuple[Timing, Timing]:
        timings = self._time([self._default] if best.identity == self._default.identity else [self._default, best])
        return timings[0], timings[-1]

    def _time(self, candidates: Sequence[Candidate]) -> list[Timing]:
        artifacts = [compile_schedule(*candidate.apply(self._task)) for candidate in candidates]
        return self._stopwatch.time_task(self._task, artifacts, self._inputs, self._constants, TASK_SECONDS, self._cold)
