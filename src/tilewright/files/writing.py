"""The one way to write a file: a reader sees the old one or the new one, and nobody gains access to it."""

import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tilewright.errors import CallError, StorageError
from tilewright.files.drafts import Draft
from tilewright.files.protection import FileName, Role, refuse_protected, release

_ACCESS_LIST = "system.posix_acl_access"


def checked_path(path: object) -> Path:
    name = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(name, str) or "\0" in name:
        raise CallError(f"expected the path of a file, not {path!r:.80}")
    return Path(name)


def make_folder(folder: Path) -> None:
    with explained(f"cannot make the folder {folder}"):
        folder.mkdir(parents=True, exist_ok=True)


def check_output(path: FileName, updates: Role | None = None) -> None:
    """Refuse now what `replacing` would refuse after a long run. Call it once the inputs are read."""
    with explained(f"cannot write {os.fspath(path)}"):
        refuse_protected(checked_path(path), updates)
        with suppress(FileNotFoundError):
            # By the name as it was given, so that the system can refuse to follow a stranger's link.
            if not stat.S_ISREG(mode := os.stat(path).st_mode):
                raise OSError(0, "it is a folder" if stat.S_ISDIR(mode) else "it is not a regular file")
        folder = Path(os.path.realpath(path)).parent
        if not folder.is_dir():
            raise OSError(0, "no such folder")
        if not os.access(folder, os.W_OK | os.X_OK, effective_ids=True):
            raise OSError(0, "its folder is read-only, or you have no permission to write there")


@contextmanager
def replacing(path: FileName, updates: Role | None = None, new_mode: int = 0o666) -> Iterator[BinaryIO]:
    """A file to write to, which takes the place of `path` if the block ends well.

    A symbolic link stays, and its target is replaced. `updates` is as for `refuse_protected`.
    """
    check_output(path, updates)
    destination = Path(os.path.realpath(path))
    with explained(f"cannot write {os.fspath(path)}"):
        # Until it has the old file's permissions, the draft is for its owner alone.
        with closing(Draft(destination.parent, 0o600 if destination.exists() else new_mode)) as draft:
            with open(draft.descriptor, "wb", closefd=False) as file:
                yield file
            if destination.exists():
                _copy_permissions(destination, draft.descriptor)
            draft.publish(destination)
        release(destination)


def write_text(path: FileName, text: str, updates: Role | None = None) -> None:
    with replacing(path, updates) as file:
        file.write(text.encode(errors="backslashreplace"))


@contextmanager
def explained(refusal: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(f"{refusal}: {error.strerror or error}") from error


def _copy_permissions(old: Path, descriptor: int) -> None:
    before = old.stat()
    mode = before.st_mode & 0o777
    with suppress(OSError):  # Only a member may give a file to a group, and only root to another user.
        os.fchown(descriptor, -1, before.st_gid)
        os.fchown(descriptor, before.st_uid, -1)
    if os.fstat(descriptor).st_gid == before.st_gid:
        _copy_access_list(old, descriptor)
    else:  # The new group and everyone else get only what both had.
        shared = mode & mode >> 3 & 0o007
        mode = mode & 0o700 | shared << 3 | shared
    if stat.S_IMODE(os.fstat(descriptor).st_mode) != mode:  # File systems with one fixed mode refuse the call.
        os.fchmod(descriptor, mode)


def _copy_access_list(old: Path, descriptor: int) -> None:
    """With a list, the group's bits mean something else. The draft may have inherited one from its folder."""
    if sys.platform != "linux":
        return
    try:
        if _ACCESS_LIST in os.listxattr(old):
            os.setxattr(descriptor, _ACCESS_LIST, os.getxattr(old, _ACCESS_LIST))
        elif _ACCESS_LIST in os.listxattr(descriptor):
            os.removexattr(descriptor, _ACCESS_LIST)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
