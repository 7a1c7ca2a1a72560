"""Each reader, given a damaged sample and then used as a user would. Success or a tw.Error are the right endings."""

import hashlib
import io
import json
import sqlite3
import struct
import tempfile
import warnings
from contextlib import closing, redirect_stdout, suppress
from pathlib import Path
from random import Random

from faults.mutations import another_value, damaged_bytes, damaged_json, damaged_words
from formats.computations import layer, registered

import tilewright as tw
from tilewright.cli import database as commands
from tilewright.legacy import auto_scheduler, autotvm
from tilewright.legacy.conversion import import_log
from tilewright.legacy.target import Target as LegacyTarget
from tilewright.records import Database
from tilewright.report import Report, print_report, write_report
from tilewright.schedule import steps_from_json
from tilewright.target import resolve_target
from tilewright.task import Task

SAMPLES = Path(__file__).parents[1] / "formats" / "v1"
TWK_PREFIX = struct.Struct("<8sIIQ")
TARGETS = ["llvm -num-cores=2 -no-winograd", "cpu -assume-no-nan", "cuda -arch=sm_80 -keep-zeros"]
LEGACY_TARGETS = ["llvm -keys=cpu -libs=cblas -num-cores 2 -model=x", "cuda -arch=sm_80 -max_num_threads=64"]
OPTIONS = ["-mcpu=x86-64", "-mattr=+avx2", "-mtriple=aarch64-linux-gnu", "-arch=sm_90", "-device=a", "-host=c", "--"]


def each(*uses):
    """One use's refusal must not hide another's crash."""
    refusals = []
    for use in uses:
        try:
            use()
        except tw.Error as error:
            refusals.append(error)
    if refusals:
        raise refusals[0]


def steps(random, folder):
    tensors = layer()
    stored = steps_from_json(damaged_json(random, (SAMPLES / "steps.json").read_text()))
    schedule = tw.Schedule.replay(tensors[-1:], stored)
    each(schedule.to_python, schedule.__str__, lambda: tw.build(tensors, schedule))


def definition(random, folder):
    dag = tw.Dag.from_json(damaged_json(random, (SAMPLES / "definition.json").read_text()))
    each(dag.__str__, dag.to_json, lambda: (dag.flops, dag.family_hash), lambda: tw.build(dag.arguments, "naive"))


def task(random, folder):
    task = Task.from_json(damaged_json(random, (SAMPLES / "task.json").read_text()))
    assert task.key and task.target.machine and str(task.target) and task.constant_tensors <= {*task.dag.arguments}
    tw.lower(task.dag.arguments, "default", target=task.target)


def target(random, folder):
    str(resolve_target(damaged_words(random, random.choice(TARGETS), OPTIONS)))


def legacy_target(random, folder):
    fields = {"kind": "llvm", "keys": ["cpu"], "mattr": [], "mcpu": "", "num-cores": 2, "host": {"kind": "c"}}
    words = damaged_words(random, random.choice(LEGACY_TARGETS), OPTIONS)
    target = LegacyTarget(random.choice([words, damaged_json(random, json.dumps(fields))]))
    each(target.__str__, target.to_native)


def saved_kernel(random, folder):
    data = (SAMPLES / "layer-x86_64.twk").read_bytes()
    (folder / "k.twk").write_bytes(damaged := damaged_bytes(random, data))
    tw.load(folder / "k.twk")
    assert damaged == data, "damage went unnoticed"


def resealed_kernel(random, folder):
    """The checksum is right and the header is not. The code is for a GPU, so that loading runs none of it."""
    data = (SAMPLES / "layer-cuda.twk").read_bytes()
    magic, version, length, _ = TWK_PREFIX.unpack_from(data)
    end = TWK_PREFIX.size + length
    header = damaged_json(random, data[TWK_PREFIX.size : end].decode()).encode()
    header += b" " * ((length - len(header)) % 64)
    body = header + data[end:-32]
    body = TWK_PREFIX.pack(magic, version, len(header), TWK_PREFIX.size + len(body) + 32) + body
    (folder / "k.twk").write_bytes(body + hashlib.sha256(body).digest())
    kernel = tw.load(folder / "k.twk")
    each(kernel.__repr__, kernel.target.__str__, lambda: kernel.source("loops"), lambda: kernel.save(folder / "k.twk"))


