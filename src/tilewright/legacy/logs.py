"""Reading and appending to the one-record-a-line logs of Ansor and AutoTVM."""

import json
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO, TypeVar

from tilewright.errors import Error, StorageError
from tilewright.files.protection import Role, protect, refuse_protected
from tilewright.files.writing import make_folder, write_text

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
    records = _record_texts(lines)
    for number, text in records:
        try:
            yield parse_line(text, decode, f"{name}, line {number}")
        except StorageError as error:
            if not _is_torn(text) or next(records, None):
                raise error
            warnings.warn(f"{name}, line {number}: skipping a last record that was cut short", stacklevel=2)


def _record_texts(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """With the number of the line on which each starts."""
    numbered = ((number, line.lstrip("\ufeff")) for number, line in enumerate(lines, 1))
    for number, line in numbered:
        text = line.strip()
        if text == "{":
            yield number, _spread_record(line for _, line in numbered)
        # Ansor skips every line that starts with a space, so its logs may hold indented notes.
        elif text.startswith("{") or (text and not text.startswith("#") and not line.startswith(" ")):
            yield number, text


def _spread_record(lines: Iterator[str]) -> str:
    """The record that a JSON formatter has spread over these lines, whose opening brace has been read."""
    parts, depth, length = ["{"], 1, 0
    for line in lines:
        parts.append(text := line.strip())
        depth += text.endswith("{") - text.startswith("}")
        length += len(line)
        if depth == 0 or length > MAX_LINE:
            break
    return "".join(parts)


def _is_torn(text: str) -> bool:
    """Whether `text` is the start of a record: the parser then fails at its end, or in a last string or word."""
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        return text[:1] == "{" and (error.msg.startswith("Unterminated") or not set(text[error.pos :]) & set(",]}"))
    except (ValueError, RecursionError):
        pass
    return False


def read_log(path: FileName, decode: Callable[[Any], Record]) -> Iterator[Record]:
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            for number, record in enumerate(parse_lines(_short_lines(file), decode, os.fspath(path))):
                if number == 0:  # Only now is it known to be a log.
                    protect(path, Role.LOG)
                yield record
    except OSError as error:
        raise StorageError(f"cannot read the log {os.fspath(path)}: {error.strerror}") from error


def _short_lines(file: TextIO) -> Iterator[str]:
    """Some other large file, given by mistake, is refused without being read whole."""
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
        if len(line) > MAX_LINE:
            raise StorageError(f"{file.name}, line {number} is over the limit of {MAX_LINE:,} characters")
        yield line


def append_lines(path: FileName, lines: Iterable[str], role: Role = Role.LOG) -> None:
    """A last line without its newline gets one; if it is torn, it becomes a comment, so that the log stays readable."""
    try:
        refuse_protected(path, role)
        make_folder(Path(path).parent)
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
        protect(path, role)
    except OSError as error:
        raise StorageError(f"cannot write the log {os.fspath(path)}: {error.strerror}") from error


def rewrite_lines(path: FileName, lines: Iterable[str], role: Role = Role.LOG) -> None:
    write_text(path, "".join(f"{line.rstrip()}\n" for line in lines), role)
