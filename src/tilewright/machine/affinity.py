"""The CPUs that this process may use, which an OpenMP runtime hides when it pins the main thread to one of them."""

import ctypes
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PINNING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
_RUNTIME_PATH = re.compile(rb" (/(?:.*/)?lib[gi]?omp5?[-.][^/\n]*)$", re.MULTILINE)


def openmp_pins_threads() -> bool:
    return sys.platform == "linux" and any(name in os.environ for name in PINNING_VARIABLES)


def process_cpus() -> set[int]:
    """This thread's affinity mask, as it was before OpenMP narrowed it.

    A runtime chooses its places within the mask that it found, so the answer stays inside a `taskset` or a cpuset.
    """
    if sys.platform != "linux":
        return set(range(os.cpu_count() or 1))
    mask = os.sched_getaffinity(0)
    if not openmp_pins_threads():
        return mask
    return mask.union(*(_found_by(runtime, mask) for runtime in _loaded_runtimes()))


@contextmanager
def unpinned() -> Iterator[None]:
    """Processes that this thread starts meanwhile inherit all of `process_cpus`."""
    if not openmp_pins_threads():
        yield
        return
    with _mask_restored():
        os.sched_setaffinity(0, process_cpus())
        yield


@contextmanager
def _mask_restored() -> Iterator[None]:
    mask = os.sched_getaffinity(0)
    try:
        yield
    finally:
        os.sched_setaffinity(0, mask)


def _loaded_runtimes() -> Iterator[ctypes.CDLL]:
    """Wheels bring copies of their own, and only the first to load saw the whole mask."""
    for path in set(_RUNTIME_PATH.findall(Path("/proc/self/maps").read_bytes())):
        with suppress(OSError):  # It is mapped, but not as a library.
            yield ctypes.CDLL(os.fsdecode(path), os.RTLD_NOLOAD)


def _found_by(runtime: ctypes.CDLL, mask: set[int]) -> set[int]:
    """The CPUs that a runtime found the process to have, if `mask` is its doing."""
    if hasattr(runtime, "kmp_set_thread_affinity_mask_initial"):
        # LLVM's and Intel's. Asking one for its places would start it, and pin this thread.
        with _mask_restored():
            runtime.kmp_set_thread_affinity_mask_initial()  # It leaves alone a thread that it does not know.
            return os.sched_getaffinity(0) | _cpus_of_threads()
    places = _places(runtime) if hasattr(runtime, "omp_get_num_places") else []
    if mask not in places:
        return set()
    known = _cpus_of_threads().union(*places)
    # The places may leave some CPUs out. GNU's runtime says how many it found, though not which.
    for guess in (_mask_of(os.getppid()), set(range(os.cpu_count() or 1))):
        if known <= guess and len(guess) == runtime.omp_get_num_procs():
            return guess
    return known


def _places(runtime: ctypes.CDLL) -> list[set[int]]:
    places = []
    for place in range(runtime.omp_get_num_places()):
        cpus = (ctypes.c_int * runtime.omp_get_place_num_procs(place))()
        runtime.omp_get_place_proc_ids(place, cpus)
        places.append(set(cpus))
    return places


def _cpus_of_threads() -> set[int]:
    return {cpu for thread in os.listdir("/proc/self/task") for cpu in _mask_of(int(thread))}


def _mask_of(task: int) -> set[int]:
    try:
        return os.sched_getaffinity(task)
    except OSError:  # It has ended.
        return set()
