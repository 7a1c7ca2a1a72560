"""Records that may only be read: in another user's folder, or on a read-only file system."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

import tilewright as tw
from tilewright.records import Database, Trial
from tilewright.target import resolve_target
from tilewright.task import Task

RECORD = Trial(samples=(1.0,), relative=1.0, verified=True)
KERNELS = """
from tilewright import te

def double():
    a = te.placeholder((64,))
    return [a, te.compute((64,), lambda i: a[i] * 2)]
"""


def doubling():
    a = tw.te.placeholder((64,))
    return Task(tw.Dag([a, tw.te.compute((64,), lambda i: a[i] * 2)]), resolve_target(threads=1))


def copy_in_use(folder, suffixes):
    """As a tuner leaves it when killed, or a copy taken while it runs: the commits are in the -wal file."""
    with tempfile.TemporaryDirectory() as origin, Database(Path(origin, "records.db")) as db:
        db.add(doubling(), RECORD)
        if not suffixes:
            db.close()
        for suffix in ("", *suffixes):
            shutil.copy(f"{db.path}{suffix}", folder)
    return folder / "records.db"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@contextmanager
def without_rights(folder, folder_mode, file_mode):
    user = os.geteuid()
    for path in folder.iterdir():
        path.chmod(file_mode)
    folder.chmod(folder_mode)
    os.seteuid(user or 65534)  # Root would ignore the permissions.
    try:
        yield
    finally:
        os.seteuid(user)
        folder.chmod(0o700)


@pytest.mark.parametrize("modes", [(0o555, 0o444), (0o777, 0o444), (0o555, 0o666)])
@pytest.mark.parametrize("suffixes", [(), ("-wal",), ("-wal", "-shm")])
def test_every_commit_is_read_and_no_file_is_changed(suffixes, modes):
    task = doubling()
    with tempfile.TemporaryDirectory() as name:
        path = copy_in_use(folder := Path(name), suffixes)
        before = contents(folder)
        with without_rights(folder, *modes), Database(path) as db:
            assert db.trials(task) == [RECORD]
            db.copy_if_read_only()
            db.add(task, RECORD)
            assert db.count(task) == 2
        after = contents(folder)
    assert after.keys() == before.keys()
    assert all(after[name] == before[name] for name in before if not name.endswith("-shm"))


def mounted_read_only(folder, *command):
    """In a mount namespace of its own, which needs no privileges on most systems."""
    script = 'mount --bind -o ro "$0" "$0" && exec "$@"'
    return subprocess.run(["unshare", "-rm", "sh", "-c", script, folder, *command], capture_output=True, text=True)


COMMANDS = """
import sys
from tilewright.cli import main
from tilewright.cli.doctor import _records
from tilewright.records import Database

for command in ["report --no-naive", "show", "tune --trials 1"]:
    try:
        main([*command.split(), "kernels.py:double", "--threads=1", "--db=records/records.db"])
    except SystemExit as stop:
        print("status", stop.code)
print(_records(Database("records/records.db")))
main(["db", "merge", "records/records.db", "--db=merged.db"])
"""


ANSOR = """
from tvm import auto_scheduler
from kernels import double

task = auto_scheduler.SearchTask(auto_scheduler.register_workload(double), (), target="llvm")
task.tune(auto_scheduler.TuningOptions(1, verbose=0, measure_callbacks=[auto_scheduler.RecordToFile("log")]))
"""


def test_on_a_read_only_file_system_only_adding_records_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (folder := tmp_path / "records").mkdir()
    if not shutil.which("unshare") or mounted_read_only(folder, "true").returncode:
        pytest.skip("cannot mount a folder here")
    copy_in_use(folder, ["-wal"])
    Path("kernels.py").write_text(KERNELS)
    done = mounted_read_only(folder, sys.executable, "-c", COMMANDS)
    assert [line[-1] for line in done.stdout.splitlines() if line.startswith("status")] == ["0", "0", "1"], done.stderr
    assert "records.db: it is read-only" in done.stderr
    assert "records.db is read-only and holds 1 tasks" in done.stdout
    assert "1 new trials" in done.stdout

    Path("ansor.py").write_text(ANSOR)
    monkeypatch.setenv("TILEWRIGHT_DB", "records/records.db")
    done = mounted_read_only(folder, sys.executable, "-m", "tilewright", "legacy", "ansor.py")
    assert done.returncode == 0 and Path("log").read_text().startswith('{"i"'), done.stderr
