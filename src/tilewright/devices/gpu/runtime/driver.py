"""What a GPU kernel needs from CUDA or OpenCL."""

from collections.abc import Sequence
from typing import Any, Protocol

from tilewright.runtime.arrays import Array

Memory = Any  # A driver's own handle, which frees the memory when it is dropped.

FLUSH_CACHES = 3  # Writing this many times the size of the device's cache leaves nothing else in it.


class Driver(Protocol):
    """One module, loaded on the device. `memories` has an entry for each parameter, then for each scratch memory."""

    def allocate(self, nbytes: int) -> Memory: ...

    def upload(self, memory: Memory, array: Array) -> None: ...

    def download(self, memory: Memory, array: Array) -> None:
        """Wait for the launches so far, and copy."""

    def set_up(self, memories: Sequence[Memory]) -> None:
        """Run the module's setup launches to their end."""

    def run(self, memories: Sequence[Memory]) -> None:
        """Queue the module's body."""

    def time(self, memories: Sequence[Memory], number: int) -> float:
        """The seconds of that many runs by the device's own clock, each starting from a flushed cache."""
