"""From a scheduled task to machine code, on any device."""

from collections.abc import Callable
from dataclasses import replace

from tilewright.devices import Code, device_of
from tilewright.ir import dtype as dt
from tilewright.lower import Function, format_function
from tilewright.lower.loops import accessed
from tilewright.lower.storage import Rooms
from tilewright.machine import Target
from tilewright.runtime import Artifact, Parameter
from tilewright.schedule import Schedule
from tilewright.task import Task


def compile_schedule(task: Task, schedule: Schedule) -> Artifact:
    return compile_function(lower_task(task, schedule), task.target)


def plain_loops(task: Task, schedule: Schedule, rooms: Rooms = ()) -> Function:
    """Loop IR before any pass: guards explicit, nothing peeled or unrolled."""
    return device_of(task.target).lowering(task.target).build(task.dag, schedule, task.constant_tensors, rooms)


def lower_task(task: Task, schedule: Schedule, rooms: Rooms = ()) -> Function:
    """Loop IR that is ready to be emitted."""
    function = plain_loops(task, schedule, rooms)
    for run in device_of(task.target).lowering(task.target).passes:
        function = replace(function, setup=run(function.setup), body=run(function.body))
    return function


def compile_function(function: Function, target: Target) -> Artifact:
    return artifact_maker(function, device_of(target).emit(function, target), target)()


def artifact_maker(function: Function, code: Code, target: Target) -> Callable[[], Artifact]:
    """What is left to do once the code is text makes no expressions, so another thread may do it meanwhile."""
    parameters = _parameters(function)
    listings = {"loops": lambda: format_function(function), **code.listings}
    facts = code.workspace_bytes, code.has_setup, listings
    return lambda: Artifact(
        target, parameters, code.compile(), *facts, sizes=function.sizes, findings=function.findings
    )


def _parameters(function: Function) -> tuple[Parameter, ...]:
    used = set(accessed(function.body))
    buffers = tuple(
        Parameter(buffer.name, buffer.shape, buffer.dtype, role, setup_only=role == "constant" and buffer not in used)
        for buffer, role in function.parameters
    )
    return (*buffers, Parameter("sizes", (len(function.sizes),), dt.INT64, "sizes")) if function.sizes else buffers
