"""The OpenCL driver."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import pyopencl as cl

from tilewright.devices.base import DeviceFault
from tilewright.devices.gpu.machine import FLUSH_CACHES, opencl_device, opencl_handle
from tilewright.devices.gpu.runtime.module import GpuModule, Launch
from tilewright.errors import OutOfMemoryError, TargetError
from tilewright.runtime import Array

_FIRST_PROCESS = os.getpid()


@cache
def _queue() -> cl.CommandQueue:
    return cl.CommandQueue(cl.Context([opencl_handle()]), properties=cl.command_queue_properties.PROFILING_ENABLE)


@cache
def _flush_buffer() -> cl.Buffer:
    size = min(max(FLUSH_CACHES * opencl_device().cache_bytes, 1 << 20), opencl_handle().max_mem_alloc_size)
    return cl.Buffer(_queue().context, cl.mem_flags.READ_WRITE, size - size % 16)


@contextmanager
def _reporting() -> Iterator[None]:
    if os.getpid() != _FIRST_PROCESS:  # The driver would wait for threads that the child lacks.
        raise TargetError("OpenCL was in use before this process was forked; start it with the 'spawn' method instead")
    try:
        yield
    except cl.MemoryError as error:
        raise OutOfMemoryError(f"the OpenCL device is out of memory: {error}") from None
    except cl.RuntimeError as error:
        raise DeviceFault(f"the OpenCL device failed: {error}") from None
    except cl.Error as error:
        raise TargetError(f"the OpenCL device refuses the kernel: {error}") from None


class OpenClDriver:
    def __init__(self, module: GpuModule) -> None:
        with _reporting():
            self._module, self._queue = module, _queue()
        exact = opencl_handle().single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        options = ["-w", *(["-cl-fp32-correctly-rounded-divide-sqrt"] if exact else [])]
        try:
            with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                program = cl.Program(self._queue.context, module.source).build(options)
        except cl.Error as error:
            raise TargetError(f"the OpenCL driver cannot compile the kernel: {error}") from None
        names = {launch.kernel for launch in (*module.setup, *module.body)}
        with _reporting():
            self._kernels = {name: cl.Kernel(program, name) for name in names}

    def allocate(self, nbytes: int) -> cl.Buffer:
        if nbytes > (most := opencl_handle().max_mem_alloc_size):
            raise OutOfMemoryError(f"a buffer of {nbytes} bytes is over the OpenCL device's limit of {most}")
        with _reporting():
            return cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE, max(nbytes, 1))

    def upload(self, memory: cl.Buffer, array: Array) -> None:
        self._copy(memory, array.reshape(-1).view(np.uint8), array.nbytes)

    def download(self, memory: cl.Buffer, array: Array) -> None:
        self._copy(array.reshape(-1).view(np.uint8), memory, array.nbytes)

    def set_up(self, memories: Sequence[cl.Buffer]) -> None:
        with _reporting():
            self._enqueue(self._module.setup, memories)
            self._queue.finish()

    def run(self, memories: Sequence[cl.Buffer]) -> None:
        with _reporting():
            self._enqueue(self._module.body, memories)

    def time(self, memories: Sequence[cl.Buffer], number: int) -> float:
        runs = []
        with _reporting():
            for _ in range(number):
                cl.enqueue_fill_buffer(self._queue, _flush_buffer(), np.zeros(4, np.uint32), 0, _flush_buffer().size)
                runs.append(self._enqueue(self._module.body, memories))
            self._queue.finish()
        return 1e-9 * float(sum(event.profile.end - event.profile.start for events in runs for event in events))

    def _copy(self, destination: Any, source: Any, nbytes: int) -> None:
        if nbytes:
            with _reporting():
                cl.enqueue_copy(self._queue, destination, source)

    def _enqueue(self, launches: Sequence[Launch], memories: Sequence[cl.Buffer]) -> list[cl.Event]:
        events = []
        for launch in launches:
            kernel = self._kernels[launch.kernel]
            buffers: list[Any] = [memories[position] for position in launch.memories]
            for position, argument in enumerate([*buffers, *map(np.int64, launch.counters)]):
                kernel.set_arg(position, argument)
            size = tuple(blocks * threads for blocks, threads in zip(launch.grid, launch.block, strict=True))
            events.append(cl.enqueue_nd_range_kernel(self._queue, kernel, size, launch.block))
        return events
