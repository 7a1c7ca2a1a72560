"""LLVM's view of a target: its code generator, and modules parsed for it.

llvmlite holds one lock around every call, so a long compile would stop all other threads that load, free or compile a
kernel. LLVM itself only asks that threads share no context, target machine or pass manager. So each compile has its
own, and the long calls go around that lock.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from tilewright.forking import delaying_forks, locks_to_hold
from tilewright.machine import Target

locks_to_hold.append(ffi.lib._lock)  # Any thread may hold it, to free a kernel or on another library's behalf.


@contextmanager
def target_machine(target: Target) -> Iterator[llvm.TargetMachine]:
    """A generator of position-independent code, which no other thread uses meanwhile."""
    idle = _idle_machines(target.triple, target.cpu, target.features)
    try:
        machine = idle.pop()
    except IndexError:
        machine = llvm.Target.from_triple(target.triple).create_target_machine(
            target.cpu, target.features, reloc="pic", codemodel="small"
        )
    try:
        yield machine
    finally:
        idle.append(machine)


@contextmanager
def parsed_module(text: str, target: Target, linked_with: str = "") -> Iterator[llvm.ModuleRef]:
    """`text` as a verified module. It has a context of its own, because a context never frees types or constants."""
    with target_machine(target) as machine:
        # The parser takes default alignments from the layout. No line break, so that errors cite the caller's lines.
        header = f'target triple = "{target.triple}" target datalayout = "{machine.target_data}" '
    with llvm.create_context() as context, _parse(header + text, context) as module:
        if linked_with:
            module.link_in(_parse(header + linked_with, context))
        _checked("LLVMPY_VerifyModule", module)
        yield module


def run_passes(passes: llvm.ModulePassManager, module: llvm.ModuleRef, target: Target) -> None:
    # A builder keeps pointers into the run that used it, so each run needs a new one.
    with (
        target_machine(target) as machine,
        llvm.PipelineTuningOptions() as options,
        llvm.PassBuilder(machine, options) as builder,
    ):
        _unlocked("LLVMPY_RunNewModulePassManager", passes, module, builder)


def emit(module: llvm.ModuleRef, target: Target, as_text: bool = False) -> bytes:
    """An object file, or its assembly."""
    with target_machine(target) as machine:
        buffer = _checked("LLVMPY_TargetMachineEmitToMemory", machine, module, int(not as_text))
    try:
        return ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    finally:
        ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


def _parse(text: str, context: llvm.ContextRef) -> llvm.ModuleRef:
    return llvm.ModuleRef(_checked("LLVMPY_ParseAssembly", context, text.encode()), context)


def _checked(name: str, *arguments: object) -> Any:
    """For the functions whose last argument takes an error message."""
    with ffi.OutputString() as message:
        result = _unlocked(name, *arguments, message)
        if message and str(message):
            raise RuntimeError(str(message))
    return result


@delaying_forks(gives_way=False)
def _unlocked(name: str, *arguments: object) -> Any:
    return getattr(ffi.lib, name)._cfn(*arguments)


@lru_cache(maxsize=16)
def _idle_machines(triple: str, cpu: str, features: str) -> list[llvm.TargetMachine]:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return []
