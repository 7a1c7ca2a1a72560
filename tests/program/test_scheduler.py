"""The task scheduler's policy, on jobs whose times are scripted."""

from types import SimpleNamespace

from tilewright.program.budget import Budget
from tilewright.program.scheduler import TaskScheduler
from tilewright.records import Candidate


class ScriptedJob:
    def __init__(self, seconds, count=1, headroom=0.5, gain=0.0, size=10**6, flops=1000, family="product"):
        self.calls = self.weight = count
        self.task = SimpleNamespace(family=family, dag=SimpleNamespace(flops=flops))
        self.formula_seconds, self.default_seconds = seconds, None
        self.default, self.best = Candidate(choices={"tile": 1}), Candidate(choices={"tile": flops})
        self.is_open = self.exhausted = self.finished = False
        self.trials = self.experience = 0
        self.relative, self.recent_gain, self.opening_seconds, self.search_seconds = 1.0, 0.0, 0.0, 0.0
        self._headroom, self._gain, self._size = headroom, gain, size

    def headroom(self, *_):
        return self._headroom

    def open(self, measurer, similar):
        self.is_open, self.default_seconds, self.similar = True, self.formula_seconds, similar

    def round(self, count, deadline, progress, similar):
        self.suggested = similar
        for _ in range(min(count, self._size - self.trials)):
            self.trials = self.experience = self.trials + 1
            yield None
        self.relative, self.recent_gain = self.relative * (1 - self._gain), self._gain
        self.exhausted = self.trials == self._size

    def finalists(self):
        return []

    def final_round_seconds(self, seconds, finalists):
        return seconds

    def final_round(self, finalists, seconds):
        self.finished = True


def spend(trials, *jobs):
    TaskScheduler(jobs, SimpleNamespace(hosts=1), Budget(None, trials), lambda job: None).run(lambda: 0.0)
    assert all(job.finished == job.is_open for job in jobs)
    return [job.trials for job in jobs]


def test_trials_follow_the_share_of_time():
    rare, frequent, tiny = spend(403, ScriptedJob(2.0), ScriptedJob(1.0, count=20), ScriptedJob(1e-4))
    assert rare + frequent == 403
    assert frequent > 2 * rare > tiny == 0


def test_a_task_near_the_ceiling_gets_less():
    near, far = spend(400, ScriptedJob(1.0, headroom=0.05), ScriptedJob(1.0, headroom=0.8))
    assert far > 2 * near > 0


def test_a_task_that_keeps_gaining_gets_more():
    stuck, gaining = spend(400, ScriptedJob(1.0, family="other"), ScriptedJob(1.0, gain=0.03))
    assert gaining > 2 * stuck


def test_a_leap_in_one_task_sends_the_search_to_its_like():
    leaper, other, alike = ScriptedJob(9.0, gain=0.6, size=8), ScriptedJob(1.2, family="other"), ScriptedJob(1.0)
    assert spend(24, leaper, other, alike) == [8, 4, 12]
    assert alike.suggested == [leaper.best]


def test_the_run_ends_when_every_space_is_exhausted():
    assert spend(1000, ScriptedJob(1.0, size=11), ScriptedJob(0.01, size=3)) == [11, 3]


def test_a_task_starts_from_the_winners_most_like_it():
    unlike, far = ScriptedJob(9.0, gain=0.01, flops=100, family="other"), ScriptedJob(8.0, gain=0.01, flops=10**5)
    near, last = ScriptedJob(7.0, gain=0.01, flops=200), ScriptedJob(5.0, flops=100)
    spend(32, unlike, far, near, last)
    assert last.similar == [near.best, far.best, unlike.best]


def test_rounds_grow_with_the_hosts():
    job, rounds = ScriptedJob(1.0), []
    job.round = lambda count, *_: rounds.append(count) or range(count)
    TaskScheduler([job], SimpleNamespace(hosts=4), Budget(None, 70), lambda job: None).run(lambda: 0.0)
    assert rounds == [32, 32, 6]


def test_every_notable_task_gets_a_turn_however_little_room_it_has():
    _, notable, slight = spend(
        60, ScriptedJob(1.0, headroom=0.9), *(ScriptedJob(x, headroom=0.0) for x in (0.03, 0.005))
    )
    assert notable > slight == 0
