"""From a scheduled task to machine code."""

import dataclasses
from collections.abc import Callable

from tilewright.devices.cpu.code.compile import assembly, compile_module
from tilewright.devices.cpu.code.module import emit_module
from tilewright.devices.cpu.passes.pipeline import CPU_PASSES, run_passes
from tilewright.devices.gpu.code.module import emit_plan
from tilewright.devices.gpu.machine import present_cuda_device
from tilewright.devices.gpu.runtime.nvrtc import compile_cuda
from tilewright.errors import ScheduleError
from tilewright.lower import Function, build_loops, format_function
from tilewright.lower.loops import accessed
from tilewright.machine import Target
from tilewright.runtime import Artifact, Parameter
from tilewright.schedule import Schedule
from tilewright.task import Task

MAX_WORKSPACE = 2**40


def compile_schedule(task: Task, schedule: Schedule) -> Artifact:
    return compile_function(lower_task(task, schedule), task.target)


def lower_task(task: Task, schedule: Schedule) -> Function:
    """Loop IR that is ready for the target's backend."""
    function = build_loops(task.dag, schedule, task.target, task.constant_tensors)
    return function if task.target.device else run_passes(function, CPU_PASSES)


def compile_function(function: Function, target: Target) -> Artifact:
    return emit_function(function, target)()


def emit_function(function: Function, target: Target) -> Callable[[], Artifact]:
    """Writes the code as text. What is left to do makes no expressions, so another thread may do it meanwhile."""
    if target.device:
        artifact = _compile_for_gpu(function, target)
        return lambda: artifact
    text, workspace_bytes = emit_module(function, target)
    if workspace_bytes > MAX_WORKSPACE:
        raise ScheduleError(f"the schedule needs {workspace_bytes} bytes of temporary memory; the limit is 2**40")
    listings = {"loops": lambda: format_function(function), "llvm": lambda: text, "asm": lambda: assembly(text, target)}
    parameters, has_setup = parameters_of(function), bool(function.setup)
    return lambda: Artifact(target, parameters, compile_module(text, target), workspace_bytes, has_setup, listings)


def _compile_for_gpu(function: Function, target: Target) -> Artifact:
    """CUDA source is compiled now if its device is here. Otherwise that waits for the first call, as OpenCL does."""
    plan = emit_plan(function, target)
    source, arch = plan.source, target.gpu.arch
    listings = {"loops": lambda: format_function(function), target.kind: lambda: source}
    if target.kind == "cuda":
        listings["asm"] = lambda: compile_cuda(source, arch, "ptx").rstrip(b"\0").decode()
        if target.gpu == present_cuda_device():
            plan = dataclasses.replace(plan, binary=compile_cuda(source, arch))
    return Artifact(target, parameters_of(function), plan.to_bytes(), sum(plan.scratch), bool(plan.setup), listings)


def parameters_of(function: Function) -> tuple[Parameter, ...]:
    used = set(accessed(function.body))
    return tuple(
        Parameter(buffer.name, buffer.shape, buffer.dtype, role, setup_only=role == "constant" and buffer not in used)
        for buffer, role in function.parameters
    )
