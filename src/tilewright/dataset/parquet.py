"""Rows as a Parquet file. Its footer says which format it has and which graph it holds."""

import dataclasses
import json
import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tilewright.dataset.rows import Row
from tilewright.decoding import check_version, decoded, reading
from tilewright.display import encodable
from tilewright.errors import StorageError
from tilewright.extras import importing
from tilewright.files import Role, replacing
from tilewright.measure.paired import Attempt

with importing("pyarrow", "a data set"):
    import pyarrow as pa
    import pyarrow.parquet as pq

VERSION = 1
MAX_ROWS = 100_000  # In one file. Ours have a few hundred.
_FOOTER_KEY = b"tilewright"
_HEADING = {"collection": str, "name": str, "key": str, "family": str, "machine": str, "threads": int}

_SAMPLES = pa.list_(pa.float64())
_ATTEMPT = pa.struct(
    {"seconds": _SAMPLES, "calls": pa.int64(), "default_seconds": _SAMPLES, "default_calls": pa.int64()}
)
_STORED = {
    **dict.fromkeys(["collection", "sampling", "name", "key", "family", "definition", "configuration"], pa.string()),
    "schedules": pa.list_(pa.string()),
    "variant": pa.string(),
    "formula_seconds": pa.float64(),
    **dict.fromkeys(["status", "error", "binary"], pa.string()),
    "attempts": pa.list_(_ATTEMPT),
    "machine": pa.string(),
    "threads": pa.int64(),
    **dict.fromkeys(["tilewright_version", "llvm_version"], pa.string()),
    "seed": pa.int64(),
}
# These follow from `attempts`. They are written for other programs, and never read back.
_DERIVED = {**dict.fromkeys(["seconds", "default_seconds", "relative", "noise"], pa.float64()), "noisy": pa.bool_()}


def heading_of(row: Row) -> dict[str, Any]:
    """What all the rows of a file share."""
    heading = {name: getattr(row, name) for name in _HEADING}
    return heading | {"name": encodable(row.name), "family": encodable(row.family)}


def write_rows(file: Path, rows: Sequence[Row]) -> None:
    footer = json.dumps({"version": VERSION, **heading_of(rows[0])})
    table = pa.Table.from_pylist([_record(row) for row in rows], pa.schema({**_STORED, **_DERIVED}))
    options = {"compression": "zstd", "write_page_checksum": True, "write_statistics": False, "store_schema": False}
    with replacing(file, Role.DATA_SET) as stream, pq.ParquetWriter(stream, table.schema, **options) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({_FOOTER_KEY: footer})


def read_heading(file: Path) -> tuple[dict[str, Any], int]:
    """With the number of rows. Only the footer is read."""
    with _opened(file) as (parquet, heading):
        return heading, parquet.metadata.num_rows


def read_rows(file: Path) -> list[Row]:
    with _opened(file) as (parquet, heading):
        table = parquet.read(list(_STORED), use_threads=False).select(list(_STORED)).cast(pa.schema(_STORED))
        rows = [_row(record) for batch in table.to_batches(16) for record in batch.to_pylist()]
        if any(heading_of(row) != heading for row in rows):
            raise ValueError("its rows and its footer name different graphs")
        return rows


@contextmanager
def _opened(file: Path) -> Iterator[tuple[Any, dict[str, Any]]]:
    with (
        reading(f"cannot read {file}", pa.ArrowException),
        file.open("rb") as stream,
        pq.ParquetFile(stream, page_checksum_verification=True) as parquet,
    ):
        if _FOOTER_KEY not in (footer := parquet.metadata.metadata or {}):
            raise StorageError("it is a Parquet file, but not part of a Tilewright data set")
        heading = json.loads(footer[_FOOTER_KEY])
        check_version(heading.pop("version"), VERSION)
        if (count := parquet.metadata.num_rows) > MAX_ROWS:
            raise StorageError(f"it has {count:,} rows, and the limit for one file is {MAX_ROWS:,}")
        if {name: type(value) for name, value in heading.items()} != _HEADING:
            raise ValueError("its footer does not name a graph")
        yield parquet, heading


def _record(row: Row) -> dict[str, Any]:
    record = {name: getattr(row, name) for name in (*_STORED, *(_DERIVED if row.attempts else ["noisy"]))}
    record["error"], record["configuration"] = encodable(row.error), json.dumps(row.configuration)
    record["attempts"] = [dataclasses.asdict(attempt) for attempt in row.attempts]
    return record | heading_of(row)


def _row(record: dict[str, Any]) -> Row:
    if missing := [name for name, value in record.items() if value is None and name != "variant"]:
        raise ValueError(f"a row has no {missing[0]}")
    attempts = decoded(tuple[Attempt, ...], record["attempts"], "attempts")
    if not record["schedules"] or (record["status"] == "ok" and not attempts) or not all(map(_is_sound, attempts)):
        raise ValueError("a row lacks its schedule, or its timings are not pairs of positive times")
    if record["status"] == "ok" and not 0 < record["formula_seconds"] < math.inf:
        raise ValueError("a row's estimate is not a positive time")
    record["definition"] = sys.intern(record["definition"])  # one copy serves all the graph's rows
    record["configuration"] = dict(json.loads(record["configuration"]))
    record["schedules"], record["attempts"] = tuple(record["schedules"]), attempts
    return Row(**record)


def _is_sound(attempt: Attempt) -> bool:
    ours, theirs = attempt.seconds, attempt.default_seconds
    return 0 < len(ours) == len(theirs) and all(0 < seconds < math.inf for seconds in (*ours, *theirs))
