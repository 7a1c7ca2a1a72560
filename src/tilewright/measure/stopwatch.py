"""Timings outside a search, of code that no search proposed or that one has verified."""

import math
from collections.abc import Mapping, Sequence
from contextlib import closing

from tilewright.devices import device_of
from tilewright.errors import TuningError
from tilewright.loading import load_artifact
from tilewright.machine import Target
from tilewright.measure.ceilings import Ceilings, measure_ceilings
from tilewright.measure.cluster import ClusterWorkers
from tilewright.measure.cold import can_run_cold, cold_timer
from tilewright.measure.inputs import Samples, given_arrays, sample_inputs
from tilewright.measure.timing import Timer, time_interleaved
from tilewright.measure.wire import Message
from tilewright.records import Timing
from tilewright.runtime import Artifact, Kernel
from tilewright.runtime.arrays import aligned_copy, aligned_empty
from tilewright.task import Task

MOST_SENT_BYTES = 1 << 30


class Stopwatch:
    """Times in the caller's own process."""

    def ceilings(self, target: Target) -> Ceilings | None:
        return measure_ceilings(target)

    def time_task(
        self,
        task: Task,
        kernels: Sequence[Kernel | Artifact],
        inputs: Samples,
        constants: Samples,
        seconds: float,
        cold: bool = False,
    ) -> list[Timing]:
        """In turns, as a final round would. With `cold`, the artifacts that can run so do.

        Samples that are not given are made up. A loaded kernel keeps its own constants.
        """
        arrays, weights = sample_inputs(task, inputs, constants)
        arrays = [aligned_copy(array) for array in arrays]
        outputs = [aligned_empty(tensor.shape, tensor.dtype.numpy) for tensor in task.dag.outputs]

        def timer(kernel: Kernel | Artifact) -> Timer:
            if isinstance(kernel, Artifact):
                if cold and can_run_cold(kernel):
                    return cold_timer(kernel, arrays, outputs)
                kernel = load_artifact(kernel, weights)
            return kernel.bind(arrays, outputs).time_again

        return time_interleaved([timer(kernel) for kernel in kernels], seconds)


class ClusterStopwatch(Stopwatch):
    """Times on a host of the kind that `workers` chose. It connects for each timing, and so outlasts the run."""

    def __init__(self, workers: ClusterWorkers) -> None:
        self._workers = workers

    def ceilings(self, target: Target) -> Ceilings | None:
        if not device_of(target).ceiling_probes(target):
            return None
        return Ceilings(**self._ask({"do": "ceilings", "target": target.to_json()})["ceilings"])

    def time_task(
        self,
        task: Task,
        kernels: Sequence[Kernel | Artifact],
        inputs: Samples,
        constants: Samples,
        seconds: float,
        cold: bool = False,
    ) -> list[Timing]:
        artifacts = [each if isinstance(each, Artifact) else each.artifact for each in kernels]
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