def database_bytes(random, folder):
    (folder / "records.db").write_bytes(damaged_bytes(random, (SAMPLES / "records.db").read_bytes()))
    _use_database(folder / "records.db")


def database_cells(random, folder):
    """SQLite has no checksums, and takes a value of any type in any column."""
    (folder / "records.db").write_bytes((SAMPLES / "records.db").read_bytes())
    with closing(sqlite3.connect(folder / "records.db")) as connection, connection:
        table = random.choice(["tasks", "variants", *["trials"] * 4])
        cursor = connection.execute(f"SELECT * FROM {table}")
        (column, *_), old = random.choice(list(zip(cursor.description, cursor.fetchall()[-1], strict=True)))
        new = another_value(random, None if isinstance(old, bytes) else old)
        new = json.dumps(new).encode() if isinstance(new, list | dict) else new
        with suppress(sqlite3.IntegrityError, OverflowError, UnicodeError):
            connection.execute(f"UPDATE {table} SET {column} = ?", (new,))
    _use_database(folder / "records.db")


def _use_database(path):
    task = Task.from_json((SAMPLES / "task.json").read_text())
    with Database(path) as db, Database(path.with_name("merged.db")) as merged:
        each(
            lambda: commands.list_tasks(path),
            lambda: commands.list_tasks(path, as_json=True),
            lambda: commands.show(1, path),
            lambda: tw.lower(layer(), None, db=path, target=task.target),
            lambda: db.hints(Task(tw.Dag(layer(7)), task.target)),
            lambda: db.hints(task),
            lambda: merged.merge(path),
            lambda: db.add(task, *db.trials(task)),
        )


def report(random, folder):
    report = Report.from_json(damaged_json(random, (SAMPLES / "report.json").read_text()))
    each(lambda: print_report(report), report.to_json, lambda: write_report(report, folder / "report.csv"))


def ansor_log(random, folder):
    log = _damaged_log(random, folder, "ansor.log")
    search = auto_scheduler.SearchTask(layer, (6,), target="llvm")
    each(
        lambda: _import(log),
        lambda: auto_scheduler.load_best_record(log, search.workload_key, "llvm", include_compatible=True),
        lambda: auto_scheduler.measure_record.distill_record_file(log, folder / "best.log"),
        lambda: tw.lower(*reversed(search.apply_best(log))),
    )


def autotvm_log(random, folder):
    log = _damaged_log(random, folder, "autotvm.log")

    def apply_best():
        with autotvm.apply_history_best(log), LegacyTarget("llvm"):
            tw.lower(*reversed(autotvm.task.task.TASK_TABLE["layer"]["template"](6)))

    each(lambda: _import(log), lambda: autotvm.record.pick_best(log, folder / "best.log"), apply_best)


def _damaged_log(random, folder, name):
    line = random.choice((SAMPLES / name).read_text().splitlines())
    (folder / name).write_text(damaged_json(random, line) + "\n")
    return str(folder / name)


def _import(log):
    with Database(f"{log}.db") as db:
        import_log(log, db)


READERS = [steps, definition, task, target, legacy_target, saved_kernel, resealed_kernel]
READERS += [database_bytes, database_cells, report, ansor_log, autotvm_log]


def run_case(reader, seed):
    """Whether the damage was "refused" or "accepted"."""
    with (
        tempfile.TemporaryDirectory() as folder,
        registered(),
        warnings.catch_warnings(action="ignore", category=UserWarning),
        redirect_stdout(io.StringIO()),
    ):
        try:
            reader(Random(seed), Path(folder))
        except tw.Error:
            return "refused"
    return "accepted"
