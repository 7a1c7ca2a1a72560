"""Keeps state that grows in place on the device, so that a call moves only what it appends."""

import math
import weakref
from collections.abc import Sequence

from tilewright.devices.gpu.runtime.driver import Driver, Rows, Slot
from tilewright.runtime import Array, Artifact
from tilewright.runtime.arithmetic import Arithmetic


class Mirrors:
    """A session's buffer belongs to one kernel, and nothing else changes it. Its copy lives as long as it does."""

    def __init__(self, artifact: Artifact) -> None:
        self._arithmetic, self._slots = Arithmetic(artifact.sizes), dict[int, Slot]()
        self._growth: dict[int, tuple[int, int, int]] = {}
        for pair in artifact.state:
            before = artifact.parameters[pair.input].size
            if pair.axis is not None and before is not None and pair.length is not None:
                self._growth[pair.output] = pair.axis, self._arithmetic.slot(before), self._arithmetic.slot(pair.length)

    def __contains__(self, position: int) -> bool:
        return position in self._growth

    def slot_for(self, buffer: Array, driver: Driver) -> Slot:
        if (key := id(buffer)) not in self._slots:
            slot = Slot.of(driver, buffer.nbytes)
            driver.upload(slot.memory, buffer)
            self._slots[key] = slot
            weakref.finalize(buffer, self._slots.pop, key, None).atexit = False
        return self._slots[key]

    def appended(self, position: int, buffer: Array, sizes: Sequence[int]) -> Rows:
        values, (axis, before, after) = self._arithmetic(sizes), self._growth[position]
        step = math.prod(buffer.shape[axis + 1 :]) * buffer.itemsize
        return Rows(
            math.prod(buffer.shape[:axis]), buffer.shape[axis] * step, values[before] * step, values[after] * step
        )
