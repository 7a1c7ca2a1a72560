"""`tvm.runtime`."""

# ruff: noqa: F401
from typing import Any

from tilewright.legacy.containers import Registry
from tilewright.legacy.containers import box as convert
from tilewright.legacy.error import ArgumentError
from tilewright.legacy.runtime.module import Module, enabled, load_module
from tilewright.legacy.runtime.ndarray import Device, NDArray, cl, cpu, cuda, device, gpu, metal, opencl, rocm, vulkan
from tilewright.te import const

context, TVMContext = device, Device  # Their names up to TVM 0.7.
_functions = Registry("global function")
register_func = _functions.register


def get_global_func(name: str, allow_missing: bool = False) -> Any:
    if name not in _functions and not allow_missing:
        raise ArgumentError(f"no global function {name!r} is registered, and TVM's own are not here")
    return _functions.get(name)
