"""Linking with the system's C compiler."""

import shutil
from collections.abc import Sequence

from tilewright.adapter import Role, check_output, link_library
from tilewright.errors import StorageError


def create_shared(
    output: str, objects: str | Sequence[str], options: Sequence[str] | None = None, cc: str | None = None
) -> None:
    listed = [objects] if isinstance(objects, str) else objects
    if shutil.which(compiler := cc or "cc") is None:
        raise StorageError(f"cannot run {compiler}, as it is not on the path; a .tar or a .o needs no compiler")
    check_output(output, Role.MODULE, listed)
    link_library(output, [compiler, "-shared", "-fPIC", *map(str, listed), *(options or ())], Role.MODULE)
