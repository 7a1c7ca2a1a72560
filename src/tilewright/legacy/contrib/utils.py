"""Temporary folders."""

import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Self


class TempDirectory:
    """A folder that lasts as long as this object."""

    def __init__(self, custom_path: str | None = None) -> None:
        if custom_path:
            os.mkdir(custom_path)
        self.temp_dir = custom_path or tempfile.mkdtemp()
        self.path = Path(self.temp_dir)
        self.remove = weakref.finalize(self, shutil.rmtree, self.temp_dir, ignore_errors=True)

    def relpath(self, name: str) -> str:
        return os.path.join(self.temp_dir, name)

    def listdir(self) -> list[str]:
        return os.listdir(self.temp_dir)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


tempdir = TempDirectory
