"""Keys, digests and checksums. Weights are read at every start, so several cores take part, each on its own chunks."""

import hashlib
import json
import os
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np

from tilewright.machine.host import available_threads

CHUNK_BYTES = 2 << 20  # A huge page.
_CHUNKS_FOR_A_THREAD = 4
_MOST_THREADS = 8  # Past that, memory is the limit.


def key_of(*parts: object) -> str | None:
    """A digest of plain data. None for anything else, since what a function or an object stands for is not known."""
    try:
        return digest(json.dumps(parts, default=_numbers).encode())
    except (TypeError, ValueError, RecursionError):
        return None


def digest(data: bytes | memoryview) -> str:
    """What tells these bytes from any others."""
    view = memoryview(data)
    return _combined(_by_chunks(lambda start: _sha256(view[start : start + CHUNK_BYTES]), len(view))).hex()


def digest_of_file(descriptor: int, offset: int, length: int) -> str:
    """The `digest` of part of a file, which is never in memory as a whole."""

    def of_chunk(start: int) -> bytes:
        return _sha256(os.pread(descriptor, min(CHUNK_BYTES, length - start), offset + start))

    return _combined(_by_chunks(of_chunk, length)).hex()


def checksum(data: memoryview) -> bytes:
    """What shows accidental damage, in a third of the time of a digest."""
    return _combined(_by_chunks(lambda start: _crc(data[start : start + CHUNK_BYTES]), len(data)))


class RunningChecksum:
    """The `checksum` of data that comes in chunks, of which only the last may be short."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def add(self, chunk: bytearray) -> None:
        self._parts.append(_crc(chunk))

    def total(self) -> bytes:
        return _combined(self._parts)


def _numbers(value: object) -> object:
    if not isinstance(value, np.generic | np.ndarray):
        raise TypeError
    return value.tolist()


def _by_chunks(function: Callable[[int], bytes], length: int) -> list[bytes]:
    starts = range(0, length, CHUNK_BYTES)
    if (wanted := min(len(starts) // _CHUNKS_FOR_A_THREAD, _MOST_THREADS)) > 1:
        # No thread can start in a process that is at its limit, or is ending.
        with suppress(RuntimeError), ThreadPoolExecutor(min(wanted, available_threads())) as pool:
            return list(pool.map(function, starts))
    return list(map(function, starts))


def _combined(parts: Iterable[bytes]) -> bytes:
    return _sha256(b"".join(parts))


def _sha256(data: bytes | memoryview) -> bytes:
    return hashlib.sha256(data).digest()


def _crc(data: bytearray | memoryview) -> bytes:
    return zlib.crc32(data).to_bytes(4)
