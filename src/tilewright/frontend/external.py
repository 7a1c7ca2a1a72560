"""The files of a model, and the parts of them that it reads.

A tensor's data may be in a file of its own. onnx and onnx-ir refuse links there, which download caches are.
"""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np

from tilewright.cache import digest_of_file
from tilewright.errors import ModelImportError
from tilewright.files import Role, protect

MAX_FILE_BYTES = 2**31


class Span(NamedTuple):
    """Where a tensor's data is. The `location` is as the model gives it."""

    location: str
    offset: int
    length: int


def read_model(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ModelImportError(
                f"{str(path)!r} is over protobuf's limit of 2 GiB; save its weights as external data"
            )
        return path.read_bytes()
    except OSError as error:
        raise ModelImportError(f"cannot read {str(path)!r}: {error.strerror}") from error


def digest_of_model(path: Path) -> str | None:
    """None for what is too large to be a model, and for a pipe, which can be read only once."""
    if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
        return None
    with open(path, "rb") as file:
        return digest_of_file(file.fileno(), 0, os.fstat(file.fileno()).st_size)


class ExternalData:
    """What lies beside the `model`, if that has a path. Its methods raise `ValueError` or `OSError` with the reason."""

    def __init__(self, model: Path | None, known: Mapping[Span, memoryview] = {}) -> None:
        self._model = model
        #: All that has been read, or was `known` without reading.
        self.contents = dict(known)

    def read(self, span: Span) -> memoryview:
        if span not in self.contents:
            self.contents[span] = np.fromfile(self._file(span), np.uint8, span.length, offset=span.offset).data
        return self.contents[span]

    def digest(self, span: Span) -> str:
        with open(self._file(span), "rb") as file:
            return digest_of_file(file.fileno(), span.offset, span.length)

    def _file(self, span: Span) -> Path:
        if self._model is None:
            raise ModelImportError("a tensor's data is in another file, so the model must be given by its path")
        path = _data_file(span.location, self._model)
        size = path.stat().st_size
        if not 0 <= span.offset <= size - span.length:
            raise ValueError(f"{str(path)!r} has {size} bytes, but it needs {span.length} from offset {span.offset}")
        return path


def protect_files(model: Path, locations: Iterable[str]) -> None:
    """No output may replace a file of the model, even one that holds only tensors which nothing needs."""
    for location in locations:
        for folder in _folders(model):
            protect(folder / location, Role.WEIGHTS)
    protect(model, Role.MODEL)


def _data_file(location: str, model: Path) -> Path:
    """The model chooses the location, which must stay in its folder. Where a link there leads is the user's choice."""
    relative = Path(os.path.normpath(location))
    if PureWindowsPath(location).anchor or ".." in relative.parts:
        raise ValueError(f"its location {location!r} is outside the model's folder")
    for folder in _folders(model):
        if (folder / relative).is_file():
            return folder / relative
    raise ValueError(f"there is no file {str(model.parent / relative)!r}")


def _folders(model: Path) -> tuple[Path, Path]:
    """If the model itself is a link, its data may lie beside either end."""
    return model.parent, model.resolve().parent
