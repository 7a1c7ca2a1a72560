"""Writing files as the rest of Tilewright does: whole or not at all, and never over something that was read."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tilewright.files import writing
from tilewright.files.protection import FileName, Role, protect, refuse_protected, refuse_same


def check_output(path: FileName, role: Role, inputs: Iterable[FileName], make_folder: bool = False) -> None:
    """Refuse a path that cannot be written, or that is one of the `inputs` from which its file is to be made."""
    refuse_same(path, *inputs)
    if make_folder:
        writing.make_folder(Path(path).parent)
    writing.check_output(path, role)


def write_file(path: FileName, contents: str | bytes, role: Role | None = None) -> None:
    """Replace a file. Of those that this process has read, only one of the same `role` may be replaced."""
    with writing.replacing(path, role) as file:
        file.write(contents.encode(errors="backslashreplace") if isinstance(contents, str) else contents)


@contextmanager
def appending(path: FileName, role: Role) -> Iterator[BinaryIO]:
    """A file to read and to add to, which is made with its folder if need be. It may raise `OSError`."""
    refuse_protected(path, role)
    writing.make_folder(Path(path).parent)
    with open(path, "ab+") as file:
        yield file
    protect(path, role)
