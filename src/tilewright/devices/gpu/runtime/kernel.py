"""Kernels that run on a GPU. The device is first touched by a call, so one can be printed and saved without it."""

import os
import threading
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Protocol

from tilewright.caching import cached_property
from tilewright.devices.gpu.machine import opencl_handle
from tilewright.devices.gpu.runtime.module import GpuModule
from tilewright.forking import delaying_forks
from tilewright.runtime import Array, Artifact, Kernel
from tilewright.runtime.bound import DenseCalls
from tilewright.runtime.extents import Sized

MOST_TIMED_RUNS = 8  # Each has a cache flush and events of its own, so more would add cost and no precision.
Memory = Any  # A driver's own handle, which frees the memory when it is dropped.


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


class GpuKernel(Kernel):
    def __init__(self, artifact: Artifact, stored: Mapping[int, Array]) -> None:
        super().__init__(artifact, stored)
        self.module = GpuModule.from_bytes(artifact.code)
        self._passed = artifact.passed
        self._locks: dict[int, threading.RLock] = {}

    def _execute(self, inputs: Sequence[Array], outputs: Sequence[Array], sized: Sized) -> None:
        with self._lock:
            self._run(self._staged, inputs, outputs)

    def _dense_calls(self, inputs: Sequence[Array], outputs: Sequence[Array], sized: Sized) -> DenseCalls:
        """`run` copies the arrays to the device and back. `repeat` is the device's time alone, from a cold cache."""
        with self._lock:
            memories = self._with_staging()
            self._upload(memories, inputs)
        run = partial(self._run, memories, [*inputs, *outputs], outputs)  # Outputs too: what is not written must show.
        return DenseCalls(run, partial(self._time, memories), partial(self._upload, memories, inputs))

    @property
    def _lock(self) -> threading.RLock:
        """Calls share the scratch memory, so they are queued one at a time. A forked child waits for no parent's."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    @cached_property
    @delaying_forks(gives_way=False)
    def _driver(self) -> Driver:
        return self._open_driver()

    @abstractmethod
    def _open_driver(self) -> Driver: ...

    @cached_property
    def _resident(self) -> list[Memory]:
        """What stays on the device: constants, prepared buffers and scratch. Inputs and outputs are left out."""
        driver = self._driver
        memories = [0 if n in self._passed else driver.allocate(each.nbytes) for n, each in enumerate(self.parameters)]
        memories += map(driver.allocate, self.module.scratch)
        for position, array in self.stored.items():
            driver.upload(memories[position], array)
        driver.set_up(memories)
        for position, parameter in enumerate(self.parameters):
            if parameter.setup_only:
                memories[position] = 0
        return memories

    @cached_property
    def _staged(self) -> list[Memory]:
        return self._with_staging()

    def _with_staging(self) -> list[Memory]:
        return self._with([self._driver.allocate(self.parameters[position].nbytes) for position in self._passed])

    def _with(self, passed: Sequence[Memory]) -> list[Memory]:
        memories = list(self._resident)
        for position, memory in zip(self._passed, passed, strict=True):
            memories[position] = memory
        return memories

    def _upload(self, memories: Sequence[Memory], arrays: Sequence[Array]) -> None:
        with self._lock:
            for position, array in zip(self._passed, arrays, strict=False):
                self._driver.upload(memories[position], array)

    def _run(self, memories: Sequence[Memory], uploads: Sequence[Array], outputs: Sequence[Array]) -> None:
        with self._lock:
            self._upload(memories, uploads)
            self._driver.run(memories)
            for position, array in zip(self._passed[len(self.inputs) :], outputs, strict=True):
                self._driver.download(memories[position], array)

    def _time(self, memories: Sequence[Memory], number: int) -> float:
        runs = min(number, MOST_TIMED_RUNS)
        with self._lock:
            return self._driver.time(memories, runs) * number / runs


class OpenClKernel(GpuKernel):
    def _open_driver(self) -> Driver:
        opencl_handle()  # Says what is missing, if PyOpenCL is.
        from tilewright.devices.gpu.runtime.opencl import OpenClDriver

        return OpenClDriver(self.module)

    def _dense_calls(self, inputs: Sequence[Array], outputs: Sequence[Array], sized: Sized) -> DenseCalls:
        calls = super()._dense_calls(inputs, outputs, sized)
        calls.repeat(1)  # The drivers finish compiling at the first launch, which no one should time.
        return calls
