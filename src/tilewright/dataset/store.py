"""A data set: a folder of Parquet files, each holding some rows of one graph.

PyArrow is loaded only when a file is read or written, so that the rest of the package works without it.
"""

import os
import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

from tilewright.dataset.rows import COLLECTIONS, Collection, Row, check_collection
from tilewright.errors import StorageError
from tilewright.extras import require
from tilewright.files.writing import checked_path, explained

ROWS_IN_A_FILE = 256  # a file is written anew as it grows, so it stays small


@dataclass(frozen=True)
class GraphEntry:
    """A graph on one machine with one thread count: the rows that can be ranked against each other."""

    collection: Collection
    name: str
    key: str
    family: str
    machine: str
    threads: int
    count: int  # of its rows, failures included
    files: tuple[Path, ...] = field(repr=False)


class Dataset:
    """The data set in the folder `path`. `graphs` lists what it holds, and `rows` reads one graph's measurements.

    A writer only ever replaces files that it made, each in one step. So any number may write, or be killed.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        require("pyarrow", "a data set")
        self.path = checked_path(path)
        self._growing: tuple[Path, list[Row]] | None = None

    def __repr__(self) -> str:
        return f"Dataset({os.fspath(self)!r})"

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def create(self) -> None:
        """Make the folders, unless they are there."""
        with explained(f"cannot make a data set in {self.path}"):
            for collection in COLLECTIONS:
                (self.path / collection).mkdir(parents=True, exist_ok=True)

    def graphs(self, collection: Collection | None = None) -> list[GraphEntry]:
        """Those of one collection or of both, in the order first written. This reads only the files' footers."""
        if collection is not None:
            check_collection(collection)
        if not any(os.path.isdir(self.path / each) for each in COLLECTIONS):
            raise StorageError(f"there is no data set in {self.path}; make one with `tilewright dataset collect`")
        return [graph for each in COLLECTIONS if collection in (None, each) for graph in self._graphs(each)]

    def rows(self, graph: GraphEntry) -> list[Row]:
        """The measurements of one of the `graphs`, oldest first, failures included."""
        from tilewright.dataset.parquet import read_rows

        return [row for file in graph.files for row in read_rows(file)]

    def add(self, rows: Iterable[Row]) -> None:
        """The rows are on disk when this returns."""
        from tilewright.dataset.parquet import heading_of, write_rows

        self.create()
        for heading, group in groupby(rows, heading_of):
            file, held = self._growing or (None, [])
            if file is None or heading_of(held[0]) != heading or len(held) >= ROWS_IN_A_FILE:
                file, held = self.path / heading["collection"] / f"{time.time_ns()}-{secrets.token_hex(4)}.parquet", []
            held = [*held, *group]
            write_rows(file, held)
            self._growing = file, held

    def _graphs(self, collection: Collection) -> list[GraphEntry]:
        from tilewright.dataset.parquet import read_heading

        found: dict[tuple[str, str, int], GraphEntry] = {}
        for file in sorted((self.path / collection).glob("[!.]*.parquet")):
            heading, count = read_heading(file)
            if heading["collection"] != collection:
                raise StorageError(f"{file} belongs to the {heading['collection']} collection; move it to that folder")
            place = heading["key"], heading["machine"], heading["threads"]
            known = found.get(place) or GraphEntry(**heading, count=0, files=())
            found[place] = replace(known, count=known.count + count, files=(*known.files, file))
        return list(found.values())
