"""Checking and timing schedules for a caller that keeps a log of its own."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from tilewright.caching import cached_property
from tilewright.devices import device_of
from tilewright.errors import TuningError
from tilewright.ir import Dag
from tilewright.machine import Target
from tilewright.measure import Bench, Measurer
from tilewright.records import Candidate, Database, Status, Trial
from tilewright.schedule import Schedule
from tilewright.search import Space, TaskTuner
from tilewright.task import Task

_UNCHECKED_MARGIN = 1.001


class Outcome(NamedTuple):
    """What became of one trial."""

    #: One for each task of the workload.
    candidates: Sequence[Candidate]
    #: Of a call, with the host's drift taken out; infinite after a failure. The lowest is always a checked trial's.
    seconds: float
    status: Status
    error: str
    failed_to_compile: bool


def outcome_of(trial: Trial, candidates: Sequence[Candidate], seconds: float) -> Outcome:
    seconds = seconds if trial.status == "ok" else math.inf
    return Outcome(candidates, seconds, trial.status, trial.error, trial.error.startswith("compiling"))


def steady_seconds(trial: Trial, bench: Bench) -> float:
    floor = 0.0 if trial.verified else _UNCHECKED_MARGIN * (bench.incumbent.relative or 1.0)
    return max(trial.relative or 1.0, floor) * bench.baseline.timing.median


@contextmanager
def workers_and_scratch(target: Target) -> Iterator[tuple[Measurer, Database]]:
    """The records are empty, so that the search leaves out nothing that the caller's log lacks."""
    device_of(target).check_measurable(target)
    with Measurer(target) as measurer, TemporaryDirectory() as folder, Database(Path(folder, "run.db")) as scratch:
        yield measurer, scratch


class Trials(ExitStack):
    """A context in which schedules of one computation are measured: the caller's, or those that the search proposes.

    Each schedule has its tensors as `arguments`. The first that is right is the baseline, beside which the others are
    timed. From then on, `search` can explore `space`, and it tries the choices in `first` before any other.
    """

    def __init__(
        self, target: Target, space: Space | None = None, seed: int = 0, first: Sequence[Mapping[str, int]] = ()
    ) -> None:
        super().__init__()
        self._target, self._space, self._seed, self._first = target, space, seed, first
        self._measurer, self._scratch = self.enter_context(workers_and_scratch(target))
        self._bench: Bench | None = None

    @property
    def has_baseline(self) -> bool:
        return self._bench is not None

    def measure(self, schedules: Sequence[Schedule]) -> Iterator[Outcome]:
        """An outcome for each, in order."""
        waiting = []
        for number, schedule in enumerate(schedules):
            task = Task(Dag(schedule.arguments or ()), self._target)
            if self._bench:
                variant = None if task.key == self._bench.task.key else task.dag.to_json()
                waiting.append(Candidate(schedule.steps, variant, {"number": number}))
            else:
                yield self._try_as_baseline(task, Candidate(schedule.steps, choices={"number": number}))
        if self._bench:
            yield from map(self._outcome, sorted(self._bench.measure(waiting), key=lambda each: each.choices["number"]))

    def _try_as_baseline(self, task: Task, candidate: Candidate) -> Outcome:
        try:
            self._bench = self._measurer.open(task, candidate)
        except TuningError as error:
            return Outcome([candidate], math.inf, "crashed", str(error), failed_to_compile=True)
        return self._outcome(self._bench.baseline)

    def search(self, count: int, progress: float) -> Iterator[Outcome]:
        """Up to `count` new trials from the space. `progress` is the part of the caller's budget that is spent."""
        self._tuner.progress = progress
        return map(self._outcome, self._tuner.round(count))

    @property
    def is_exhausted(self) -> bool:
        """Whether `search` has nothing left to try."""
        return self._tuner.exhausted

    @cached_property
    def _tuner(self) -> TaskTuner:
        assert self._bench and self._space
        bench, first = self._bench, [Candidate(choices=choices) for choices in self._first]
        return TaskTuner(bench.task, bench, self._scratch, spaces=[self._space], seed=self._seed, similar=first)

    def _outcome(self, trial: Trial) -> Outcome:
        assert self._bench
        return outcome_of(trial, [trial], steady_seconds(trial, self._bench))
