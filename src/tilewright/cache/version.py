"""Which Tilewright this is. Its version number does not say, as a checkout changes under one number."""

import os
import sys
import time
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from tilewright.cache.digests import digest
from tilewright.lazy import FIRST_IMPORT_NS

_PACKAGE = os.path.dirname(os.path.dirname(__file__))


def running_version() -> str | None:
    """A digest of our source. None if the files may not be what this process runs."""
    try:
        version = _digest_of_source()
        return version if _source_files() and _is_unedited(len(sys.modules)) else None
    except OSError:
        return None


@cache
def _source_files() -> list[str]:
    paths = []
    for folder, folders, names in os.walk(_PACKAGE):
        folders[:] = [name for name in folders if name != "__pycache__"]
        paths += [os.path.join(folder, name) for name in names if not name.startswith(".")]
    return sorted(paths)


@cache
def _digest_of_source() -> str:
    files = [(path.removeprefix(_PACKAGE), digest(Path(path).read_bytes())) for path in _source_files()]
    return digest(ascii([files, sys.version_info[:2], np.__version__]).encode())  # NumPy folds constants.


@lru_cache(maxsize=1)
def _is_unedited(module_count: int) -> bool:
    """An edit matters only to modules that are imported after it, so the answer holds until there are more."""
    now = time.time_ns()
    return not any(FIRST_IMPORT_NS <= os.stat(path).st_ctime_ns <= now for path in _source_files())
