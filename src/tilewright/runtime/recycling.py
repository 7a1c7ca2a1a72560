"""The memory of a kernel's calls. It is used again once nobody needs it, as a fresh page costs a fault."""

import sys
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import repeat
from typing import Any

import numpy as np

from tilewright.errors import OutOfMemoryError
from tilewright.machine.host import memory_bytes
from tilewright.runtime.arrays import ALIGNED_OUTPUT_BYTES, Array, aligned_empty, label_of
from tilewright.runtime.artifact import Parameter
from tilewright.runtime.extents import Sized

_MOST_KEPT_BYTES = 1 << 30
_MOST_BLOCKS = 4  # For each output. A loop that passes an output back in needs two.
_PATIENCE = 64  # After so many much smaller calls in a row, the memory of a large one is let go.
_MOST_PATIENCE = 8192  # It grows if large calls then come back, as each new prompt does after many tokens.
_BYTE = np.dtype(np.uint8)


class CallMemory:
    """Workspaces and outputs whose sizes vary. It takes no lock: what a race can lose is one chance of reuse."""

    def __init__(self, outputs: Sequence[Parameter]) -> None:
        #: A call takes a workspace from here and puts it back, so that concurrent calls never share one.
        self.spare_workspaces: list[Array] = []
        self._outputs = [_Blocks(parameter) for parameter in outputs]
        self._largest = self._smaller_calls = self._let_go = 0
        self._patience = _PATIENCE

    def workspace(self, sized: Sized) -> Array:
        try:
            workspace = self.spare_workspaces.pop()
            if len(workspace) >= sized.workspace_bytes:
                return workspace
            del workspace
        except IndexError:
            pass
        nbytes = _with_room(sized.workspace_bytes) if sized.sizes else sized.workspace_bytes
        return aligned_empty((nbytes,), _BYTE, "the kernel's workspace")

    def give_back(self, workspace: Array, sized: Sized) -> None:
        """At the end of a call."""
        if sized.sizes and sized.workspace_bytes > kept_bytes():
            return
        self.spare_workspaces.append(workspace)
        if 4 * sized.total_bytes >= self._let_go > 0:
            self._patience, self._let_go = min(8 * self._patience, _MOST_PATIENCE), 0
        if 4 * sized.total_bytes >= self._largest:
            self._largest, self._smaller_calls = max(self._largest, sized.total_bytes), 0
        elif self._smaller_calls < self._patience:
            self._smaller_calls += 1
        else:
            self._largest, self._let_go = 0, self._largest
            self.spare_workspaces.clear()
            for blocks in self._outputs:
                blocks.kept = ()

    def outputs(self, sized: Sized, at_hand: Iterable[Array | None] = repeat(None)) -> list[Array]:
        """A new array for each output, unless one is `at_hand`."""
        check_affordable(sized)
        needs = zip(self._outputs, sized.output_shapes, sized.output_bytes, at_hand, strict=False)
        most = min(kept_bytes() // (sized.total_bytes + 1), _MOST_BLOCKS)
        return [blocks.empty(shape, nbytes, most) if own is None else own for blocks, shape, nbytes, own in needs]


class _Blocks:
    """The memory of one output's latest arrays. Every view of an array, by any library, holds on to its block."""

    def __init__(self, parameter: Parameter) -> None:
        self._dtype: np.dtype[Any] = parameter.dtype.numpy
        self._label = label_of(parameter)
        self.kept: tuple[tuple[Array, int, int], ...] = ()  # Each block, where it is aligned, and its room from there.

    def empty(self, shape: tuple[int, ...], nbytes: int, most: int) -> Array:
        if nbytes < ALIGNED_OUTPUT_BYTES:
            try:
                return np.empty(shape, self._dtype)
            except ValueError:  # It has no elements, but NumPy multiplies its other dimensions.
                raise OutOfMemoryError(f"{self._label} cannot have the shape {shape}") from None
        for entry in self.kept:
            # An array that the user keeps must not hold much more than it shows.
            if nbytes <= entry[2] <= 2 * nbytes:
                claimed = entry[0]  # From here on, any other thread finds it in use.
                if sys.getrefcount(entry[0]) == 3:  # The entry, the claim and the argument.
                    return np.ndarray(shape, self._dtype, claimed, entry[1])
        room = aligned_empty((_with_room(nbytes),), _BYTE, self._label)
        block: Any = room.base
        offset = room.ctypes.data - block.ctypes.data
        others = (entry for entry in self.kept if not entry[2] < nbytes <= _with_room(entry[2]))  # Not just outgrown.
        self.kept = ((block, offset, len(room)), *others)[:most]
        return np.ndarray(shape, self._dtype, block, offset)


def check_affordable(sized: Sized) -> None:
    """The system grants each request that could fit alone, and kills the process that then uses them all."""
    if sized.total_bytes > memory_bytes():
        raise OutOfMemoryError(f"there is not enough memory for a call that takes {sized.total_bytes:,} bytes")


def _with_room(nbytes: int) -> int:
    """The next call is often a little larger. Pages that are never touched cost nothing."""
    return nbytes + nbytes // 4 if nbytes <= kept_bytes() else nbytes


@cache
def kept_bytes() -> int:
    return min(_MOST_KEPT_BYTES, memory_bytes() // 8)
