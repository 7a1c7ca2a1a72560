"""Spends a budget on the tasks where it is expected to cut the most time from the whole."""

import math
import statistics
import time
from collections.abc import Callable, Sequence

from tilewright.measure import Ceilings, Measurer
from tilewright.program.budget import USUAL_TRIAL_SECONDS, Budget
from tilewright.program.finals import Finals
from tilewright.program.job import Job
from tilewright.records import Candidate

ROUND_TRIALS = 8  # For each host.
SIMILAR_TASKS = 4
FIRST_ROUND_GAIN = 0.3  # Of a task's headroom. Later rounds are expected to yield less and less.
DIMINISHING = 1.5
MOST_REPEATED_GAIN = 0.02  # A leap, as to another algorithm, says little about the next round.
CLEARLY_AHEAD = 0.9
NOTABLE_SHARE = 0.015  # Of the whole. Such a task gets a turn, even if it seems to have little room.
NOTABLE_FROM = 0.35  # Of the budget. By then the most promising tasks have found something for them to try.


class TaskScheduler:
    """`changed(job)` is called after every trial, and whenever the work turns to a job."""

    def __init__(self, jobs: Sequence[Job], measurer: Measurer, budget: Budget, changed: Callable[[Job], None]) -> None:
        self.jobs, self._measurer, self._budget, self._changed = jobs, measurer, budget, changed
        self.ceilings: Ceilings | None = None  # Until they are set, every task is taken to have full headroom.
        self._finals = Finals(jobs, budget, changed)

    def _default_seconds(self) -> dict[Job, float]:
        """For one call of each job. Where it is not measured yet, it is the formula's, scaled to those that are."""
        timed = {job: job.default_seconds for job in self.jobs if job.default_seconds}
        scale = sum(timed.values()) / sum(job.formula_seconds for job in timed) if timed else 1.0
        return {job: timed.get(job, scale * job.formula_seconds) for job in self.jobs}

    def totals(self) -> tuple[float, float]:
        """The sum of the tasks' times with their default schedules, and with their best ones."""
        defaults = {job: job.calls * seconds for job, seconds in self._default_seconds().items()}
        return sum(defaults.values()), sum(seconds * job.relative for job, seconds in defaults.items())

    def run(self, afterwards: Callable[[], float], interim_rounds: bool = True) -> None:
        """Search, with final rounds on the way and at the end, and leave the seconds that `afterwards` gives."""
        budget = self._budget
        if len(self.jobs) == 1:  # Its timings are the result, whatever the budget.
            self._open(self.jobs[0])
        while True:
            budget.reserved = self._finals.closing_seconds() + afterwards()
            if budget.fraction >= 1 or (job := self._most_promising()) is None:
                break
            if not job.is_open:
                self._open(job)
                budget.reserved = self._finals.closing_seconds() + afterwards()
            self._round(job)
            if interim_rounds:
                self._finals.hold_one_if_due()
        self._finals.close()

    def wind_up(self) -> None:
        """After an interrupted `run`: give the leaders that matter most the rounds that they lack."""
        times = self._default_seconds()
        self._finals.close_in_haste(lambda job: job.weight * times[job] * (1 - job.relative))

    def _open(self, job: Job) -> None:
        self._changed(job)
        job.open(self._measurer, self._similar(job))
        self._changed(job)

    def _round(self, job: Job) -> None:
        budget = self._budget
        share = max(budget.trials / len(self.jobs), 2)  # With few trials, short rounds reach more of the tasks.
        most = ROUND_TRIALS // 2 if len(self.jobs) > 1 and not job.experience else ROUND_TRIALS
        count = int(min(most * self._measurer.hosts, budget.trials - budget.trials_spent, share))
        progress = budget.fraction if job.experience >= 2 * ROUND_TRIALS else 0.0  # A latecomer explores first.
        for _ in job.round(count, budget.deadline, progress, [other.best for other in self._ahead_of(job)]):
            budget.trials_spent += 1
            self._changed(job)

    def _similar(self, job: Job) -> list[Candidate]:
        """What won for the tasks of the same form, then for others with like decisions; nearest in work first."""

        def distance(other: Job) -> tuple[bool, float]:
            work = (other.task.dag.flops + 1) / (job.task.dag.flops + 1)
            return other.task.family != job.task.family, abs(math.log(work))

        improved = [other for other in self.jobs if other.relative < 1 and other is not job]
        related = [other for other in improved if other.best.choices.keys() & job.default.choices.keys()]
        return [other.best for other in sorted(related, key=distance)[:SIMILAR_TASKS]]

    def _ahead_of(self, job: Job) -> list[Job]:
        """The tasks of the same form that have gained clearly more, as this one then may."""
        alike = [other for other in self.jobs if other.task.family == job.task.family]
        return [other for other in alike if other.relative < CLEARLY_AHEAD * job.relative]

    def _most_promising(self) -> Job | None:
        opened = [job for job in self.jobs if job.is_open]
        opening_seconds = statistics.median(job.opening_seconds for job in opened) if opened else 0.0
        can_open = time.monotonic() + 2 * opening_seconds + self._finals.least_seconds < self._budget.deadline
        usual_trial_seconds = _trial_seconds(opened, USUAL_TRIAL_SECONDS)
        default_seconds = self._default_seconds()

        def worth(job: Job) -> float:
            """What a round may save: for each second that it takes, if seconds are what is short."""
            cost = ROUND_TRIALS * _trial_seconds([job], usual_trial_seconds) + (0.0 if job.is_open else opening_seconds)
            saving = self._expected_saving(job, default_seconds[job] * job.relative)
            return saving / cost if self._budget.seconds < math.inf else saving

        eligible = [job for job in self.jobs if not job.exhausted and (job.is_open or can_open)]
        least = NOTABLE_SHARE * sum(job.weight * seconds for job, seconds in default_seconds.items())
        untried = [job for job in eligible if not job.experience and job.weight * default_seconds[job] >= least]
        return max(untried if untried and self._budget.fraction >= NOTABLE_FROM else eligible, key=worth, default=None)

    def _expected_saving(self, job: Job, call_seconds: float) -> float:
        """The seconds that one more round may cut from the whole."""
        catching_up = [1 - other.relative / job.relative for other in self._ahead_of(job)]
        hoped = max([FIRST_ROUND_GAIN * job.headroom(call_seconds, self.ceilings), *catching_up])
        fraction: float = hoped / (1 + job.experience / ROUND_TRIALS) ** DIMINISHING
        fraction += min(job.recent_gain / 2, MOST_REPEATED_GAIN)
        return job.weight * call_seconds * fraction


def _trial_seconds(jobs: Sequence[Job], if_untried: float) -> float:
    trials = sum(job.trials for job in jobs)
    return sum(job.search_seconds for job in jobs) / trials if trials else if_untried
