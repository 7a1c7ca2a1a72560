"""The one search: evolution guided by a cost model, then descent from the best by real timings."""

import math
import statistics
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from operator import attrgetter
from random import Random
from typing import NamedTuple

from tilewright.cost.correction import CorrectedRanker
from tilewright.cost.learned import LearnedRanker, shipped_ranker
from tilewright.cost.ranker import CostModel, Ranker
from tilewright.devices import device_of
from tilewright.measure import Bench
from tilewright.measure.bench import LEAST_SHARED_BATCH
from tilewright.records import Candidate, Database, Trial
from tilewright.search.automatic import automatic_space
from tilewright.search.breeding import Breeder, before
from tilewright.search.points import Explorer, Point
from tilewright.space import Space
from tilewright.task import Task

DESCENT_FROM = 0.7  # Of the budget.
FINALISTS = 5
_STORED_FINALISTS = 2  # Besides the record: those that an earlier run left unproven, as when it was killed.
_THINKING = 0.15  # Time spent on breeding, as a share of the time spent on measuring.
_SHARED_THINKING = 0.5  # The same with several hosts, which do not wait for it.
_FIRST_TRIAL_SECONDS = 0.1  # A guess, for one host.
_OPENING = 48  # A task's first trials, which a trained ranker chooses alone.
_OPENING_STEP = 4  # Trials between its corrections.
_OPENING_THINKING = 0.25  # Twice as much if the budget is only in trials, and twice again before the first.
_PATIENCE = 300  # Fruitless attempts after which a space counts as exhausted.
_RESUMED = 128  # Stored trials that a new search learns from.
_REMEMBERED = 1000  # Measured points that the model learns from: the fastest few and the latest.

_slowness = attrgetter("slowness")


class _Measured(NamedTuple):
    point: Point
    slowness: float


