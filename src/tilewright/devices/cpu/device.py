"""The CPU as a device."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from tilewright.devices.base import Code, Device, Emitter, Probe
from tilewright.devices.cpu.machine import description
from tilewright.machine import Target

if TYPE_CHECKING:
    from tilewright.lower import Function, Lowering
    from tilewright.runtime import Artifact, Kernel
    from tilewright.runtime.arrays import Array
    from tilewright.runtime.frame import FrameFunctions
    from tilewright.schedule import Schedule
    from tilewright.space.choices import Rule, Space
    from tilewright.space.estimate import Estimate
    from tilewright.task import Task


class Cpu(Device):
    """x86-64 and AArch64, through LLVM."""

    kind = description.KIND
    options = description.OPTIONS
    describes_nests = True

    describe = staticmethod(description.describe_cpu)
    why_not_runnable = staticmethod(description.why_not_runnable)

    def takes_open_sizes(self, target: Target) -> bool:
        return True

    def addressable(self, target: Target) -> tuple[str, ...]:
        return ("cpu",)

    def space(self, task: Task, rules: Sequence[Rule] = ()) -> Space:
        from tilewright.devices.cpu.rules.sketch import CpuSpace

        return CpuSpace(task, rules)

    def estimate(self, task: Task, schedule: Schedule) -> Estimate:
        from tilewright.devices.cpu.cost.features import estimate_cpu

        return estimate_cpu(task, schedule)

    def full_row_bytes(self, target: Target) -> int:
        """Along a shorter row, a register tile has idle lanes or reuses little of what it loads."""
        return 2 * target.vector_bytes

    def lowering(self, target: Target) -> Lowering:
        from tilewright.devices.cpu.lowering import CpuLowering

        return CpuLowering(target)

    def emit(self, function: Function, target: Target) -> Code:
        return self.emitter(target).emit(function)

    def emitter(self, target: Target) -> Emitter:
        from tilewright.devices.cpu.code.module import Module
        from tilewright.devices.cpu.machine.pieces import Pieces
        from tilewright.ir.index import as_size

        pieces = Pieces(target)
        module = Module(target, pieces.begin)

        def emit(function: Function) -> Code:
            workspace_bytes, text = as_size(module.entries(function)), module.whole()
            listings = {"llvm": lambda: text, "asm": lambda: self.assembly(text, target)}
            return Code(partial(pieces.finish, module.piece()), listings, workspace_bytes, bool(function.setup))

        return Emitter(module.routine, emit)

    def compile_source(self, source: str, options: Mapping[str, str], assembly: bool = False) -> bytes:
        from tilewright.devices.cpu.machine.llvm import compile_module

        return compile_module(source, self.describe(options), assembly)

    def assembly(self, source: str, target: Target) -> str:
        from tilewright.devices.cpu.machine.llvm import compile_module

        return compile_module(source, target, assembly=True).decode()

    def toolchain(self, target: Target) -> object:
        from tilewright.devices.cpu.machine.llvm import VERSIONS

        return VERSIONS

    def load(self, artifact: Artifact, stored: Mapping[int, Array]) -> Kernel:
        from tilewright.devices.cpu.runtime.kernel import CpuKernel, ForeignKernel

        kernel_type = ForeignKernel if self.why_not_runnable(artifact.target) else CpuKernel
        return kernel_type(artifact, stored)

    def frame_functions(self) -> FrameFunctions:
        from tilewright.devices.cpu.runtime.native import native_runtime

        return native_runtime().frame_functions

    def sets_up_at_load(self, target: Target) -> bool:
        return self.why_not_runnable(target) is None

    def c_object(self, kernel: Kernel, prefix: str) -> Sequence[memoryview]:
        from tilewright.devices.cpu.export.object import object_pieces

        if "windows" in kernel.target.triple:
            return super().c_object(kernel, prefix)
        return object_pieces(kernel, prefix)

    def warm_cache_bytes(self, target: Target) -> int:
        return target.l3_bytes or target.l2_bytes

    def ceiling_probes(self, target: Target) -> Sequence[Probe]:
        from tilewright.devices.cpu.probes import ceiling_probes

        return ceiling_probes(target)
