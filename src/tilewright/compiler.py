"""From a scheduled task to machine code."""

from tilewright.codegen.llvm.compile import assembly, compile_module
from tilewright.codegen.llvm.module import emit_module
from tilewright.errors import ScheduleError
from tilewright.lower import CPU_PASSES, Function, build_loops, format_function, run_passes
from tilewright.lower.loops import accessed
from tilewright.runtime import Artifact, Parameter
from tilewright.schedule import Schedule
from tilewright.target import Target
from tilewright.task import Task

MAX_WORKSPACE = 2**40


def compile_schedule(task: Task, schedule: Schedule) -> Artifact:
    return compile_function(lower_task(task, schedule), task.target)


def lower_task(task: Task, schedule: Schedule) -> Function:
    """Loop IR that is ready for the target's backend."""
    return run_passes(build_loops(task.dag, schedule, task.target, task.constant_tensors), CPU_PASSES)


def compile_function(function: Function, target: Target) -> Artifact:
    text, workspace_bytes = emit_module(function, target)
    if workspace_bytes > MAX_WORKSPACE:
        raise ScheduleError(f"the schedule needs {workspace_bytes} bytes of temporary memory; the limit is 2**40")
    listings = {"loops": lambda: format_function(function), "llvm": lambda: text, "asm": lambda: assembly(text, target)}
    code = compile_module(text, target)
    return Artifact(target, parameters_of(function), code, workspace_bytes, bool(function.setup), listings)


def parameters_of(function: Function) -> tuple[Parameter, ...]:
    used = set(accessed(function.body))
    return tuple(
        Parameter(buffer.name, buffer.shape, buffer.dtype, role, setup_only=role == "constant" and buffer not in used)
        for buffer, role in function.parameters
    )
