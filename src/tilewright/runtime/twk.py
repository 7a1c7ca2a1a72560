"""The .twk file: a kernel with its constants. docs/reference/formats.md describes the layout."""

import hashlib
import json
import os
import struct
import zlib
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from tilewright.decoding import reading
from tilewright.errors import StorageError
from tilewright.files import FileName, Role, protect, replacing
from tilewright.files.sections import Sections, padded, split, table_of
from tilewright.runtime.arrays import Array, aligned_empty
from tilewright.runtime.artifact import Artifact

FORMAT_VERSION = 4  # Version 2 adds the checks of indices, 3 open sizes and state, and 4 frames and archives.
_MAGIC = b"\x89TWK\r\n\x1a\n"  # as in PNG, a transfer in text mode changes these bytes
_PREFIX = struct.Struct("<8sIIQ")  # magic, version, bytes of JSON header, bytes in the file
_DIGEST_BYTES = 32


def write_twk(path: FileName, artifact: Artifact, stored: Mapping[int, Array]) -> None:
    sections = sections_of(artifact, stored)
    header = json.dumps(artifact.describe() | {"sections": table_of(sections)}).encode()
    body: list[bytes | memoryview] = [header, *padded(sections, _PREFIX.size + len(header))]
    size = _PREFIX.size + sum(map(len, body)) + _DIGEST_BYTES
    digest = hashlib.sha256()
    with replacing(path, Role.KERNEL) as file:
        for piece in (_PREFIX.pack(_MAGIC, FORMAT_VERSION, len(header), size), *body):
            digest.update(piece)
            file.write(piece)
        file.write(digest.digest())


def read_twk(path: FileName) -> tuple[Artifact, dict[int, Array]]:
    """The artifact and its stored buffers, which are aligned views of the one copy of the file in memory.

    The file is not mapped: it is the user's, who may copy another over it while the kernel runs.
    """
    with reading(f"cannot read {os.fspath(path)}", damage="it is damaged: its header does not describe a kernel"):
        try:
            content, header_bytes = _verified_content(path)
        except MemoryError as error:
            raise StorageError("it does not fit in memory") from error
        protect(path, Role.KERNEL)
        start = _PREFIX.size + header_bytes
        header = json.loads(content[_PREFIX.size : start].tobytes())
        return from_sections(header, split(content.data, header["sections"], start))


def _verified_content(path: FileName) -> tuple[Array, int]:
    with open(path, "rb") as file:
        prefix = file.read(_PREFIX.size)
        if len(prefix) < _PREFIX.size or not prefix.startswith(_MAGIC):
            raise StorageError("it is not a saved Tilewright kernel")
        _, version, header_bytes, size = _PREFIX.unpack(prefix)
        if version > FORMAT_VERSION:
            raise StorageError(f"it has format {version}, and this Tilewright reads up to {FORMAT_VERSION}: upgrade")
        if (actual := os.fstat(file.fileno()).st_size) != size:
            raise StorageError(f"it is damaged: it has {actual} bytes, and should have {size}")
        content = aligned_empty((size,), np.dtype(np.uint8))
        file.seek(0)
        file.readinto(content.data)
    if hashlib.sha256(content[:-_DIGEST_BYTES].data).digest() != content[-_DIGEST_BYTES:].tobytes():
        raise StorageError("it is damaged: its checksum does not match")
    return content, header_bytes


def sections_of(artifact: Artifact, stored: Mapping[int, Array]) -> Sections:
    """All of a kernel that `artifact.describe()` leaves out."""
    sections = {"code": memoryview(artifact.code)}
    for kind, listing in artifact.listings.items():
        if kind != "asm":  # making that one means compiling again
            text = listing().encode(errors="backslashreplace")
            sections[f"listing/{kind}"] = memoryview(zlib.compress(text, zlib.Z_BEST_SPEED))
    for position, array in sorted(stored.items()):
        sections[f"buffer/{position}"] = array.reshape(-1).view(np.uint8).data
    return sections


def from_sections(description: Mapping[str, Any], sections: Sections) -> tuple[Artifact, dict[int, Array]]:
    """The inverse of `describe` and `sections_of`. The buffers are views of their sections."""
    listings = {kind: partial(_inflate, data) for kind, data in _under("listing/", sections).items()}
    artifact = Artifact.described(description, bytes(sections["code"]), listings)
    stored = {}
    for position, data in _under("buffer/", sections).items():
        parameter = artifact.parameters[int(position)]
        stored[int(position)] = np.frombuffer(data, np.uint8).view(parameter.dtype.numpy).reshape(parameter.shape)
    return artifact, stored


def _under(prefix: str, sections: Sections) -> Sections:
    return {name.removeprefix(prefix): data for name, data in sections.items() if name.startswith(prefix)}


def _inflate(data: memoryview) -> str:
    with reading("cannot read a listing in the saved kernel", zlib.error):
        return zlib.decompress(data).decode()
