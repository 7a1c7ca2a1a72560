"""The binding to LLVM: from IR text to machine code for a target, and from that into this process.

llvmlite holds one lock around every call, so a long compile would stop all other threads that load, free or compile a
kernel. LLVM itself only asks that threads share no context, target machine or pass manager. So each compile has its
own, and the long calls go around that lock.
"""

import ctypes
import json
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import llvmlite
import llvmlite.binding as llvm
from llvmlite.binding import ffi

from tilewright.devices.cpu.machine.archives import objects_in
from tilewright.errors import TargetError
from tilewright.forking import delaying_forks, locks_to_hold
from tilewright.machine import Target

VERSIONS = (llvmlite.__version__, llvm.llvm_version_info)
PERMIT = "tw_permit"  # Code that has a function of this name may run only once that has returned 0.

locks_to_hold.append(ffi.lib._lock)  # Any thread may hold it, to free a kernel or on another library's behalf.

_idle_pipelines: list[llvm.ModulePassManager] = []  # llvmlite never frees one.
_LONGEST_REASON = 400
_Tool = TypeVar("_Tool")


def compile_module(text: str, target: Target, assembly: bool = False) -> bytes:
    """A position-independent object file, or the instructions that it encodes."""
    with parsed_module(text, target) as module:
        optimize(module, target)
        return emit(module, target, assembly)


def why_uncompilable(text: str, target: Target) -> str | None:
    """Found in a child process, because LLVM aborts on an intrinsic that the target lacks."""
    question = json.dumps([target.triple, target.cpu, target.features, text, sys.path])
    command = [sys.executable, "-P", str(Path(__file__).with_name("trying.py"))]
    child = subprocess.run(command, input=question, capture_output=True, text=True)
    return " ".join(child.stderr.split())[:_LONGEST_REASON] or "it crashed" if child.returncode else None


def load_object(code: bytes, symbols: Iterable[str], target: Target) -> llvm.ResourceTracker:
    """Link an object file or an archive against this process's C library. The result owns the code, by symbol."""
    builder = llvm.JITLibraryBuilder().add_current_process()
    for member in objects_in(code):
        builder.add_object_img(member)
    for symbol in symbols:
        builder.export_symbol(symbol)
    try:
        # A JIT for each object, because a shared one keeps a few kilobytes for every library it ever held.
        # JITLink places all of an object's sections in one block, which the small code model needs.
        with _target_machine(target) as machine:
            jit = llvm.create_lljit_compiler(machine, use_jit_link=True)
        return builder.link(jit, "kernel")
    except RuntimeError as error:
        raise TargetError(f"cannot load the compiled code into this process: {error}") from error


def _target_machine(target: Target) -> AbstractContextManager[llvm.TargetMachine]:
    def make() -> llvm.TargetMachine:
        architecture = llvm.Target.from_triple(target.triple)
        return architecture.create_target_machine(target.cpu, target.features, reloc="pic", codemodel="small")

    return _borrowed(_idle_machines(target.triple, target.cpu, target.features), make)


@contextmanager
def _borrowed(idle: list[_Tool], make: Callable[[], _Tool]) -> Iterator[_Tool]:
    """One that no other thread uses meanwhile."""
    try:
        tool = idle.pop()
    except IndexError:
        tool = make()
    try:
        yield tool
    finally:
        idle.append(tool)


@contextmanager
def parsed_module(text: str, target: Target, linked_with: str = "") -> Iterator[llvm.ModuleRef]:
    """`text` as a verified module. It has a context of its own, because a context never frees types or constants."""
    with _target_machine(target) as machine:
        # The parser takes default alignments from the layout. No line break, so that errors cite the caller's lines.
        header = f'target triple = "{target.triple}" target datalayout = "{machine.target_data}" '
    with llvm.create_context() as context, _parse(header + text, context) as module:
        if linked_with:
            module.link_in(_parse(header + linked_with, context))
        _checked("LLVMPY_VerifyModule", module)
        yield module


def optimize(module: llvm.ModuleRef, target: Target) -> None:
    # A builder keeps pointers into the run that used it, so each run needs a new one.
    with (
        _borrowed(_idle_pipelines, _pipeline) as passes,
        _target_machine(target) as machine,
        llvm.PipelineTuningOptions() as options,
        llvm.PassBuilder(machine, options) as builder,
    ):
        _unlocked("LLVMPY_RunNewModulePassManager", passes, module, builder)


def _pipeline() -> llvm.ModulePassManager:
    """Only clean-up. The IR arrives tiled, unrolled and vectorised; -O2 doubles the time for no steady gain."""
    passes = llvm.ModulePassManager()
    passes.add_always_inliner_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    return passes


def emit(module: llvm.ModuleRef, target: Target, assembly: bool = False) -> bytes:
    with _target_machine(target) as machine:
        buffer = _checked("LLVMPY_TargetMachineEmitToMemory", machine, module, int(not assembly))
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
