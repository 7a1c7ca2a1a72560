"""The search alone, against a bench whose times are a known function of the choices."""

import gc
import math
from dataclasses import replace
from random import Random

import pytest
from verdicts import in_round
from workloads import WORKLOADS

import tilewright as tw
from tilewright.cost.ranker import Ranker
from tilewright.program.choose import default_candidate
from tilewright.records import Candidate, Database, Trial
from tilewright.search import TaskTuner
from tilewright.search.packing import packed_like
from tilewright.search.points import Explorer, Point
from tilewright.target import resolve_target
from tilewright.task import Task

LENGTHS = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32]


class ScriptedBench:
    def __init__(self, relative_time):
        self._relative_time = relative_time
        self.baseline = self.incumbent = self._trial(Candidate(), 1.0)
        self.measured, self.rounds = [], 0

    def _trial(self, candidate, relative, **fields):
        steps, choices = candidate.steps, candidate.choices
        return Trial(steps, None, choices, samples=(relative,), relative=relative, verified=True, **fields)

    def measure(self, candidates, deadline):
        for candidate in candidates:
            self.measured.append(trial := self._trial(candidate, self._relative_time(candidate.choices)))
            self.incumbent = min(self.incumbent, trial, key=lambda each: each.relative)
            yield trial

    def compare(self, candidates, seconds):
        self.rounds += 1
        trials = [in_round(each, each.relative, self.rounds) for each in candidates]
        return sorted(trials, key=lambda each: each.relative)


def bowl(choices):
    return 0.3 + sum(0.1 * abs(math.log(choices[axis] / best)) for axis, best in zip("ijk", (6, 16, 3), strict=True))


@pytest.fixture
def task():
    return Task(tw.Dag(WORKLOADS["matmul"](64, 64, 64)), resolve_target())


def splits(task, lengths=LENGTHS, illegal=()):
    def space(choices):
        schedule = task.schedule()
        stage = schedule.stages[-1]
        for name, loop in zip("ijk", list(stage.leaf_iter_vars), strict=True):
            length = choices.pick(name, lengths)
            stage.split(loop, 0 if length in illegal else length)
        return schedule

    return space


def search(tuner, trials):
    while tuner.trials < trials and not tuner.exhausted:
        tuner.progress = tuner.trials / trials
        list(tuner.round(8))


def test_it_finds_the_best_of_a_thousand_points_in_a_fifth_as_many_trials(task, tmp_path):
    with Database(tmp_path / "records.db") as db:
        bench = ScriptedBench(bowl)
        tuner = TaskTuner(task, bench, db, spaces=[splits(task)])
        search(tuner, 200)
        for _ in range(2):
            tuner.final_round(tuner.finalists(), 0)
        assert db.best(task).choices == {"i": 6, "j": 16, "k": 3}
        assert len({trial.identity for trial in bench.measured}) == len(bench.measured)


def test_a_small_space_ends_early_and_illegal_points_cost_no_trial(task, tmp_path):
    with Database(tmp_path / "records.db") as db:
        tuner = TaskTuner(task, ScriptedBench(bowl), db, spaces=[splits(task, [2, 4, 8], illegal=[2])])
        search(tuner, 1000)
        assert tuner.exhausted
        assert tuner.trials == 2**3


def test_a_space_that_never_packs_like_the_other_sizes_leaves_the_default(task, tmp_path):
    packing = replace(task, constants=frozenset({1}))
    space = packed_like(default_candidate(packing), packing, splits(packing, [2, 4, 8]))
    with Database(tmp_path / "records.db") as db:
        tuner = TaskTuner(packing, ScriptedBench(bowl), db, spaces=[space])
        search(tuner, 10)
        assert tuner.exhausted
        assert tuner.trials == 0


def test_a_rerun_times_the_leader_again_and_nothing_else_twice(task, tmp_path):
    benches = [ScriptedBench(bowl), ScriptedBench(bowl)]
    with Database(tmp_path / "records.db") as db:
        for bench in benches:
            search(TaskTuner(task, bench, db, spaces=[splits(task)]), 16)
    first, second = ({trial.identity for trial in bench.measured} for bench in benches)
    assert first & second == {benches[0].incumbent.identity}


def sample(task, count):
    points = Explorer(task, [splits(task)], Random(0)).at_random()
    return [next(points) for _ in range(count)]


def test_the_ranker_learns_what_the_formula_does_not_know(task):
    points, ranker = sample(task, 200), Ranker()

    def speed_of_favourites():
        ranked = sorted(zip(ranker.predict(points[100:]), range(100, 200), strict=True))
        return sum(bowl(points[position].choices) for _, position in ranked[:10]) / 10

    before = speed_of_favourites()
    ranker.fit(points[:100], [bowl(point.choices) for point in points[:99]] + [math.inf])
    assert speed_of_favourites() < 0.85 * before


def test_a_long_search_keeps_few_points_and_still_never_repeats_itself(task, monkeypatch):
    for name, value in (("tuner._REMEMBERED", 16), ("tuner._RESUMED", 4), ("points._MAX_REMEMBERED", 16)):
        monkeypatch.setattr(f"tilewright.search.{name}", value)
    monkeypatch.setattr("tilewright.search.breeding._POOL", 16)
    bench = ScriptedBench(bowl)
    with Database() as db:
        tuner = TaskTuner(task, bench, db, spaces=[splits(task)])
        for _ in range(15):
            list(tuner.round(8))
    gc.collect()
    assert sum(type(each) is Point and each.task is task for each in gc.get_objects()) < 80
    assert len({trial.identity for trial in bench.measured}) == len(bench.measured) > 100
