"""Reads the arrays of an .npz file a few rows at a time. `np.load` would inflate each one whole."""

import lzma
import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from tilewright.decoding import reading
from tilewright.errors import StorageError
from tilewright.files import Role, protect

CHUNK_BYTES = 1 << 22
MAX_BYTES = 1 << 30  # Of what must be held at once: one row of a streamed array, or the whole of any other.
# What zipfile, zlib and NumPy's header parser raise on a damaged file. An encrypted one gives a RuntimeError.
_FAULTS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, SyntaxError, tokenize.TokenError)


class Header(NamedTuple):
    shape: tuple[int, ...]
    by_columns: bool
    dtype: np.dtype


class Npz:
    """Holds the file open only while it reads, as a collection has thousands."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as archive:
            self.names = {name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")}
        protect(path, Role.GRAPH)

    def header(self, name: str) -> Header:
        with self._array(name) as (header, _):
            return header

    def whole(self, name: str) -> np.ndarray:
        with self._array(name) as (header, stream):
            return self._read(name, stream, header)

    def chunks(self, name: str) -> Iterator[np.ndarray]:
        """Successive slices along the first axis."""
        with self._array(name) as (header, stream):
            count, *row = header.shape
            step = max(CHUNK_BYTES // max(math.prod(row) * header.dtype.itemsize, 1), 1)
            if header.by_columns:  # Its rows are scattered.
                yield from np.split(self._read(name, stream, header), range(step, count, step))
                return
            for start in range(0, count, step):
                yield self._read(name, stream, header._replace(shape=(min(step, count - start), *row)))

    def error(self, cause: str) -> StorageError:
        return StorageError(f"cannot read {self.path}: {cause}")

    def _read(self, name: str, stream: IO[bytes], header: Header) -> np.ndarray:
        size = math.prod(header.shape) * header.dtype.itemsize
        if size > MAX_BYTES:
            raise StorageError(f"{name} needs {size:,} bytes at once, and the limit is {MAX_BYTES:,}")
        data = stream.read(size)
        if len(data) < size:
            raise StorageError(f"{name} is cut short")
        return np.frombuffer(data, header.dtype).reshape(header.shape, order="F" if header.by_columns else "C")

    @contextmanager
    def _array(self, name: str) -> Iterator[tuple[Header, IO[bytes]]]:
        if name not in self.names:
            raise self.error(f"it has no array {name}")
        with self._opened() as archive, archive.open(f"{name}.npy") as stream:
            parse = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
            header = Header(*parse(stream))
            if header.dtype.kind not in "biuf":
                raise StorageError(f"{name} holds {header.dtype}, not numbers")
            size = math.prod(header.shape) * header.dtype.itemsize
            if min(header.shape, default=0) < 0 or size > archive.getinfo(f"{name}.npy").file_size:
                raise StorageError(f"{name} holds less than its shape {header.shape} says")
            yield header, stream

    @contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        guard = reading(f"cannot read {self.path}", *_FAULTS, damage="it is damaged, or not an .npz file")
        with guard, zipfile.ZipFile(self.path) as archive:
            yield archive
