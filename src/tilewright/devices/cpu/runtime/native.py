"""The runtime's own native code: the thread pool and the call path."""

import ctypes
import os
from collections.abc import Callable, Sequence
from functools import cache
from importlib.resources import files
from string import Template
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from tilewright.cache import remembered
from tilewright.devices.cpu.machine.description import describe_cpu
from tilewright.devices.cpu.machine.llvm import VERSIONS, emit, load_object, parsed_module
from tilewright.forking import delaying_forks
from tilewright.machine import MAX_THREADS, Target
from tilewright.machine.affinity import openmp_pins_threads, process_cpus
from tilewright.machine.host import available_threads
from tilewright.runtime import frame
from tilewright.runtime.addressed import OpenMP

_SPIN_HINT = {"x86_64": "call void @llvm.x86.sse2.pause()", "aarch64": "call void @llvm.aarch64.isb(i32 15)"}
_METH_FASTCALL = 0x80
_MASK_BYTES = 1024
_POINTER, _INT = ctypes.c_void_p, ctypes.c_int64


class _MethodDef(ctypes.Structure):
    _fields_ = [("name", ctypes.c_char_p), ("function", _POINTER), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p)]


def pool_source(target: Target) -> str:
    """The thread pool as LLVM IR."""
    is_linux = "linux" in target.triple
    return llvm_source(
        __package__,
        ["pool.ll", f"pool_{target.architecture}.ll", *(["pool_linux.ll"] if is_linux else [])],
        pause=_SPIN_HINT[target.architecture],
        monotonic_clock=1 if is_linux else 6 if "apple" in target.triple else 4,
        current_cpu="call i32 @sched_getcpu()" if is_linux else "add i32 0, 0",
        leave_callers_cpu="call void @tw_leave_callers_cpu(ptr %pool)" if is_linux else "",
        take_pools_cpus="call void @tw_take_pools_cpus(ptr %pool)" if is_linux else "",
    )


def frame_source() -> str:
    return llvm_source(__package__, ["frame.ll"], room=frame.ROOM, detail=frame.DETAIL, no_memory=frame.NO_MEMORY)


def llvm_source(package: str, names: Sequence[str], **blanks: object) -> str:
    """The text of these files of a package, with their blanks filled in."""
    return Template("".join(files(package).joinpath(name).read_text() for name in names)).substitute(blanks)


def _compiled(text: str, host: Target) -> bytes:
    """A line with the names that it defines, and then the object file."""
    with parsed_module(text, host) as module:
        exported = [f.name for f in module.functions if not f.is_declaration and f.linkage.name == "external"]
        return " ".join(exported).encode() + b"\n" + emit(module, host)


class NativeRuntime:
    """The compiled pool.ll, frame.ll, call.ll and guest.ll, and the pool that all kernels in this process share."""

    def __init__(self) -> None:
        host = describe_cpu({})
        blanks = {"next_poll": frame.NEXT_POLL, "exception": frame.EXCEPTION, "interrupted": frame.INTERRUPTED}
        calls = llvm_source(__package__, ["call.ll", "guest.ll"], object_header=object.__basicsize__, **blanks)
        text = pool_source(host) + frame_source() + calls
        key = ["runtime", text, host.triple, host.cpu, host.features, VERSIONS]
        exported, _, compiled = remembered(key, "the thread pool", lambda: _compiled(text, host)).partition(b"\n")
        self._code = code = load_object(compiled, exported.decode().split(), host)
        self.create_pool = ctypes.CFUNCTYPE(_POINTER, _INT)(code["tw_pool_create"])
        self.destroy_pool = ctypes.CFUNCTYPE(None, _POINTER)(code["tw_pool_destroy"])
        self.repeat = ctypes.CFUNCTYPE(_INT, _POINTER, _POINTER, _POINTER, _POINTER, _INT)(code["tw_repeat"])
        self._visit = ctypes.CFUNCTYPE(_INT, *[_POINTER] * 6, _INT)(code["tw_visit"])
        self._guest_pools: list[int] = []  # Those that no call is using.
        self._limit_pool = ctypes.CFUNCTYPE(None, _POINTER, _INT)(code["tw_pool_limit"])
        self._reset_pool = ctypes.CFUNCTYPE(None, _POINTER)(code["tw_pool_reset"])
        self._call = _MethodDef(b"tw_call", code["tw_call"], _METH_FASTCALL, None)
        release = ctypes.CFUNCTYPE(None, _POINTER, _INT)(code["tw_frame_release"])
        self.frame_functions = frame.FrameFunctions(code["tw_frame_reserve"], code["tw_frame_poll"], release)
        self.pool: int = self.create_pool(min(os.cpu_count() or 1, MAX_THREADS))
        self._workers_mask = ctypes.CFUNCTYPE(_POINTER, _POINTER)(code["tw_pool_cpus"])(self.pool)
        # The hook also keeps this object, and so the workers' code, alive until the process ends.
        os.register_at_fork(after_in_child=lambda: self._reset_pool(self.pool))

    def fit_pool_to_process(self) -> None:
        """Use no more threads than the affinity mask and the cgroup quota now allow."""
        self._limit_pool(self.pool, available_threads())
        if openmp_pins_threads():  # Workers would inherit a pinned caller's one core.
            mask = sum(1 << cpu for cpu in process_cpus())
            ctypes.memmove(self._workers_mask, mask.to_bytes(_MASK_BYTES, "little"), _MASK_BYTES)

    def visit(self, function: int, arguments: int, workspace: int, openmp: OpenMP, threads: int) -> bool:
        """Run a kernel on a team of so many of OpenMP's threads. Returns whether it shared any loop among them."""
        try:
            pool = self._guest_pools.pop()
        except IndexError:
            pool = self.create_pool(min(os.cpu_count() or 1, MAX_THREADS))
        try:
            return bool(self._visit(function, arguments, workspace, pool, *openmp, threads))
        finally:
            self._guest_pools.append(pool)

    def caller(self, plan: NDArray[np.int64]) -> Callable[..., bool]:
        """tw_call, as a built-in function bound to `plan`."""
        signature = ctypes.PYFUNCTYPE(ctypes.py_object, _POINTER, ctypes.py_object, _POINTER)
        new_function = signature(("PyCFunction_NewEx", ctypes.pythonapi))
        function: Callable[..., bool] = new_function(ctypes.addressof(self._call), plan, None)
        return function


_starting = Lock()
_start = cache(NativeRuntime)


def native_runtime() -> NativeRuntime:
    with delaying_forks(gives_way=False), _starting:  # two threads' first kernels must not make two pools
        return _start()
