"""`tvm.nd`. Every array lives in host memory; a GPU kernel copies what it needs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tilewright.adapter import DType, copied_array, shared_array
from tilewright.errors import CallError, TargetError
from tilewright.legacy.error import ArgumentError
from tilewright.target import is_present, resolve_target

_NAMES = {1: "cpu", 2: "cuda", 4: "opencl", 7: "vulkan", 8: "metal", 10: "rocm"}
_SYNONYMS = {"llvm": 1, "c": 1, "stackvm": 1, "gpu": 2, "nvptx": 2, "cl": 4}
_CODES = {name: code for code, name in _NAMES.items()} | _SYNONYMS


@dataclass(frozen=True, repr=False)
class Device:
    device_type: int
    device_id: int = 0

    @property
    def exist(self) -> bool:
        return self.device_type == 1 or (self.device_id == 0 and is_present(_NAMES[self.device_type]))

    @property
    def compute_version(self) -> str:
        if self != Device(2) or not self.exist:
            raise TargetError(f"only a CUDA device that is present has a compute version, and {self} is not one")
        return compute_version_of(resolve_target("cuda").gpu.arch)

    def sync(self) -> None:
        """Nothing to wait for: a call returns when its kernel has finished."""

    def __repr__(self) -> str:
        return f"{_NAMES[self.device_type]}({self.device_id})"


def compute_version_of(arch: str) -> str:
    """From "sm_86" to "8.6"."""
    digits = "".join(filter(str.isdigit, arch))
    return f"{digits[:-1]}.{digits[-1:]}"


def device(dev_type: Any, dev_id: int = 0) -> Device:
    if isinstance(dev_type, Device):
        return dev_type
    name, _, number = str(_NAMES.get(dev_type, dev_type)).partition(" ")[0].partition(":")
    if name not in _CODES:
        raise ArgumentError(f"unknown device {dev_type!r}; the devices are {', '.join(_NAMES.values())}")
    return Device(_CODES[name], int(number or dev_id))


def _of_kind(name: str) -> Any:
    return lambda dev_id=0: device(name, dev_id)


cpu, cuda, opencl, rocm, metal, vulkan = map(_of_kind, ("cpu", "cuda", "opencl", "rocm", "metal", "vulkan"))
gpu, cl, context = cuda, opencl, device
_HOST = Device(1)


class NDArray:
    def __init__(self, data: np.ndarray, device: Device) -> None:
        if not isinstance(device, Device):
            raise CallError(f"a device is one such as tvm.cpu(), not {device!r}")
        self.data, self.device = data, device
        self.ctx = self.context = device  # Its names up to TVM 0.7.
        self.shape, self.dtype = data.shape, DType(data.dtype.name)

    def numpy(self) -> np.ndarray:
        return self.data.copy()

    asnumpy = numpy

    def copyfrom(self, source_array: Any) -> Self:
        source = source_array.data if isinstance(source_array, NDArray) else source_array
        if not isinstance(source, np.ndarray):
            source = copied_array(source, self.dtype)
        if source.shape != self.shape:
            raise ArgumentError(f"cannot copy an array of shape {source.shape} into one of shape {self.shape}")
        self.data[...] = source
        return self

    def copyto(self, target: NDArray | Device, mem_scope: Any = None) -> NDArray:
        return array(self, target) if isinstance(target, Device) else target.copyfrom(self)

    def __setitem__(self, key: Any, value: Any) -> None:
        if not isinstance(key, slice) or key != slice(None):
            raise ArgumentError("an NDArray can only be assigned whole, as in a[:] = x")
        self.copyfrom(value)

    def same_as(self, other: object) -> bool:
        return self is other

    def __dlpack__(self, **options: Any) -> Any:
        return self.data.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.data.__dlpack_device__()

    def __str__(self) -> str:
        return str(self.data)

    def __repr__(self) -> str:
        return f"<tvm.nd.NDArray shape={self.shape}, {self.device}>\n{self.data!r}"


def array(arr: Any, device: Device = _HOST, mem_scope: Any = None, ctx: Device | None = None) -> NDArray:
    return NDArray(copied_array(arr.data if isinstance(arr, NDArray) else arr), ctx or device)


def empty(
    shape: Any, dtype: Any = "float32", device: Device = _HOST, mem_scope: Any = None, ctx: Device | None = None
) -> NDArray:
    return NDArray(copied_array(np.broadcast_to(0.0, shape), dtype), ctx or device)


def from_dlpack(dltensor: Any) -> NDArray:
    return NDArray(shared_array(dltensor), _HOST)
