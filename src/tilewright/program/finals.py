"""When a run holds its final rounds, which time each task's best few in turns with the default."""

import time
from collections.abc import Callable, Sequence

from tilewright.program.budget import Budget
from tilewright.program.job import Job
from tilewright.records import APART_SECONDS, Trial
from tilewright.search.tuner import FINALISTS

FEWEST_ROUNDS, CLOSING_ROUNDS = 2, 3
SHORT_RUN_SECONDS = 5.0  # A shorter one sets time aside for the fewest, and holds more only if some is left over.
ROUND_SHARE = 0.015  # Of the budget, for one round of every task.
ROUND_SECONDS = (0.03, 0.3)  # The least and the most for one task's.
INTERIM_SHARE = 0.05  # Of the time so far, for the rounds that are held during the search.
INTERIM_FINALISTS = 2
INTERIM_SPACING = 0.2  # Of the time so far, between two of a task's.
HASTE_SECONDS = 1.5  # After Ctrl-C, for one round of all the tasks that get any.


class Finals:
    """The rounds during the search show a leader more states of the host, and leave a killed run its winners."""

    def __init__(self, jobs: Sequence[Job], budget: Budget, changed: Callable[[Job], None]) -> None:
        self._jobs, self._budget, self._changed = jobs, budget, changed
        self._seconds = budget.share(ROUND_SHARE / len(jobs), *ROUND_SECONDS)
        self._planned = FEWEST_ROUNDS if budget.seconds < SHORT_RUN_SECONDS else CLOSING_ROUNDS
        self._ended: dict[Job, float] = {}  # When each job's last round did.
        self._interim_seconds = 0.0

    @property
    def least_seconds(self) -> float:
        """What one more open job adds to `closing_seconds`, at the least."""
        return self._planned * self._seconds

    def closing_seconds(self) -> float:
        """How long `close` may take. The worker may have to set each task up again."""
        jobs = self._open_jobs()
        rounds = [job.final_round_seconds(self._seconds, FINALISTS) for job in jobs]
        # One task's pause is filled by the others' rounds.
        repeat = max(sum(rounds), max(rounds, default=0.0) + self._budget.last_pause)
        return sum(job.opening_seconds for job in jobs) / 2 + sum(rounds) + (self._planned - 1) * repeat

    def hold_one_if_due(self) -> None:
        """For the job that has waited longest, of those that have something to prove."""
        budget, start = self._budget, time.monotonic()
        for job in sorted(self._open_jobs(), key=lambda job: self._ended.get(job, 0.0)):
            cost = job.final_round_seconds(ROUND_SECONDS[0], INTERIM_FINALISTS)
            affordable = self._interim_seconds + cost <= INTERIM_SHARE * budget.elapsed
            rested = start - self._ended.get(job, 0.0) >= max(INTERIM_SPACING * budget.elapsed, APART_SECONDS)
            if not (affordable and rested and budget.fraction < 1 and start + cost < budget.deadline):
                continue
            # The search's own timing of a finalist may count as one of its two, so that too must lie apart.
            finalists = [each for each in job.finalists() if time.time() - each.created >= APART_SECONDS]
            if finalists:
                self._round(job, finalists[:INTERIM_FINALISTS], ROUND_SECONDS[0])
                self._interim_seconds += self._ended[job] - start
                return

    def close(self) -> None:
        budget, jobs = self._budget, self._open_jobs()
        pause, afterwards = budget.pause, budget.reserved - self.closing_seconds()
        self._hold(jobs, self._seconds)
        for held in range(1, CLOSING_ROUNDS):
            another = pause + sum(job.final_round_seconds(self._seconds, FINALISTS) for job in jobs)
            if held < self._planned or budget.elapsed + another + afterwards <= budget.seconds:
                self._repeat(jobs, self._seconds, pause)

    def close_in_haste(self, gain: Callable[[Job], float]) -> None:
        """The fewest and shortest rounds that can prove a leader, for those with the most to gain."""
        waiting = [job for job in self._open_jobs() if job.relative < 1 and not job.leader_is_proven]
        jobs, seconds = [], 0.0
        for job in sorted(waiting, key=gain, reverse=True):
            if seconds < HASTE_SECONDS:
                jobs.append(job)
                seconds += job.opening_seconds / 2 + job.final_round_seconds(ROUND_SECONDS[0], FINALISTS)
        self._hold(jobs, ROUND_SECONDS[0])
        self._repeat(jobs, ROUND_SECONDS[0], APART_SECONDS)

    def _hold(self, jobs: Sequence[Job], seconds: float) -> None:
        """A task with no finalist has its default timed."""
        for job in jobs:
            self._round(job, job.finalists(), seconds)

    def _repeat(self, jobs: Sequence[Job], seconds: float, pause: float) -> None:
        for job in jobs:
            if finalists := job.finalists():
                time.sleep(max(self._ended[job] + pause - time.monotonic(), 0.0))
                self._round(job, finalists, seconds)

    def _round(self, job: Job, finalists: Sequence[Trial], seconds: float) -> None:
        job.final_round(finalists, seconds)
        self._ended[job] = time.monotonic()
        self._changed(job)

    def _open_jobs(self) -> list[Job]:
        return [job for job in self._jobs if job.is_open]
