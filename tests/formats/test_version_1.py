"""Files that release 0.1.0 wrote open whole, on any CPU."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from formats.computations import LAYER_RESULT, W, X, keeps_every_figure, layer, medley, registered, scheduled_by_hand
from formats.write_samples import CPUS, contents
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw
from tilewright.legacy.conversion import import_log
from tilewright.records import Database
from tilewright.runtime.twk import read_twk
from tilewright.schedule import steps_from_json
from tilewright.target import resolve_target
from tilewright.task import Task

SAMPLES = Path(__file__).parent / "v1"
HERE = resolve_target(threads=1)


@pytest.fixture
def records(tmp_path):
    with Database(shutil.copy(SAMPLES / "records.db", tmp_path)) as db:
        yield db


def test_a_database_shows_all_that_it_did(records):
    def within(then, now):
        """Later releases may add fields."""
        if isinstance(then, dict):
            return all(within(value, now[name]) for name, value in then.items())
        return len(then) == len(now) and all(map(within, then, now)) if isinstance(then, list) else then == now

    assert within(json.loads((SAMPLES / "records.json").read_text()), contents(records))
    assert records.path.read_bytes() == (SAMPLES / "records.db").read_bytes()


def test_every_stored_trial_still_compiles_to_the_right_code(records):
    [stored] = records.tasks()
    for trial in records.trials(stored):
        task, schedule = trial.apply(stored.load())
        assert_array_equal(tw.build(task.dag.arguments, schedule)(X, W), LAYER_RESULT)


def test_a_new_definition_finds_its_old_record(records):
    [stored] = records.tasks()
    task = Task(tw.Dag(layer()), stored.load().target)
    assert (task.key, task.family, task.target.machine) == (stored.key, stored.family, stored.machine)
    best = records.best(task).apply(task)[1]
    built = tw.lower(layer(), None, db=records.path, target=task.target)
    assert built == tw.lower(task.dag.arguments, best, target=task.target)
    hints = records.hints(Task(tw.Dag(layer()), resolve_target(threads=3)))
    assert [hint.trial.status for hint in hints] == ["ok", "imported"]


def test_an_old_database_takes_new_trials_and_merges(records, tmp_path):
    [stored] = records.tasks()
    before = records.trials(stored)
    records.add(stored, before[0])
    with Database(tmp_path / "new.db") as new:
        assert new.merge(records.path) == records.count(stored) == len(before) + 2  # One is imported.


@pytest.mark.parametrize("name", [*CPUS, "cuda"])
def test_a_saved_kernel_is_read_anywhere(name):
    artifact, stored = read_twk(SAMPLES / f"layer-{name}.twk")
    assert artifact.target.architecture == name and stored
    assert [str(each) for each in artifact.parameters if each.role == "output"] == ["y: float32[6, 12]"]
    assert "product" in artifact.listings["dag"]()


@pytest.mark.skipif(sys.platform != "linux", reason="the stored objects are for Linux")
def test_a_saved_kernel_runs():
    assert_array_equal(tw.load(SAMPLES / f"layer-{HERE.architecture}.twk")(X), LAYER_RESULT)


def test_a_saved_gpu_kernel_keeps_its_launches():
    kernel = tw.load(SAMPLES / "layer-cuda.twk")
    assert kernel.module.body and all(launch.kernel in kernel.source("cuda") for launch in kernel.module.body)


def test_a_definition_means_what_it_did():
    dag, fresh = tw.Dag.from_json((SAMPLES / "definition.json").read_text()), medley()
    assert (str(dag), dag.structural_hash) == (str(tw.Dag(fresh)), tw.Dag(fresh).structural_hash)
    places = np.arange(20, dtype=np.int32)[::-1]
    assert_allclose(tw.build(dag.arguments)(X, places), tw.reference(fresh, X, places), rtol=1e-5)


def test_steps_mean_what_they_did():
    assert steps_from_json((SAMPLES / "steps.json").read_text()) == scheduled_by_hand(layer()).steps


def test_a_task_keeps_its_key_and_its_machine():
    task = Task.from_json((SAMPLES / "task.json").read_text())
    [stored] = json.loads((SAMPLES / "records.json").read_text())
    assert (task.key, task.target.machine) == (stored["key"], stored["machine"])


def test_a_report_gives_back_every_figure():
    assert keeps_every_figure((SAMPLES / "report.json").read_text())


@pytest.mark.parametrize("log", ["ansor.log", "autotvm.log"])
def test_a_log_replays(log):
    with registered(), Database() as db:
        [summary] = import_log(SAMPLES / log, db)
        assert (summary.records, summary.failed, summary.reason) == (3, 0, "") and summary.added
        task = Task(tw.Dag(layer()), HERE)
        assert len(hints := db.hints(task)) == summary.added
        for hint in hints:
            defined, schedule = hint.trial.apply(task)
            assert_array_equal(tw.build(defined.dag.arguments, schedule)(X, W), LAYER_RESULT)
