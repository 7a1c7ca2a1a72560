"""Object files loaded into this process."""

from collections.abc import Iterable

import llvmlite.binding as llvm

from tilewright.devices.cpu.machine.llvm import target_machine
from tilewright.errors import TargetError
from tilewright.machine import Target


class LoadedObject:
    """An object file linked against this process's C library. Its memory is freed with it."""

    def __init__(self, code: bytes, symbols: Iterable[str], target: Target) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for symbol in symbols:
            builder.export_symbol(symbol)
        try:
            # A JIT for each object, because a shared one keeps a few kilobytes for every library it ever held.
            # JITLink places all sections in one block, which the small code model needs.
            with target_machine(target) as machine:
                jit = llvm.create_lljit_compiler(machine, use_jit_link=True)
            self._library = builder.link(jit, "kernel")
        except RuntimeError as error:
            raise TargetError(f"cannot load the compiled code into this process: {error}") from error

    def address(self, symbol: str) -> int:
        return int(self._library[symbol])
