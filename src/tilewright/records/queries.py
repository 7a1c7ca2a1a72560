"""What a build asked of the records. Asking again shows whether it would choose the same, without the compiler."""

import hashlib
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

from tilewright.errors import StorageError
from tilewright.records.connection import open_to_read


class Query(NamedTuple):
    statement: str
    values: tuple[Any, ...]
    answer: str | None  # A digest of its rows, if it had any.


_noted: ContextVar[dict[Query, None] | None] = ContextVar("noted", default=None)


@contextmanager
def noting_queries() -> Iterator[dict[Query, None]]:
    """Those that are made inside it, in order."""
    queries: dict[Query, None] = {}
    token = _noted.set(queries)
    try:
        yield queries
    finally:
        _noted.reset(token)


def fetch(connection: sqlite3.Connection | None, statement: str, values: Sequence[Any]) -> list[sqlite3.Row]:
    """With no `connection`, there are no records."""
    rows = connection.execute(statement, values).fetchall() if connection else []
    if (queries := _noted.get()) is not None:
        queries[Query(statement, tuple(values), _answer(rows))] = None
    return rows


def have_same_answers(path: Path, queries: Sequence[Query]) -> bool:
    """False too for a database that cannot be read, which is for a build to report."""
    if not queries:
        return True
    try:
        if (connection := open_to_read(path)) is None:
            return not any(query.answer for query in queries)
        with closing(connection):
            return all(_answer(fetch(connection, query.statement, query.values)) == query.answer for query in queries)
    except (sqlite3.Error, StorageError, OSError, UnicodeDecodeError):
        return False


def _answer(rows: Sequence[sqlite3.Row]) -> str | None:
    return hashlib.sha256(ascii([tuple(row) for row in rows]).encode()).hexdigest() if rows else None
