"""Timings taken in the caller's own process, of code that no search proposed or that a search has verified."""

from collections.abc import Sequence

import numpy as np

from tilewright.api.definition import Definition
from tilewright.compiler import compile_schedule
from tilewright.ir import dtype as dt
from tilewright.measure import sample_inputs, time_interleaved, time_kernels
from tilewright.measure.cold import can_run_cold, cold_timer
from tilewright.measure.inputs import Samples
from tilewright.program.job import Job
from tilewright.records import Candidate, Timing
from tilewright.runtime import Kernel, load_artifact
from tilewright.runtime.arrays import aligned_copy, aligned_empty
from tilewright.task import Task

TASK_SECONDS = 0.15


def time_whole(definition: Definition, kernels: Sequence[Kernel], inputs: Samples, seconds: float) -> list[Timing]:
    task = Task(definition.dag, kernels[0].target, frozenset(definition.constants))
    arrays, _ = sample_inputs(task, inputs, list(definition.constants.values()))
    return time_kernels(kernels, [aligned_copy(array) for array in arrays], seconds)


class TaskTimer:
    """Times candidates for a job's task as its final round would have. It keeps nothing else of the run alive."""

    def __init__(self, job: Job, cold: bool) -> None:
        self._task, self._default, self._samples, self._cold = job.task, job.default, (job.inputs, job.constants), cold

    def naive(self) -> Timing:
        return self._time([Candidate()])[0]

    def default_and(self, best: Candidate) -> tuple[Timing, Timing]:
        timings = self._time([self._default] if best.identity == self._default.identity else [self._default, best])
        return timings[0], timings[-1]

    def _time(self, candidates: Sequence[Candidate]) -> list[Timing]:
        inputs, constants = sample_inputs(self._task, *self._samples)
        inputs = [aligned_copy(np.asarray(array)) for array in inputs]
        outputs = [aligned_empty(tensor.shape, dt.to_numpy(tensor.dtype)) for tensor in self._task.dag.outputs]
        timers = []
        for candidate in candidates:
            artifact = compile_schedule(*candidate.apply(self._task))
            if self._cold and can_run_cold(artifact):
                timers.append(cold_timer(artifact, inputs, outputs))
            else:
                timers.append(load_artifact(artifact, constants).bind(inputs, outputs).time)
        return time_interleaved(timers, TASK_SECONDS)
