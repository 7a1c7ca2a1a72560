"""GPUs as devices."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from tilewright.devices.base import Code, Device, Option
from tilewright.devices.gpu import machine
from tilewright.devices.gpu.dialects import OPENCL, cuda_dialect
from tilewright.devices.gpu.runtime.nvrtc import compile_cuda, nvrtc_version
from tilewright.errors import TargetError
from tilewright.machine import GpuLimits, GpuTarget, Target
from tilewright.machine.description import GPU_FEATURE

if TYPE_CHECKING:
    from tilewright.lower import Function, Lowering
    from tilewright.runtime import Artifact, Kernel
    from tilewright.runtime.arrays import Array
    from tilewright.runtime.frame import FrameFunctions
    from tilewright.schedule import Schedule
    from tilewright.space.choices import Rule, Space
    from tilewright.space.estimate import Estimate
    from tilewright.task import Task


class Gpu(Device):
    """What CUDA and OpenCL share: their rules, cost formula and passes."""

    target_type = GpuTarget
    #: Gives the GPU in this machine. If there is none, a `TargetError` says what is missing.
    installed: Callable[[], GpuLimits]

    def limits(self, options: Mapping[str, str]) -> GpuLimits:
        """The GPU that a target string with these options means."""
        return self.installed()

    def describe(self, options: Mapping[str, str]) -> Target:
        limits = self.limits(options)
        return GpuTarget(
            self.kind,
            triple=self.kind,
            cpu=limits.name,
            features="+preview" * ("preview" in options),
            vector_bytes=16,  # What one thread moves at once.
            vector_registers=64,
            has_fma=True,
            l1_bytes=limits.shared_bytes,
            l2_bytes=limits.cache_bytes,
            l3_bytes=0,
            threads=1,  # The host's, of which a call takes one.
            device=limits,
        )

    def space(self, task: Task, rules: Sequence[Rule] = ()) -> Space:
        from tilewright.devices.gpu.rules.sketch import GpuSpace

        return GpuSpace(task, rules)

    def estimate(self, task: Task, schedule: Schedule) -> Estimate:
        from tilewright.devices.gpu.cost import estimate

        return estimate(task, schedule)

    def lowering(self, target: Target) -> Lowering:
        from tilewright.devices.gpu.lowering import GpuLowering

        return GpuLowering(target)

    def frame_functions(self) -> FrameFunctions:
        from tilewright.devices.gpu.runtime.execution import FRAME_FUNCTIONS

        return FRAME_FUNCTIONS

    def check_measurable(self, target: Target) -> None:
        if target.gpu != self.installed():
            raise TargetError(f"tuning runs the code, and this machine's device is not the {target}")


class Cuda(Gpu):
    """NVIDIA's GPUs. Code can be written and compiled without one."""

    kind = "cuda"
    options = {"arch": Option(GPU_FEATURE, "-arch=sm_90"), "preview": Option("", "-preview")}
    installed = staticmethod(machine.cuda_device)

    def limits(self, options: Mapping[str, str]) -> GpuLimits:
        return machine.describe_cuda(options.get("arch", "").removesuffix("a") or None)

    def takes_open_sizes(self, target: Target) -> bool:
        return isinstance(target, GpuTarget) and target.is_preview

    def addressable(self, target: Target) -> tuple[str, ...]:
        return ("cpu", "cuda") if self.takes_open_sizes(target) else ()

    def emit(self, function: Function, target: Target) -> Code:
        from tilewright.devices.gpu.code.module import emit_module

        arch = target.gpu.arch
        module = emit_module(function, target, cuda_dialect(arch))
        if target.gpu == machine.present_cuda_device():  # For a GPU that is not here, NVRTC waits for the first call.
            module = replace(module, binary=compile_cuda(module.source, arch))
        listings = {self.kind: lambda: module.source, "asm": lambda: self.assembly(module.source, target)}
        return Code(module.to_bytes, listings, sum(module.scratch), bool(module.setup))

    def compile_source(self, source: str, options: Mapping[str, str], assembly: bool = False) -> bytes:
        return compile_cuda(source, options.get("arch") or self.limits({}).arch, assembly)

    def assembly(self, source: str, target: Target) -> str:
        return compile_cuda(source, target.gpu.arch, assembly=True).decode()

    def toolchain(self, target: Target) -> object:
        return nvrtc_version() if target.gpu == machine.present_cuda_device() else "source"

    def load(self, artifact: Artifact, stored: Mapping[int, Array]) -> Kernel:
        from tilewright.devices.gpu.runtime.cuda_kernel import CudaKernel

        return CudaKernel(artifact, stored)


class OpenCl(Gpu):
    """Whatever has an OpenCL driver. The driver compiles the source at a kernel's first call."""

    kind = "opencl"
    installed = staticmethod(machine.opencl_device)

    def takes_open_sizes(self, target: Target) -> bool:
        return True

    def addressable(self, target: Target) -> tuple[str, ...]:
        return ("cpu",)

    def toolchain(self, target: Target) -> object:
        return "source"  # The driver keeps its own cache of what it compiles.

    def emit(self, function: Function, target: Target) -> Code:
        from tilewright.devices.gpu.code.module import emit_module

        module = emit_module(function, target, OPENCL)
        return Code(module.to_bytes, {self.kind: lambda: module.source}, sum(module.scratch), bool(module.setup))

    def load(self, artifact: Artifact, stored: Mapping[int, Array]) -> Kernel:
        from tilewright.devices.gpu.runtime.kernel import OpenClKernel

        return OpenClKernel(artifact, stored)
