"""Linking a shared library with the system's C compiler."""

import subprocess
from collections.abc import Sequence

from tilewright.errors import StorageError
from tilewright.files import FileName, Role, replacing

# A linker needs a name to write to. The shell gives it one, prints the result, and tidies up even if we are killed.
_LINK_AND_PRINT = """
folder=$(command -p mktemp -d) || exit
trap 'command -p rm -rf "$folder"' EXIT
"$@" -o "$folder/library" >&2 && command -p cat "$folder/library"
"""


def link_library(library: FileName, command: Sequence[str], updates: Role | None = None) -> None:
    """`command` is the compiler with all its arguments but the output."""
    script = ["/bin/sh", "-c", _LINK_AND_PRINT, "sh", *command]
    with replacing(library, updates, new_mode=0o777) as file:
        with subprocess.Popen(script, stdout=file, stderr=subprocess.PIPE, start_new_session=True) as shell:
            complaints = shell.communicate()[1].decode(errors="replace").strip()
        if shell.returncode:
            raise StorageError(f"{command[0]} could not link {library}: {complaints}")
