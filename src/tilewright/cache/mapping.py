"""A file as memory that all its readers share.

Reading a mapping kills the process if the file has been cut short, and shows whatever has been written to it since.
So only the cache's own files are mapped, which are read-only, and are replaced or removed but never rewritten.
"""

import ctypes
import mmap
import resource
import sys
import weakref
from functools import cache
from pathlib import Path

from tilewright.cache.digests import CHUNK_BYTES

# Here a removed file lives on for those who use it. On a network, it is lost if another machine removes it.
_LOCAL_FILE_SYSTEMS = {
    0x9123683E: "btrfs",
    0xEF53: "ext4",
    0xF2F52010: "f2fs",
    0x794C7630: "overlay",
    0x01021994: "tmpfs",
    0x58465342: "xfs",
    0x2FC12FC1: "zfs",
}
_STATFS_WORDS = 32
_MADV_HUGEPAGE = 14
_RUSAGE_THREAD = 1
_SAMPLED_CHUNKS = 16


def mapped(descriptor: int, size: int) -> memoryview | None:
    """None where that is unsafe, or slower than a copy. Python's `mmap` would hold a descriptor for each kernel."""
    if sys.platform != "linux" or not _is_local(descriptor):
        return None
    address = _libc().mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
    if address == ctypes.c_void_p(-1).value:
        return None
    memory = (ctypes.c_ubyte * size).from_address(address)
    weakref.finalize(memory, _libc().munmap, address, size).atexit = False  # A thread may still be running on it then.
    _libc().madvise(address, size, _MADV_HUGEPAGE)
    content = memoryview(memory).cast("B").toreadonly()
    # A product that streams its weights takes a fifth longer on small pages, and not every kernel has others for files.
    return content if not _arrays_get_huge_pages() or _is_mostly_in_huge_pages(content) else None


@cache
def _arrays_get_huge_pages() -> bool:
    """NumPy asks for them."""
    try:
        return "[never]" not in Path("/sys/kernel/mm/transparent_hugepage/enabled").read_text()
    except OSError:
        return False


def _is_mostly_in_huge_pages(untouched: memoryview) -> bool:
    """If so, reading one end of a chunk brings in the other end too, with no second fault."""
    starts = range(0, len(untouched) - CHUNK_BYTES + 1, CHUNK_BYTES)
    sample = starts[:: len(starts) // _SAMPLED_CHUNKS + 1]
    bytes(untouched[start] for start in sample)
    before = _faults()
    bytes(untouched[start + CHUNK_BYTES - 1] for start in sample)
    return _faults() - before <= len(sample) // 2


def _faults() -> int:
    usage = resource.getrusage(_RUSAGE_THREAD)
    return usage.ru_minflt + usage.ru_majflt


def _is_local(descriptor: int) -> bool:
    facts = (ctypes.c_ulong * _STATFS_WORDS)()  # The first is the kind.
    return _libc().fstatfs(descriptor, facts) == 0 and facts[0] in _LOCAL_FILE_SYSTEMS


@cache
def _libc() -> ctypes.CDLL:
    libc, pointer, size, number = ctypes.CDLL(None), ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    libc.mmap.argtypes, libc.mmap.restype = (pointer, size, number, number, number, ctypes.c_int64), pointer
    libc.munmap.argtypes, libc.madvise.argtypes = (pointer, size), (pointer, size, number)
    return libc
