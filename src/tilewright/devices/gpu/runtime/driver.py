"""What a kernel asks of CUDA or OpenCL, and the device memory that it holds."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, NamedTuple, Protocol

from tilewright.devices.gpu.runtime.steps import Launch
from tilewright.errors import OutOfMemoryError
from tilewright.runtime import Array

Memory = Any  # A driver's own handle, which frees the memory when it is dropped.


class Rows(NamedTuple):
    """The bytes from `start` to `end` in each of some rows."""

    number: int
    pitch: int
    start: int
    end: int


class Driver(Protocol):
    """One module, loaded on the device. All but `allocate` is done inside `queueing`, and in order."""

    def allocate(self, nbytes: int) -> Memory: ...

    def queueing(self, stream: int = 0, takes_turns: bool = False) -> AbstractContextManager[None]:
        """With `takes_turns`, what is queued waits for all such work on other streams, whose memory it shares."""

    def upload(self, memory: Memory, array: Array) -> None: ...

    def download(self, memory: Memory, array: Array, offset: int = 0) -> None:
        """Wait for what is queued, and fill the array."""

    def download_rows(self, memory: Memory, array: Array, rows: Rows) -> None:
        """The same for a part of an array that lies alike on both sides."""

    def copy(self, target: Memory, offset: int, source: Memory, nbytes: int) -> None: ...

    def chain(self, launches: Sequence[Launch], will_repeat: bool) -> Callable[[Sequence[Memory]], None]:
        """A function that queues them, given a memory for each position."""

    def finish(self) -> None: ...

    def time(self, queue: Callable[[], object], number: int) -> float:
        """The seconds of that many runs by the device's own clock, each starting from a flushed cache."""


class Slot:
    """A memory, which a larger one replaces when more is asked of it."""

    def __init__(self, memory: Memory, nbytes: int = 0) -> None:
        self.memory, self.nbytes, self._capacity = memory, nbytes, nbytes

    @staticmethod
    def of(driver: Driver, nbytes: int = 0) -> "Slot":
        return Slot(driver.allocate(nbytes), nbytes)

    def reserve(self, driver: Driver, nbytes: int, keeps: bool = False) -> None:
        if nbytes > self._capacity:
            has_grown = self._capacity > 0
            if not keeps:  # The old one may be what leaves no room for the new.
                self.memory, self.nbytes, self._capacity = driver.allocate(0), 0, 0
            memory, capacity = _with_room(driver, nbytes) if has_grown else (driver.allocate(nbytes), nbytes)
            if self.nbytes:
                driver.copy(memory, 0, self.memory, self.nbytes)
            self.memory, self._capacity = memory, capacity
        self.nbytes = nbytes


def _with_room(driver: Driver, nbytes: int) -> tuple[Memory, int]:
    """What has grown once will grow again."""
    with suppress(OutOfMemoryError):
        return driver.allocate(roomy := nbytes + nbytes // 4), roomy
    return driver.allocate(nbytes), nbytes
