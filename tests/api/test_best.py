"""What `tw.tune` hands over and `tw.build` uses afterwards, on a host whose timings are scripted."""

import functools
from random import Random

import numpy as np
import pytest
import workloads
from api.test_tune import Formula, layers, tune
from verdicts import Host, in_round, proven

import tilewright as tw
from tilewright import ops
from tilewright.cli.database import show
from tilewright.records import Candidate, Database
from tilewright.records.evidence import APART_SECONDS
from tilewright.report import Report, make_report, print_report
from tilewright.schedule.steps import Split
from tilewright.search import task_space
from tilewright.search.points import Explorer
from tilewright.target import resolve_target
from tilewright.task import Task


@pytest.fixture
def host(monkeypatch):
    return Host(monkeypatch)


@functools.cache
def product():
    return workloads.matmul(29, 37, 41)


def loops(tensors, schedule=None, **options):
    return tw.lower(tensors, schedule, threads=1, **options)


def is_tuned(tensors, **options):
    return loops(tensors, **options) != loops(tensors, "default")


def gain(result):
    return result.default.median / result.best.median


@pytest.mark.parametrize("budget", [{"seconds": 2}, {"trials": 8}])
def test_a_short_budget_is_kept_and_delivers_its_gain(host, budget):
    result = tune(product(), **budget)
    assert gain(result) == pytest.approx(2)
    assert host.elapsed <= budget.get("seconds", 3) + 0.05 and 4 <= result.trials <= budget.get("trials", 99)
    assert is_tuned(product()) and loops(product()) == loops(product(), result.schedule)
    assert min(np.diff(host.rounds[-2:])) >= APART_SECONDS


@pytest.mark.parametrize("bad_round", [0, 1, 2])
def test_a_leader_that_loses_one_of_the_closing_rounds_is_not_handed_over(host, bad_round):
    def ratio(host):
        return 2.0 if host.request["do"] == "compare" and len(host.rounds) == bad_round else 0.5

    host.ratio = ratio
    result = tune(product(), trials=3)
    assert result.best == result.default
    assert loops(product(), result.schedule) == loops(product()) == loops(product(), "default")
    assert len(result.history) > 2 and {time for _, time in result.history} == {result.default.median}


def test_a_record_that_loses_later_gives_way_and_can_earn_its_place_again(host):
    tune(product(), trials=2)
    host.ratio = lambda host: 1.3
    assert gain(tune(product(), trials=0)) == 1 and not is_tuned(product())
    host.ratio = lambda host: 0.5
    assert [gain(tune(product(), trials=0)) for _ in range(2)] == pytest.approx([1, 2])


def stop_at_trial(host, number, error):
    trials = []

    def on_request(request):
        trials.extend([request] * (request["do"] == "trial"))
        if request["do"] == "trial" and len(trials) == number:
            raise error

    host.on_request = on_request


@pytest.mark.parametrize(("later", "expected"), [(0.5, 2), (1.5, 1)])
def test_ctrl_c_hands_over_the_leader_only_if_it_proves_itself(host, later, expected):
    stop_at_trial(host, 3, KeyboardInterrupt)
    host.ratio = lambda host: later if host.rounds else 0.5
    result = tune(product(), trials=100)
    assert result.interrupted and gain(result) == pytest.approx(expected)
    assert is_tuned(product()) == (expected == 2)


def test_a_run_that_is_killed_at_once_leaves_trials_for_the_next_to_prove(host):
    stop_at_trial(host, 3, SystemExit)
    with pytest.raises(SystemExit):
        tune(product(), trials=100)
    assert not is_tuned(product())
    assert gain(tune(product(), trials=0)) == pytest.approx(2) and is_tuned(product())


def test_a_run_that_is_killed_later_keeps_what_it_proved_on_the_way(host):
    stop_at_trial(host, 17, SystemExit)
    with pytest.raises(SystemExit):
        tune(product(), trials=100)
    assert is_tuned(product())


def test_a_model_is_timed_whole_twice_and_keeps_its_budget(host):
    result = tune(layers()[0], seconds=4)
    assert gain(result) == pytest.approx(2) and result.rejected is None and host.elapsed <= 4
    assert len(host.wholes) == 2 and host.wholes[1] - host.wholes[0] >= APART_SECONDS
    assert is_tuned(layers()[0]) and loops(layers()[0]) == loops(layers()[0], result.schedule)


