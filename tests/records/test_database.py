import dataclasses
import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from verdicts import proven

from tilewright import te
from tilewright.errors import StorageError
from tilewright.ir import Dag
from tilewright.records import Database, Timing, Trial, default_path, format_seconds
from tilewright.target import resolve_target
from tilewright.task import Task


def doubling(size=64, name="Y", **target):
    x = te.placeholder((size,), name="X")
    y = te.compute((size,), lambda i: x[i] * 2, name=name)
    return Task(Dag([x, y]), dataclasses.replace(resolve_target(threads=1), **target), frozenset())


def trial(factor, relative=1.0, **fields):
    task = doubling()
    schedule, y = task.schedule(), task.dag.outputs[0]
    schedule[y].split(y.op.axis[0], factor=factor)
    return Trial(schedule.steps, **{"samples": (1e-3, 2e-3), "relative": relative, "verified": True, **fields})


@pytest.fixture
def db():
    with Database() as database:
        yield database


def test_a_trial_comes_back_whole_and_is_visible_at_once(db):
    full = trial(
        4, variant=doubling().dag.to_json(), choices={"tile": [4, 2]}, incumbent_samples=(0.1,), final_round=5.0
    )
    failed = trial(8, None, status="crashed", error="it's \"broken\"\n'); DROP TABLE trials; --", verified=False)
    db.add(doubling(), full)
    db.add(doubling(), failed)
    with Database() as other:
        assert other.trials(doubling()) == [full, failed]
        assert other.tasks()[0].load().key == doubling().key


def test_records_survive_renaming_but_belong_to_one_machine_and_thread_count(db):
    db.add(doubling(), record := trial(4))
    assert db.best(doubling(name="other")) == record
    for stranger in (doubling(threads=7), doubling(cpu="another"), doubling(65)):
        assert db.best(stranger) is None
        assert [hint.trial for hint in db.hints(stranger)] == [record]


def test_only_verified_trials_can_be_best(db):
    unchecked = [dataclasses.replace(each, verified=False) for each in proven(trial(2), 0.1)]
    db.add(doubling(), *unchecked, trial(3, 0.1, status="imported", verified=False))
    assert db.best(doubling()) is None
    db.add(doubling(), *proven(trial(8), 0.9), *(record := proven(trial(4), 0.8)))
    assert db.best(doubling()) == record[-1]


def test_hints_come_nearest_first(db):
    db.add(doubling(), trial(2), imported := trial(3, None, status="imported", verified=False))
    db.add(doubling(4096), far := trial(4))
    db.add(doubling(96), near := trial(5))
    db.add(doubling(cpu="another"), elsewhere := trial(6))
    assert [hint.trial for hint in db.hints(doubling())] == [elsewhere, near, far, imported]
    assert imported not in db.trials(doubling())


def test_merging_twice_adds_nothing_and_forgetting_removes_one_task(db, tmp_path):
    with Database(tmp_path / "other?.db") as other:
        other.add(doubling(), *(theirs := proven(trial(4, variant=doubling().dag.to_json()))))
        other.add(doubling(9), trial(3))
    db.add(doubling(), trial(2))
    assert [db.merge(other.path), db.merge(other.path), db.merge(db.path)] == [3, 0, 0]
    assert db.best(doubling()) == theirs[-1]
    db.forget(doubling())
    assert [(task.shapes, db.count(task)) for task in db.tasks()] == [(((9,), (9,)), 1)]
    with pytest.raises(StorageError, match="no database"):
        db.merge(tmp_path / "absent.db")


def test_looking_up_creates_nothing(db):
    assert (db.best(doubling()), db.hints(doubling()), db.tasks()) == (None, [], [])
    assert not default_path().parent.exists()
    db.add(doubling(), trial(2))
    db.close()
    assert db.best(doubling())
    db.close()
    assert list(db.path.parent.iterdir()) == [db.path]


def test_a_read_only_folder_can_be_read_and_refuses_writes_clearly():
    task, record, user = doubling(), trial(2), os.geteuid()
    with tempfile.TemporaryDirectory() as folder:
        with Database(Path(folder, "records.db")) as db:
            db.add(task, record)
        os.chmod(folder, 0o555)
        os.seteuid(user or 65534)  # root would ignore the permissions
        try:
            with db:
                assert db.best(task) == record
                with pytest.raises(StorageError, match="records.db"):
                    db.add(task, record)
        finally:
            os.seteuid(user)
            os.chmod(folder, 0o755)


def newer(path):
    with Database(path) as db:
        db.add(doubling(), trial(2))
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 99")


def foreign(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE photos (name)")


def truncated(path):
    with Database(path) as db:
        db.add(doubling(), trial(2))
    os.truncate(path, 5000)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (newer, "format 99"),
        (foreign, "not a Tilewright database"),
        (truncated, "damaged"),
        (lambda path: path.write_text("a log\n" * 200), "damaged or is not"),
    ],
)
def test_a_file_that_is_not_ours_to_use_is_refused_and_left_alone(tmp_path, spoil, message):
    spoil(path := tmp_path / "file.db")
    before = path.read_bytes()
    for action in (lambda db: db.best(doubling()), lambda db: db.add(doubling(), trial(2))):
        with Database(path) as db, pytest.raises(StorageError, match=message):
            action(db)
    assert path.read_bytes() == before


WRITER = """
import sys
from tilewright.records import Database, Trial
from tilewright.task import Task
task = Task.from_json(sys.argv[1])
print(flush=True), input()
with Database() as db:
    for _ in range(100):
        db.add(task, Trial())
"""


def test_two_tuners_create_and_share_one_file(db):
    command = [sys.executable, "-c", WRITER, doubling().to_json()]
    writers = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) for _ in range(2)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
    for writer in writers:
        writer.communicate()
        assert writer.returncode == 0
    assert len(db.trials(doubling())) == 200


@pytest.mark.parametrize("finals", [0, 1])
def test_looking_up_does_no_more_work_among_more_trials(db, finals):
    def work():
        steps = []
        db._connection.set_progress_handler(lambda: steps.append(1), 1)
        db.best(doubling())
        db._connection.set_progress_handler(None, 1)
        return len(steps)

    db.add(doubling(), trial(2), *proven(trial(3), since=1e10) * 150 * finals)
    few = work()
    db.add(doubling(), *[trial(2, 0.6)] * 300, *[trial(3, final_round=1.0)] * 300 * finals)
    assert work() < 1.5 * few


def test_timings_read_well():
    assert repr(Timing((1.0e-3, 1.1e-3, 1.2e-3, 1.3e-3, 9.0))) == "<Timing 1.20 ms ± 16.7%, 5 samples>"
    assert [format_seconds(each) for each in (9.996e-4, 4.2e-8, 12.34, 1234.0)] == [
        "1.00 ms",
        "42.0 ns",
        "12.3 s",
        "1230 s",
    ]
