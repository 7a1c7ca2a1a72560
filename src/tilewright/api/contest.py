"""The end of a tuning run: the tuned whole against the default one, and which of them is handed over."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tilewright.api.planning import Plan
from tilewright.api.typical_sizes import why_not
from tilewright.api.workload import Workload
from tilewright.ir.sizes import Sizes, values_at
from tilewright.measure import Stopwatch
from tilewright.measure.timing import turns_seconds
from tilewright.program import Part, ProgramSchedule
from tilewright.program.budget import Budget
from tilewright.program.cases import Cases
from tilewright.program.choose import schedule_cases
from tilewright.program.extents import serving
from tilewright.program.probes import ABOVE, BELOW, nearby_sizes
from tilewright.program.recorded import Gaps, approved_records, best_records, gaps_of, key_at, lineup_of
from tilewright.records import Candidate, Database, Timing, Trial
from tilewright.records.evidence import APART_SECONDS, beats_default, has_lost
from tilewright.records.wholes import Lineup, WholeTiming, comparisons_of
from tilewright.runtime import Kernel

TIMING_SHARE = 0.015  # Of the budget, for one timing of the whole at each of its sizes.
TIMING_SECONDS = (0.1, 2.5)
NEARBY_SECONDS = 0.05
USUAL_TIMINGS = 2
MOST_TIMINGS = 4  # While they are too noisy to tell, and the budget lasts.
FAR_ABOVE, QUICK_SECONDS = 5.3, 0.02  # A whole whose calls are that quick is also timed at so many times its size.


class Entrant(NamedTuple):
    """The whole, built with some of its tasks' records."""

    records: Mapping[Part, Trial]
    cases: Mapping[Part, Cases]
    schedule: ProgramSchedule
    kernel: Kernel

    def candidate(self, part: Part, sizes: Sizes) -> Candidate:
        """What one of the program's parts runs at these sizes."""
        return serving(self.cases[part], values_at(part.extents, sizes))


class Pair(NamedTuple):
    default: Timing
    best: Timing  # The entrant's time, and so `default` if it runs the default schedules.


class Outcome(NamedTuple):
    winner: Entrant
    timings: Sequence[Pair]  # At each of the typical sizes.
    rejected: Timing | None = None


