"""LLVM IR text to object code or assembly."""

import llvmlite.binding as llvm

from tilewright.devices.cpu.machine.llvm import emit, parsed_module, run_passes
from tilewright.machine import Target

_idle_pipelines: list[llvm.ModulePassManager] = []  # llvmlite never frees one, and threads cannot share one


def compile_module(text: str, target: Target) -> bytes:
    """A position-independent object file."""
    with parsed_module(text, target) as module:
        return compile_parsed(module, target)


def compile_parsed(module: llvm.ModuleRef, target: Target) -> bytes:
    _optimize(module, target)
    return emit(module, target)


def module_assembly(text: str, target: Target) -> str:
    """The instructions that `compile_module` encodes."""
    with parsed_module(text, target) as module:
        _optimize(module, target)
        return emit(module, target, as_text=True).decode()


def _optimize(module: llvm.ModuleRef, target: Target) -> None:
    try:
        passes = _idle_pipelines.pop()
    except IndexError:
        passes = _pipeline()
    run_passes(passes, module, target)
    _idle_pipelines.append(passes)


def _pipeline() -> llvm.ModulePassManager:
    """Only clean-up. The IR arrives tiled, unrolled and vectorised; -O2 doubles the time for no steady gain."""
    passes = llvm.ModulePassManager()
    passes.add_always_inliner_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    return passes
