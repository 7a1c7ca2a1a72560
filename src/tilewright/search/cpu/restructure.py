"""Changes to the stages themselves, made before any loop is tiled."""

import itertools
import math
from collections.abc import Collection, Mapping

from tilewright.ir import Op
from tilewright.schedule import Schedule, Stage
from tilewright.search.cpu.blocks import PARALLEL_WORK
from tilewright.search.profile import Operand, Profile, matching_loops, readers_of
from tilewright.search.space import Choices
from tilewright.target import Target

_SHORT_ROW = 16  # Tiles that stop at the end of such a row waste much of their time in tails.


def restructure(
    schedule: Schedule, profiles: Mapping[int, Profile], target: Target, choices: Choices, taken: Collection[Stage]
) -> None:
    readers = readers_of(profiles)
    changed = set(taken)
    for profile in profiles.values():
        stage = schedule.numbered(profile.number)
        if not profile.reduces or profile.pinned or profile.in_scan or stage in changed:
            continue
        if _factor_for_threads(schedule, stage, profile, target, choices):
            continue
        if stage.origin_op in schedule.outputs:
            for run in _row_runs(profile, choices):
                stage.fuse(*(stage.leaf_iter_vars[n] for n in run))
        elif len(readers[profile.number]) == 1:
            reader, operand = readers[profile.number][0]
            epilogue = schedule.numbered(reader.number)
            if epilogue.origin_op in schedule.outputs and not reader.reduces and epilogue not in changed:
                changed.add(epilogue)
                _align_epilogue(schedule, profile, reader, operand, choices)


def _factor_for_threads(schedule: Schedule, stage: Stage, profile: Profile, target: Target, choices: Choices) -> bool:
    """Cut a long reduction with few results into parts, one or more for each thread."""
    results = math.prod(profile.extents[: profile.rank])
    if not profile.reorderable or target.threads == 1 or profile.work(profile.extents) < PARALLEL_WORK:
        return False
    longest = next((n for n in profile.reductions if profile.extents[n] >= 4 * target.threads), None)
    if longest is None or results >= 64 * target.threads:
        return False
    rows_apart = all(
        x.strides[n] not in (0, 1) for x in profile.operands for n in range(profile.rank) if profile.extents[n] > 1
    )
    default = 1 if rows_apart and results >= target.threads else 4 * target.threads
    parts = choices.pick(f"{profile.number}.parts", [1, *(target.threads * n for n in (1, 2, 4))], default)
    if parts > 1:
        schedule.rfactor(stage.tensor, stage.split(stage.leaf_iter_vars[longest], nparts=parts)[0])
    return parts > 1


def _row_runs(profile: Profile, choices: Choices) -> list[list[int]]:
    """Adjacent loops that the same operands use, such as an image's rows and columns, to be tiled as one. Last first."""
    long = [n for n in range(profile.rank) if profile.extents[n] > 1]
    runs = []
    for users, group in itertools.groupby(long, lambda n: tuple(x.uses(n) for x in profile.operands)):
        if len(run := list(group)) == 1 or all(users) or not any(users):
            continue
        contiguous = all(
            x.strides[inner] is not None and x.strides[outer] == (x.strides[inner] or 0) * profile.extents[inner]
            for x in profile.operands
            for outer, inner in itertools.pairwise(run)
        )
        in_lanes = run[-1] == long[-1]
        if contiguous or not in_lanes:
            wanted = contiguous or profile.extents[run[-1]] < _SHORT_ROW
            if choices.pick(f"{profile.number}.span{run[0]}", (False, True), wanted and profile.tested.isdisjoint(run)):
                runs.append(list(range(run[0], run[-1] + 1)))
    return runs[::-1]


def _align_epilogue(schedule: Schedule, work: Profile, reader: Profile, operand: Operand, choices: Choices) -> None:
    """Give an output the loops of the reduction that it reads, so that the two can share their tiles."""
    stage, epilogue = schedule.numbered(work.number), schedule.numbered(reader.number)
    loops = list(epilogue.leaf_iter_vars)
    if (matches := matching_loops(reader, operand, work)) is None:
        positions = {variable: n for n, variable in enumerate(reader.variables)}
        for subscript in operand.subscripts:  # A reshape that merges two of its dimensions.
            if subscript.op is Op.FLOORMOD and subscript.args[0] in positions and subscript.args[1].is_const:
                epilogue.split(loops[positions.pop(subscript.args[0])], subscript.args[1].value)
        return
    fused = False
    for run in _row_runs(work, choices):
        theirs = [n for position in run if (n := matches[position]) is not None]
        if theirs == list(range(theirs[0], theirs[0] + len(theirs))):
            stage.fuse(*(stage.leaf_iter_vars[n] for n in run))
            epilogue.fuse(*(loops[n] for n in theirs))
            fused = True
    if fused:  # Regions are boxes, so a tile across rows needs a tensor in which they are one dimension.
        schedule.cache_write(stage.tensor, "local")
        stage.compute_inline()