@pytest.mark.parametrize("whole", [1.25, 0.999])
def test_a_whole_that_does_not_win_is_built_by_default_and_loses_no_record(host, whole, tmp_path, capsys):
    host.whole = whole
    result = tune(layers()[0], trials=4)
    assert result.best == result.default and result.rejected.median == pytest.approx(whole * result.default.median)
    assert loops(layers()[0], result.schedule) == loops(layers()[0]) == loops(layers()[0], "default")
    assert is_tuned(result.tasks[0].task.dag.arguments)  # Alone, or in another model, the task has its record.

    with Database() as db, Database(tmp_path / "merged.db") as merged:
        merged.merge(db.path)
    assert not is_tuned(layers()[0], db=merged.path)

    report = Report.from_json(make_report(result, "layers", naive=False).to_json())
    print_report(report)
    assert report.rejected == result.rejected and str(result.rejected) in " ".join(capsys.readouterr().out.split())


def test_a_whole_that_loses_falls_back_on_the_records_that_last_won_in_it(host):
    first = tune(layers()[0], trials=4)
    task = first.tasks[0].task
    with Database() as db:
        db.add(task, *proven(Candidate((Split(2, 0, 4),)), 0.1, since=db.best(task).final_round + 0.01))
    assert loops(layers()[0]) != loops(layers()[0], first.schedule)
    host.spend(10)
    host.whole = lambda kernel: 0.5 if kernel.source() == first.kernel.source() else 3.0
    second = tune(layers()[0], trials=0)
    assert gain(second) == pytest.approx(2) and second.kernel.source() == first.kernel.source()
    assert loops(layers()[0]) == loops(layers()[0], first.schedule)


def test_jit_honours_the_verdict_on_the_whole(host):
    function = tw.jit(lambda x, a, b: ops.matmul(ops.matmul(x, a), b), threads=1)
    _, arrays = layers()
    host.whole = 1.25
    result = function.tune(*arrays, trials=2, cost_model=Formula())
    assert result.rejected and function.specialize(*arrays).source("schedule") == result.schedule.to_python()


def test_a_record_whose_steps_no_longer_apply_gives_way_to_the_next(capsys):
    task, stale, sound = Task(tw.Dag(product()), resolve_target(threads=1)), Split(2, 9, 4), Split(2, 0, 4)
    with Database() as db:
        db.add(task, *proven(Candidate((stale,)), 0.2))
        assert not is_tuned(product())
        show(1)
        assert "the default schedule" in capsys.readouterr().out
        db.add(task, *proven(Candidate((sound,))))
    assert loops(product()) == loops(task.dag.arguments, task.schedule([sound]))


def test_an_earlier_default_is_no_record():
    with Database() as db:
        task = Task(tw.Dag(product()), resolve_target(threads=1))
        db.add(task, in_round(Candidate((Split(2, 0, 4),)), 1.0, 1.0))
    assert not is_tuned(product())


def test_a_record_gives_way_to_a_default_that_has_overtaken_it():
    x, w = tw.te.placeholder((1, 16, 16, 64)), tw.te.placeholder((3, 3, 64, 64))
    tensors, constants = [x, w, ops.conv2d(x, w, padding=1, channels_last=True)], {w: np.ones(w.shape, np.float32)}
    task = Task(tw.Dag(tensors), resolve_target(threads=1), frozenset([1]))
    explorer = Explorer(task, [task_space(task)], Random(0))
    today = explorer.at({})
    [form] = [name for name in today.choices if name.endswith("winograd")]
    plain = explorer.at({form: 0})
    record = next(each.candidate for each in explorer.neighbours(plain) if each and not each.choices[form])

    def is_used(default, ratio, since):
        with Database() as db:
            db.add(task, *proven(default.candidate, 1.0, since), *proven(record, ratio, since))
        return "winograd" not in tw.build(tensors, constants=constants, threads=1).source("schedule")

    assert not is_used(plain, 0.95, since=1) and is_used(plain, 0.4, since=10) and is_used(today, 0.95, since=20)
