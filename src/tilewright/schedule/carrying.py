"""A schedule that was written for symbolic sizes, replayed on a copy of its definition with other sizes."""

import dataclasses
from collections.abc import Mapping

from tilewright.ir import Tensor
from tilewright.schedule import steps
from tilewright.schedule.schedule import Schedule
from tilewright.schedule.stage import Stage
from tilewright.schedule.state import Step


def carried(schedule: Schedule, copies: Mapping[Tensor, Tensor]) -> Schedule:
    """The same steps on the copies, whose stages have other numbers.

    Scalar parameters have become stages there. And a stage is gone if, at these sizes, only a branch that is never
    taken reads it; the steps that concern it go too.
    """
    before, after = Schedule(schedule.outputs), Schedule([copies[op.output()] for op in schedule.outputs])
    twins = {old.number: after[copies[old.tensor]] for old in before.stages if copies[old.tensor] in after}
    for step in schedule.steps:
        old_count, new_count = len(before.stages), len(after.stages)
        before.apply(step)
        if renumbered := _renumbered(step, twins):
            after.apply(renumbered)
            if len(after.stages) - new_count != len(before.stages) - old_count:
                raise after.numbered(renumbered.stage).refuse("carry a rewrite over", "it differs at these sizes")
            added = map(after.numbered, range(new_count, len(after.stages)))
            twins.update(zip(range(old_count, len(before.stages)), added, strict=True))
    return after


def _renumbered(step: Step, twins: Mapping[int, Stage]) -> Step | None:
    named = {field: getattr(step, field) for field in ("stage", "target", "source") if hasattr(step, field)}
    if not all(number in twins for number in named.values()):
        return None
    numbers = {field: twins[number].number for field, number in named.items()}
    if isinstance(step, steps.CacheRead):
        tensor = twins[step.stage].origin_op.output(step.output)
        readers = tuple(twins[n].number for n in step.readers if n in twins and tensor in twins[n].inputs)
        return dataclasses.replace(step, stage=numbers["stage"], readers=readers) if readers else None
    return dataclasses.replace(step, **numbers)
