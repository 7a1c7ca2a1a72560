"""From a definition and its schedule to a kernel."""

from dataclasses import replace

from tilewright.api.cached_code import cached_code
from tilewright.api.definition import Definition
from tilewright.compiler import plain_loops
from tilewright.loading import load_artifact
from tilewright.lower import format_function
from tilewright.machine import Target
from tilewright.program import ProgramSchedule, compile_program
from tilewright.program.link import link, lowerer
from tilewright.runtime import Kernel
from tilewright.schedule import Schedule
from tilewright.schedule.carrying import carried


def compile_kernel(
    definition: Definition, schedule: ProgramSchedule, target: Target, is_cached: bool = False
) -> Kernel:
    """The tuner's many candidates are not worth a place in the cache."""
    artifact = (cached_code if is_cached else compile_program)(schedule, target, definition.state_positions)
    parameters = list(artifact.parameters)  # The arguments come first.
    for position, own in enumerate(definition.parameters.values()):
        size = parameters[position].size if own.size is None else own.size
        parameters[position] = replace(parameters[position], name=own.name, size=size)
    listings = {**artifact.listings, "schedule": schedule.simplest().to_python, "dag": definition.dag.__str__}
    requirements = (*definition.requirements, *definition.limits, *artifact.requirements)
    artifact = replace(artifact, parameters=tuple(parameters), listings=listings, requirements=requirements)
    return load_artifact(artifact, definition.arrays)


def loops_of(schedule: ProgramSchedule, target: Target) -> str:
    return format_function(link(schedule.program, lowerer([schedule], target, plain_loops)))


def carried_to(definition: Definition, schedule: Schedule) -> Schedule:
    """A copy. Lowering refuses one that was made for other tensors."""
    if all(op.output() in definition.copies for op in schedule.outputs):
        return carried(schedule, definition.copies)
    return own_copy(schedule)


def own_copy(schedule: Schedule) -> Schedule:
    """So that the user is free to change theirs afterwards."""
    copy = Schedule.replay(schedule.outputs, schedule.steps)
    copy.arguments = schedule.arguments
    return copy
