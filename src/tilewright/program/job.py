"""One task's part in a tuning run."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from tilewright.cost.learned import LearnedRanker
from tilewright.errors import TuningError
from tilewright.ir import dtype as dt
from tilewright.measure import Bench, Ceilings, Measurer
from tilewright.measure.inputs import Samples
from tilewright.program.choose import best_record, default_candidate
from tilewright.program.program import Part
from tilewright.records import Candidate, Database, Timing, Trial
from tilewright.search import CostModel, Rule, Space, TaskTuner, estimate, task_space
from tilewright.target import Target

LEAST_HEADROOM = 0.05  # Even a task at the ceiling is worth a look, as the ceiling is only a model.
FINAL_ROUND_CALLS = (8, 40)  # Some seven finalists are called once each if they are slow, and else several times.


@dataclass(frozen=True)
class Search:
    """How the tasks of a run are searched."""

    seed: int = 0
    spaces: Sequence[Space] = ()  # In place of the automatic one.
    rules: Sequence[Rule] = ()
    model: CostModel | LearnedRanker | None = None
    cold: bool = False  # Whether a task's constants have left the caches by its next call.


class Job:
    """Opening it costs a check and a timing of the default schedule, so one that never gets a turn stays closed."""

    def __init__(self, part: Part, target: Target, db: Database, inputs: Samples, constants: Samples) -> None:
        self.part, self.task, self._db = part, part.task(target), db
        self.inputs, self.constants = inputs, constants
        self.default = default_candidate(self.task)
        self.formula_seconds = estimate(*self.default.apply(self.task)).seconds
        self._record = best_record(self.task, db)
        self._earlier_trials = db.count(self.task)
        self._bench: Bench | None = None
        self._tuner: TaskTuner | None = None
        self.opening_seconds = 0.0
        self.search_seconds = 0.0
        self.recent_gain = 0.0  # The fraction of its time that a round has lately cut, smoothed.
        #: The default's timing and the winner's, once the final round has taken them side by side.
        self.final: tuple[Timing, Timing] | None = None

    @property
    def is_open(self) -> bool:
        return self._tuner is not None

    @property
    def exhausted(self) -> bool:
        return self._tuner is not None and self._tuner.exhausted

    @property
    def trials(self) -> int:
        return self._tuner.trials if self._tuner else 0

    @property
    def experience(self) -> int:
        """Trials in this run and in earlier ones."""
        return self._earlier_trials + self.trials

    @property
    def best(self) -> Candidate:
        return self._leader or self.default

    @property
    def relative(self) -> float:
        """The best's time as a fraction of the default's."""
        return (self._leader and self._leader.relative) or 1.0

    @property
    def _leader(self) -> Trial | None:
        return self._tuner.best if self._tuner and (self.trials or self.final) else self._record

    @property
    def default_seconds(self) -> float | None:
        """None until it has been measured."""
        return self._bench.baseline.timing.median if self._bench else None

    def headroom(self, seconds: float, ceilings: Ceilings | None, cold: bool) -> float:
        """The fraction of `seconds` that the machine's arithmetic and bandwidth do not account for."""
        if ceilings is None:
            return 1.0
        sizes = {tensor: tensor.size * dt.size(tensor.dtype) for tensor in self.task.dag.arguments}
        from_memory = sum(sizes[tensor] for tensor in self.task.constant_tensors) if cold else 0
        moving = from_memory / ceilings.memory_bandwidth + sum(sizes.values()) / ceilings.cache_bandwidth
        return max(1 - max(self.task.dag.flops / ceilings.flops, moving) / seconds, LEAST_HEADROOM)

    def open(self, measurer: Measurer, search: Search, similar: Iterable[Candidate]) -> None:
        start, task = time.monotonic(), self.task
        spaces = search.spaces or [task_space(task, search.rules)]
        try:
            bench = measurer.open(task, self.default, self.inputs, self.constants, search.cold)
        except TuningError as error:
            raise TuningError(f"task {self.part.name!r}: {error}") from error
        self.opening_seconds = time.monotonic() - start
        tuner = TaskTuner(task, bench, self._db, spaces=spaces, model=search.model, seed=search.seed, similar=similar)
        self._bench, self._tuner = bench, tuner

    def round(self, count: int, deadline: float, progress: float, similar: Iterable[Candidate]) -> Iterator[Trial]:
        assert self._tuner
        assert self._bench
        self._tuner.suggest(similar)
        start, before = time.monotonic(), self.relative
        self._tuner.progress = progress
        yield from self._tuner.round(count, deadline, self._bench.hosts)
        self.search_seconds += time.monotonic() - start
        self.recent_gain = (self.recent_gain + max(1 - self.relative / before, 0.0)) / 2

    def finishing_seconds(self, seconds: float) -> float:
        """How long `finish(seconds)` may take. The worker may have to set the task up again."""
        once, several = (calls * (self.default_seconds or 0.0) for calls in FINAL_ROUND_CALLS)
        return max(seconds, min(several, max(once, 12 * seconds))) + self.opening_seconds / 2

    def finish(self, seconds: float) -> None:
        assert self._tuner
        assert self._bench
        winner = self._tuner.finish(seconds)
        self.final = self._bench.baseline.timing, winner.timing
