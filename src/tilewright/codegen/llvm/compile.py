"""LLVM IR text to object code or assembly."""

from functools import cache

import llvmlite.binding as llvm

from tilewright.target import Target
from tilewright.target.llvm import parsed_module, target_machine


def compile_module(text: str, target: Target) -> bytes:
    """A position-independent object file."""
    with parsed_module(text, target) as module:
        return compile_parsed(module, target)


def compile_parsed(module: llvm.ModuleRef, target: Target) -> bytes:
    _optimize(module, target)
    code: bytes = target_machine(target).emit_object(module)
    return code


def assembly(text: str, target: Target) -> str:
    """The instructions that `compile_module` encodes."""
    with parsed_module(text, target) as module:
        _optimize(module, target)
        listing: str = target_machine(target).emit_assembly(module)
        return listing


def _optimize(module: llvm.ModuleRef, target: Target) -> None:
    # A builder keeps pointers into the run that used it, so each run needs a new one.
    with llvm.PipelineTuningOptions() as options, llvm.PassBuilder(target_machine(target), options) as builder:
        _pipeline().run(module, builder)


@cache  # llvmlite never frees a pass manager
def _pipeline() -> llvm.ModulePassManager:
    """Only clean-up. The IR arrives tiled, unrolled and vectorised; -O2 doubles the time for no steady gain."""
    passes = llvm.ModulePassManager()
    passes.add_always_inliner_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    return passes
