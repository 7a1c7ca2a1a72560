import platform
import warnings

import numpy as np
import pytest
import workloads
from verdicts import Host, proven

import tilewright as tw
from tilewright import ops, te
from tilewright.program.job import Job
from tilewright.records import Candidate, Database
from tilewright.search import Choices, automatic_space
from tilewright.target import resolve_target
from tilewright.task import Task

FOREIGN = "aarch64" if platform.machine() == "x86_64" else "x86_64"


class Formula:
    """A cost model that needs no training, and so keeps these tests quick."""

    def fit(self, points, times):
        self.fitted = len(points)

    def predict(self, points):
        return [point.estimate.seconds for point in points]


def tune(tensors, **options):
    return tw.tune(tensors, **{"threads": 1, "cost_model": Formula(), **options})


def layers():
    """A large product, a small one that is used twice, and their inputs."""
    x, large, small = (te.placeholder(shape) for shape in [(48, 512), (512, 40), (40, 40)])
    y = ops.matmul(ops.matmul(ops.matmul(x, large, name="large"), small, name="small"), small, name="again")
    return [x, large, small, y], workloads.inputs_for("", [x, large, small, y])


def test_a_kernel_is_tuned_stored_and_resumed(capsys):
    tensors = workloads.matmul(29, 37, 41)
    (a, b), model = workloads.inputs_for("matmul", tensors), Formula()
    result = tune(tensors, trials=5, constants={tensors[1]: b}, inputs={"A": a}, progress=True, cost_model=model)
    np.testing.assert_allclose(result.kernel(a), a @ b, atol=1e-5)
    assert (result.trials, result.interrupted, model.fitted > 0) == (5, False, True)
    assert result.history[-1] == (result.seconds, result.best.median)
    [task] = result.tasks
    assert (task.naive, task.default, task.best) == (result.naive, result.default, result.best)
    printed = capsys.readouterr()
    assert "best " in printed.err
    assert not printed.out

    renamed, namespace = workloads.matmul(29, 37, 41), {}
    renamed[2].op.name = "other"
    exec(result.schedule.to_python(), namespace)
    for schedule in (None, namespace["schedule"](renamed)):
        assert tw.build(renamed, schedule, threads=1, constants={renamed[1]: b}).source() == result.kernel.source()

    with Database() as db:
        before = {trial.identity for trial in db.trials(task.task)}
        assert tune(tensors, trials=3, constants={tensors[1]: b}).trials == 3
        assert len({trial.identity for trial in db.trials(task.task)} - before) >= 2  # One may be the record again.
    assert not capsys.readouterr().err


def test_a_small_space_ends_early_and_its_record_serves_the_uncut_graph(monkeypatch):
    Host(monkeypatch)
    tensors, inputs = layers()

    def space(choices):
        schedule = te.create_schedule(tensors)
        schedule[tensors[-1]].split(tensors[-1].op.axis[0], factor=choices.pick("rows", [2, 3, 4]))
        return schedule

    result = tune(tensors, seconds=3600, space=space)
    assert result.trials == 3
    assert isinstance(result.schedule, tw.Schedule)
    assert tw.build(tensors, threads=1).source() == result.kernel.source()
    np.testing.assert_allclose(result.kernel(*inputs), tw.reference(tensors, *inputs), atol=1e-2)


def test_no_time_at_all_still_gives_a_timed_kernel():
    result = tune(workloads.softmax(5, 43), seconds=0)
    assert result.trials == 0
    assert result.best == result.default


def test_a_program_with_fewer_trials_than_tasks():
    tensors, (x, large, small) = layers()
    result = tune(tensors, trials=1, constants={tensors[1]: large, tensors[2]: small})
    assert [(task.name, task.count, task.trials) for task in result.tasks] == [("large", 1, 1), ("small", 2, 0)]
    assert result.tasks[1].nodes == ("small", "again")
    assert all(
        timing.median > 0 for task in (result, *result.tasks) for timing in (task.naive, task.default, task.best)
    )
    np.testing.assert_allclose(result.kernel(x), x @ large @ small @ small, atol=1e-2)
    again = tw.build(tensors, result.schedule, threads=1, constants={tensors[1]: large, tensors[2]: small})
    assert again.source() == result.kernel.source()


