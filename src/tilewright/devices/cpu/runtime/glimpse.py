"""Estimates a long call's time from the first few iterations of each of its parallel loops."""

import ctypes
import time
from collections.abc import Callable

SHARE = 8  # One iteration in so many runs.

_POINTER, _INT = ctypes.c_void_p, ctypes.c_int64
_ParallelFor = ctypes.CFUNCTYPE(None, _POINTER, _POINTER, _POINTER, _INT, _INT)


def glimpse(call: Callable[[int], float], pool: int) -> float:
    """`call` runs the kernel with the pool at an address, and gives its seconds. No data can make a kernel fault."""
    whole_loop = _ParallelFor(_POINTER.from_address(pool).value or 0)
    skipped = 0.0

    def first_part(_: int, body: int, closure: int, count: int, threads: int) -> None:
        nonlocal skipped
        rounds = -(-count // threads)
        taken, start = -(-rounds // SHARE), time.perf_counter()
        whole_loop(pool, body, closure, min(taken * threads, count), threads)
        skipped += (time.perf_counter() - start) * (rounds - taken) / max(taken, 1)

    stand_in = _ParallelFor(first_part)
    return call(ctypes.addressof(stand_in)) + skipped
