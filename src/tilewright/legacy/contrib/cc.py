"""Linking with the system's C compiler."""

import subprocess
from collections.abc import Sequence

from tilewright.errors import StorageError


def create_shared(
    output: str, objects: str | Sequence[str], options: Sequence[str] | None = None, cc: str | None = None
) -> None:
    listed = [objects] if isinstance(objects, str) else objects
    command = [cc or "cc", "-shared", "-fPIC", "-o", str(output), *map(str, listed), *(options or ())]
    try:
        result = subprocess.run(command, capture_output=True, text=True)
    except OSError as error:
        raise StorageError(f"cannot run {command[0]} ({error.strerror}); a .tar or a .o needs no compiler") from error
    if result.returncode:
        raise StorageError(f"{command[0]} could not link {output}: {result.stderr.strip()}")
