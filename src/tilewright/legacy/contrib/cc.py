"""Linking with the system's C compiler."""

import shutil
from collections.abc import Sequence

from tilewright.errors import StorageError
from tilewright.export.linking import link_library
from tilewright.files.protection import Role, refuse_same


def create_shared(
    output: str, objects: str | Sequence[str], options: Sequence[str] | None = None, cc: str | None = None
) -> None:
    listed = [objects] if isinstance(objects, str) else objects
    if shutil.which(compiler := cc or "cc") is None:
        raise StorageError(f"cannot run {compiler}, as it is not on the path; a .tar or a .o needs no compiler")
    refuse_same(output, *listed)
    link_library(output, [compiler, "-shared", "-fPIC", *map(str, listed), *(options or ())], Role.MODULE)
