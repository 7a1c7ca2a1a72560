"""Writing a file so that a reader sees the old one or the new one, never a part."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tilewright.errors import CallError, StorageError


def checked_path(path: object) -> Path:
    name = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(name, str) or "\0" in name:
        raise CallError(f"expected the path of a file, not {path!r:.80}")
    return Path(name)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary name to write to, which takes the place of `path` if the block ends well."""
    destination = Path(os.path.realpath(path))
    temporary = destination.parent / f".tilewright-{secrets.token_hex(8)}.tmp"
    try:
        if destination.exists() and not destination.is_file():
            raise StorageError(f"cannot write {os.fspath(path)}: it is not a regular file")
        yield temporary
        with temporary.open("rb") as file:
            os.fsync(file.fileno())
        temporary.replace(destination)
    except OSError as error:
        raise StorageError(f"cannot write {os.fspath(path)}: {error.strerror}") from error
    finally:
        with suppress(OSError):
            temporary.unlink()
