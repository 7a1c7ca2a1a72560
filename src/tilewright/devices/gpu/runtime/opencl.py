"""The OpenCL driver."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
import pyopencl as cl

from tilewright.devices.base import DeviceFault
from tilewright.devices.gpu.machine import FLUSH_CACHES, opencl_device, opencl_handle
from tilewright.devices.gpu.runtime.driver import Rows
from tilewright.devices.gpu.runtime.module import GpuModule
from tilewright.devices.gpu.runtime.steps import Launch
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
            self._queue = _queue()
        exact = opencl_handle().single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        options = ["-w", *(["-cl-fp32-correctly-rounded-divide-sqrt"] if exact else [])]
        try:
            with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                program = cl.Program(self._queue.context, module.source).build(options)
        except cl.Error as error:
            raise TargetError(f"the OpenCL driver cannot compile the kernel: {error}") from None
        names = {launch.kernel for launch in module.launches}
        self._timed: list[cl.Event] | None = None
        with _reporting():
            self._kernels = {name: cl.Kernel(program, name) for name in names}

    def allocate(self, nbytes: int) -> cl.Buffer:
        if nbytes > (most := opencl_handle().max_mem_alloc_size):
            raise OutOfMemoryError(f"a buffer of {nbytes} bytes is over the OpenCL device's limit of {most}")
        with _reporting():
            return cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE, max(nbytes, 1))

    @contextmanager
    def queueing(self, stream: int = 0, takes_turns: bool = False) -> Iterator[None]:
        with _reporting():  # There is one queue, which keeps its order.
            yield

    def upload(self, memory: cl.Buffer, array: Array) -> None:
        if array.nbytes:
            cl.enqueue_copy(self._queue, memory, _bytes_of(array))

    def download(self, memory: cl.Buffer, array: Array, offset: int = 0) -> None:
        if array.nbytes:
            cl.enqueue_copy(self._queue, _bytes_of(array), memory, src_offset=offset)

    def download_rows(self, memory: cl.Buffer, array: Array, rows: Rows) -> None:
        if rows.number and rows.end > rows.start:
            origin, pitches, region = (rows.start, 0), (rows.pitch,), (rows.end - rows.start, rows.number)
            sides: dict[str, Any] = {"buffer_origin": origin, "host_origin": origin, "region": region}
            cl.enqueue_copy(
                self._queue, _bytes_of(array), memory, buffer_pitches=pitches, host_pitches=pitches, **sides
            )

    def copy(self, target: cl.Buffer, offset: int, source: cl.Buffer, nbytes: int) -> None:
        with _reporting():
            cl.enqueue_copy(self._queue, target, source, byte_count=nbytes, dst_offset=offset)

    def chain(self, launches: Sequence[Launch], will_repeat: bool) -> Callable[[Sequence[cl.Buffer]], None]:
        return partial(self._enqueue, launches)

    def finish(self) -> None:
        self._queue.finish()

    def time(self, queue: Callable[[], object], number: int) -> float:
        events = self._timed = []
        try:
            for _ in range(number):
                cl.enqueue_fill_buffer(self._queue, _flush_buffer(), np.zeros(4, np.uint32), 0, _flush_buffer().size)
                queue()
        finally:
            self._timed = None
        self.finish()
        return 1e-9 * float(sum(event.profile.end - event.profile.start for event in events))

    def _enqueue(self, launches: Sequence[Launch], memories: Sequence[cl.Buffer]) -> None:
        for launch in launches:
            kernel = self._kernels[launch.kernel]
            buffers: list[Any] = [memories[position] for position in launch.memories]
            for position, argument in enumerate([*buffers, *map(np.int64, launch.numbers)]):
                kernel.set_arg(position, argument)
            size = tuple(blocks * threads for blocks, threads in zip(launch.grid, launch.block, strict=True))
            event = cl.enqueue_nd_range_kernel(self._queue, kernel, size, launch.block)
            if self._timed is not None:
                self._timed.append(event)


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)
