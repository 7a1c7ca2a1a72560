"""Timings outside a search, of code that no search proposed or that one has verified."""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from tilewright.devices import device_of
from tilewright.errors import TuningError
from tilewright.loading import load_artifact
from tilewright.machine import Target
from tilewright.measure.ceilings import Ceilings, measure_ceilings
from tilewright.measure.cluster import ClusterWorkers
from tilewright.measure.cold import can_run_cold, cold_timer
from tilewright.measure.inputs import Conditions, split_constants
from tilewright.measure.timing import Timer, time_interleaved
from tilewright.measure.wire import Message
from tilewright.records import Timing
from tilewright.runtime import Artifact, Kernel, aligned_copy, aligned_empty

MOST_SENT_BYTES = 1 << 30


class Stopwatch:
    """Times in the caller's own process."""

    def ceilings(self, target: Target) -> Ceilings | None:
        return measure_ceilings(target)

    def time_task(self, conditions: Conditions, kernels: Sequence[Kernel | Artifact], seconds: float) -> list[Timing]:
        """In turns, as a final round would. A loaded kernel keeps its own constants, and so never runs cold."""
        arrays, weights = split_constants(conditions.task, conditions.arrays())
        arrays = [aligned_copy(array) for array in arrays]
        outputs = [aligned_empty(conditions.shape_of(each), each.dtype.numpy) for each in conditions.task.dag.outputs]

        def timer(kernel: Kernel | Artifact) -> Timer:
            if isinstance(kernel, Artifact):
                if conditions.cold and can_run_cold(kernel):
                    return cold_timer(kernel, arrays, outputs, conditions.values.values())
                kernel = load_artifact(kernel, weights)
            return conditions.bound(kernel, arrays, outputs).time_again

        return time_interleaved([timer(kernel) for kernel in kernels], seconds)


class ClusterStopwatch(Stopwatch):
    """Times on a host of the kind that `workers` chose. It connects for each timing, and so outlasts the run."""

    def __init__(self, workers: ClusterWorkers) -> None:
        self._workers = workers

    def ceilings(self, target: Target) -> Ceilings | None:
        if not device_of(target).ceiling_probes(target):
            return None
        request = Message({"do": "ceilings", "memory": math.inf, "target": target.to_json()})
        return Ceilings(**self._ask(request)["ceilings"])

    def time_task(self, conditions: Conditions, kernels: Sequence[Kernel | Artifact], seconds: float) -> list[Timing]:
        if sum(array.nbytes for array in conditions.given.values()) > MOST_SENT_BYTES:
            indices_and_masks = {each: array for each, array in conditions.given.items() if not each.dtype.is_float}
            conditions = replace(conditions, given=indices_and_masks)  # they bear most on the time
        artifacts = [each if isinstance(each, Artifact) else each.artifact for each in kernels]
        blobs = tuple(artifact.to_bytes() for artifact in artifacts)
        request = Message({"do": "time", "memory": math.inf, "seconds": seconds}, blobs)
        return [Timing(tuple(samples)) for samples in self._ask(conditions.added_to(request))["samples"]]

    def _ask(self, request: Message) -> Message:
        with closing(self._workers.reopened()) as workers:
            [(_, reply)] = workers.time([request], lambda: request, math.inf)
        if not reply.ok:
            raise TuningError(f"a timing on the cluster failed: {reply['error']}")
        return reply
