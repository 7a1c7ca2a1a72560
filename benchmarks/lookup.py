"""How long it takes to open a database of a million trials and find a task's best record."""

import random
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from tilewright import te
from tilewright.ir import Dag
from tilewright.records import Database, Trial
from tilewright.target import resolve_target
from tilewright.task import Task

TRIALS = 1_000_000
WINNER = Trial(samples=(1e-3,) * 15, incumbent_samples=(2e-3,) * 15, relative=0.5, verified=True, created=0.0)

# Adding a million trials through `Database.add` would take minutes, so SQLite copies each task's first one.
MULTIPLY = """
    WITH RECURSIVE copies(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < ?)
    INSERT INTO trials SELECT NULL, task, randomblob(8), steps, variant, choices, status, error, samples,
        incumbent_samples, 0.5 + abs(random() % 1000) / 1000.0, verified, CASE WHEN n % 100 = 0 THEN n END, n,
        tilewright_version, llvm_version FROM (SELECT * FROM trials LIMIT ?), copies"""


def copying(size: int) -> Task:
    x = te.placeholder((size,))
    return Task(Dag([x, te.compute((size,), lambda i: x[i])]), resolve_target())


def lookup_seconds(path: Path, task: Task) -> float:
    start = time.perf_counter()
    with Database(path) as db:
        assert db.best(task)
    return time.perf_counter() - start


def main() -> None:
    for count in (1, 1000):
        tasks = [copying(size + 2) for size in range(count)]
        with tempfile.TemporaryDirectory() as folder:
            with Database(Path(folder, "records.db")) as db:
                for task in tasks:
                    db.add(task, WINNER)
            with closing(sqlite3.connect(db.path)) as connection, connection:
                connection.execute(MULTIPLY, (TRIALS // count, count))
            times = [lookup_seconds(db.path, random.choice(tasks)) for _ in range(100)]
        print(f"{TRIALS} trials of {count} tasks: median {statistics.median(times) * 1e3:.2f} ms")


if __name__ == "__main__":
    main()
