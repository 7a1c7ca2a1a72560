"""Timings outside a search, of code that no search proposed or that one has verified."""

import math
from collections.abc import Mapping, Sequence
from contextlib import closing

from tilewright.devices.cpu.ceilings import Ceilings, measure_ceilings
from tilewright.errors import TuningError
from tilewright.machine import Target
from tilewright.measure.cluster import ClusterWorkers
from tilewright.measure.cold import time_artifacts
from tilewright.measure.inputs import Samples, given_arrays, sample_inputs
from tilewright.measure.timing import time_kernels
from tilewright.measure.wire import Message
from tilewright.records import Timing
from tilewright.runtime import Artifact, Kernel
from tilewright.runtime.arrays import aligned_copy
from tilewright.task import Task

MOST_SENT_BYTES = 1 << 30


class Stopwatch:
    """Times in the caller's own process."""

    def ceilings(self, target: Target) -> Ceilings:
        return measure_ceilings(target)

    def kernels(
        self, task: Task, kernels: Sequence[Kernel], inputs: Samples, constants: Samples, seconds: float
    ) -> list[Timing]:
        """In turns. `constants` are those that the kernels were loaded with."""
        arrays, _ = sample_inputs(task, inputs, constants)
        return time_kernels(kernels, [aligned_copy(array) for array in arrays], seconds)

    def artifacts(
        self, task: Task, artifacts: Sequence[Artifact], inputs: Samples, constants: Samples, seconds: float, cold: bool
    ) -> list[Timing]:
        """In turns, as a final round would."""
        return time_artifacts(task, artifacts, given_arrays(task, inputs, constants), seconds, cold)


class ClusterStopwatch(Stopwatch):
    """Times on a host of the kind that `workers` chose. It connects for each timing, and so outlasts the run."""

    def __init__(self, workers: ClusterWorkers) -> None:
        self._workers = workers

    def ceilings(self, target: Target) -> Ceilings:
        return Ceilings(**self._ask({"do": "ceilings", "target": target.to_json()})["ceilings"])

    def kernels(
        self, task: Task, kernels: Sequence[Kernel], inputs: Samples, constants: Samples, seconds: float
    ) -> list[Timing]:
        return self.artifacts(task, [kernel.artifact for kernel in kernels], inputs, constants, seconds, cold=False)

    def artifacts(
        self, task: Task, artifacts: Sequence[Artifact], inputs: Samples, constants: Samples, seconds: float, cold: bool
    ) -> list[Timing]:
        given = given_arrays(task, inputs, constants)
        if sum(array.nbytes for array in given.values()) > MOST_SENT_BYTES:  # indices and masks bear most on the time
            given = {place: array for place, array in given.items() if not task.dag.inputs[place].dtype.is_float}
        fields = {"do": "time", "task": task.to_json(), "given": list(given), "seconds": seconds, "cold": cold}
        blobs = [*(array.tobytes() for array in given.values()), *(each.to_bytes() for each in artifacts)]
        return [Timing(tuple(samples)) for samples in self._ask(fields, *blobs)["samples"]]

    def _ask(self, fields: Mapping[str, object], *blobs: bytes) -> Message:
        request = Message({**fields, "memory": math.inf}, blobs)
        with closing(self._workers.reopened()) as workers:
            [(_, reply)] = workers.time([request], lambda: request, math.inf)
        if not reply.ok:
            raise TuningError(f"a timing on the cluster failed: {reply['error']}")
        return reply
