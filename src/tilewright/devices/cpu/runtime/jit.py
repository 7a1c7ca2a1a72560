"""Object files loaded into this process."""

from collections.abc import Iterable

import llvmlite.binding as llvm

from tilewright.devices.cpu.machine.llvm import target_machine
from tilewright.errors import TargetError
from tilewright.machine import Target


def load_object(code: bytes, symbols: Iterable[str], target: Target) -> llvm.ResourceTracker:
    """Link an object file against this process's C library. The result maps symbols to addresses, and owns the code."""
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for symbol in symbols:
        builder.export_symbol(symbol)
    try:
        # A JIT for each object, because a shared one keeps a few kilobytes for every library it ever held.
        # JITLink places all sections in one block, which the small code model needs.
        with target_machine(target) as machine:
            jit = llvm.create_lljit_compiler(machine, use_jit_link=True)
        return builder.link(jit, "kernel")
    except RuntimeError as error:
        raise TargetError(f"cannot load the compiled code into this process: {error}") from error
