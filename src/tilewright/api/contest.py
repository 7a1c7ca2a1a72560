"""The end of a tuning run: the tuned whole against the default one, and which of them is handed over."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from tilewright.api.definition import Definition
from tilewright.api.timing import time_whole
from tilewright.measure import Measurer
from tilewright.measure.inputs import Samples
from tilewright.measure.timing import turns_seconds
from tilewright.program import Part, Program, ProgramSchedule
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


@dataclass(frozen=True)
class Outcome:
    """What is handed over. `best` is the time of `kernel`, and so equals `default` if that is the default one."""

    records: Mapping[Part, Trial]
    schedule: ProgramSchedule
    kernel: Kernel
    default: Timing
    best: Timing
    rejected: Timing | None = None


class Contest:
    """Making it builds the default whole. The verdict is drawn from the database, just as `tw.build` draws it."""

    def __init__(
        self,
        definition: Definition,
        program: Program,
        inputs: Samples,
        measurer: Measurer,
        budget: Budget,
        db: Database,
    ) -> None:
        self._definition, self._program, self._inputs = definition, program, inputs
        self._target, self._stopwatch = measurer.target, measurer.stopwatch
        self._budget, self._db = budget, db
        self._seconds = budget.share(TIMING_SHARE, *TIMING_SECONDS)
        self._defaults = {part: default_candidate(part.task(self._target)) for part in program.parts}
        self._default_schedule, self._default_kernel = self._build({})

    def seconds(self, call_seconds: float) -> float:
        """How long the timings in `decide` usually take, for a whole whose calls take that long."""
        if not self._program.cuts:
            return 0.0
        pauses = (USUAL_TIMINGS - 1) * self._budget.last_pause
        return USUAL_TIMINGS * turns_seconds(2, call_seconds, self._seconds) + pauses

    def decide(self, jobs: Mapping[Part, Job], in_haste: bool) -> Outcome:
        program, target = self._program, self._target
        seconds, pause = (TIMING_SECONDS[0], APART_SECONDS) if in_haste else (self._seconds, self._budget.pause)
        records = best_records(program, target, self._db)
        if not program.cuts:
            return self._single_kernel(records, jobs[program.parts[0]], seconds)
        tried = set()
        while True:
            outcome = self._time_whole(records, seconds, pause)
            tried.add(lineup := lineup_of(records, target))
            records = approved_records(program, target, self._db)
            if lineup_of(records, target) == lineup:
                return outcome
            if not records or lineup_of(records, target) in tried:
                default = outcome.default
                return Outcome({}, self._default_schedule, self._default_kernel, default, default, outcome.best)

    def _single_kernel(self, records: Mapping[Part, Trial], job: Job, seconds: float) -> Outcome:
        """Its final rounds were timings of the whole."""
        schedule, kernel = self._build(records) if records else (self._default_schedule, self._default_kernel)
        timings = job.timings_of(records.get(job.part, job.default)) or self._time(kernel, seconds)
        return Outcome(records, schedule, kernel, *timings)

    def _time_whole(self, records: Mapping[Part, Trial], seconds: float, pause: float) -> Outcome:
        schedule, kernel = self._build(records) if records else (self._default_schedule, self._default_kernel)
        key, lineup = program_key(self._program, self._target), lineup_of(records, self._target)
        timings: list[WholeTiming] = []
        while True:
            default, tuned = self._time(kernel, seconds)
            timings.append(WholeTiming(lineup, tuned.samples, default.samples, time.time()))
            self._db.add_whole(key, self._target, timings[-1])
            known = comparisons_of(lineup, self._db.wholes(key, self._target))
            is_settled = beats_default(known) or has_lost(known)
            is_late = len(timings) == MOST_TIMINGS or self._budget.elapsed > self._budget.seconds
            if not records or (len(timings) >= USUAL_TIMINGS and (is_settled or is_late)):
                break
            time.sleep(pause if len(timings) < USUAL_TIMINGS else APART_SECONDS)
        default = Timing.joined(each.default_samples for each in timings)
        return Outcome(records, schedule, kernel, default, Timing.joined(each.samples for each in timings))

    def _time(self, kernel: Kernel, seconds: float) -> tuple[Timing, Timing]:
        kernels = list(dict.fromkeys([self._default_kernel, kernel]))
        timings = time_whole(self._stopwatch, self._definition, kernels, self._inputs, seconds)
        return timings[0], timings[-1]

    def _build(self, records: Mapping[Part, Trial]) -> tuple[ProgramSchedule, Kernel]:
        schedule = schedule_program(self._program, self._target, {**self._defaults, **records})
        return schedule, self._definition.kernel(schedule, self._target)
