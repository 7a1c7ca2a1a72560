"""The fastest that a device can multiply and read: the roofs against which a kernel's speed is judged."""

import functools
from dataclasses import dataclass

from tilewright.devices import device_of
from tilewright.machine import Target
from tilewright.measure.timing import time_interleaved


@dataclass(frozen=True)
class Ceilings:
    """With all of the target's threads at work: float32 operations a second, and bytes read a second."""

    flops: float
    cache_bandwidth: float  # from the second-level caches
    memory_bandwidth: float


@functools.lru_cache(maxsize=4)
def measure_ceilings(target: Target) -> Ceilings | None:
    """None if its device has no probes. Takes about half a second. The target must be this machine."""
    if not (probes := device_of(target).ceiling_probes(target)):
        return None
    timings = time_interleaved([probe.load() for probe in probes], seconds=0.3)
    return Ceilings(*(probe.work / min(timing.samples) for probe, timing in zip(probes, timings, strict=True)))
