"""Reading and appending to the one-record-a-line logs of Ansor and AutoTVM."""

import json
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO, TypeVar

from tilewright.errors import Error, StorageError
from tilewright.runtime.files import replacing

MAX_LINE = 1 << 24

Record = TypeVar("Record")
FileName = str | os.PathLike[str]


def parse_line(line: str, decode: Callable[[Any], Record], place: str = "the line") -> Record:
    try:
        return decode(json.loads(line))
    except json.JSONDecodeError as error:
        raise StorageError(f"{place} is not a JSON record: {error.msg} at column {error.colno}") from error
    except (Error, ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        cause = f"it lacks the field {error}" if isinstance(error, KeyError) else error
        raise StorageError(f"{place} is not a valid record: {cause}") from error


def parse_lines(lines: Iterable[str], decode: Callable[[Any], Record], name: object) -> Iterator[Record]:
    """A last line that a crash cut short is skipped with a warning. Other damage is an error."""
    stripped = ((number, line.strip().lstrip("\ufeff")) for number, line in enumerate(lines, 1))
    records = ((number, text) for number, text in stripped if text and not text.startswith("#"))
    for number, text in records:
        try:
            yield parse_line(text, decode, f"{name}, line {number}")
        except StorageError as error:
            if not _is_torn(text) or next(records, None):
                raise error
            warnings.warn(f"{name}, line {number}: skipping a last record that was cut short", stacklevel=2)


def _is_torn(text: str) -> bool:
    """Whether `text` is the start of a record: the parser then fails at its end, or in a last string or word."""
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        return text[:1] == "{" and (error.msg.startswith("Unterminated") or not set(text[error.pos :]) & set(",]}"))
    except (ValueError, RecursionError):
        pass
    return False


def read_log(path: FileName, decode: Callable[[Any], Record], skip_indented: bool = False) -> Iterator[Record]:
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            lines = ("" if skip_indented and line.startswith(" ") else line for line in _short_lines(file))
            yield from parse_lines(lines, decode, os.fspath(path))
    except OSError as error:
        raise StorageError(f"cannot read the log {os.fspath(path)}: {error.strerror}") from error


def _short_lines(file: TextIO) -> Iterator[str]:
    """Some other large file, given by mistake, is refused without being read whole."""
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
        if len(line) > MAX_LINE:
            raise StorageError(f"{file.name}, line {number} is over the limit of {MAX_LINE:,} characters")
        yield line


def append_lines(path: FileName, lines: Iterable[str]) -> None:
    """A last line without its newline gets one; if it is torn, it becomes a comment, so that the log stays readable."""
    try:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with open(path, "ab+") as file:
            file.seek(max(file.tell() - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                file.seek(0)
                last = file.read().rpartition(b"\n")[2]
                if _is_torn(last.decode("utf-8-sig", "replace").strip()):
                    file.truncate(file.tell() - len(last))
                    file.write(b"# cut short: " + last)
                file.write(b"\n")
            file.write("".join(f"{line.rstrip()}\n" for line in lines).encode())
    except OSError as error:
        raise StorageError(f"cannot write the log {os.fspath(path)}: {error.strerror}") from error


def rewrite_lines(path: FileName, lines: Iterable[str]) -> None:
    with replacing(Path(path)) as temporary:
        temporary.write_text("".join(f"{line.rstrip()}\n" for line in lines), encoding="utf-8")
