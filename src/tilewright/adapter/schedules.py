"""Other tools let a schedule inline or attach an argument. Here the caller gets every argument whole."""

from collections import defaultdict
from collections.abc import Iterable

from tilewright.ir import Tensor
from tilewright.schedule import Schedule, Stage, steps


def with_whole_arguments(schedule: Schedule, arguments: Iterable[object]) -> Schedule:
    """`schedule` with the arguments at the root, and with them each stage that they could no longer reach."""
    own = {schedule[x] for x in arguments if isinstance(x, Tensor) and x in schedule}
    moved = {stage for stage in own if stage.inlined or stage.attachment}
    readers: dict[Stage, set[Stage]] = defaultdict(set)  # Seen through the stages that stay inlined.
    for stage in reversed(schedule.stages):
        if stage.attachment and any(_leaves(reader, stage.attachment[0], moved) for reader in readers[stage]):
            moved.add(stage)
        for tensor in stage.inputs:
            readers[schedule[tensor]].update(readers[stage] if stage.inlined and stage not in moved else [stage])
    at_root = {stage.number for stage in own | moved}
    moves = (steps.ComputeAt, steps.ComputeInline)
    kept = [step for step in schedule.steps if not (isinstance(step, moves) and step.stage in at_root)]
    return schedule if len(kept) == len(schedule.steps) else schedule.replay(schedule.outputs, kept)


def _leaves(stage: Stage, host: Stage, moved: set[Stage]) -> bool:
    """Whether taking the `moved` stages to the root takes `stage` out of the loops of `host`."""
    while stage is not host and stage not in moved and stage.attachment:
        stage = stage.attachment[0]
    return stage is not host and stage in moved
