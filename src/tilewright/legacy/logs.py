"""The one-record-a-line logs of Ansor and AutoTVM. A record is a pair of an input and a result."""

import json
import math
import os
import statistics
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TextIO, TypeVar

from tilewright.adapter import Role, appending, protect, write_file
from tilewright.errors import Error, StorageError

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
        with appending(path, role) as file:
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


def rewrite_lines(path: FileName, lines: Iterable[str], role: Role = Role.LOG) -> None:
    write_file(path, "".join(f"{line.rstrip()}\n" for line in lines), role)


def records_in(source: Any, load: Callable[[Any], Iterable[Any]]) -> Iterator[Any]:
    """Those of a record, of a log's name or an open log, which `load` reads, or of a list of any of these."""
    if isinstance(source, str | os.PathLike) or hasattr(source, "readline"):
        yield from load(source)
    elif isinstance(source, tuple | list) and len(source) == 2 and hasattr(source[1], "costs"):
        yield source
    else:
        for entry in source or ():
            yield from records_in(entry, load)


def check_costs(costs: Sequence[float], error_no: int) -> None:
    if not error_no and not (costs and all(0 <= cost < math.inf for cost in costs)):
        raise ValueError(f"its times are {list(costs)}")


def mean_cost(result: Any) -> float:
    return math.inf if result.error_no else statistics.fmean(result.costs)


def fastest_by(records: Iterable[Any], places_of: Callable[[Any], Iterable[object]]) -> dict[object, Any]:
    """The fastest valid record for each of the places that its input competes for."""
    best: dict[object, Any] = {}
    for inp, result in records:
        for place in () if result.error_no else places_of(inp):
            if place not in best or mean_cost(result) < mean_cost(best[place][1]):
                best[place] = inp, result
    return best
