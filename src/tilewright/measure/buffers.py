"""Outputs that show a kernel's stray and missing writes."""

import math

import numpy as np
from numpy.typing import DTypeLike

from tilewright.ir import dtype as dt
from tilewright.runtime import Array, aligned_empty

CANARY_BYTES = 4096
POISON = 0xFF  # in every float type a NaN that no arithmetic produces
INTEGER_POISON = 0xA5  # all ones would be -1, a likely result


def aligned_bytes(count: int) -> Array:
    return aligned_empty((count,), np.dtype(np.uint8))


def is_float(dtype: DTypeLike) -> bool:
    return dt.parse(dtype).is_float  # NumPy's kinds say nothing of bfloat16 or int4


def is_quantised(dtype: DTypeLike) -> bool:
    """Whether it is an integer so short that it may be a rounded float."""
    element = dt.parse(dtype)
    return (element.is_signed or element.is_unsigned) and element.bits <= 16


class GuardedOutput:
    """An output array between two runs of canary bytes."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike) -> None:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        self._poison = POISON if is_float(dtype) else INTEGER_POISON
        self._bytes = aligned_bytes(size + 2 * CANARY_BYTES)
        self.array = self._bytes[CANARY_BYTES:-CANARY_BYTES].view(dtype).reshape(shape)

    def poison(self) -> None:
        self._bytes.fill(self._poison)

    def fault(self) -> str | None:
        """What the kernel that ran since `poison` did to memory that it should not have, if anything."""
        for canary, side in ((self._bytes[:CANARY_BYTES], "before"), (self._bytes[-CANARY_BYTES:], "after")):
            if (canary != self._poison).any():
                return f"memory {side} it was overwritten"
        if (
            self.array.dtype.kind in "iu" or dt.parse(self.array.dtype) in dt.CODED
        ):  # any pattern may be a true result; the comparison of values decides
            return None
        words = self._bytes.view(f"u{self.array.itemsize}")
        if missed := np.count_nonzero(self.array.view(words.dtype) == words[0]):
            return f"{missed} of its {self.array.size} elements were never written"
        return None
