"""Runs a module's steps. Those that only sizes decide are worked out once for each set of sizes, and replayed."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cachetools
import numpy as np

from tilewright.devices.gpu.runtime.driver import Driver, Memory, Slot
from tilewright.devices.gpu.runtime.module import GpuModule
from tilewright.devices.gpu.runtime.steps import Copy, Fetch, Launch, Note, Recall, Reserve, Steps, Swap, follow
from tilewright.errors import OutOfMemoryError
from tilewright.runtime import Array, frame
from tilewright.runtime.arrays import at_address

_KEPT_LAUNCHES = 100_000  # In all the recordings of a kernel.
_LEAST_SHARE = _KEPT_LAUNCHES // 256  # So that short ones do not pile up.

_resize = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(("PyMem_RawRealloc", ctypes.pythonapi))
_free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyMem_RawFree", ctypes.pythonapi))


class Recording(NamedTuple):
    needs: dict[int, int]  # The bytes of each memory that grows.
    queue: Callable[[Sequence[Memory]], None]
    length: int

    @staticmethod
    def of(steps: Steps, sizes: Sequence[int], driver: Driver, will_repeat: bool) -> "Recording":
        needs, launches = dict[int, int](), list[Launch]()

        def record(step: Launch | Reserve) -> None:
            if isinstance(step, Launch):
                launches.append(step)
            else:
                needs[step.memory] = max(needs.get(step.memory, 0), step.nbytes)

        follow(steps, sizes, record)
        return Recording(needs, driver.chain(launches, will_repeat), len(launches))

    def replay(self, slots: Sequence[Slot], driver: Driver) -> None:
        for position, nbytes in self.needs.items():
            slots[position].reserve(driver, nbytes)
        self.queue([slot.memory for slot in slots])


class Body:
    """The steps of a call. Its kernel runs one at a time."""

    def __init__(self, module: GpuModule, driver: Driver) -> None:
        self._module, self._driver = module, driver
        self._recordings = cachetools.LRUCache[tuple[int, ...], Recording](
            _KEPT_LAUNCHES, lambda each: min(max(each.length, _LEAST_SHARE), _KEPT_LAUNCHES)
        )

    def queue(self, slots: list[Slot], sizes: tuple[int, ...], words: Array | None) -> None:
        """`words` are the frame's, if there is one."""
        if words is not None:
            self._follow_data(slots, sizes, words)
            return
        if (recording := self._recordings.get(sizes)) is None:
            recording = self._recordings[sizes] = Recording.of(self._module.body, sizes, self._driver, not sizes)
        recording.replay(slots, self._driver)

    def _follow_data(self, slots: list[Slot], sizes: Sequence[int], words: Array) -> None:
        driver, wanted = self._driver, 0

        def execute(step: Any) -> Any:
            nonlocal wanted
            match step:
                case Launch():
                    own = step._replace(memories=tuple(range(len(step.memories))))
                    driver.chain([own], False)([slots[position].memory for position in step.memories])
                case Reserve(position, wanted, keeps):
                    slots[position].reserve(driver, wanted, keeps)
                case Swap(first, second):
                    slots[first], slots[second] = slots[second], slots[first]
                case Copy(target, offset, source, nbytes) if nbytes > 0:
                    driver.copy(slots[target].memory, offset, slots[source].memory, nbytes)
                case Fetch(_, position, offset, dtype):
                    driver.download(slots[position].memory, found := np.empty(1, dtype), offset)
                    return int(found[0])
                case Recall(_, word):
                    return int(words[word])
                case Note(word, value):
                    words[word] = value
            return None

        try:
            follow(self._module.body, sizes, execute)
        except OutOfMemoryError:
            words[[frame.CODE, frame.DETAIL]] = frame.NO_MEMORY, wanted if wanted < 2**63 else -1

    def deliver_found(self, slots: Sequence[Slot], words: Array) -> None:
        """Outputs whose shapes the call has found go to the frame's blocks."""
        for position, word in () if words[frame.CODE] else self._module.found:
            slot, block = slots[position], words[word : word + 2]
            if slot.nbytes > block[1]:
                if not (address := _resize(int(block[0]), slot.nbytes)):
                    raise OutOfMemoryError(f"there is not enough memory for an output of {slot.nbytes:,} bytes")
                words[frame.ROOM] -= slot.nbytes - block[1]
                block[:] = address, slot.nbytes
            self._driver.download(slot.memory, at_address(int(block[0]), slot.nbytes))


def _release_blocks(address: int, count: int) -> None:
    for start in at_address(address, 16 * count).view(np.int64)[::2].tolist():
        _free(start)


#: The host runs the steps in Python, so no code calls back.
FRAME_FUNCTIONS = frame.FrameFunctions(reserve=0, poll=0, release=_release_blocks)
