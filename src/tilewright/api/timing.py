"""The timings that a run's result reports, of the whole and of its tasks."""

from collections.abc import Sequence

from tilewright.api.definition import Definition
from tilewright.compiler import compile_schedule
from tilewright.measure.inputs import Samples
from tilewright.measure.stopwatch import Stopwatch
from tilewright.program.job import Job
from tilewright.records import Candidate, Timing
from tilewright.runtime import Kernel
from tilewright.task import Task

TASK_SECONDS = 0.15


def time_whole(
    stopwatch: Stopwatch, definition: Definition, kernels: Sequence[Kernel], inputs: Samples, seconds: float
) -> list[Timing]:
    task = Task(definition.dag, kernels[0].target, frozenset(definition.constants))
    return stopwatch.time_task(task, kernels, inputs, list(definition.constants.values()), seconds)


class TaskTimer:
    """Times candidates for a job's task as its final round would have. It keeps nothing else of the run alive."""

    def __init__(self, stopwatch: Stopwatch, job: Job, cold: bool) -> None:
        self._stopwatch, self._cold = stopwatch, cold
        self._task, self._default, self._samples = job.task, job.default, (job.inputs, job.constants)

    def naive(self) -> Timing:
        return self._time([Candidate()])[0]

    def default_and(self, best: Candidate) -> tuple[Timing, Timing]:
        timings = self._time([self._default] if best.identity == self._default.identity else [self._default, best])
        return timings[0], timings[-1]

    def _time(self, candidates: Sequence[Candidate]) -> list[Timing]:
        artifacts = [compile_schedule(*candidate.apply(self._task)) for candidate in candidates]
        return self._stopwatch.time_task(self._task, artifacts, *self._samples, TASK_SECONDS, self._cold)
