"""The CUDA driver. It works in the device's primary context, which PyTorch and CuPy use too."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import accumulate
from operator import mul
from typing import Any, SupportsInt

import numpy as np

from tilewright.devices.base import DeviceFault
from tilewright.devices.gpu.machine import FLUSH_CACHES, cuda_device, cuda_driver
from tilewright.devices.gpu.runtime.driver import Rows
from tilewright.devices.gpu.runtime.module import GpuModule
from tilewright.devices.gpu.runtime.nvrtc import compile_cuda
from tilewright.devices.gpu.runtime.steps import Launch
from tilewright.errors import OutOfMemoryError, TargetError, TooLargeError
from tilewright.runtime import Array

cu = cuda_driver()

DEFAULT_STREAM = 0
_FAULTS = range(700, 720)  # Bad addresses, bad instructions, traps and watchdog timeouts: the context is lost.
_TOO_MANY_RESOURCES = 701  # A refused launch, which harms nothing.
_TOO_NEW = (200, 209, 218, 222)  # The driver cannot read an image, or its PTX.
_LONGEST_PITCH = 2**31 - 1


def _check(result: tuple[Any, ...]) -> Any:
    """What a driver call returns beside its status."""
    status = result[0]
    if not status:
        return result[-1]
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise OutOfMemoryError("the CUDA device is out of memory")
    if int(status) in _FAULTS and int(status) != _TOO_MANY_RESOURCES:
        raise DeviceFault(f"a kernel faulted ({status.name}); this process must restart to use the device again")
    if int(status) in _TOO_NEW:
        raise TargetError(f"the NVIDIA driver cannot load the kernel ({status.name}); it is likely older than NVRTC")
    raise TargetError(f"the CUDA driver reports {status.name}")


@cache
def _context() -> Any:
    return _check(cu.cuDevicePrimaryCtxRetain(_check(cu.cuDeviceGet(0))))


@contextmanager
def _current() -> Iterator[None]:
    _check(cu.cuCtxPushCurrent(_context()))
    try:
        yield
    finally:
        cu.cuCtxPopCurrent()


def _owned(owner: object, handle: Any, destroy: Callable[[Any], object]) -> Any:
    """`handle`, which is destroyed when `owner` is dropped and the work queued until then is over."""

    def release() -> None:
        cu.cuCtxPushCurrent(_context())
        cu.cuCtxSynchronize()
        destroy(handle)
        cu.cuCtxPopCurrent()

    weakref.finalize(owner, release).atexit = False
    return handle


class Allocation:
    """Device memory. Like a tensor's address, it is an integer to the driver."""

    def __init__(self, nbytes: int) -> None:
        if nbytes >= 2**62:
            raise OutOfMemoryError("the CUDA device is out of memory")
        self.nbytes = nbytes
        with _current():
            self._address = int(_owned(self, _check(cu.cuMemAlloc(max(nbytes, 1))), cu.cuMemFree))

    def __int__(self) -> int:
        return self._address


@cache
def _flush_buffer() -> Allocation:
    return Allocation(FLUSH_CACHES * cuda_device().cache_bytes)


@cache
def _zeros() -> Allocation:
    zeros = Allocation(16)
    _check(cu.cuMemsetD32(int(zeros), 0, 4))
    return zeros


