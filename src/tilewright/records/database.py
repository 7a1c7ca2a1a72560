"""The record store: every trial of every task, by machine and thread count."""

import math
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any

from tilewright.errors import StorageError
from tilewright.machine import Target
from tilewright.records.connection import database_path, is_read_only, open_copy, open_to_read, open_to_write
from tilewright.records.queries import fetch
from tilewright.records.rows import (
    StoredTask,
    insert_task,
    insert_trial,
    insert_whole,
    read_task,
    read_trial,
    read_whole,
    shapes_of,
    task_row,
    trial_row,
    whole_row,
)
from tilewright.records.standings import winners
from tilewright.records.trial import Trial
from tilewright.records.wholes import WholeTiming
from tilewright.schedule import steps_to_json
from tilewright.task import Task

FINALISTS_READ = 256  # the latest trials of a task's final rounds, which are those of some ten runs

_TRIALS = "SELECT trials.*, variants.definition FROM trials LEFT JOIN variants ON variant = digest"


@dataclass(frozen=True)
class Hint:
    """A starting point for a search. It was not measured on this task, so its steps may not even apply."""

    source: StoredTask
    trial: Trial


class Database(AbstractContextManager["Database"]):
    """An SQLite file of trials, which several processes may share. Only writing creates it.

    Without a `path`, it is `$TILEWRIGHT_DB`, or else a file in the user's data folder.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = database_path(path)
        self._connection: sqlite3.Connection | None = None
        self._writable = False

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Let go of the file. The next use opens it again."""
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
            stored = self._find(task)
            task_id = stored.id if stored else insert_task(connection, task_row(task))
            for trial in trials:
                insert_trial(connection, task_id, trial_row(trial))

    def trials(self, task: Task | StoredTask) -> list[Trial]:
        """Every trial that was run on this machine with this thread count, oldest first."""
        return self._trials(task, "status != 'imported' ORDER BY created, id")

    def count(self, task: Task | StoredTask) -> int:
        """How many trials are stored for the task, imported ones included."""
        stored = self._find(task)
        return self._query("SELECT count(*) FROM trials WHERE task = ?", stored.id, read=tuple)[0][0] if stored else 0

    def best(self, task: Task | StoredTask) -> Trial | None:
        """The first of `winners`, else the default schedule's own trial. None if not even that was timed here."""
        if winner := next(self.winners(task), None):
            return winner
        in_rounds = "verified AND final_round IS NOT NULL AND +relative = 1 ORDER BY final_round DESC, relative LIMIT 1"
        default = self._trials(task, in_rounds) or self._trials(task, "verified AND relative = 1 LIMIT 1")
        return next(iter(default), None)

    def winners(self, task: Task | StoredTask) -> Iterator[Trial]:
        """The schedules that beat the default in timings apart in time, best first, each as its latest trial."""
        if (stored := self._find(task)) is None:
            return
        latest = "verified AND final_round IS NOT NULL ORDER BY final_round DESC, relative LIMIT ?"
        finalists = self._trials(stored, latest, FINALISTS_READ)
        for winner in winners(reversed(finalists), lambda finalist: self._found_by(stored, finalist)):
            # Each round takes in the record, so one that is missing from the last may have failed its check there.
            if winner.final_round == finalists[0].final_round or not self._has_failed_since(stored, winner):
                yield winner

    def default_beside(self, task: Task | StoredTask, finalist: Trial) -> Trial | None:
        """The default schedule that a final round timed it against, which a later release may have replaced."""
        return next(iter(self._trials(task, "final_round = ? AND +relative = 1 LIMIT 1", finalist.final_round)), None)

    def add_whole(self, key: str, target: Target, timing: WholeTiming) -> None:
        """Commit a timing of the program that `key` stands for."""
        with self._transaction() as connection:
            insert_whole(connection, whole_row(key, target, timing))

    def wholes(self, key: str, target: Target) -> list[WholeTiming]:
        """A program's timings on this machine with this thread count, oldest first."""
        condition = "key = ? AND machine = ? AND threads = ? ORDER BY ended"
        return self._wholes(condition, key, target.machine, target.threads, read=read_whole)

    def wholes_by_key(self, prefix: str, target: Target) -> dict[str, list[WholeTiming]]:
        """The same for each key that starts with `prefix`, as those of one program at several sizes do."""
        condition = "key >= ? AND key < ? AND machine = ? AND threads = ? ORDER BY key, ended"
        values = prefix, f"{prefix}~", target.machine, target.threads
        rows = self._wholes(condition, *values, read=lambda row: (row["key"], read_whole(row)))
        return {key: [timing for _, timing in group] for key, group in groupby(rows, itemgetter(0))}

    def relatives(self, task: Task) -> list[StoredTask]:
        """The tasks on this machine with this thread count that differ from `task` in their sizes at most."""
        here = task.target.machine, task.target.threads
        return self._tasks("family = ? AND machine = ? AND threads = ?", task.family, *here)

    def hints(self, task: Task, limit: int = 8) -> list[Hint]:
        """Up to `limit` best records of similar tasks, nearest first, then up to `limit` imported ones.

        The nearest is this task on another machine or thread count; then come its other sizes.
        """
        here, shapes = self._find(task), shapes_of(task)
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
            if len(hints) < limit and (best := self._most_promising(other)):
                hints.append(Hint(other, best))
        imported = [
            Hint(other, trial)
            for other in self._tasks("key = ?", task.key)
            for trial in self._trials(other, "status = 'imported'")
        ]
        imported.sort(key=lambda hint: min(hint.trial.samples, default=math.inf))
        return hints + imported[:limit]

    def tasks(self) -> list[StoredTask]:
        """Every task in the file, on any machine and with any thread count, oldest first."""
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
                    task_id = insert_task(connection, task)
                    added += sum(insert_trial(connection, task_id, row) for row in rows)
            for row in other._wholes("TRUE"):
                with self._transaction() as connection:
                    insert_whole(connection, row)
        return added

    def forget(self, task: Task | StoredTask) -> None:
        """Delete a task with all its trials, and the timings of the wholes that used one of them."""
        if stored := self._find(task):
            with self._transaction() as connection:
                connection.execute("DELETE FROM tasks WHERE id = ?", (stored.id,))
                if self._has_wholes():
                    used_it = "DELETE FROM wholes WHERE instr(lineup, ?) AND machine = ? AND threads = ?"
                    connection.execute(used_it, (stored.key, stored.machine, stored.threads))

    def _most_promising(self, task: StoredTask) -> Trial | None:
        """A hint is measured before it is used, so it needs no proof."""
        if winner := next(self.winners(task), None):
            return winner
        return next(iter(self._trials(task, "verified AND relative > 0 ORDER BY relative LIMIT 1")), None)

    def _found_by(self, task: StoredTask, finalist: Trial) -> Trial | None:
        earlier = "verified AND created < ? AND +final_round IS NULL AND steps = ? ORDER BY created DESC LIMIT 1"
        trials = self._trials(task, earlier, finalist.final_round, steps_to_json(finalist.steps))
        return next((trial for trial in trials if trial.identity == finalist.identity), None)

    def _has_failed_since(self, task: StoredTask, trial: Trial) -> bool:
        later = "status NOT IN ('ok', 'imported') AND created > ? AND steps = ?"
        failures = self._trials(task, later, trial.created, steps_to_json(trial.steps))
        return any(failure.identity == trial.identity for failure in failures)

    def _has_wholes(self) -> bool:
        return bool(self._query("SELECT 1 FROM sqlite_master WHERE name = 'wholes'"))

    def _wholes(self, condition: str, *values: object, read: Callable[[Any], Any] = dict) -> list[Any]:
        return self._query(f"SELECT * FROM wholes WHERE {condition}", *values, read=read) if self._has_wholes() else []

    def _find(self, task: Task | StoredTask) -> StoredTask | None:
        if isinstance(task, StoredTask):
            return task
        found = self._tasks(
            "key = ? AND machine = ? AND threads = ?", task.key, task.target.machine, task.target.threads
        )
        return found[0] if found else None

    def _tasks(self, condition: str, *values: object) -> list[StoredTask]:
        return self._query(f"SELECT * FROM tasks WHERE {condition} ORDER BY id", *values, read=read_task)

    def _trials(self, task: Task | StoredTask, condition: str, *values: object) -> list[Trial]:
        stored, statement = self._find(task), f"{_TRIALS} WHERE task = ? AND {condition}"
        return self._query(statement, stored.id, *values, read=read_trial) if stored else []

    def _query(self, statement: str, *values: object, read: Callable[[Any], Any] = dict) -> list[Any]:
        """What `read` makes of each row."""
        with self._explained():
            self._connection = self._connection or open_to_read(self.path)
            return [read(row) for row in fetch(self._connection, statement, values)]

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


def _size_distance(first: tuple[tuple[int, ...], ...], second: tuple[tuple[int, ...], ...]) -> float:
    pairs = zip(sum(first, ()), sum(second, ()), strict=False)
    return sum(abs(math.log(max(ours, 1) / max(theirs, 1))) for ours, theirs in pairs)
