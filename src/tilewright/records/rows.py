"""Tasks, trials and timings of wholes as the database's rows, and back."""

import functools
import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from tilewright.decoding import DAMAGE, decoded, from_fields, reading
from tilewright.display import encodable
from tilewright.ir import typical_shape
from tilewright.machine import Target
from tilewright.records.trial import Trial
from tilewright.records.wholes import WholeTiming
from tilewright.schedule import steps_from_json, steps_to_json
from tilewright.task import Task

# The first timing of a whole makes this table. Files without it are of the same format, and so is a file with it.
_WHOLES = """CREATE TABLE IF NOT EXISTS wholes (
    id INTEGER PRIMARY KEY,
    key TEXT NOT NULL,
    machine TEXT NOT NULL,
    threads INTEGER NOT NULL,
    uid BLOB NOT NULL,
    lineup TEXT NOT NULL,
    samples TEXT NOT NULL,
    default_samples TEXT NOT NULL,
    ended REAL NOT NULL,
    UNIQUE (key, machine, threads, uid))"""

_steps = functools.lru_cache(maxsize=64)(steps_from_json)  # a finalist's come again with each of its rounds


@dataclass(frozen=True)
class StoredTask:
    """A task on one machine with one thread count. `shapes` are those of its arguments, at its `sizes`."""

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

    @property
    def sizes(self) -> list[tuple[str, int]]:
        """The name of each open size, and the value that the trials were run at. Empty if its shapes are fixed."""
        with reading("a stored task cannot be read"):
            rows = json.loads(json.loads(self.definition)["dag"]).get("sizes", ())
            return [(decoded(str, name, "name"), decoded(int, value, "size")) for name, _, _, value in rows]


def shapes_of(task: Task) -> tuple[tuple[int, ...], ...]:
    return tuple(typical_shape(tensor.shape) for tensor in task.dag.arguments)


def task_row(task: Task) -> dict[str, Any]:
    return {
        "key": task.key,
        "machine": task.target.machine,
        "threads": task.target.threads,
        "family": task.family,
        "name": encodable(", ".join(task.dag.name_of(tensor) for tensor in task.dag.outputs)),
        "shapes": json.dumps(shapes_of(task)),
        "definition": task.to_json(),
    }


def insert_task(connection: sqlite3.Connection, row: Mapping[str, Any]) -> int:
    """Its id, whether or not it was there already."""
    connection.execute(
        """INSERT INTO tasks (key, machine, threads, family, name, shapes, definition)
        VALUES (:key, :machine, :threads, :family, :name, :shapes, :definition) ON CONFLICT DO NOTHING""",
        row,
    )
    query = "SELECT id FROM tasks WHERE key = :key AND machine = :machine AND threads = :threads"
    return int(connection.execute(query, row).fetchone()[0])


def trial_row(trial: Trial) -> dict[str, Any]:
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


def insert_trial(connection: sqlite3.Connection, task_id: int, row: Mapping[str, Any]) -> int:
    if row["variant"] is not None:
        connection.execute("INSERT INTO variants VALUES (:variant, :definition) ON CONFLICT DO NOTHING", row)
    return connection.execute(
        """INSERT INTO trials VALUES (NULL, :task, :uid, :steps, :variant, :choices, :status, :error, :samples,
        :incumbent_samples, :relative, :verified, :final_round, :created, :tilewright_version, :llvm_version)
        ON CONFLICT (task, uid) DO NOTHING""",
        {**row, "task": task_id},
    ).rowcount


def read_task(row: sqlite3.Row) -> StoredTask:
    with _cells(row, "shapes") as cells:
        return from_fields(StoredTask, cells)


def read_trial(row: sqlite3.Row) -> Trial:
    with _cells(row, "choices", "samples", "incumbent_samples") as cells:
        steps, status = _steps(decoded(str, cells["steps"], "steps")), decoded(str, cells["status"], "status")
        variant = None if cells["variant"] is None else decoded(str, cells["definition"], "variant")
        return from_fields(Trial, cells, steps=steps, variant=variant, status=status, verified=bool(cells["verified"]))


def whole_row(key: str, target: Target, timing: WholeTiming) -> dict[str, Any]:
    return {
        "key": key,
        "machine": target.machine,
        "threads": target.threads,
        "uid": os.urandom(8),
        "lineup": json.dumps(sorted(timing.lineup)),
        "samples": json.dumps(timing.samples),
        "default_samples": json.dumps(timing.default_samples),
        "ended": timing.ended,
    }


def insert_whole(connection: sqlite3.Connection, row: Mapping[str, Any]) -> None:
    connection.execute(_WHOLES)
    connection.execute(
        """INSERT INTO wholes VALUES (NULL, :key, :machine, :threads, :uid, :lineup, :samples, :default_samples, :ended)
        ON CONFLICT (key, machine, threads, uid) DO NOTHING""",
        row,
    )


def read_whole(row: sqlite3.Row) -> WholeTiming:
    with _cells(row, "lineup", "samples", "default_samples") as cells:
        return from_fields(WholeTiming, cells)


@contextmanager
def _cells(row: sqlite3.Row, *json_columns: str) -> Iterator[dict[str, Any]]:
    """SQLite keeps no checksums and lets a column hold any type, so damage can show as late as here."""
    try:
        yield dict(row) | {column: json.loads(row[column]) for column in json_columns}
    except DAMAGE as error:
        raise sqlite3.DataError(f"row {row['id']} cannot be read: {error}") from error


@functools.cache
def versions() -> tuple[str, str]:
    """Tilewright's version and LLVM's."""
    from importlib.metadata import version

    from llvmlite.binding import llvm_version_info

    return version("tilewright"), ".".join(map(str, llvm_version_info))
