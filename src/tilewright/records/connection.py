"""Opening the SQLite file: where it is, its tables, and whether it is one that we may touch."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tilewright.errors import CallError, StorageError
from tilewright.files import Role, protect

APPLICATION_ID = int.from_bytes(b"TWDB")
FORMAT_VERSION = 1
LOCK_SECONDS = 30.0
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMOPEN, sqlite3.SQLITE_IOERR_SHMSIZE)
# In exclusive mode SQLite indexes the log in memory, not in the -shm file. This VFS takes none of that mode's locks.
_PRIVATE_INDEX = "mode=ro&vfs=unix-none"

SCHEMA = (
    """CREATE TABLE tasks (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        key TEXT NOT NULL,
        machine TEXT NOT NULL,
        threads INTEGER NOT NULL,
        family TEXT NOT NULL,
        name TEXT NOT NULL,
        shapes TEXT NOT NULL,
        definition TEXT NOT NULL,
        UNIQUE (key, machine, threads))""",
    "CREATE INDEX tasks_by_family ON tasks (family)",
    "CREATE TABLE variants (digest TEXT PRIMARY KEY, definition TEXT NOT NULL)",
    """CREATE TABLE trials (
        id INTEGER PRIMARY KEY,
        task INTEGER NOT NULL REFERENCES tasks ON DELETE CASCADE,
        uid BLOB NOT NULL,
        steps TEXT NOT NULL,
        variant TEXT REFERENCES variants,
        choices TEXT NOT NULL,
        status TEXT NOT NULL,
        error TEXT NOT NULL,
        samples TEXT NOT NULL,
        incumbent_samples TEXT NOT NULL,
        relative REAL,
        verified INTEGER NOT NULL,
        final_round REAL,
        created REAL NOT NULL,
        tilewright_version TEXT NOT NULL,
        llvm_version TEXT NOT NULL,
        UNIQUE (task, uid))""",
    "CREATE INDEX fastest ON trials (task, relative) WHERE verified",
    "CREATE INDEX latest ON trials (task, created, relative) WHERE verified",
    "CREATE INDEX finalists ON trials (task, final_round DESC, relative) WHERE verified AND final_round IS NOT NULL",
    "CREATE INDEX imports ON trials (task) WHERE status = 'imported'",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


def default_path() -> Path:
    """$TILEWRIGHT_DB, else a file in the user's data folder."""
    if configured := os.environ.get("TILEWRIGHT_DB"):
        return Path(configured)
    import platformdirs

    return platformdirs.user_data_path("tilewright") / "records.db"


def database_path(path: str | os.PathLike[str] | None) -> Path:
    """The file that a user means. No output may replace it from now on."""
    if not isinstance(path, str | os.PathLike | None):
        raise CallError(f"a database is named by a file path, not by {type(path).__name__}")
    resolved = (default_path() if path is None else Path(path)).expanduser().resolve()
    protect(resolved, Role.DATABASE)
    return resolved


def is_read_only(path: Path) -> bool:
    """Whether we may not add to this database, or make it. SQLite puts its -wal and -shm files in the folder."""
    folder = next(each for each in path.parents if each.exists())
    places = [place for place in (folder, path, Path(f"{path}-wal"), Path(f"{path}-shm")) if place.exists()]
    return not all(os.access(place, os.W_OK, effective_ids=True) for place in places)


def open_to_read(path: Path) -> sqlite3.Connection | None:
    """Leaves no file behind. None if there are no records yet."""
    if not path.exists():
        return None
    log = Path(f"{path}-wal")
    if not is_read_only(path):
        mode = "mode=rw"  # a read-only connection could not remove the -wal and -shm files that it makes
    elif log.exists() and Path(f"{path}-shm").exists():
        mode = "mode=ro"  # someone else may be writing
    else:
        mode = _mode_without_files(log)
    try:
        return _open_unless_blank(path, mode)
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode not in _NO_ROOM:
            raise
        return _open_unless_blank(path, _mode_without_files(log))  # a full disk has no room for them either


def _mode_without_files(log: Path) -> str:
    """An immutable database needs no -wal or -shm file, but overlooks the commits that are still in its log."""
    return _PRIVATE_INDEX if log.exists() and log.stat().st_size else "immutable=1"


def _open_unless_blank(path: Path, mode: str) -> sqlite3.Connection | None:
    with _opening(f"{path.as_uri()}?{mode}") as connection:
        if mode == _PRIVATE_INDEX:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
        if not _is_blank(connection, path):
            return connection
    connection.close()
    return None


def open_to_write(path: Path) -> sqlite3.Connection:
    """Creates the file if need be."""
    if is_read_only(path):
        raise StorageError(f"cannot add to the database {path}: it is read-only, or its folder is; name another file")
    path.parent.mkdir(parents=True, exist_ok=True)
    with _opening(f"{path.as_uri()}?mode=rwc") as connection:
        if _is_blank(connection, path):
            _enter_wal_mode(connection)
        connection.execute("PRAGMA synchronous = NORMAL")  # in WAL mode, a commit then survives a killed process
        connection.execute("PRAGMA foreign_keys = ON")
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            if _is_blank(connection, path):  # another tuner may have been quicker
                _create_tables(connection)
    return connection


def open_copy(path: Path) -> sqlite3.Connection:
    """The records in a database of our own, which ends with the connection. SQLite spills it to disk if need be."""
    with _opening("") as copy:
        if original := open_to_read(path):
            with closing(original):
                original.backup(copy)
        else:
            _create_tables(copy)
    return copy


def _create_tables(connection: sqlite3.Connection) -> None:
    for statement in SCHEMA:
        connection.execute(statement)


@contextmanager
def _opening(uri: str) -> Iterator[sqlite3.Connection]:
    """The connection stays open, unless setting it up fails."""
    connection = sqlite3.connect(uri, uri=True, timeout=LOCK_SECONDS, isolation_level=None, check_same_thread=False)
    connection.row_factory = sqlite3.Row
    try:
        yield connection
    except BaseException:
        connection.close()
        raise


def _is_blank(connection: sqlite3.Connection, path: Path) -> bool:
    """True for an empty database, false for one of ours, and an error for anything else."""
    application, version, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if (application, version, tables) == (0, 0, 0):
        return True
    if application != APPLICATION_ID:
        raise StorageError(f"{path} is an SQLite file, but not a Tilewright database; name another file")
    if version != FORMAT_VERSION:
        raise StorageError(
            f"{path} has database format {version} and this Tilewright reads format {FORMAT_VERSION}; "
            "upgrade Tilewright or name another file"
        )
    return False


def _enter_wal_mode(connection: sqlite3.Connection) -> None:
    """SQLite does not wait for the lock that this needs, so two tuners starting together must retry."""
    give_up = time.monotonic() + LOCK_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > give_up:
                raise
            time.sleep(0.01)