def _tensor_map(address: int, element_bytes: int, sizes: Sequence[int], box: Sequence[int]) -> Any:
    """Boxes are swizzled in lines of 128 bytes. The driver cannot describe an empty tensor, but zeros read alike."""
    if max(sizes) > _LONGEST_PITCH:
        raise TooLargeError(f"a pipelined copy takes at most {_LONGEST_PITCH:,} elements along a dimension")
    if min(sizes) < 1:
        address, sizes = int(_zeros()), [16 // element_bytes, *[1] * (len(sizes) - 1)]
    strides = list(accumulate(sizes[:-1], mul, initial=element_bytes))[1:]
    return _check(
        cu.cuTensorMapEncodeTiled(
            getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * element_bytes}"),
            len(sizes),
            address,
            list(map(cu.cuuint64_t, sizes)),
            list(map(cu.cuuint64_t, strides)),
            list(map(cu.cuuint32_t, box)),
            [cu.cuuint32_t(1)] * len(box),
            cu.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            cu.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
            cu.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            cu.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
    )


class _Call:
    """One launch, with its arguments laid out as the driver reads them: an array of pointers to values."""

    def __init__(self, launch: Launch, function: Any) -> None:
        self._launch, self._function = launch, function
        self._addresses: list[int] = []
        self._values = np.array([0] * len(launch.memories) + list(launch.numbers), np.int64)
        self._pointers = np.arange(len(self._values) + len(launch.maps), dtype=np.uint64) * 8 + self._values.ctypes.data
        self._arguments = self._pointers.ctypes.data

    def point_at(self, addresses: Sequence[int]) -> bool:
        """Whether that changed anything."""
        wanted = [addresses[position] for position in self._launch.memories]
        if wanted == self._addresses:
            return False
        self._values[: len(wanted)] = self._addresses = wanted
        self._maps = [_tensor_map(wanted[each[0]], *each[1:]) for each in self._launch.maps]
        self._pointers[len(self._values) :] = [each.getPtr() for each in self._maps]
        return True

    def enqueue(self, stream: int) -> None:
        _, grid, block, shared_bytes, *_ = self._launch
        _check(cu.cuLaunchKernel(self._function, *grid, *block, shared_bytes, stream, self._arguments, 0))

    def node_parameters(self) -> Any:
        node = cu.CUDA_KERNEL_NODE_PARAMS()
        node.func, node.kernelParams = self._function, self._arguments
        node.gridDimX, node.gridDimY, node.gridDimZ = self._launch.grid
        node.blockDimX, node.blockDimY, node.blockDimZ = self._launch.block
        node.sharedMemBytes = self._launch.dynamic_shared_bytes
        return node


class _Graph:
    """A chain of launches that the driver queues at once. New addresses patch the nodes that use them."""

    def __init__(self, calls: Sequence[_Call], addresses: list[int]) -> None:
        self._calls, self._addresses = calls, addresses
        graph = _owned(self, _check(cu.cuGraphCreate(0)), cu.cuGraphDestroy)
        self._nodes: list[Any] = []
        for call in calls:
            call.point_at(addresses)
            after = self._nodes[-1:]
            self._nodes.append(_check(cu.cuGraphAddKernelNode(graph, after, len(after), call.node_parameters())))
        self._executable = _owned(self, _check(cu.cuGraphInstantiate(graph, 0)), cu.cuGraphExecDestroy)

    def enqueue(self, addresses: list[int], stream: int) -> None:
        if addresses != self._addresses:
            self._addresses = addresses
            for call, node in zip(self._calls, self._nodes, strict=True):
                if call.point_at(addresses):
                    _check(cu.cuGraphExecKernelNodeSetParams(self._executable, node, call.node_parameters()))
        _check(cu.cuGraphLaunch(self._executable, stream))


class _Chain:
    """Several launches become a graph: at once if they will repeat, and otherwise when they first do."""

    def __init__(self, calls: Sequence[_Call], will_repeat: bool) -> None:
        self._calls, self._repeats = calls, will_repeat
        self._graph: _Graph | None = None

    def enqueue(self, addresses: list[int], stream: int, is_captured: bool) -> None:
        # A stream that the caller is capturing takes launches into the caller's own graph, and refuses ours.
        if len(self._calls) > 1 and self._repeats and not is_captured:
            self._graph = self._graph or _Graph(self._calls, addresses)
            self._graph.enqueue(addresses, stream)
            return
        self._repeats = True
        for call in self._calls:
            call.point_at(addresses)
            call.enqueue(stream)


class CudaDriver:
    def __init__(self, module: GpuModule, arch: str) -> None:
        device = cuda_device()
        shared_bytes = {launch.kernel: launch.dynamic_shared_bytes for launch in module.launches}
        if (needed := max(shared_bytes.values(), default=0)) > device.shared_bytes:
            raise TargetError(
                f"the kernel was built for {arch} and needs {needed} bytes of shared memory in a block, but the "
                f"{device.name} has {device.shared_bytes}"
            )
        binary = module.binary if module.binary and arch == device.arch else compile_cuda(module.source, device.arch)
        with _current():
            loaded = _owned(self, _check(cu.cuModuleLoadData(binary)), cu.cuModuleUnload)
            self._functions = {name: _check(cu.cuModuleGetFunction(loaded, name.encode())) for name in shared_bytes}
            opt_in = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            for name, nbytes in shared_bytes.items():
                if nbytes:
                    _check(cu.cuFuncSetAttribute(self._functions[name], opt_in, nbytes))
            self._idle = self._new_event(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        self._stream, self._is_captured = DEFAULT_STREAM, False
        self._captured: set[Allocation] = set()  # A caller's graph has their addresses, even after they are outgrown.
        self._timers: list[tuple[Any, Any]] = []

    def allocate(self, nbytes: int) -> Allocation:
        if self._is_captured:
            raise TargetError(
                "a call that is captured in a CUDA graph cannot take memory; call it at these sizes first"
            )
        return Allocation(nbytes)

    @contextmanager
    def queueing(self, stream: int = DEFAULT_STREAM, takes_turns: bool = False) -> Iterator[None]:
        with _current():
            self._stream, self._is_captured = stream, takes_turns and bool(int(_check(cu.cuStreamIsCapturing(stream))))
            waits = takes_turns and not self._is_captured
            try:
                if waits:
                    _check(cu.cuStreamWaitEvent(stream, self._idle, 0))
                yield
            finally:
                self._stream, self._is_captured = DEFAULT_STREAM, False
                if waits:
                    cu.cuEventRecord(self._idle, stream)

    def upload(self, memory: SupportsInt, array: Array) -> None:
        self._refuse_capture()
        if self._stream == DEFAULT_STREAM:
            _check(cu.cuMemcpyHtoD(int(memory), array.ctypes.data, array.nbytes))
        else:  # Pageable memory has been read when this returns.
            _check(cu.cuMemcpyHtoDAsync(int(memory), array.ctypes.data, array.nbytes, self._stream))

    def download(self, memory: SupportsInt, array: Array, offset: int = 0) -> None:
        self._wait_for_stream()
        _check(cu.cuMemcpyDtoH(array.ctypes.data, int(memory) + offset, array.nbytes))

    def download_rows(self, memory: SupportsInt, array: Array, rows: Rows) -> None:
        if not rows.number or rows.end <= rows.start:
            return
        self._wait_for_stream()
        if rows.pitch > _LONGEST_PITCH:
            for start in range(rows.start, rows.number * rows.pitch, rows.pitch):
                _check(cu.cuMemcpyDtoH(array.ctypes.data + start, int(memory) + start, rows.end - rows.start))
            return
        copy = cu.CUDA_MEMCPY2D()
        copy.srcMemoryType, copy.dstMemoryType = (
            cu.CUmemorytype.CU_MEMORYTYPE_DEVICE,
            cu.CUmemorytype.CU_MEMORYTYPE_HOST,
        )
        copy.srcDevice, copy.dstHost = int(memory), array.ctypes.data
        copy.srcXInBytes = copy.dstXInBytes = rows.start
        copy.srcPitch = copy.dstPitch = rows.pitch
        copy.WidthInBytes, copy.Height = rows.end - rows.start, rows.number
        _check(cu.cuMemcpy2DUnaligned(copy))

    def copy(self, target: SupportsInt, offset: int, source: SupportsInt, nbytes: int) -> None:
        _check(cu.cuMemcpyDtoDAsync(int(target) + offset, int(source), nbytes, self._stream))

    def chain(self, launches: Sequence[Launch], will_repeat: bool) -> Callable[[Sequence[SupportsInt]], None]:
        chain = _Chain([_Call(launch, self._functions[launch.kernel]) for launch in launches], will_repeat)

        def queue(memories: Sequence[SupportsInt]) -> None:
            if self._is_captured:
                self._captured.update(each for each in memories if isinstance(each, Allocation))
            chain.enqueue(list(map(int, memories)), self._stream, self._is_captured)

        return queue

    def finish(self) -> None:
        _check(cu.cuStreamSynchronize(self._stream))

    def time(self, queue: Callable[[], object], number: int) -> float:
        flush, stream = _flush_buffer(), self._stream
        self._timers += [(self._new_event(0), self._new_event(0)) for _ in range(number - len(self._timers))]
        for start, end in self._timers[:number]:
            # The flush also keeps the device busy while the host queues what is timed.
            _check(cu.cuMemsetD32Async(int(flush), 0, flush.nbytes // 4, stream))
            _check(cu.cuEventRecord(start, stream))
            queue()
            _check(cu.cuEventRecord(end, stream))
        self.finish()
        return 1e-3 * float(sum(_check(cu.cuEventElapsedTime(*pair)) for pair in self._timers[:number]))

    def _new_event(self, flags: int) -> Any:
        return _owned(self, _check(cu.cuEventCreate(flags)), cu.cuEventDestroy)

    def _wait_for_stream(self) -> None:
        """A copy to the host waits only for the default one."""
        self._refuse_capture()
        if self._stream != DEFAULT_STREAM:
            self.finish()

    def _refuse_capture(self) -> None:
        if self._is_captured:
            raise TargetError("a call that moves data to or from the host cannot be captured in a CUDA graph")
