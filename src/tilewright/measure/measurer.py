"""The owner of the workers for one tuning run."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Self

from tilewright.machine import Target
from tilewright.measure.bench import Bench
from tilewright.measure.cluster import ClusterWorkers
from tilewright.measure.cluster.machines import runnable_target
from tilewright.measure.inputs import Conditions, Samples
from tilewright.measure.pool import LocalWorkers, Workers, hosts_of
from tilewright.measure.stopwatch import ClusterStopwatch, Stopwatch
from tilewright.records import Candidate
from tilewright.schedule import Step
from tilewright.task import Task


class Measurer(AbstractContextManager["Measurer"]):
    """Owns the processes that compile, check and time candidates, for any number of tasks. Use it in a `with`.

    Make it early: its workers start while the caller goes on. They are `LocalWorkers` unless others are given.
    """

    def __init__(self, target: Target, workers: Workers | None = None) -> None:
        self.target = target
        self.workers = workers or LocalWorkers()
        #: Takes other timings on the same kind of machine, even after `close`.
        self.stopwatch = ClusterStopwatch(workers) if isinstance(workers, ClusterWorkers) else Stopwatch()

    @classmethod
    def start(cls, target: str | Target | None = None, threads: int | None = None, cluster: object = None) -> Self:
        """Workers on this machine or on a Dask cluster. `target` is read where the code will run: see `.target`."""
        if cluster is None:
            return cls(runnable_target(target, threads))
        workers = ClusterWorkers(cluster, target, threads)
        return cls(workers.target, workers)

    @property
    def hosts(self) -> int:
        """How many candidates are timed at once, for now."""
        return hosts_of(self.workers)

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the workers."""
        self.workers.close()

    def open(
        self,
        task: Task,
        baseline: Candidate | Sequence[Step] = (),
        inputs: Samples = None,
        constants: Samples = None,
        cold: bool = False,
    ) -> Bench:
        """Compile, verify and time the baseline, to which all of the task's trials are then relative.

        `inputs` and `constants` are the user's own samples, in argument order; what is missing is made up.
        With `cold`, every timed call finds its constants outside the caches, as a layer in a large model does.
        """
        candidate = baseline if isinstance(baseline, Candidate) else Candidate(tuple(baseline))
        return Bench(self.workers, Conditions.of(task, inputs, constants, cold), candidate)
