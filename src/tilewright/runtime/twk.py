"""The .twk file: a kernel with its constants. docs/reference/formats.md describes the layout."""

import hashlib
import json
import os
import struct
import zlib
from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from tilewright.decoding import reading
from tilewright.errors import StorageError
from tilewright.files import FileName, Role, protect, replacing
from tilewright.runtime.arrays import ALIGNMENT, Array, aligned_empty
from tilewright.runtime.artifact import Artifact

FORMAT_VERSION = 3  # Version 2 adds the checks of indices, and 3 open sizes and state.
_MAGIC = b"\x89TWK\r\n\x1a\n"  # as in PNG, a transfer in text mode changes these bytes
_PREFIX = struct.Struct("<8sIIQ")  # magic, version, bytes of JSON header, bytes in the file
_DIGEST_BYTES = 32


def write_twk(path: FileName, artifact: Artifact, stored: Mapping[int, Array]) -> None:
    sections: dict[str, memoryview] = {"code": memoryview(artifact.code)}
    for kind, listing in artifact.listings.items():
        if kind != "asm":  # making that one means compiling again
            sections[f"listing/{kind}"] = memoryview(zlib.compress(listing().encode()))
    for position, array in sorted(stored.items()):
        sections[f"buffer/{position}"] = array.reshape(-1).view(np.uint8).data
    header = artifact.describe() | {"sections": [[name, len(data)] for name, data in sections.items()]}
    digest = hashlib.sha256()
    with replacing(path, Role.KERNEL) as file:
        for piece in _pieces(json.dumps(header).encode(), sections):
            digest.update(piece)
            file.write(piece)
        file.write(digest.digest())


def _pieces(header: bytes, sections: Mapping[str, memoryview]) -> Iterator[bytes | memoryview]:
    body: list[bytes | memoryview] = [header]
    offset = _PREFIX.size + len(header)
    for data in sections.values():
        padding = bytes(-offset % ALIGNMENT)
        body += [padding, data]
        offset += len(padding) + len(data)
    yield _PREFIX.pack(_MAGIC, FORMAT_VERSION, len(header), offset + _DIGEST_BYTES)
    yield from body


def read_twk(path: FileName) -> tuple[Artifact, dict[int, Array]]:
    """The artifact and its stored buffers, which are aligned views of the one copy of the file in memory."""
    with reading(f"cannot read {os.fspath(path)}", damage="it is damaged: its header does not describe a kernel"):
        try:
            content, header_bytes = _verified_content(path)
        except MemoryError as error:
            raise StorageError("it does not fit in memory") from error
        protect(path, Role.KERNEL)
        return _decode(content, header_bytes)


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


def _decode(content: Array, header_bytes: int) -> tuple[Artifact, dict[int, Array]]:
    offset = _PREFIX.size + header_bytes
    header = json.loads(content[_PREFIX.size : offset].tobytes())
    sections, listings = {}, {}
    for name, size in header["sections"]:
        offset += -offset % ALIGNMENT
        sections[name] = content[offset : offset + size]
        offset += size
        if name.startswith("listing/"):
            listings[name.removeprefix("listing/")] = partial(_inflate, sections[name])
    artifact = Artifact.described(header, sections["code"].tobytes(), listings)
    stored = {}
    for name, data in sections.items():
        if name.startswith("buffer/"):
            position = int(name.removeprefix("buffer/"))
            parameter = artifact.parameters[position]
            stored[position] = data.view(parameter.dtype.numpy).reshape(parameter.shape)
    return artifact, stored


def _inflate(data: Array) -> str:
    with reading("cannot read a listing in the saved kernel", zlib.error):
        return zlib.decompress(data.data).decode()
