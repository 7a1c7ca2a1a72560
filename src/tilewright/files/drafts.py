"""A file in the making, which takes its name only when it is whole.

On Linux a draft has no name, so it ends with its process. Where it needs one (other systems, NFS, and the instant
before a rename), its writer holds a lock on it, and the next write to the folder clears away those that nobody holds.
"""

import fcntl
import os
import re
import secrets
import sys
import zlib
from contextlib import suppress
from pathlib import Path

# Locks may not reach from one machine to another, so each clears away only its own drafts.
_PREFIX = f".tilewright-{zlib.crc32(os.fsencode(os.uname().nodename)):08x}-"
#: That of any machine's drafts.
DRAFT_NAME = re.compile(r"\.tilewright-[0-9a-f]{8}-[0-9a-f]{16}\.tmp")


class Draft:
    def __init__(self, folder: Path, mode: int) -> None:
        _clear_abandoned(folder)
        self._folder = folder
        self._name: Path | None = None
        unnamed = _open_unnamed(folder, mode)
        self.descriptor = self._open_named(mode) if unnamed is None else unnamed

    def publish(self, destination: Path, durable: bool = True) -> None:
        if durable:
            os.fsync(self.descriptor)
        if self._name is None:
            with suppress(FileExistsError):
                self._link(destination)
                return
            _hold(self.descriptor)  # A link cannot take the place of a file, so that takes a rename.
            self._name = self._new_name()
            self._link(self._name)
        os.replace(self._name, destination)
        self._name = None

    def close(self) -> None:
        if self._name is not None:
            with suppress(OSError):
                self._name.unlink()
        os.close(self.descriptor)

    def _new_name(self) -> Path:
        return self._folder / f"{_PREFIX}{secrets.token_hex(8)}.tmp"

    def _open_named(self, mode: int) -> int:
        while True:
            self._name = self._new_name()
            descriptor = os.open(self._name, os.O_CREAT | os.O_EXCL | os.O_RDWR, mode)
            _hold(descriptor)
            if self._name.exists():  # Another writer may have found it before it was held.
                return descriptor
            os.close(descriptor)

    def _link(self, name: Path) -> None:
        # The absolute path needs no descriptor, but only when given one does Python have the link in /proc followed.
        os.link(f"/proc/self/fd/{self.descriptor}", name, src_dir_fd=self.descriptor, follow_symlinks=True)


def _open_unnamed(folder: Path, mode: int) -> int | None:
    if sys.platform == "linux" and os.path.isdir("/proc/self/fd"):
        with suppress(OSError):  # Not every file system can. Any other fault shows again with a name.
            return os.open(folder, os.O_TMPFILE | os.O_RDWR, mode)
    return None


def _hold(descriptor: int) -> None:
    with suppress(OSError):  # Where there are no locks, nothing is cleared away either.
        fcntl.flock(descriptor, fcntl.LOCK_EX)


def _clear_abandoned(folder: Path) -> None:
    for draft in folder.glob(f"{_PREFIX}*.tmp"):
        with suppress(OSError):
            descriptor = os.open(draft, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
                draft.unlink()
            finally:
                os.close(descriptor)
