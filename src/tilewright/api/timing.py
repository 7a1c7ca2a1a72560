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
    """Times a job's task as its final round would have. It keeps nothing else of the run alive."""

    def __init__(self, job: Job, best: Candidate, stopwatch: Stopwatch, known: tuple[Timing, Timing] | None) -> None:
        self._stopwatch, self._task = stopwatch, job.task
        self._inputs, self._constants, self._cold = job.inputs, job.constants, job.cold
        self._compared = [best] if best.identity == job.default.identity else [job.default, best]
        self.known = known  # The default's time and the best's, once they have been taken.

    def naive(self) -> Timing:
        return self._time([Candidate()])[0]

    def default_and_best(self) -> tuple[Timing, Timing]:
        if self.known is None:
            timings = self._time(self._compared)
            self.known = timings[0], timings[-1]
        return self.known

    def _time(self, candidates: Sequence[Candidate]) -> list[Timing]:
        artifacts = [compile_schedule(*candidate.apply(self._task)) for candidate in candidates]
        return self._stopwatch.time_task(self._task, artifacts, self._inputs, self._constants, TASK_SECONDS, self._cold)
