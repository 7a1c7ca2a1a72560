"""The end of a tuning run: the tuned whole against the default one, and which of them is handed over."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tilewright.api.workload import Workload
from tilewright.measure import Stopwatch
from tilewright.measure.timing import turns_seconds
from tilewright.program import Part, ProgramSchedule
from tilewright.program.budget import Budget
from tilewright.program.choose import default_candidate, schedule_program
from tilewright.program.job import Job
from tilewright.program.recorded import approved_records, best_records, lineup_of, program_key
from tilewright.records import Database, Timing, Trial
from tilewright.records.evidence import APART_SECONDS, beats_default, has_lost
from tilewright.records.wholes import WholeTiming, comparisons_of
from tilewright.runtime import Kernel

TIMING_SHARE = 0.015  # Of the budget, for one timing of the whole.
TIMING_SECONDS = (0.1, 2.5)
USUAL_TIMINGS = 2
MOST_TIMINGS = 4  # While they are too noisy to tell, and the budget lasts.


class Entrant(NamedTuple):
    """The whole, built with some of its tasks' records."""

    records: Mapping[Part, Trial]
    schedule: ProgramSchedule
    kernel: Kernel


class Outcome(NamedTuple):
    winner: Entrant
    default: Timing
    best: Timing  # The winner's time, and so `default` if the default has won.
    rejected: Timing | None = None


class Contest:
    """Making it builds the default whole. The verdict is drawn from the database, just as `tw.build` draws it."""

    def __init__(
        self, workload: Workload, jobs: Sequence[Job], stopwatch: Stopwatch, budget: Budget, db: Database
    ) -> None:
        self._workload, self._program, self._target = workload, workload.program, workload.target
        self._jobs, self._stopwatch, self._budget, self._db = jobs, stopwatch, budget, db
        self._seconds = budget.share(TIMING_SHARE, *TIMING_SECONDS)
        at_build = {part: default_candidate(part.task(self._target)) for part in self._program.parts if part.runs_once}
        self._defaults = at_build | {job.part: job.default for job in jobs}
        self._default = self._build({})

    def seconds(self, call_seconds: float) -> float:
        """How long the timings in `decide` usually take, for a whole whose calls take that long."""
        if not self._program.cuts:
            return 0.0
        pauses = (USUAL_TIMINGS - 1) * self._budget.last_pause
        return USUAL_TIMINGS * turns_seconds(2, call_seconds, self._seconds) + pauses

    def decide(self, in_haste: bool) -> Outcome:
        seconds, pause = (TIMING_SECONDS[0], APART_SECONDS) if in_haste else (self._seconds, self._budget.pause)
        records = best_records(self._program, self._target, self._db)
        entrant = self._build(records) if records else self._default
        if not self._program.cuts:  # Its one task's final rounds were timings of the whole.
            [job] = self._jobs
            timings = job.timings_of(records.get(job.part, job.default)) or self._time(entrant, seconds)
            return Outcome(entrant, *timings)
        tried = set()
        while True:
            default, tuned = self._time_until_settled(entrant, seconds, pause)
            tried.add(lineup_of(entrant.records, self._target))
            approved = approved_records(self._program, self._target, self._db)
            lineup = lineup_of(approved, self._target)
            if lineup == lineup_of(entrant.records, self._target):
                return Outcome(entrant, default, tuned)
            if not approved or lineup in tried:
                return Outcome(self._default, default, default, rejected=tuned)
            entrant = self._build(approved)

    def _time_until_settled(self, entrant: Entrant, seconds: float, pause: float) -> tuple[Timing, Timing]:
        """The default's time and the entrant's. Each timing is stored."""
        key, lineup = program_key(self._program, self._target), lineup_of(entrant.records, self._target)
        timings: list[WholeTiming] = []
        while True:
            default, tuned = self._time(entrant, seconds)
            timings.append(WholeTiming(lineup, tuned.samples, default.samples, time.time()))
            self._db.add_whole(key, self._target, timings[-1])
            known = comparisons_of(lineup, self._db.wholes(key, self._target))
            is_settled = beats_default(known) or has_lost(known)
            is_late = len(timings) == MOST_TIMINGS or self._budget.elapsed > self._budget.seconds
            if entrant is self._default or (len(timings) >= USUAL_TIMINGS and (is_settled or is_late)):
                break
            time.sleep(pause if len(timings) < USUAL_TIMINGS else APART_SECONDS)
        default = Timing.joined(each.default_samples for each in timings)
        return default, Timing.joined(each.samples for each in timings)

    def _time(self, entrant: Entrant, seconds: float) -> tuple[Timing, Timing]:
        kernels = [entrant.kernel] if entrant is self._default else [self._default.kernel, entrant.kernel]
        timings = self._workload.time(kernels, self._stopwatch, seconds)
        return timings[0], timings[-1]

    def _build(self, records: Mapping[Part, Trial]) -> Entrant:
        schedule = schedule_program(self._program, self._target, {**self._defaults, **records})
        return Entrant(records, schedule, self._workload.kernel(schedule))
