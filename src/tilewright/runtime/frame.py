"""The status array of a kernel with control flow or sizes from data. docs/reference/formats.md describes it.

After a head come the values of all sizes, and then the address and the capacity of each block of heap memory.
"""

import ctypes
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.machine.host import memory_bytes

CODE, DETAIL, RESERVE, POLL, ENTROPY, SERIAL, ROOM, NEXT_POLL, EXCEPTION = range(9)
HEAD = EXCEPTION + 3
INTERRUPTED, NO_MEMORY = -1, -3  # A positive code is the number of a check.
SCRATCH_BLOCK, FIRST_OUTPUT_BLOCK = 0, 1
UNREACHED = -(2**63)  # A size that no call has found.


class FrameFunctions(NamedTuple):
    """A device's native code. The first two are addresses."""

    reserve: int
    poll: int
    release: Callable[[int, int], None]


def frame_length(sizes: int, blocks: int) -> int:
    return HEAD + sizes + 2 * blocks


class Frame:
    """It serves one call at a time, and keeps its blocks for the next."""

    def __init__(self, length: int, sizes: int, functions: FrameFunctions, entropy: int) -> None:
        self.words, self._blocks = np.zeros(length, np.int64), frame_length(sizes, 0)
        self.words[[RESERVE, POLL, ENTROPY, ROOM]] = functions.reserve, functions.poll, entropy, memory_bytes()
        self.words[HEAD : self._blocks] = UNREACHED
        weakref.finalize(self, _release, functions, self.words[self._blocks :]).atexit = False

    @property
    def sizes(self) -> list[int]:
        found: list[int] = self.words[HEAD : self._blocks].tolist()
        return found

    @property
    def held_bytes(self) -> int:
        return memory_bytes() - int(self.words[ROOM])

    def copy_block(self, number: int, array: NDArray[Any]) -> None:
        if array.size:
            ctypes.memmove(array.ctypes.data, int(self.words[self._blocks + 2 * number]), array.nbytes)

    def raise_exception(self) -> None:
        """The one that a signal's handler raised, as Ctrl-C's does."""
        parts: Sequence[int] = self.words[EXCEPTION:HEAD].tolist()
        self.words[EXCEPTION:HEAD] = 0
        ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 3)(("PyErr_Restore", ctypes.pythonapi))(*parts)


def _release(functions: FrameFunctions, blocks: NDArray[np.int64]) -> None:
    functions.release(blocks.ctypes.data, len(blocks) // 2)
