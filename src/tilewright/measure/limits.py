"""Limits that a worker puts on itself. Breaking one ends the process, since native code cannot be interrupted."""

import math
import os
import resource
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

OUT_OF_MEMORY = 97  # an exit status
WATCH_SECONDS = 0.1

_ceiling = math.inf


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """SIGALRM's default action ends the process, whoever holds the GIL. An enclosing limit is paused."""
    outer, _ = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, outer)


@contextmanager
def memory_limit(extra_bytes: float) -> Iterator[None]:
    """Limit the growth of resident memory. A cap on address space would break threads and GPU drivers."""
    global _ceiling
    _ceiling = resident_bytes() + extra_bytes
    try:
        yield
    finally:
        _ceiling = math.inf


def resident_bytes() -> int:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Not ru_maxrss, which a Linux process inherits: a large tuner would loosen its workers' limits by its own size.
    return int(Path("/proc/self/statm").read_bytes().split()[1]) * resource.getpagesize()


def watch(parent: int) -> None:
    """Run in a thread: end the process when it is orphaned or over its memory limit."""
    while os.getppid() == parent:
        if resident_bytes() > _ceiling:
            os._exit(OUT_OF_MEMORY)
        time.sleep(WATCH_SECONDS)
    os._exit(0)
