"""Python's collector, held back while the compiler runs.

A build makes millions of small objects that live long, and the collector's walks over them took a tenth of its time.
"""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

NEW_OBJECTS = 200_000  # Between two collections: some 30 MB.

_first = threading.Lock()


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """The setting is the whole process's, so only the section that changed it puts it back."""
    youngest, *older = gc.get_threshold()
    if not 0 < youngest < NEW_OBJECTS or not _first.acquire(blocking=False):
        yield
        return
    try:
        gc.set_threshold(NEW_OBJECTS, *older)
        yield
    finally:
        gc.set_threshold(youngest, *older)
        _first.release()
