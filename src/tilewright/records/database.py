"""The record store: every trial of every task, by machine and thread count."""

import functools
import hashlib
import json
import math
import os
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from tilewright.display import encodable
from tilewright.errors import CallError, StorageError
from tilewright.records.connection import default_path, is_read_only, open_copy, open_to_read, open_to_write
from tilewright.records.trial import Trial
from tilewright.runtime.protection import Role, protect
from tilewright.schedule import steps_from_json, steps_to_json
from tilewright.task import Task

# A run that was killed has no final round. Its trials displace an earlier round's winner only by this margin.
CLEARLY_FASTER = 0.9

_TRIALS = "SELECT trials.*, variants.definition FROM trials LEFT JOIN variants ON variant = digest"


@dataclass(frozen=True)
class StoredTask:
    """A task on one machine with one thread count. `shapes` are those of its arguments."""

    id: int
    key: str
    machine: str
    threads: int
    family: str
    name: str
    shapes: tuple[tuple[int, ...], ...]
    definition: str = field(repr=False)

    def load(self) -> Task:
        return Task.from_json(self.definition)


@dataclass(frozen=True)
class Hint:
    """A starting point for a search. It was not measured on this task, so its steps may not even apply."""

    source: StoredTask
    trial: Trial


class Database:
    """An SQLite file of trials, which several processes may share. Only writing creates it."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        if not isinstance(path, str | os.PathLike | None):
            raise CallError(f"a database is named by a file path, not by {type(path).__name__}")
        self.path = (default_path() if path is None else Path(path)).expanduser().resolve()
        protect(self.path, Role.DATABASE)
        self._connection: sqlite3.Connection | None = None
        self._writable = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection, self._writable = None, False

    def create(self) -> None:
        """Make the file if there is none, and refuse now if it cannot be written."""
        with self._transaction():
            pass

    def copy_if_read_only(self) -> None:
        """If the file cannot be written, work on a copy until `close`: for a run whose new trials need not be kept."""
        with self._explained():
            if is_read_only(self.path):
                self.close()
                self._connection, self._writable = open_copy(self.path), True

    def add(self, task: Task, *trials: Trial) -> None:
        """Commit all of the trials or none."""
        with self._transaction() as connection:
            task_id = _task_id(connection, self._find(task) or _task_row(task))
            for trial in trials:
                _insert_trial(connection, task_id, _trial_row(trial))

    def trials(self, task: Task | StoredTask) -> list[Trial]:
        """Every trial that was run on this machine with this thread count, oldest first."""
        return self._trials(task, "status != 'imported' ORDER BY created, id")

    def count(self, task: Task | StoredTask) -> int:
        stored = self._find(task)
        return self._query("SELECT count(*) FROM trials WHERE task = ?", stored.id)[0][0] if stored else 0

    def best(self, task: Task | StoredTask) -> Trial | None:
        """The winner of the latest final round, else the fastest verified trial."""
        winner = self._trials(task, "verified AND final_round IS NOT NULL ORDER BY final_round DESC, relative LIMIT 1")
        if not winner:
            return next(iter(self._trials(task, "verified AND relative > 0 ORDER BY relative LIMIT 1")), None)
        limit = CLEARLY_FASTER * (winner[0].relative or math.inf)
        # The plus signs make SQLite go through the few later trials rather than all the faster ones.
        later = "verified AND created > ? AND +relative < ? ORDER BY +relative LIMIT 1"
        return (self._trials(task, later, winner[0].final_round, limit) or winner)[0]

    def hints(self, task: Task, limit: int = 8) -> list[Hint]:
        """Up to `limit` best records of similar tasks, nearest first, then up to `limit` imported ones.

        The nearest is this task on another machine or thread count; then come its other sizes.
        """
        here, shapes = self._find(task), _shapes(task)
        relatives = [other for other in self._tasks("family = ?", task.family) if other != here]
        relatives.sort(
            key=lambda other: (
                other.key != task.key,
                _size_distance(shapes, other.shapes),
                other.machine != task.target.machine,
                abs(other.threads - task.target.threads),
            )
        )
        hints: list[Hint] = []
        for other in relatives:
            if len(hints) < limit and (best := self.best(other)):
                hints.append(Hint(other, best))
        imported = [
            Hint(other, trial)
            for other in self._tasks("key = ?", task.key)
            for trial in self._trials(other, "status = 'imported'")
        ]
        imported.sort(key=lambda hint: min(hint.trial.samples, default=math.inf))
        return hints + imported[:limit]

    def tasks(self) -> list[StoredTask]:
        return self._tasks("TRUE")

    def merge(self, path: str | os.PathLike[str]) -> int:
        """Copy in the trials of another database that this one lacks, and return how many there were."""
        added = 0
        with Database(path) as other:
            if not other.path.exists():
                raise StorageError(f"there is no database at {other.path}")
            for task in other._query("SELECT * FROM tasks"):
                rows = other._query(f"{_TRIALS} WHERE task = ? ORDER BY id", task["id"])
                with self._transaction() as connection:
                    task_id = _task_id(connection, dict(task))
                    added += sum(_insert_trial(connection, task_id, dict(row)) for row in rows)
        return added

    def forget(self, task: Task | StoredTask) -> None:
        """Delete a task with all its trials."""
        if stored := self._find(task):
            with self._transaction() as connection:
                connection.execute("DELETE FROM tasks WHERE id = ?", (stored.id,))

    def _find(self, task: Task | StoredTask) -> StoredTask | None:
        if isinstance(task, StoredTask):
            return task
        found = self._tasks(
            "key = ? AND machine = ? AND threads = ?", task.key, task.target.machine, task.target.threads
        )
        return found[0] if found else None

    def _tasks(self, condition: str, *values: object) -> list[StoredTask]:
        rows = self._query(f"SELECT * FROM tasks WHERE {condition} ORDER BY id", *values)
        with self._explained():
            return [_read_task(row) for row in rows]

    def _trials(self, task: Task | StoredTask, condition: str, *values: object) -> list[Trial]:
        stored = self._find(task)
        rows = self._query(f"{_TRIALS} WHERE task = ? AND {condition}", stored.id, *values) if stored else []
        with self._explained():
            return [_read_trial(row) for row in rows]

    def _query(self, statement: str, *values: object) -> list[Any]:
        with self._explained():
            self._connection = self._connection or open_to_read(self.path)
            return self._connection.execute(statement, values).fetchall() if self._connection else []

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._explained():
            if self._connection is None or not self._writable:
                self.close()
                self._connection, self._writable = open_to_write(self.path), True
            with self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                yield self._connection

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.OperationalError, OSError) as error:
            raise StorageError(f"cannot use the database {self.path}: {error}") from error
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            raise StorageError(
                f"{self.path} is damaged or is not a Tilewright database ({error}); move it away or name another file"
            ) from error


def _shapes(task: Task) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(map(int, tensor.shape)) for tensor in task.dag.arguments)


def _size_distance(first: tuple[tuple[int, ...], ...], second: tuple[tuple[int, ...], ...]) -> float:
    pairs = zip(sum(first, ()), sum(second, ()), strict=False)
    return sum(abs(math.log(max(a, 1) / max(b, 1))) for a, b in pairs)


def _task_row(task: Task) -> dict[str, Any]:
    return {
        "key": task.key,
        "machine": task.target.machine,
        "threads": task.target.threads,
        "family": task.family,
        "name": encodable(", ".join(task.dag.name_of(tensor) for tensor in task.dag.outputs)),
        "shapes": json.dumps(_shapes(task)),
        "definition": task.to_json(),
    }


def _task_id(connection: sqlite3.Connection, task: StoredTask | Mapping[str, Any]) -> int:
    if isinstance(task, StoredTask):
        return task.id
    connection.execute(
        """INSERT OR IGNORE INTO tasks (key, machine, threads, family, name, shapes, definition)
        VALUES (:key, :machine, :threads, :family, :name, :shapes, :definition)""",
        task,
    )
    query = "SELECT id FROM tasks WHERE key = :key AND machine = :machine AND threads = :threads"
    return int(connection.execute(query, task).fetchone()[0])


def _trial_row(trial: Trial) -> dict[str, Any]:
    tilewright_version, llvm_version = versions()
    return {
        "uid": os.urandom(8),  # follows the row into other files, so that merging twice adds nothing
        "steps": steps_to_json(trial.steps),
        "variant": trial.variant and hashlib.sha256(trial.variant.encode()).hexdigest(),
        "definition": trial.variant,
        "choices": json.dumps(dict(trial.choices)),
        "status": trial.status,
        "error": encodable(trial.error),
        "samples": json.dumps(trial.samples),
        "incumbent_samples": json.dumps(trial.incumbent_samples),
        "relative": trial.relative,
        "verified": trial.verified,
        "final_round": trial.final_round,
        "created": trial.created,
        "tilewright_version": tilewright_version,
        "llvm_version": llvm_version,
    }


def _insert_trial(connection: sqlite3.Connection, task_id: int, row: Mapping[str, Any]) -> int:
    if row["variant"] is not None:
        connection.execute("INSERT OR IGNORE INTO variants VALUES (:variant, :definition)", row)
    return connection.execute(
        """INSERT INTO trials VALUES (NULL, :task, :uid, :steps, :variant, :choices, :status, :error, :samples,
        :incumbent_samples, :relative, :verified, :final_round, :created, :tilewright_version, :llvm_version)
        ON CONFLICT (task, uid) DO NOTHING""",
        {**row, "task": task_id},
    ).rowcount


def _read_task(row: sqlite3.Row) -> StoredTask:
    shapes = _decoded(row, "shapes", lambda shapes: tuple(tuple(map(int, shape)) for shape in shapes))
    texts = {name: _cell(row, name, str) for name in ("key", "machine", "family", "name", "definition")}
    return StoredTask(row["id"], threads=_cell(row, "threads", int), shapes=shapes, **texts)


def _read_trial(row: sqlite3.Row) -> Trial:
    return Trial(
        steps_from_json(_cell(row, "steps", str)),
        None if row["variant"] is None else _cell(row, "definition", str),
        _decoded(row, "choices", dict),
        status=_cell(row, "status", str),
        error=_cell(row, "error", str),
        samples=_decoded(row, "samples", _seconds),
        incumbent_samples=_decoded(row, "incumbent_samples", _seconds),
        relative=_cell(row, "relative", float | None),
        verified=bool(row["verified"]),
        final_round=_cell(row, "final_round", float | None),
        created=_cell(row, "created", float),
    )


def _seconds(samples: Any) -> tuple[float, ...]:
    return tuple(map(float, samples))


def _cell(row: sqlite3.Row, column: str, kind: Any) -> Any:
    """SQLite keeps no checksums and lets a column hold any type, so damage can show as late as here."""
    if not isinstance(row[column], kind):
        raise sqlite3.DataError(f"the {column} of row {row['id']} has the wrong type")
    return row[column]


def _decoded(row: sqlite3.Row, column: str, convert: Callable[[Any], Any]) -> Any:
    try:
        return convert(json.loads(row[column]))
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise sqlite3.DataError(f"the {column} of row {row['id']} cannot be read") from error


@functools.cache
def versions() -> tuple[str, str]:
    """Tilewright's version and LLVM's."""
    from importlib.metadata import version

    from llvmlite.binding import llvm_version_info

    return version("tilewright"), ".".join(map(str, llvm_version_info))
