"""A disk that fills up, and a folder that may not be written. Whatever was there before stays whole."""

import os
import resource
import sqlite3
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path
from unittest import mock

import pytest
from faults.tuner import check_database, check_product, product

import tilewright as tw
from tilewright.legacy import auto_scheduler
from tilewright.records import Database, Trial
from tilewright.report import Report, write_report
from tilewright.target import resolve_target
from tilewright.task import Task

SAMPLES = Path(__file__).parents[1] / "formats" / "v1"


@contextmanager
def full_at(size):
    """No file may grow past `size`. Python ignores the signal, so the write fails as it does on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        # Python would leave half a file of bytecode, and fail to import it ever after.
        with mock.patch.dict(os.environ, PYTHONDONTWRITEBYTECODE="1"), mock.patch("sys.dont_write_bytecode", True):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@contextmanager
def read_only(folder):
    user = os.geteuid()
    for path in folder.iterdir():
        path.chmod(0o444)
    folder.chmod(0o555)
    os.seteuid(user or 65534)  # Root would ignore the permissions.
    try:
        yield
    finally:
        os.seteuid(user)
        folder.chmod(0o755)


@pytest.fixture
def folder():
    """Unlike `tmp_path`, one that another user can reach."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


@pytest.fixture(scope="module")
def kernel():
    return tw.build(product(), threads=1)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


WRITERS = {
    "twk": lambda kernel, folder: kernel.save(folder / "k.twk"),
    "c": lambda kernel, folder: tw.export_c(kernel, folder, "k"),
    "report": lambda _, folder: write_report(
        Report.from_json((SAMPLES / "report.json").read_text()), folder / "r.json"
    ),
    "best-records": lambda _, folder: auto_scheduler.measure_record.distill_record_file(
        SAMPLES / "ansor.log", folder / "best.log"
    ),
}


@pytest.mark.parametrize("fault", ["full", "read-only"])
@pytest.mark.parametrize("name", WRITERS)
def test_a_failed_write_is_explained_and_spoils_nothing(name, fault, kernel, folder):
    WRITERS[name](kernel, folder)
    before = contents(folder)
    with pytest.raises(tw.StorageError) as refusal, full_at(100) if fault == "full" else read_only(folder):
        WRITERS[name](kernel, folder)
    assert str(folder) in str(refusal.value)
    assert contents(folder) == before


def test_a_log_that_a_full_disk_cut_short_goes_on(tmp_path):
    log, records = tmp_path / "log", list(zip(*auto_scheduler.load_records(SAMPLES / "ansor.log"), strict=True))
    auto_scheduler.save_records(log, *records)
    with pytest.raises(tw.StorageError, match="cannot write the log"), full_at(log.stat().st_size + 100):
        auto_scheduler.save_records(log, *records)
    auto_scheduler.save_records(log, *records)
    assert len(list(auto_scheduler.load_records(log))) == 2 * len(records[0])


def test_tuning_on_a_disk_that_fills_up_keeps_what_it_had_committed(tmp_path):
    path = tmp_path / "records.db"
    with pytest.raises(tw.StorageError, match="records.db.*disk"), full_at(170_000):
        tw.tune(product(), trials=100, db=path, threads=1, progress=False)
    assert check_database(path, set())
    check_product(tw.build(product(), db=path, threads=1))


@pytest.mark.parametrize("room", [0, 100, 5000, 40_000, 70_000, 120_000])
def test_a_database_goes_on_once_there_is_room_again(tmp_path, room):
    task, committed = Task(tw.Dag(product()), resolve_target()), set()
    with Database(tmp_path / "records.db") as db:
        with pytest.raises(tw.StorageError, match="disk"), full_at(room):
            for stamp in range(1000):
                db.add(task, Trial(created=stamp))
                committed.add(stamp)
        db.add(task, Trial(created=-1))
    assert len(check_database(db.path, committed | {-1})) == len(committed) + 1


def test_records_can_be_looked_up_on_a_full_disk(tmp_path):
    task, record = Task(tw.Dag(product()), resolve_target()), Trial(samples=(1.0,), relative=1.0, verified=True)
    with Database(tmp_path / "records.db") as db:
        db.add(task, record)
    with full_at(0), db:
        best = db.best(task)
    assert best == record


def test_a_folder_that_may_not_be_entered_is_named(folder):
    tensors, build = product(), tw.build
    (folder / "private").mkdir(mode=0)
    with pytest.raises(tw.StorageError, match="private.*[Pp]ermission"), read_only(folder):
        build(tensors, db=folder / "private" / "records.db")


def test_a_database_that_stays_locked_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("tilewright.records.connection.LOCK_SECONDS", 0.05)
    with Database(tmp_path / "records.db") as db, closing(sqlite3.connect(db.path)) as other:
        db.create()
        other.execute("BEGIN IMMEDIATE")
        assert db.tasks() == []
        with pytest.raises(tw.StorageError, match="records.db.*locked"):
            db.create()
