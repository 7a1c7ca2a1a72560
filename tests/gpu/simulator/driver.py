"""NVIDIA's driver for a device that is the simulator. Work is done when it is queued, in the host's memory."""

import ctypes
import importlib
import struct
import sys
from contextlib import contextmanager, suppress
from dataclasses import replace
from unittest import mock

import numpy as np
from cuda.bindings import driver as real
from gpu.simulator.translation import Library

from tilewright.devices.gpu import machine
from tilewright.runtime.arrays import aligned_empty, at_address

MEMORY_BYTES = 1 << 30
_RUNTIME = "tilewright.devices.gpu.runtime.cuda"
_IDLE = ("cuCtxPushCurrent", "cuCtxPopCurrent", "cuCtxSynchronize", "cuStreamSynchronize", "cuStreamWaitEvent")
_IDLE += ("cuEventRecord", "cuEventDestroy", "cuModuleUnload", "cuGraphDestroy", "cuGraphExecDestroy")
_CONSTANT = {"cuDeviceGet": 0, "cuDevicePrimaryCtxRetain": 1, "cuEventCreate": 1, "cuEventElapsedTime": 0.01}


class Driver:
    """Each kind of call first goes to the real bindings, which check its arguments before they miss the library."""

    def __init__(self):
        self.calls, self.streams, self.capturing = [], set(), set()
        self._objects, self._memory, self._allowed = [None], {}, {}

    def __getattr__(self, name):
        if not name[2].isupper() or name.startswith("CU"):
            return getattr(real, name)

        def call(*arguments):
            if name not in self.calls:
                with suppress(RuntimeError):
                    getattr(real, name)(*arguments)
            self.calls.append(name)
            try:
                result = (
                    _CONSTANT.get(name)
                    if name in (*_IDLE, *_CONSTANT)
                    else getattr(Driver, f"_{name}")(self, *arguments)
                )
            except MemoryError:
                return (real.CUresult.CUDA_ERROR_OUT_OF_MEMORY,)
            return real.CUresult.CUDA_SUCCESS, result

        return call

    def _handle(self, value):
        self._objects.append(value)
        return len(self._objects) - 1

    def _bytes(self, address, nbytes):
        start = max((each for each in self._memory if each <= address), default=None)
        assert not nbytes or (start and address + nbytes <= start + len(self._memory[start])), "outside device memory"
        return at_address(address, nbytes)

    def _cuMemAlloc(self, nbytes):
        if nbytes + sum(map(len, self._memory.values())) > MEMORY_BYTES:
            raise MemoryError
        memory = aligned_empty((nbytes,), np.dtype(np.uint8))
        memory[:] = 0xFF
        self._memory[memory.ctypes.data] = memory
        return memory.ctypes.data

    def _cuMemFree(self, address):
        del self._memory[address]

    def _cuMemcpyHtoD(self, target, source, nbytes, stream=0):
        self._bytes(target, nbytes)[:] = at_address(source, nbytes)

    _cuMemcpyHtoDAsync = _cuMemcpyDtoDAsync = _cuMemcpyHtoD

    def _cuMemcpyDtoH(self, target, source, nbytes):
        ctypes.memmove(target, source, nbytes)

    def _cuMemcpy2DUnaligned(self, copy):
        for row in range(copy.Height):
            source = self._bytes(int(copy.srcDevice) + copy.srcXInBytes + row * copy.srcPitch, copy.WidthInBytes)
            at_address(copy.dstHost + copy.dstXInBytes + row * copy.dstPitch, copy.WidthInBytes)[:] = source

    def _cuMemsetD32(self, target, value, count, stream=0):
        self._bytes(target, 4 * count).view(np.uint32)[:] = value

    _cuMemsetD32Async = _cuMemsetD32

    def _cuStreamIsCapturing(self, stream):
        return stream in self.capturing

    def _cuModuleLoadData(self, source):
        return self._handle(Library(source.decode()))

    def _cuModuleGetFunction(self, module, name):
        return self._handle((self._objects[module], name.decode()))

    def _cuFuncSetAttribute(self, function, attribute, nbytes):
        self._allowed[function] = nbytes

    def _prepared(self, function, shape, shared_bytes, pointers):
        """As the driver does, it copies the arguments at once."""
        assert min(shape) > 0 and shared_bytes <= self._allowed.get(function, 48 << 10)
        library, name = self._objects[function]
        places = (ctypes.c_void_p * len(library.sizes[name])).from_address(pointers)
        arguments = list(map(ctypes.string_at, places, library.sizes[name]))
        return lambda: library.launch(name, shape, shared_bytes, arguments)

    def _cuLaunchKernel(self, function, *arguments):
        *shape, shared_bytes, stream, pointers, _ = arguments
        self.streams.add(stream)
        self._prepared(function, shape, shared_bytes, pointers)()

    def _node(self, node):
        shape = [getattr(node, f"{level}Dim{axis}") for level in ("grid", "block") for axis in "XYZ"]
        return self._prepared(int(node.func), shape, node.sharedMemBytes, node.kernelParams)

    def _cuGraphCreate(self, flags):
        return self._handle({})

    def _cuGraphAddKernelNode(self, graph, after, count, node):
        nodes = self._objects[graph]
        assert [int(each) for each in after] == list(nodes)[-1:], "the nodes must form a chain"
        nodes[number := len(nodes) + 1] = self._node(node)
        return real.CUgraphNode(number)

    def _cuGraphInstantiate(self, graph, flags):
        return self._handle(dict(self._objects[graph]))

    def _cuGraphExecKernelNodeSetParams(self, executable, number, node):
        self._objects[executable][int(number)] = self._node(node)

    def _cuGraphLaunch(self, executable, stream):
        assert stream not in self.capturing
        self.streams.add(stream)
        for launch in self._objects[executable].values():
            launch()

    def _cuTensorMapEncodeTiled(self, dtype, rank, address, sizes, strides, box, steps, interleave, swizzle, *_):
        element_bytes = int(dtype.name.rpartition("UINT")[2]) // 8
        sizes, strides, box = ([int(each) for each in numbers] for numbers in (sizes, strides, box))
        assert address and address % 16 == 0 and len(sizes) == len(box) == len(strides) + 1 == rank <= 5
        assert min(sizes) > 0 and all(stride % 16 == 0 for stride in strides) and max(box) <= 256
        assert swizzle.name.endswith("_128B") and box[0] * element_bytes == 128 and set(map(int, steps)) == {1}
        fields = (x for each in (sizes, [element_bytes, *strides], box) for x in (*each, *[0] * (5 - rank)))
        made = real.CUtensorMap()
        ctypes.memmove(
            made.getPtr(), packed := struct.pack("13Q5I", address, element_bytes, rank, *fields), len(packed)
        )
        return made


@contextmanager
def simulating(arch):
    """Meanwhile, CUDA kernels run on a simulated device of that architecture."""
    driver, device = Driver(), replace(machine.describe_cuda(arch), cache_bytes=1 << 10)
    try:
        with mock.patch.multiple(machine, cuda_driver=lambda: driver, cuda_device=lambda: device):
            runtime = importlib.import_module(_RUNTIME)
        runtime.compile_cuda = lambda source, _: source.encode()
        yield driver
    finally:
        sys.modules.pop(_RUNTIME, None)
