"""Writing the header, the object file and the shared library."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tilewright.errors import CallError, StorageError, TargetError
from tilewright.export.header import c_header
from tilewright.export.object import object_pieces
from tilewright.runtime import Kernel
from tilewright.runtime.files import checked_path, replacing
from tilewright.target import resolve_target


@dataclass(frozen=True)
class ExportedFiles:
    header: Path
    object: Path
    #: None where there is no `cc` to link with, and for another architecture or system.
    library: Path | None


def export_c(kernel: Kernel, folder: str | os.PathLike[str], prefix: str = "kernel") -> ExportedFiles:
    """Write PREFIX.h, PREFIX.o and libPREFIX.so into `folder`. Every symbol in them starts with PREFIX_."""
    if not isinstance(kernel, Kernel):
        raise CallError(f"only a Kernel of fixed shapes can be exported, not a {type(kernel).__name__}")
    if kernel.target.kind != "llvm" or "windows" in kernel.target.triple:
        raise TargetError(f"C export is for CPU kernels on POSIX systems, not for {kernel.target}; use save")
    if not isinstance(prefix, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", prefix):
        raise CallError(f"the prefix {prefix!r} must be a letter followed by up to 63 letters, digits and underscores")
    folder = checked_path(folder)
    pieces = object_pieces(kernel, prefix)

    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StorageError(f"cannot make the folder {folder}: {error.strerror}") from error
    header, object_file = folder / f"{prefix}.h", folder / f"{prefix}.o"
    with replacing(object_file) as temporary, temporary.open("wb") as file:
        file.writelines(pieces)
    with replacing(header) as temporary:
        temporary.write_text(c_header(kernel, prefix))
    return ExportedFiles(header, object_file, _link(object_file, kernel.target.triple))


def _link(object_file: Path, triple: str) -> Path | None:
    linker = shutil.which("cc")
    if linker is None or triple != resolve_target().triple:
        return None
    is_apple = "apple" in triple
    library = object_file.with_name(f"lib{object_file.stem}.{'dylib' if is_apple else 'so'}")
    name = f"-Wl,-install_name,@rpath/{library.name}" if is_apple else f"-Wl,-soname,{library.name}"
    with replacing(library) as temporary:
        command = [linker, "-shared", name, "-o", str(temporary), str(object_file.absolute()), "-lm", "-pthread"]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            raise StorageError(f"{object_file} is written, but cc could not link {library}: {result.stderr.strip()}")
    return library
