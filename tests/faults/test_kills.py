"""A sample of the kills that `make faults` deals a hundred of."""

import os
import signal
import subprocess
import sys
import time
from collections import Counter
from random import Random

from faults.kills import run_with_kills
from faults.tuner import Tuner, check_database, product

import tilewright as tw
from tilewright.target import resolve_target
from tilewright.task import Task


def test_a_run_outlives_its_workers_and_the_next_carries_on_from_a_killed_one(tmp_path):
    path = tmp_path / "records.db"
    assert run_with_kills(path, [("worker", 1, 0.15), ("tuner", 4, 0.02)], seed=0)["tuner"] == 1
    survivors = {trial.created for trial in check_database(path, set())}
    assert run_with_kills(path, [("worker", 3, 0.01)], seed=1)["worker"] == 1
    assert len(check_database(path, survivors)) > len(survivors) >= 3


WRITER = """
import itertools, os, sys
from tilewright.records import Database, Trial
from tilewright.task import Task
task = Task.from_json(sys.argv[1])
for line in sys.stdin:
    if child := os.fork():
        os.waitpid(child, 0)
        os.write(1, b"ended\\n")
        continue
    os.write(1, b"%d\\n" % os.getpid())
    with Database(sys.argv[2]) as db:
        for stamp in itertools.count(int(line)):
            db.add(task, *[Trial(error="x" * 20_000, created=stamp)] * 3)
            os.write(1, b"%d\\n" % stamp)
"""


def test_a_kill_inside_a_commit_leaves_all_of_it_or_none(tmp_path):
    """A tuner is seldom writing when it is hit, so these victims do nothing else. Large rows bring on checkpoints."""
    path, random, committed = tmp_path / "records.db", Random(0), set()
    command = [sys.executable, "-c", WRITER, Task(tw.Dag(product()), resolve_target()).to_json(), path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as writers:
        for number in range(12):
            writers.stdin.write(b"%d\n" % (number * 10**6))
            victim = int(writers.stdout.readline())
            if number >= 4:  # The first few may be hit while they make the file.
                committed.add(int(writers.stdout.readline()))
            time.sleep(random.uniform(0, 0.02))
            os.kill(victim, signal.SIGKILL)
            committed.update(map(int, iter(writers.stdout.readline, b"ended\n")))
            assert set(Counter(trial.created for trial in check_database(path, committed)).values()) <= {3}


def test_two_tuners_share_one_database(tmp_path):
    path = tmp_path / "records.db"
    with Tuner(path, 4, seed=1) as first, Tuner(path, 4, seed=2) as second:
        assert (first.wait(), second.wait()) == (0, 0), first.complaints + second.complaints
    assert min(len(first.committed), len(second.committed)) > 4
    check_database(path, first.committed | second.committed)
