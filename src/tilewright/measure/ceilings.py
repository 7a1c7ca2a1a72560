"""The fastest that a device can multiply and read: the roofs against which a kernel's speed is judged."""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from tilewright.devices import device_of
from tilewright.instructions import named
from tilewright.machine import Target
from tilewright.measure.timing import time_interleaved
from tilewright.schedule.steps import Step, Tensorize


@dataclass(frozen=True)
class Ceilings:
    """With all of the target's threads at work: float32 operations a second, and bytes read a second."""

    flops: float
    cache_bandwidth: float  # from the second-level caches
    memory_bandwidth: float
    #: Operations a second on "int8" and on "bfloat16", if the device has instructions for them.
    narrow: dict[str, float] = field(default_factory=dict)
    #: From the cache that the cores share, or None if there is none.
    shared_cache_bandwidth: float | None = None
    #: The bytes that the second-level caches hold between them, and that the shared one holds. None if not known.
    cache_bytes: int | None = None
    shared_cache_bytes: int | None = None

    def peak(self, arithmetic: str) -> float:
        return self.narrow.get(arithmetic, self.flops)

    def least_seconds(self, flops: int, arithmetic: str, all_bytes: int, cold_bytes: int) -> float:
        """For a call that touches so many bytes, of which the cold ones come from memory."""
        moving = cold_bytes / self.memory_bandwidth + cold_bytes / self.cache_bandwidth
        moving += self.least_to_read(all_bytes - cold_bytes)[0]
        return max(flops / self.peak(arithmetic), moving)

    def least_to_read(self, size: int) -> tuple[float, str]:
        """The seconds for so many bytes, if each cache has kept all that it can; and the last level used."""
        levels = (
            ("L2", self.cache_bytes or math.inf, self.cache_bandwidth),
            ("L3", self.shared_cache_bytes or 0, self.shared_cache_bandwidth or self.cache_bandwidth),
            ("memory", math.inf, self.memory_bandwidth),
        )
        seconds, left = 0.0, float(size)
        for level, room, rate in levels:
            seconds, left = seconds + min(left, room) / rate, left - room
            if left <= 0:
                return seconds, level
        raise AssertionError("memory holds the rest")


def arithmetic_of(steps: Iterable[Step]) -> str:
    """The type whose ceiling holds for a schedule."""
    used = [named(step.instruction) for step in steps if isinstance(step, Tensorize)]
    return next((each.arithmetic for each in used if each.is_product), "float32")


@functools.lru_cache(maxsize=4)
def measure_ceilings(target: Target) -> Ceilings | None:
    """None if its device has no probes. Takes about half a second. The target must be this machine."""
    if not (probes := device_of(target).ceiling_probes(target)):
        return None
    timings = time_interleaved([probe.load() for probe in probes], seconds=0.3)
    rates = [probe.work / min(timing.samples) for probe, timing in zip(probes, timings, strict=True)]
    narrow = {probe.arithmetic: rate for probe, rate in zip(probes, rates, strict=True) if probe.arithmetic}
    shared = next((rate for probe, rate in zip(probes, rates, strict=True) if probe.level), None)
    sizes = target.l2_bytes * target.threads, target.l3_bytes if shared else None
    return Ceilings(rates[0], rates[1], rates[2], narrow, shared, *sizes)
