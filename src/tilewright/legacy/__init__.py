"""TVM's `te` schedules, `topi`, Ansor and AutoTVM, as adapters over Tilewright. This module stands for `tvm`."""

# fmt: off
# isort: off
# ruff: noqa: F401
from typing import Any

from tilewright.legacy import (
    auto_scheduler, autotvm, containers, contrib, driver, error, runtime, target, te, testing, tir, topi, transform,
)
from tilewright.legacy.driver import build, lower
from tilewright.legacy.error import TVMError
from tilewright.legacy.importing import complete_modules, install
from tilewright.legacy.runtime import get_global_func, ndarray as nd, register_func
from tilewright.legacy.runtime.ndarray import cl, cpu, cuda, device, gpu, metal, opencl, rocm, vulkan
from tilewright.legacy.unsupported import find_left_out

__version__ = "0.19.0"  # The release whose interface this is.
context = device


def __getattr__(name: str) -> Any:
    """Before TVM 0.7 the language stood here. It is not imported, or `from tvm import *` would hide `sum` and `max`."""
    renamed = {"const": tir.const, "select": tir.Select, "convert": containers.box}
    if name in renamed:
        return renamed[name]
    if name in vars(te) and not name.startswith("_"):
        return vars(te)[name]
    return find_left_out(__name__, name)


complete_modules()
