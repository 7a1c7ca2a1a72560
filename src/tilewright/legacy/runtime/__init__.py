"""`tvm.runtime`."""

# ruff: noqa: F401
from typing import Any

from tilewright.legacy.containers import box as convert
from tilewright.legacy.error import ArgumentError, RegistryError
from tilewright.legacy.runtime.module import Module, enabled, load_module
from tilewright.legacy.runtime.ndarray import Device, NDArray, cl, cpu, cuda, device, gpu, metal, opencl, rocm, vulkan
from tilewright.te import const

context, TVMContext = device, Device  # Their names up to TVM 0.7.
_functions: dict[str, Any] = {}


def register_func(func_name: Any, f: Any = None, override: bool = False) -> Any:
    def register(function: Any) -> Any:
        name = func_name.__name__ if callable(func_name) else func_name
        if name in _functions and not override:
            raise RegistryError(f"the global function {name!r} is already registered; pass override=True")
        _functions[name] = function
        return function

    return register(func_name) if callable(func_name) else register(f) if f else register


def get_global_func(name: str, allow_missing: bool = False) -> Any:
    if name not in _functions and not allow_missing:
        raise ArgumentError(f"no global function {name!r} is registered, and TVM's own are not here")
    return _functions.get(name)
