"""One file of the cache: a header of plain facts, sections of bytes, and a checksum.

Only the Tilewright that wrote an entry can have its key, so the layout needs no version.
"""

import json
import os
import struct
import weakref
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.cache.digests import CHUNK_BYTES, RunningChecksum, checksum
from tilewright.cache.mapping import mapped
from tilewright.files.sections import ALIGNMENT, Sections, padded, split, table_of

#: A smaller entry is read at once. It then holds no descriptor, and no change to its file can reach it.
LARGE_BYTES = 4 << 20
_PREFIX = struct.Struct("<II")  # the header's length, and its own CRC, so that it can be read without the rest
_CHECKSUM_BYTES = 32


class Damaged(Exception):
    """The file is not as it was written."""


class Entry:
    """An open entry, which stays readable if its file is evicted or replaced."""

    def __init__(self, descriptor: int, path: Path | None, is_new: bool = False) -> None:
        """It does not keep `descriptor`. What this process has just written, `is_new`, is mapped without a check."""
        self._path, self._size, self._is_new = path, os.fstat(descriptor).st_size, is_new
        header, self._start = read_header(descriptor)
        if header.get("name") != (path and path.name):
            raise Damaged
        self.facts, self._table = header["facts"], header["sections"]
        self.is_large = self._size >= LARGE_BYTES
        if self.is_large:
            self._descriptor = os.dup(descriptor)
            weakref.finalize(self, os.close, self._descriptor)
        else:
            self._sections = self._checked(_read(descriptor, self._size))

    def sections(self, to_keep: bool = False) -> Sections | None:
        """Large ones that are `to_keep` are mapped, and so shared. None if they are damaged: the file is removed."""
        if not self.is_large:
            return self._sections
        try:
            if to_keep and (content := mapped(self._descriptor, self._size)):
                return split(content, self._table, self._start) if self._is_new else self._checked(content)
            return None if to_keep and self._is_new else self._checked(_read(self._descriptor, self._size))
        except (Damaged, OSError):
            if self._path:
                with suppress(OSError):
                    self._path.unlink()
            return None

    def _checked(self, content: memoryview) -> Sections:
        if checksum(content[:-_CHECKSUM_BYTES]) != content[-_CHECKSUM_BYTES:]:
            raise Damaged
        return split(content, self._table, self._start)


def read_header(descriptor: int) -> tuple[dict[str, Any], int]:
    """With the offset at which it ends."""
    length, crc = _PREFIX.unpack(_read(descriptor, _PREFIX.size))
    end = _PREFIX.size + length
    if not _PREFIX.size < end < os.fstat(descriptor).st_size:
        raise Damaged
    text = _read(descriptor, end)[_PREFIX.size :]
    if zlib.crc32(text) != crc:
        raise Damaged
    return json.loads(bytes(text)), end


def pieces_of(name: str | None, label: str, facts: Any, sections: Sections) -> list[memoryview]:
    """All of an entry but its checksum. The `label` tells a person what it is."""
    header = json.dumps({"name": name, "label": label, "facts": facts, "sections": table_of(sections)}).encode()
    start = _PREFIX.pack(len(header), zlib.crc32(header)) + header
    return [memoryview(start), *padded(sections, len(start))]


def size_of(pieces: Iterable[memoryview]) -> int:
    return sum(map(len, pieces)) + _CHECKSUM_BYTES


def write_entry(descriptor: int, pieces: Iterable[memoryview]) -> None:
    running = RunningChecksum()
    with open(descriptor, "wb", closefd=False) as file:
        for chunk in _in_chunks(pieces):
            running.add(chunk)
            file.write(chunk)
        file.write(running.total())


def _in_chunks(pieces: Iterable[memoryview]) -> Iterator[bytearray]:
    """Linux keeps a file in huge pages only where it was written a whole one at a time."""
    chunk = bytearray()
    for piece in pieces:
        while len(piece) >= (room := CHUNK_BYTES - len(chunk)):
            chunk += piece[:room]
            yield chunk
            chunk, piece = bytearray(), piece[room:]
        chunk += piece
    if chunk:
        yield chunk


def _read(descriptor: int, size: int) -> memoryview:
    """The start of a file, in aligned memory."""
    memory = np.empty(size + ALIGNMENT, np.uint8)
    content = memory[-memory.ctypes.data % ALIGNMENT :][:size].data
    done = 0
    while done < size:
        if not (count := os.preadv(descriptor, [content[done:]], done)):
            raise Damaged
        done += count
    return content
