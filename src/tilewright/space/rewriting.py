"""Rules that change what is computed on the way to the result. The target's options switch them off."""

import math
from collections.abc import Collection

from tilewright import instructions
from tilewright.ir import ComputeOp, typical
from tilewright.ir.structure import widened_constants
from tilewright.lower.plan import constant_stages, scans_around
from tilewright.machine.description import ROUNDED
from tilewright.schedule import Schedule, Stage
from tilewright.schedule.winograd import TRANSFORMS, Convolution, find_convolution
from tilewright.schedule.zeros import find_zeros
from tilewright.space.choices import PACKING, Choices
from tilewright.task import Task

_WINOGRAD_CHANNELS = 8  # With fewer, the transforms cost more than the products save.
_SURE_CHANNELS = 32  # With so many in and out, and so many outputs for each weight, tiles of 2 surely gain.
_SURE_OUTPUTS = 64


def rewrite_stages(
    task: Task, schedule: Schedule, choices: Choices, taken: Collection[Stage], can_fall_back: bool
) -> None:
    """`can_fall_back` says that a second way to compute everything costs nothing in the calls that do not take it."""
    fixed = constant_stages(schedule, (), task.constant_tensors)
    in_scans = scans_around(schedule)
    widened = widened_constants([stage.origin_op for stage in schedule.stages if stage in fixed])
    for stage in list(schedule.stages):
        if not isinstance(op := stage.op, ComputeOp) or not op.reducer or stage in taken or stage in fixed:
            continue
        zeros = find_zeros(op) if task.target.skips_zeros else None
        can_redo = can_fall_back and stage not in in_scans  # A scan's values cannot be tested afterwards.
        if zeros and zeros.saves_work and (zeros.other is None or can_redo):
            stage.skip_zeros()
            op = zeros.shortened
        match = find_convolution(op) if task.target.winograd else None
        if match is None or typical(match.filter.value.size) < 3 ** len(match.windows) * _WINOGRAD_CHANNELS**2:
            continue
        is_constant = schedule[match.filter.value] in fixed
        is_shared = is_constant and bool(op.sizes)  # No search can choose the one form that all sizes share.
        may_store = is_constant and can_fall_back and match.filter.value.op not in widened
        default = 2 * (may_store and _surely_gains(op, match) and not _multiplies_rounded(task))
        if size := choices.pick(f"{PACKING * is_shared}{stage.number}.winograd", (0, *TRANSFORMS), default):
            for tensor in schedule.winograd(stage.tensor, size)[1:]:
                # A transform walks all its points at once, so they must not fall into the same cache sets.
                added = schedule[tensor]
                added.storage_align(added.roots[len(match.windows) - 1], 32, 16)


def _multiplies_rounded(task: Task) -> bool:
    """Whether an instruction for bfloat16 may compute the plain sum, which then gains as much and rounds less."""
    return task.target.precision == ROUNDED and any(x.is_loose and x.runs_on(task.target) for x in instructions.known())


def _surely_gains(op: ComputeOp, match: Convolution) -> bool:
    channels = math.prod(typical(axis.extent) for axis in op.reduce_axis) // 3 ** len(match.windows)
    features = math.prod(typical(axis.extent) for axis in op.axis if axis.var not in match.data.vars)
    outputs = math.prod(typical(axis.extent) for axis in op.axis if axis.var not in match.filter.vars)
    least = _SURE_CHANNELS if len(match.windows) == 2 else _SURE_CHANNELS // 2  # A third dimension saves more.
    return len(match.windows) > 1 and min(channels, features) >= least and outputs >= _SURE_OUTPUTS
