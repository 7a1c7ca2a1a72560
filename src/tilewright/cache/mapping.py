"""A file as memory that all its readers share.

Reading a mapping kills the process if the file has been cut short, and shows whatever has been written to it since.
So only the cache's own files are mapped, which are read-only, and are replaced or removed but never rewritten.
"""

import ctypes
import mmap
import sys
import weakref
from functools import cache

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


def mapped(descriptor: int, size: int) -> memoryview | None:
    """None where that is not safe. Python's own `mmap` would hold a descriptor open for each kernel."""
    if sys.platform != "linux" or not _is_local(descriptor):
        return None
    address = _libc().mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
    if address == ctypes.c_void_p(-1).value:
        return None
    memory = (ctypes.c_ubyte * size).from_address(address)
    weakref.finalize(memory, _libc().munmap, address, size).atexit = False  # A thread may still be running on it then.
    _libc().madvise(address, size, _MADV_HUGEPAGE)  # As NumPy does, for a product that streams its weights.
    return memoryview(memory).cast("B").toreadonly()


def _is_local(descriptor: int) -> bool:
    facts = (ctypes.c_ulong * _STATFS_WORDS)()  # The first is the kind.
    return _libc().fstatfs(descriptor, facts) == 0 and facts[0] in _LOCAL_FILE_SYSTEMS


@cache
def _libc() -> ctypes.CDLL:
    libc, pointer, size, number = ctypes.CDLL(None), ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    libc.mmap.argtypes, libc.mmap.restype = (pointer, size, number, number, number, ctypes.c_int64), pointer
    libc.munmap.argtypes, libc.madvise.argtypes = (pointer, size), (pointer, size, number)
    return libc
