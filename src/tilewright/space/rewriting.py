"""Rules that change what is computed on the way to the result. The target's options switch them off."""

from collections.abc import Collection

from tilewright.ir import ComputeOp
from tilewright.lower.plan import constant_stages, scans_around
from tilewright.schedule import Schedule, Stage
from tilewright.schedule.winograd import TRANSFORMS, find_convolution
from tilewright.schedule.zeros import find_zeros
from tilewright.space.choices import Choices
from tilewright.task import Task

_WINOGRAD_CHANNELS = 8  # With fewer, the transforms cost more than the products save.


def rewrite_stages(
    task: Task, schedule: Schedule, choices: Choices, taken: Collection[Stage], can_fall_back: bool
) -> None:
    """`can_fall_back` says that a second way to compute everything costs nothing in the calls that do not take it."""
    fixed = constant_stages(schedule, (), task.constant_tensors)
    in_scans = scans_around(schedule)
    for stage in list(schedule.stages):
        if not isinstance(op := stage.op, ComputeOp) or not op.reducer or stage in taken or stage in fixed:
            continue
        zeros = find_zeros(op) if task.target.skips_zeros else None
        can_redo = can_fall_back and stage not in in_scans  # A scan's values cannot be tested afterwards.
        if zeros and zeros.saves_work and (zeros.other is None or can_redo):
            stage.skip_zeros()
            op = zeros.shortened
        if task.target.winograd and (match := find_convolution(op)):
            worthwhile = match.filter.value.size >= 3 ** len(match.windows) * _WINOGRAD_CHANNELS**2
            if worthwhile and (size := choices.pick(f"{stage.number}.winograd", (0, *TRANSFORMS))):
                for tensor in schedule.winograd(stage.tensor, size)[1:]:
                    # A transform walks all its points at once, so they must not fall into the same cache sets.
                    added = schedule[tensor]
                    added.storage_align(added.roots[len(match.windows) - 1], 32, 16)
