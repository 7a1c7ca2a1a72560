"""One task's part in a tuning run."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from tilewright.cost.learned import LearnedRanker
from tilewright.errors import TuningError
from tilewright.machine.description import EXACT
from tilewright.measure import Bench, Ceilings, Conditions, Measurer
from tilewright.measure.bench import rounds, uses_winograd
from tilewright.measure.ceilings import arithmetic_of
from tilewright.measure.timing import turns_seconds
from tilewright.program.choose import default_candidate
from tilewright.program.program import Part
from tilewright.program.recorded import best_record
from tilewright.records import Candidate, Database, Timing, Trial
from tilewright.search import CostModel, Rule, Space, TaskTuner, estimate, task_space
from tilewright.search.packing import packed_like, pinned_like

LEAST_HEADROOM = 0.05  # Even a task at the ceiling is worth a look, as the ceiling is only a model.
ROUNDS_SHOWN = 3  # The latest ones, whose samples make up a task's timings.


@dataclass(frozen=True)
class Search:
    """How the tasks of a run are searched."""

    seed: int = 0
    spaces: Sequence[Space] = ()  # In place of the automatic one.
    rules: Sequence[Rule] = ()
    model: CostModel | LearnedRanker | None = None


class Job:
    """Opening it costs a check and a timing of the default schedule, so one that never gets a turn stays closed.

    An open task has a job for each of its sizes. `part` is then the copy for those, which steers the search and has
    the records, while what is compiled and timed is the program's own task, in `conditions`.
    """

    def __init__(
        self, part: Part, conditions: Conditions, search: Search, db: Database, default: Candidate | None = None
    ) -> None:
        self.part, self.task, self.conditions = part, part.task(conditions.task.target), conditions
        self._search, self._db = search, db
        self.default = default or default_candidate(self.task)
        self.calls = part.count  # In one call of the whole at each of its sizes.
        self.weight: float = part.count  # What a second saved in one of them is worth.
        self.formula_seconds = estimate(*self.default.apply(self.task)).seconds
        self._record = best_record(self.task, db)
        self._earlier_trials = db.count(self.task)
        self.bench: Bench | None = None
        self._tuner: TaskTuner | None = None
        self.opening_seconds = 0.0
        self.search_seconds = 0.0
        self.recent_gain = 0.0  # The fraction of its time that a round has lately cut, smoothed.
        self._finals: list[Trial] = []  # From this run's final rounds.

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
        """What leads the search. It need not be proven."""
        return self._leader or self.default

    @property
    def relative(self) -> float:
        """The best's time as a fraction of the default's."""
        return (self._leader and self._leader.relative) or 1.0

    @property
    def _leader(self) -> Trial | None:
        has_timed = self.trials > 0 or bool(self._finals)
        return self._tuner.best if self._tuner and has_timed else self._record

    @property
    def default_seconds(self) -> float | None:
        """None until it has been measured."""
        return self.bench.baseline.timing.median if self.bench else None

    def headroom(self, seconds: float, ceilings: Ceilings | None) -> float:
        """The fraction of `seconds` that the machine's arithmetic and bandwidth do not account for."""
        if ceilings is None:
            return 1.0
        traffic = self.conditions.nbytes, self.conditions.cold_bytes
        least = ceilings.least_seconds(self.task.dag.flops, arithmetic_of(self.default.steps), *traffic)
        return max(1 - least / seconds, LEAST_HEADROOM)

    def open(self, measurer: Measurer, similar: Iterable[Candidate]) -> None:
        start, task, search = time.monotonic(), self.task, self._search
        spaces = search.spaces or [self._own_space()]
        plain_task = replace(task, target=replace(task.target, winograd=False, precision=EXACT))
        trusted = default_candidate(plain_task) if uses_winograd(self.default) or rounds(self.default) else None
        try:
            bench = Bench(measurer.workers, self.conditions, self.default, trusted)
        except TuningError as error:
            raise TuningError(f"task {self.part.name!r}: {error}") from error
        self.opening_seconds = time.monotonic() - start
        tuner = TaskTuner(task, bench, self._db, spaces=spaces, model=search.model, seed=search.seed, similar=similar)
        self.bench, self._tuner = bench, tuner

    def _own_space(self) -> Space:
        """The schedules for all sizes share the default's packing, unless a user's code decides otherwise."""
        space = task_space(self.task, self._search.rules)
        if not self.task.dag.sizes or self.part.template:
            return space
        return pinned_like(self.default, space) if self._search.rules else packed_like(self.default, self.task, space)

    def round(self, count: int, deadline: float, progress: float, similar: Iterable[Candidate]) -> Iterator[Trial]:
        assert self._tuner and self.bench
        self._tuner.suggest(similar)
        start, before = time.monotonic(), self.relative
        self._tuner.progress = progress
        yield from self._tuner.round(count, deadline, self.bench.hosts)
        self.search_seconds += time.monotonic() - start
        self.recent_gain = (self.recent_gain + max(1 - self.relative / before, 0.0)) / 2

    def finalists(self) -> list[Trial]:
        assert self._tuner
        return self._tuner.finalists()

    @property
    def leader_is_proven(self) -> bool:
        return self._leader is None or any(each.identity == self.best.identity for each in self._db.winners(self.task))

    def final_round_seconds(self, seconds: float, finalists: int) -> float:
        """How long `final_round` may take, if the worker still has the task set up."""
        return turns_seconds(finalists + 1, self.default_seconds or 0.0, seconds)

    def final_round(self, finalists: Sequence[Trial], seconds: float) -> list[Trial]:
        assert self._tuner
        trials = self._tuner.final_round(finalists, seconds)
        self._finals += trials
        return trials

    def timings_of(self, candidate: Candidate) -> tuple[Timing, Timing] | None:
        """The default's and the candidate's, if this run's final rounds took them side by side."""
        timed = [trial for trial in self._finals if trial.identity == candidate.identity and trial.confirmed]
        if not (trials := timed[-ROUNDS_SHOWN:]):
            return None
        default = Timing.joined(trial.incumbent_samples for trial in trials)
        return default, Timing.joined(trial.samples for trial in trials)
