"""Timing a kernel as it runs inside a large model, where its weights have left the caches since its last call."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence

from tilewright.devices import device_of
from tilewright.loading import load_artifact
from tilewright.measure.buffers import aligned_bytes
from tilewright.measure.timing import Timer
from tilewright.runtime import Artifact, Parameter
from tilewright.runtime.arrays import ALIGNMENT, Array

RING_CACHES = 3  # the ring's size, in last-level caches
RING_BYTES = (32 << 20, 256 << 20)  # its least and greatest size
MOST_CALLS = 16  # in one sample, as each needs binding anew
FILLER = 0x3C  # repeated, an ordinary number in every float type


def can_run_cold(artifact: Artifact) -> bool:
    """Integer constants may be indices, whose values decide the time. Weights beyond the ring are cold anyway."""
    weights = [parameter for parameter in artifact.parameters if _is_weight(parameter)]
    floats = all(parameter.dtype.is_float for parameter in weights)
    size = sum(parameter.nbytes for parameter in weights if not parameter.setup_only)
    return floats and 0 < 2 * size <= _ring_bytes(artifact)


def cold_timer(
    artifact: Artifact, inputs: Sequence[Array], outputs: Sequence[Array], sizes: Iterable[int] = ()
) -> Timer:
    """Each call takes its weights from the next stretch of a ring larger than the caches.

    The time does not depend on their values, so the ring is filled once, and nothing is copied or packed.
    """
    ring = _ring(_ring_bytes(artifact))
    opened = tuple(map(_as_input, artifact.parameters))
    kernel = load_artifact(dataclasses.replace(artifact, parameters=opened, has_setup=False))
    passed = [pair for pair in zip(artifact.parameters, opened, strict=True) if pair[1].role == "input"]
    given = dict(zip(artifact.sizes, sizes, strict=True))

    def timer(number: int) -> float:
        number, calls = min(number, MOST_CALLS), []
        for _ in range(number + (number > 1)):  # an extra one wakes threads that slept while the others were bound
            own = iter(inputs)
            arrays = [ring.take(parameter) if _is_weight(before) else next(own) for before, parameter in passed]
            calls.append(kernel.bind(arrays, outputs, given))
        return sum([call.time(1) for call in calls][-number:]) / number

    return timer


def _is_weight(parameter: Parameter) -> bool:
    return parameter.role in ("constant", "prepared")


def _as_input(parameter: Parameter) -> Parameter:
    if not _is_weight(parameter):
        return parameter
    return Parameter(parameter.name, (1,) if parameter.setup_only else parameter.shape, parameter.dtype, "input")


def _ring_bytes(artifact: Artifact) -> int:
    """0 if the device's own clock starts each call cold."""
    cache_bytes = device_of(artifact.target).warm_cache_bytes(artifact.target)
    return min(max(RING_CACHES * cache_bytes, RING_BYTES[0]), RING_BYTES[1]) if cache_bytes else 0


class _Ring:
    def __init__(self, size: int) -> None:
        self._bytes, self._cursor = aligned_bytes(size), 0
        self._bytes.fill(FILLER)

    def take(self, parameter: Parameter) -> Array:
        start = self._cursor if self._cursor + parameter.nbytes <= len(self._bytes) else 0
        end = start + parameter.nbytes
        self._cursor = end + -end % ALIGNMENT
        return self._bytes[start:end].view(parameter.dtype.numpy).reshape(parameter.shape)


_ring = functools.lru_cache(maxsize=1)(_Ring)
