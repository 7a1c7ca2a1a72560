"""The one-record-a-line logs of Ansor and AutoTVM. A record is a pair of an input and a result."""

import json
import math
import os
import statistics
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TextIO, TypeVar

from tilewright.adapter import Outcome, Role, appending, protect, write_file
from tilewright.errors import Error, StorageError

MAX_LINE = 1 << 24

Record = TypeVar("Record")
FileName = str | os.PathLike[str]


@dataclass(frozen=True)
class LogReader(Generic[Record]):
    """Reads the records that `decode` makes of JSON data."""

    decode: Callable[[Any], Record]
    may_be_missing: bool = False  # Then a file that does not exist is an empty log, with a warning.

    def parse(self, line: str, place: str = "the line") -> Record:
        try:
            return self.decode(json.loads(line))
        except json.JSONDecodeError as error:
            raise StorageError(f"{place} is not a JSON record: {error.msg} at column {error.colno}") from error
        except (Error, ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            cause = f"it lacks the field {error}" if isinstance(error, KeyError) else error
            raise StorageError(f"{place} is not a valid record: {cause}") from error

    def parse_lines(self, lines: Iterable[str], name: object = None) -> Iterator[Record]:
        """A last line that a crash cut short is skipped with a warning. Other damage is an error."""
        records, name = _record_texts(lines), name or getattr(lines, "name", "the log")
        for number, text in records:
            try:
                yield self.parse(text, f"{name}, line {number}")
            except StorageError as error:
                if not _is_torn(text) or next(records, None):
                    raise error
                warnings.warn(f"{name}, line {number}: skipping a last record that was cut short", stacklevel=2)

    def read(self, path: FileName) -> Iterator[Record]:
        if self.may_be_missing and not os.path.exists(path):
            warnings.warn(f"{os.fspath(path)} does not exist, so it has no records", stacklevel=3)
            return iter(())
        return self._read(path)

    def _read(self, path: FileName) -> Iterator[Record]:
        try:
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                for number, record in enumerate(self.parse_lines(_short_lines(file), os.fspath(path))):
                    if number == 0:  # Only now is it known to be a log.
                        protect(path, Role.LOG)
                    yield record
        except OSError as error:
            raise StorageError(f"cannot read the log {os.fspath(path)}: {error.strerror}") from error

    def records_in(self, source: Any) -> Iterator[Any]:
        """Those of a log's name, of an open log, of a record, or of a list of any of these."""
        if isinstance(source, str | os.PathLike):
            yield from self.read(source)
        elif hasattr(source, "readline"):
            yield from self.parse_lines(source)
        elif isinstance(source, tuple | list) and len(source) == 2 and hasattr(source[1], "costs"):
            yield source
        else:
            for entry in source or ():
                yield from self.records_in(entry)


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


class MeasureErrorNo:
    NO_ERROR, INSTANTIATION_ERROR, COMPILE_HOST, COMPILE_DEVICE, RUNTIME_DEVICE = range(5)
    WRONG_ANSWER, BUILD_TIMEOUT, RUN_TIMEOUT, UNKNOWN_ERROR = range(5, 9)


def error_number(outcome: Outcome) -> int:
    building = outcome.failed_to_compile
    return {
        "ok": MeasureErrorNo.NO_ERROR,
        "illegal": MeasureErrorNo.INSTANTIATION_ERROR,
        "wrong": MeasureErrorNo.WRONG_ANSWER,
        "timeout": MeasureErrorNo.BUILD_TIMEOUT if building else MeasureErrorNo.RUN_TIMEOUT,
        "error": MeasureErrorNo.UNKNOWN_ERROR,
    }.get(outcome.status, MeasureErrorNo.COMPILE_HOST if building else MeasureErrorNo.RUNTIME_DEVICE)


class LapTimer:
    def __init__(self) -> None:
        self._last = time.monotonic()

    def lap(self) -> float:
        """The seconds since the lap before."""
        before, self._last = self._last, time.monotonic()
        return self._last - before
