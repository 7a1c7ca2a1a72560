"""Writing the header, the object file and the shared library."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from tilewright.devices import device_of
from tilewright.errors import CallError, needing_memory
from tilewright.export.header import c_header
from tilewright.export.linking import link_library
from tilewright.files.writing import check_output, checked_path, make_folder, replacing, write_text
from tilewright.forking import delaying_forks
from tilewright.runtime import Kernel
from tilewright.target import resolve_target


@dataclass(frozen=True)
class ExportedFiles:
    """The paths that `export_c` wrote."""

    header: Path
    object: Path
    #: None where there is no `cc` to link with, and for another architecture or system.
    library: Path | None


@needing_memory("to export the kernel")
@delaying_forks()
def export_c(kernel: Kernel, folder: str | os.PathLike[str], prefix: str = "kernel") -> ExportedFiles:
    """Write a CPU kernel, with its constants, as files that a C program can use without Python.

    They are `PREFIX.h`, `PREFIX.o` and `libPREFIX.so`, in `folder`. Every symbol in them starts with `PREFIX_`.
    """
    if not isinstance(kernel, Kernel):
        raise CallError(f"only a Kernel of fixed shapes can be exported, not a {type(kernel).__name__}")
    if not isinstance(prefix, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", prefix):
        raise CallError(f"the prefix {prefix!r} must be a letter followed by up to 63 letters, digits and underscores")
    folder = checked_path(folder)
    pieces = device_of(kernel.target).c_object(kernel, prefix)

    make_folder(folder)
    files = ExportedFiles(folder / f"{prefix}.h", folder / f"{prefix}.o", _library(folder, prefix, kernel))
    for path in filter(None, (files.header, files.object, files.library)):
        check_output(path)
    with replacing(files.object) as file:
        file.writelines(pieces)
    write_text(files.header, c_header(kernel, prefix))
    if files.library:
        _link(files.object, files.library)
    return files


def _library(folder: Path, prefix: str, kernel: Kernel) -> Path | None:
    if shutil.which("cc") is None or kernel.target.triple != resolve_target().triple:
        return None
    return folder / f"lib{prefix}.{'dylib' if 'apple' in kernel.target.triple else 'so'}"


def _link(object_file: Path, library: Path) -> None:
    name = f"-Wl,-install_name,@rpath/{library.name}" if library.suffix == ".dylib" else f"-Wl,-soname,{library.name}"
    link_library(library, ["cc", "-shared", name, str(object_file.absolute()), "-lm", "-pthread"])
