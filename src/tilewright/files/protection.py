"""The files that no output may replace: those that this process has read, and stores, whoever uses them.

Every reader calls `protect`, and every writer `refuse_protected`. Files are told apart as the system does it, so the
spelling of a path and the links on the way to it make no difference.
"""

import enum
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from tilewright.errors import StorageError

FileName = str | os.PathLike[str]


class Role(enum.StrEnum):
    """What a file is to us, in the words of a refusal."""

    DATABASE = "a record database"
    DATA_SET = "a file of a data set"
    GRAPH = "a graph that was read"
    MODEL = "a model that was read"
    WEIGHTS = "the external data of a model that was read"
    SCRIPT = "a Python file that was run"
    KERNEL = "a kernel that was loaded"
    MODULE = "a module that was loaded"
    PREDICTOR = "a trained model that was loaded"
    REPORT = "a report that was read"
    LOG = "a tuning log"
    LATENCIES = "a log of latencies"


_SQLITE_SUFFIXES = ("-wal", "-shm", "-journal")
_STORE_SIGNATURES = {
    Role.DATABASE: re.compile(rb"SQLite format 3\0"),
    Role.DATA_SET: re.compile(rb"PAR1"),
    Role.LOG: re.compile(rb'(\xef\xbb\xbf)?\s*(#.*\n\s*)*\{\s*"(i|input)":\s*\['),
}
_SIGNATURE_BYTES = 4096

_protected: dict[str, Role] = {}  # by real path


def protect(path: FileName, role: Role) -> None:
    """Note that a file has been read, so that no output of another role replaces it."""
    real = os.path.realpath(path)
    for suffix in ("", *_SQLITE_SUFFIXES) if role is Role.DATABASE else ("",):
        _protected[real + suffix] = role


def release(path: FileName) -> None:
    """For a name that has just been given to a new file."""
    _protected.pop(os.path.realpath(path), None)


@contextmanager
def protecting_afresh() -> Iterator[None]:
    """Within the block, only what the block itself reads counts as an input, as in a process of its own."""
    earlier = dict(_protected)
    _protected.clear()
    try:
        yield
    finally:
        _protected.update(earlier)


def refuse_protected(path: FileName, updates: Role | None = None) -> None:
    """`updates` is the role of what is written: a kernel may be saved over a kernel, but over no other input."""
    real = os.path.realpath(path)
    exists = os.path.isfile(real)
    for other, role in list(_protected.items()):
        if role is updates:
            continue
        # A database is protected before it is made, and its companions come and go.
        if (exists and _is_same_file(real, other)) or (role is Role.DATABASE and real == other):
            raise _refusal(path, other, role)
    # Only now may the file be opened: closing a database that we have open would drop SQLite's locks on it.
    if (store := _kind_of_store(real)) and store is not updates:
        raise _refusal(path, real, store)
    if real.endswith(_SQLITE_SUFFIXES) and _kind_of_store(database := real.rpartition("-")[0]) is Role.DATABASE:
        raise _refusal(path, real, f"part of the database {database}")


def refuse_same(output: FileName, *inputs: FileName) -> None:
    """For a call that makes a file from others of the same role."""
    for each in inputs:
        if _is_same_file(os.path.realpath(output), each):
            raise _refusal(output, each, "the input of this call")


def _refusal(path: FileName, known_as: FileName, what: str) -> StorageError:
    other_name = "" if os.path.abspath(known_as) == os.path.abspath(path) else f"{os.fspath(known_as)}, "
    return StorageError(f"cannot write {os.fspath(path)}: it is {other_name}{what}; name another file")


def _is_same_file(first: FileName, second: FileName) -> bool:
    try:
        return os.path.samefile(first, second)
    except OSError:
        return False


def _kind_of_store(path: str) -> Role | None:
    if not os.path.isfile(path) or not os.access(path, os.R_OK, effective_ids=True):
        return None
    with open(path, "rb") as file:
        start = file.read(_SIGNATURE_BYTES)
    return next((role for role, signature in _STORE_SIGNATURES.items() if signature.match(start)), None)
