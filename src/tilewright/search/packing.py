"""Spaces whose schedules all pack the constants alike, so that one copy of the weights serves every size."""

from collections.abc import Hashable
from dataclasses import replace

from tilewright.errors import ScheduleError
from tilewright.ir import PlaceholderOp
from tilewright.records import Candidate
from tilewright.schedule import Schedule
from tilewright.schedule.steps import CacheRead
from tilewright.space.choices import PACKING, Choices, Space
from tilewright.task import Task


class OtherPackingError(ScheduleError):
    """No fault of the space. If all its schedules meet this, the default stays."""


def packing_of(task: Task, schedule: Schedule) -> Hashable:
    """The stages that read only constants, each with its steps. It is quick, as nothing is lowered."""
    constants = {tensor.op for tensor in task.constant_tensors}
    places: dict[object, int] = {}
    described: list[Hashable] = []
    for stage in schedule.stages:
        is_input = isinstance(stage.op, PlaceholderOp)
        sources = tuple(places.get(schedule[tensor]) for tensor in stage.inputs)
        if stage.op in constants or not (is_input or stage.op.sizes or None in sources):
            places[stage] = len(places)
            # A copy is a stage of its own, and the step that makes it names readers whose numbers vary.
            steps = [step for step in schedule.steps if step.stage == stage.number and not isinstance(step, CacheRead)]
            described.append((sources, stage.tensor.shape, tuple(replace(step, stage=0) for step in steps)))
    return tuple(described) if constants else ()


def pinned_like(model: Candidate, space: Space) -> Space:
    """`space`, with the decisions that shape a packing taken from `model`."""
    pinned = {name: value for name, value in model.choices.items() if name.startswith(PACKING)}

    def pinned_space(choices: Choices) -> Schedule:
        choices.pin(pinned)
        return space(choices)

    return pinned_space


def packed_like(model: Candidate, task: Task, space: Space) -> Space:
    """As `pinned_like`, and a schedule that still packs in another way is illegal."""
    wanted, pinned_space = packing_of(*model.apply(task)), pinned_like(model, space)

    def alike(choices: Choices) -> Schedule:
        if packing_of(task, schedule := pinned_space(choices)) != wanted:
            raise OtherPackingError("it packs the constants in another way than the task's schedules for other sizes")
        return schedule

    return alike
