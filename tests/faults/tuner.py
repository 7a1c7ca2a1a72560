"""A tuning run that tells what it has committed, as a process to do harm to.

`python -m faults.tuner DATABASE TRIALS SEED` prints a line when it is about to tune, and one after each commit.
"""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import psutil

import tilewright as tw
from tilewright import ops, te
from tilewright.records import Database

PATIENCE_SECONDS = 20


def product():
    a, b = te.placeholder((24, 40), name="A"), te.placeholder((40, 56), name="B")
    return [a, b, ops.matmul(a, b)]


def check_product(kernel):
    a, b = (np.arange(np.prod(shape), dtype=np.float32).reshape(shape) % 7 for shape in ((24, 40), (40, 56)))
    np.testing.assert_array_equal(kernel(a, b), a @ b)


class Tuner:
    """The process, in a session of its own: that is how its workers are known even once they are orphans."""

    def __init__(self, path, trials, seed):
        self.committed = set()  # The trials' times of creation.
        self.process = subprocess.Popen(
            [sys.executable, "-m", "faults.tuner", str(path), str(trials), str(seed)],
            env={**os.environ, "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self.complaints = ""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._session():
            kill(process)
        self.process.__exit__(None, None, None)

    def advance(self):
        """Wait for its next line. False once it has ended."""
        line = self.process.stdout.readline()
        try:
            self.committed.update(json.loads(line))
        except ValueError:
            self.complaints += line
        return bool(line)

    def wait(self):
        """The exit status, once no process of its own is left."""
        while self.advance():
            pass
        status, give_up = self.process.wait(), time.monotonic() + PATIENCE_SECONDS
        while self._session() and time.monotonic() < give_up:
            time.sleep(0.02)
        assert not self._session(), "a process was left behind"
        return status

    def workers(self):
        return [process for process in self._session() if process.pid != self.process.pid]

    def _session(self):
        members = []
        for pid in psutil.pids():
            with suppress(OSError, psutil.NoSuchProcess):
                if os.getsid(pid) == self.process.pid and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                    members.append(psutil.Process(pid))
        return members


def kill(process):
    with suppress(psutil.NoSuchProcess):
        process.send_signal(signal.SIGKILL)


def check_database(path, committed):
    """It is whole, and holds every trial that was committed. Returns its trials."""
    with Database(path) as db:  # First, so that it is our code that meets what the kill left.
        trials = [trial for task in db.tasks() for trial in db.trials(task)]
    assert committed <= {trial.created for trial in trials}, "a committed trial was lost"
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert connection.execute("PRAGMA foreign_key_check").fetchall() == []
    return trials


def main(path, trials, seed):
    add, tune, tensors = Database.add, tw.tune, product()

    def add_and_tell(db, task, *added):
        add(db, task, *added)
        os.write(1, f"{json.dumps([trial.created for trial in added])}\n".encode())

    Database.add = add_and_tell
    os.write(1, b"[]\n")
    check_product(tune(tensors, trials=int(trials), db=path, seed=int(seed), threads=1, progress=False).kernel)


if __name__ == "__main__":
    main(*sys.argv[1:])