class Contest:
    """Making it builds the default whole. The verdict is drawn from the database, just as `tw.build` draws it."""

    def __init__(self, workload: Workload, plan: Plan, stopwatch: Stopwatch, budget: Budget, db: Database) -> None:
        self._workload, self._program, self._target = workload, workload.program, workload.target
        self._plan, self._stopwatch, self._budget, self._db = plan, stopwatch, budget, db
        self._seconds = budget.share(TIMING_SHARE / len(workload.sizes), *TIMING_SECONDS)
        self._is_one_job = not (self._program.cuts or self._program.dag.sizes)  # Its final rounds time the whole.
        self._timed: dict[tuple[str, Lineup], list[WholeTiming]] = {}  # In this run, by their keys and lineups.
        self._default = self._build({}, self._cases({}, {}), workload.default and workload.default[0])
        self._has_nearby_sizes = not self._program.dag.nesting  # No inputs are known to give them.

    def seconds(self, call_seconds: float) -> float:
        """How long the timings in `decide` usually take, for a whole whose calls, one at each size, take that long."""
        if self._is_one_job:
            return 0.0
        total = (USUAL_TIMINGS - 1) * self._budget.last_pause
        for sizes, share in zip(self._workload.sizes, self._plan.shares, strict=True):
            total += USUAL_TIMINGS * turns_seconds(2, share * call_seconds, self._seconds)
            for other in nearby_sizes(sizes) if self._has_nearby_sizes else ():
                growth = math.prod(max(other[size], 1) / max(value, 1) for size, value in sizes.items())
                total += turns_seconds(2, growth * share * call_seconds, NEARBY_SECONDS)
        return total

    def decide(self, in_haste: bool) -> Outcome:
        seconds, pause = (TIMING_SECONDS[0], APART_SECONDS) if in_haste else (self._seconds, self._budget.pause)
        records = best_records(self._program, self._target, self._db)
        entrant = self._build(records, self._cases(records, {})) if records else self._default
        if self._is_one_job:
            [job] = self._plan.jobs
            timings = job.timings_of(records.get(job.part, job.default)) or self._time(entrant, {}, seconds)
            return Outcome(entrant, [Pair(*timings)])
        tried = []
        while True:
            pairs = self._time_until_settled(entrant, seconds, pause)
            self._time_nearby(entrant, pairs)
            tried.append(_identity(entrant.cases))
            approved = approved_records(self._program, self._target, self._db)
            cases = self._cases(approved, gaps_of(self._program, approved, self._target, self._db))
            if _identity(cases) == tried[-1]:
                return Outcome(entrant, pairs)
            if _identity(cases) in (*tried, _identity(self._default.cases)):
                rejected = Timing.total([pair.best for pair in pairs])
                return Outcome(self._default, [Pair(pair.default, pair.default) for pair in pairs], rejected)
            entrant = self._build(approved, cases)

    def _time_until_settled(self, entrant: Entrant, seconds: float, pause: float) -> list[Pair]:
        """At each of the typical sizes, except where an earlier entrant ran the same schedules."""
        named = [(sizes, self._entry(entrant, sizes, is_named=True)) for sizes in self._workload.sizes]
        waiting = [(sizes, entry) for sizes, entry in named if entry not in self._timed]
        for turn in range(1, MOST_TIMINGS + 1):
            for sizes, entry in waiting:
                self._time_and_store(entrant, sizes, entry, seconds)
            waiting = [(sizes, entry) for sizes, entry in waiting if self._needs_more(*entry, turn)]
            if waiting:
                time.sleep(pause if turn < USUAL_TIMINGS else APART_SECONDS)
        return [
            Pair(Timing.joined(each.default_samples for each in timings), Timing.joined(x.samples for x in timings))
            for timings in (self._timed[entry] for _, entry in named)
        ]

    def _needs_more(self, key: str, lineup: Lineup, turns: int) -> bool:
        known = comparisons_of(lineup, self._db.wholes(key, self._target))
        is_settled = beats_default(known) or has_lost(known)
        is_late = turns == MOST_TIMINGS or self._budget.elapsed > self._budget.seconds
        return bool(lineup) and (turns < USUAL_TIMINGS or not (is_settled or is_late))

    def _time_nearby(self, entrant: Entrant, pairs: Sequence[Pair]) -> None:
        """Records serve other sizes than they were found at. Only a loss counts there, so one timing is enough."""
        for sizes, pair in zip(self._workload.sizes, pairs, strict=True):
            factors = (BELOW, ABOVE, FAR_ABOVE) if pair.default.median < QUICK_SECONDS else (BELOW, ABOVE)
            for other in nearby_sizes(sizes, factors) if self._has_nearby_sizes else ():
                if other not in self._workload.sizes and not why_not(self._workload.definition, other):
                    _, lineup = entry = self._entry(entrant, other, is_named=False)
                    if lineup and entry not in self._timed:
                        self._time_and_store(entrant, other, entry, NEARBY_SECONDS)

    def _entry(self, entrant: Entrant, sizes: Sizes, is_named: bool) -> tuple[str, Lineup]:
        """The key of a timing at these sizes, and the records that serve there."""
        records = {copy: x for copy, x in entrant.records.items() if entrant.candidate(copy.original, sizes) is x}
        return key_at(self._program, self._target, sizes, is_named), lineup_of(records, self._target)

    def _time_and_store(self, entrant: Entrant, sizes: Sizes, entry: tuple[str, Lineup], seconds: float) -> None:
        key, lineup = entry
        default, tuned = self._time(entrant if lineup else self._default, sizes, seconds)
        timing = WholeTiming(lineup, tuned.samples, default.samples, time.time())
        self._db.add_whole(key, self._target, timing)
        self._timed.setdefault(entry, []).append(timing)

    def _time(self, entrant: Entrant, sizes: Sizes, seconds: float) -> Pair:
        kernels = [entrant.kernel] if entrant is self._default else [self._default.kernel, entrant.kernel]
        timings = self._workload.time(kernels, sizes, self._stopwatch, seconds)
        return Pair(timings[0], timings[-1])

    def _cases(self, records: Mapping[Part, Trial], gaps: Gaps) -> dict[Part, Cases]:
        return {part: self._plan.defaults.cases_with(part, records, gaps) for part in self._program.parts}

    def _build(
        self, records: Mapping[Part, Trial], cases: Mapping[Part, Cases], built: Kernel | None = None
    ) -> Entrant:
        schedule = schedule_cases(self._program, self._target, cases)
        return Entrant(records, cases, schedule, built or self._workload.kernel(schedule))


def _identity(cases: Mapping[Part, Cases]) -> object:
    return [[(ranges, candidate.identity) for ranges, candidate in each] for each in cases.values()]