@pytest.mark.parametrize("only", ["again", 2])
def test_one_task_alone(only):
    tensors, (_, _, small) = layers()
    result = tune(tensors, trials=0, only=only, constants={tensors[2]: small})
    assert [task.name for task in result.tasks] == ["small"]
    np.testing.assert_allclose(result.kernel(np.eye(48, 40, dtype=np.float32))[:40], small)


@pytest.mark.parametrize("define", [lambda: workloads.matmul(29, 37, 41), lambda: layers()[0]])
def test_ctrl_c_ends_with_the_best_so_far(monkeypatch, define):
    measure = Job.round

    def interrupted(*arguments):
        for number, trial in enumerate(measure(*arguments)):
            yield trial
            if number == 1:
                raise KeyboardInterrupt

    monkeypatch.setattr(Job, "round", interrupted)
    tensors = define()
    result, inputs = tune(tensors, trials=1000), workloads.inputs_for("", tensors)
    assert (result.interrupted, result.trials) == (True, 2)
    np.testing.assert_allclose(result.kernel(*inputs), tw.reference(tensors, *inputs), atol=1e-2)


def symbolic_product():
    n = te.var("n")
    a, b = te.placeholder((n, 64), name="A"), te.placeholder((64, 64), name="B")
    return [a, b, ops.matmul(a, b)]


def test_samples_give_typical_sizes():
    tensors, square = symbolic_product(), np.eye(64, dtype=np.float32)
    result = tune(tensors, trials=1, inputs=[square[:8], square])
    assert [each.sizes for each in result.sizes] == [{"n": 8}]
    np.testing.assert_array_equal(result.kernel(square[:5], square), square[:5])


def test_a_new_size_starts_from_the_nearest_record():
    task = Task(tw.Dag(workloads.matmul(96, 64, 64)), resolve_target(threads=1))
    default = Choices()
    automatic_space(task)(default)
    inputs = np.ones((48, 64), np.float32), np.ones((64, 64), np.float32)

    def schedule_now():
        return tw.build(symbolic_product(), threads=1).specialize(*inputs).source("schedule")

    untuned, schedules = schedule_now(), set()
    with Database() as db:
        for name, decision in list(default.decisions.items())[:4]:
            choices = Choices({name: next((x for x in decision.options if x != decision.value), decision.value)})
            steps = automatic_space(task)(choices).steps
            db.forget(task)
            db.add(task, *proven(Candidate(steps, None, choices.made)))
            schedules.add(schedule_now())
    assert schedules - {untuned}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seconds": -1}, "seconds must be"),
        ({"seconds": float("nan")}, "seconds must be"),
        ({"seconds": "30"}, "seconds must be"),
        ({"trials": 2.5}, "trials must be"),
        ({"seed": "a"}, "seed must be"),
        ({"cluster": 8786}, "cluster= takes"),
        ({"only": "missing"}, "the tasks are 1 'C'"),
        ({"only": 0}, "no task 0"),
        ({"inputs": {"Z": None}}, "names 'Z'"),
        ({"inputs": [None]}, "an entry for each"),
        ({"inputs": [np.ones(3, "f"), None]}, "must have shape"),
        ({"space": 3}, "a space is a function"),
        ({"rules": print}, "rules must be a list"),
        ({"cost_model": object()}, "fit and predict"),
        ({"target": f"llvm -mtriple={FOREIGN}-linux-gnu"}, "this machine cannot"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(tw.Error, match=message):
        tune(workloads.matmul(4, 4, 4), **options)


def test_a_budget_too_short_for_any_trial_is_pointed_out():
    tensors = workloads.matmul(29, 37, 41)
    with pytest.warns(UserWarning, match="give more seconds") as caught:
        assert tune(tensors, seconds=0.001).trials == 0
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert tune(tensors, trials=0).trials == 0