class TaskTuner:
    """Searches `spaces`, stores every trial in `db`, and carries on from what that already holds."""

    def __init__(
        self,
        task: Task,
        bench: Bench,
        db: Database,
        *,
        spaces: Sequence[Space] | None = None,
        model: CostModel | LearnedRanker | None = None,
        seed: int = 0,
        similar: Iterable[Candidate] = (),
    ) -> None:
        self.task, self._bench, self._db = task, bench, db
        self._random = Random(seed)
        self._explorer = Explorer(task, spaces or [automatic_space(task)], self._random)
        model = model or (shipped_ranker() if device_of(task.target).describes_nests else Ranker(seed))
        self._model = CorrectedRanker(model) if isinstance(model, LearnedRanker) else model
        self.progress = 0.0  # The part of the budget that is spent.
        self.exhausted = False
        self.trials = 0
        self._tried: set[bytes] = {bench.baseline.digest}
        self._measured: list[_Measured] = []
        self._contenders: dict[object, Trial] = {}  # Verified, and faster than the default for all that is known.
        self._breeder = Breeder(self._explorer, self._model, self._tried, self._random)
        self._trial_seconds = 0.0
        self._first: list[Point] = []  # To be measured before anything is bred.
        self._start(similar)

    @property
    def best(self) -> Trial:
        return self._bench.incumbent

    def _start(self, similar: Iterable[Candidate]) -> None:
        stored = self._db.trials(self.task)
        known = {trial.digest: trial for trial in stored if trial.status != "imported"}
        self._db.add(self.task, self._bench.baseline)
        self._learn(self._bench.baseline, self._explorer.of(self._bench.baseline))
        for trial in sorted(known.values(), key=_slowness)[:_RESUMED]:
            if trial.digest not in self._tried:
                self._learn(trial, self._explorer.of(trial))
        self._tried.update(known)

        record = next(self._db.winners(self.task), None)
        self._enter(_promising(stored, record))
        leader = record or min((trial for trial in known.values() if trial.verified), key=_slowness, default=None)
        if leader and leader.identity != self._bench.baseline.identity:
            self._tried.discard(leader.digest)  # It has to be timed here to become the incumbent.
        starts = [self._explorer.of(leader) if leader else None, self._explorer.at({})]
        starts += [self._explorer.at(candidate.choices) for candidate in similar]
        for hint in self._db.hints(self.task, limit=4):
            trial = hint.trial
            starts.append(self._explorer.at(trial.choices) if trial.choices else self._explorer.of(trial))
        self._first = [point for point in starts if point]

    def suggest(self, similar: Iterable[Candidate]) -> None:
        """Try the choices that won for similar tasks in the next round."""
        self._first += [point for candidate in similar if (point := self._explorer.at(candidate.choices))]

    def _learn(self, trial: Trial, point: Point | None) -> None:
        if point:
            self._measured.append(_Measured(point, trial.slowness))
        if len(self._measured) > _REMEMBERED:
            fastest = sorted(self._measured, key=_slowness)[:_RESUMED]
            self._measured.remove(next(entry for entry in self._measured if entry not in fastest))

    def round(self, count: int, deadline: float = math.inf, hosts: int = 1) -> Iterator[Trial]:
        """Measure up to `count` new candidates, yielding each trial once it is stored."""
        end = self.trials + count
        while self.trials < end and time.monotonic() < deadline:
            opening = hosts == 1 and self._guide is not None
            done, wanted = self.trials, min(end - self.trials, _OPENING_STEP if opening else count)
            yield from self._measure(wanted, deadline, hosts)
            if not opening or self.trials == done:
                return

    @property
    def _guide(self) -> CorrectedRanker | None:
        """The model, while it chooses alone."""
        return self._model if isinstance(self._model, CorrectedRanker) and len(self._measured) < _OPENING else None

    def _measure(self, count: int, deadline: float, hosts: int) -> Iterator[Trial]:
        step = count if hosts == 1 else min(count, max(hosts, LEAST_SHARED_BATCH))
        points = self._propose(step, deadline, hosts)
        start, done = time.monotonic(), self.trials
        self.exhausted = not points and time.monotonic() < deadline
        if self.exhausted:
            self._explorer.require_a_point()

        def candidates() -> Iterator[Candidate]:
            """While several hosts measure one step, the next is bred from what they have found so far."""
            fresh = dict(points)
            while fresh:
                yield from (point.candidate for point in fresh.values())
                if hosts == 1 or len(points) >= count:
                    return
                self._tried.update(point.candidate.digest for point in fresh.values())
                fresh = self._propose(min(step, count - len(points)), deadline, hosts)
                points.update(fresh)

        for trial in self._bench.measure(candidates(), deadline):
            self._db.add(self.task, trial)
            self.trials += 1
            self._trial_seconds = (time.monotonic() - start) / max(self.trials - done, hosts)
            self._tried.add(trial.digest)
            self._learn(trial, points[trial.identity])
            self._enter([trial])
            yield trial

    def _enter(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            self._contenders.pop(trial.identity, None)
            is_ahead = not trial.comparison.is_loss if trial.confirmed else trial.slowness < 1
            if trial.verified and is_ahead and not trial.is_default:
                self._contenders[trial.identity] = trial
        fastest = sorted(self._contenders.values(), key=_slowness)[:FINALISTS]
        self._contenders = {trial.identity: trial for trial in fastest}

    def finalists(self) -> list[Trial]:
        """What the next final round is to time beside the default: the record, and the best few of the rest."""
        record = next(self._db.winners(self.task), None)
        entrants = {trial.identity: trial for trial in (record, *self._contenders.values()) if trial}
        entrants.pop(self._bench.baseline.identity, None)
        return list(entrants.values())

    def final_round(self, finalists: Iterable[Trial], seconds: float) -> list[Trial]:
        """Time them in turns with the default, and store that. `Database.winners` draws the conclusions."""
        results = self._bench.compare(finalists, seconds)
        self._db.add(self.task, *results)
        self._enter(results)
        return results

    def _propose(self, count: int, deadline: float, hosts: int) -> dict[object, Point]:
        """Up to `count` untried points, by identity: those that are waiting, then bred ones, else random ones."""
        chosen: dict[object, Point] = {}
        self._first = [point for point in self._first if point.candidate.digest not in self._tried]
        for point in self._offers(chosen.values(), count, deadline, hosts):
            if point.candidate.digest not in self._tried:
                chosen.setdefault(point.candidate.identity, point)
            if len(chosen) == count:
                break
        return chosen

    def _offers(self, chosen: Collection[Point], count: int, deadline: float, hosts: int) -> Iterator[Point]:
        """`chosen` grows as offers are taken. Each source is drawn on only if those before it gave too few."""
        yield from self._first
        self._model.fit([each.point for each in self._measured], [each.slowness for each in self._measured])
        if parents := self._parents():
            until = partial(self._thinking_ends, count, deadline, hosts)
            if guide := self._guide:
                yield from self._breeder.climb(guide, parents, count, until())
            else:
                yield from self._breeder.neighbours(parents[0], count, until(), self.progress >= DESCENT_FROM)
                yield from self._breeder.evolve(parents, count, until(), list(chosen))
        if not chosen:  # Everything near has been tried, or even the defaults are illegal.
            yield from before(deadline, self._explorer.at_random(), _PATIENCE)

    def _parents(self) -> list[Point]:
        """The measured points that lie in a space, fastest first; or else the space's default."""
        if measured := [each.point for each in sorted(self._measured, key=_slowness) if each.point.decisions]:
            return measured
        default = self._explorer.at({})
        return [default] if default else []

    def _thinking_ends(self, count: int, deadline: float, hosts: int) -> float:
        """When a stage of breeding `count` points should end, if it starts now."""
        share = _THINKING
        if hosts > 1:
            share = _SHARED_THINKING
        elif self._guide:
            share = _OPENING_THINKING * (2 if deadline == math.inf else 1) * (1 if self.trials else 2)
        measuring = count * (self._trial_seconds if self.trials else _FIRST_TRIAL_SECONDS / hosts)
        return min(time.monotonic() + share * measuring, deadline)


def _promising(stored: Sequence[Trial], record: Trial | None) -> list[Trial]:
    """The few schedules whose trials say, on the whole, that they are faster than the record and the default."""
    timed: dict[bytes, list[Trial]] = {}
    for trial in stored:
        if trial.verified:
            timed.setdefault(trial.digest, []).append(trial)
        elif trial.status in ("wrong", "illegal"):
            timed.pop(trial.digest, None)
    typical = {digest: statistics.median(trial.slowness for trial in trials) for digest, trials in timed.items()}
    bar = min(typical.get(record.digest, 1.0), 1.0) if record else 1.0
    faster = sorted((digest for digest in timed if typical[digest] < bar), key=typical.__getitem__)
    return [min(timed[digest], key=_slowness) for digest in faster[:_STORED_FINALISTS]]
