"""Changes to the stages themselves, made before any loop is tiled."""

import itertools
import math
from collections.abc import Collection, Sequence

from tilewright.devices.cpu.rules.blocks import PARALLEL_WORK
from tilewright.ir import ZERO, Expr, Op, index, substitute
from tilewright.machine import Target
from tilewright.schedule import Schedule, Stage
from tilewright.space import Choices
from tilewright.space.profile import Operand, Profile, matching_loops

_SHORT_ROW = 16  # Tiles that stop at the end of such a row waste much of their time in tails.
_SHORT_OPEN_ROW = 96  # No tile can be chosen to divide it, and it may be shorter than is typical.
_LEAST_PART = 64  # Terms in each part of a reduction. With fewer, adding up the parts takes the time.


def separate_windows(
    schedule: Schedule, profiles: Sequence[Profile], choices: Choices, taken: Collection[Stage]
) -> set[Stage]:
    """Returns the two passes of each."""
    passes = set()
    for profile in profiles:
        stage = schedule.numbered(profile.number)
        possible = profile.reduces and not profile.pinned and not profile.in_scan and stage not in taken
        if possible and _separate(schedule, stage, profile, choices):
            passes |= {stage, *(schedule[tensor] for tensor in stage.inputs)}
    return passes


def restructure(
    schedule: Schedule, profiles: Sequence[Profile], target: Target, choices: Choices, taken: Collection[Stage]
) -> None:
    changed = set(taken)
    for profile in profiles:
        stage = schedule.numbered(profile.number)
        if not profile.reduces or profile.pinned or profile.in_scan or stage in changed:
            continue
        if _factor_for_threads(schedule, stage, profile, target, choices):
            continue
        if stage.origin_op in schedule.outputs:
            _fuse_runs(schedule, stage, _row_runs(profile, choices))
        elif len(profile.readers) == 1:
            reader, operand = profile.readers[0]
            epilogue = schedule.numbered(reader.number)
            if not reader.reduces and epilogue.origin_op in schedule.outputs and epilogue not in changed:
                changed.add(epilogue)
                _align_epilogue(schedule, profile, reader, operand, choices)


def _fuse_runs(schedule: Schedule, stage: Stage, runs: Sequence[Sequence[int]]) -> None:
    for run in runs:
        stage.fuse(*(stage.leaf_iter_vars[loop] for loop in run))
    if runs and stage.origin_op not in schedule.outputs:
        # Regions are boxes, so a tile across rows needs a tensor in which they are one dimension.
        schedule.cache_write(stage.tensor, "local")
        stage.compute_inline()


def _separate(schedule: Schedule, stage: Stage, profile: Profile, choices: Choices) -> bool:
    """A window with no weights, such as a minimum filter's, is folded one dimension at a time."""
    if not profile.reorderable or len(profile.operands) != 1 or profile.tested:
        return False
    if not profile.open.isdisjoint(profile.reductions):
        return False
    first, subscripts = profile.reductions[0], profile.operands[0].subscripts
    tap, length = profile.variables[first], profile.extents[first]
    # One loop may count the taps of several rows, each `width` long.
    moduli = (_modulus(term, tap) for subscript in subscripts for term in (subscript, *subscript.args))
    width = next(filter(None, moduli), 1)
    row, rows, taps = index.floordiv(tap, width), length // width, profile.terms
    sliding = {index.add(profile.variables[loop], row) for loop in profile.spatial}
    shifted = [subscript for subscript in subscripts if subscript in sliding]
    if len(shifted) != 1 or length % width or not 1 < rows < taps:
        return False
    first_in_row = {index.floormod(tap, width): ZERO} if width > 1 else {}
    rest = [substitute(subscript, first_in_row) for subscript in subscripts if subscript is not shifted[0]]
    if any(subscript.vars & shifted[0].vars for subscript in rest):
        return False
    if not choices.pick(f"{profile.number}.separate", (False, True), taps >= 2 * (rows + taps // rows)):
        return False
    loop = stage.leaf_iter_vars[first]
    schedule.separate(stage.tensor, stage.split(loop, width)[0] if width > 1 else loop)
    return True


def _modulus(term: Expr, variable: Expr) -> int | None:
    """n, if `term` is variable % n."""
    return term.args[1].value if term.op is Op.FLOORMOD and term.args[0] is variable and term.args[1].is_const else None


def _factor_for_threads(schedule: Schedule, stage: Stage, profile: Profile, target: Target, choices: Choices) -> bool:
    """Cut a long reduction with few results into parts, one or more for each thread."""
    if not profile.reorderable or target.threads == 1 or profile.work(profile.extents) < PARALLEL_WORK:
        return False
    longest = next((loop for loop in profile.reductions if profile.extents[loop] >= 4 * target.threads), None)
    if longest is None or profile.results >= 64 * target.threads:
        return False
    long = profile.long(profile.spatial)
    summed = [read for read in profile.operands if any(map(read.uses, profile.reductions))]
    rows_apart = all(read.strides[loop] not in (0, 1) for read in summed for loop in long)
    options = [1, *(target.threads * each for each in (1, 2, 4))]
    terms = math.prod(profile.extents[loop] for loop in profile.reductions)
    most = 1 if rows_apart and profile.results >= target.threads else max(terms // _LEAST_PART, 1)
    parts = choices.pick(f"{profile.number}.parts", options, max(each for each in options if each <= most))
    if parts > 1:
        schedule.rfactor(stage.tensor, stage.split(stage.leaf_iter_vars[longest], nparts=parts)[0])
    return parts > 1


def _row_runs(profile: Profile, choices: Choices) -> list[list[int]]:
    """Adjacent loops that the same operands use, such as an image's rows and columns, to tile as one. Last first."""
    # An open loop that typically has one step has more in other calls, such as a batch of short sequences.
    long = [loop for loop in profile.spatial if profile.extents[loop] > 1 or loop in profile.open]
    runs = []
    for users, group in itertools.groupby(long, lambda loop: tuple(read.uses(loop) for read in profile.operands)):
        if len(run := list(group)) == 1 or all(users) or not any(users):
            continue
        contiguous = all(
            read.runs_on(outer, inner, profile.extents[inner])
            for read in profile.operands
            for outer, inner in itertools.pairwise(run)
        )
        in_lanes = run[-1] == long[-1]
        if contiguous or not in_lanes:
            # Across rows, neighbouring windows no longer share loads, which only a deep reduction can afford.
            short = _SHORT_OPEN_ROW if run[-1] in profile.open else _SHORT_ROW
            wanted = contiguous or (profile.extents[run[-1]] < short and profile.terms > 64)
            if choices.pick(f"{profile.number}.span{run[0]}", (False, True), wanted and profile.tested.isdisjoint(run)):
                runs.append(list(range(run[0], run[-1] + 1)))
    return runs[::-1]


def _align_epilogue(schedule: Schedule, work: Profile, reader: Profile, operand: Operand, choices: Choices) -> None:
    """Give an output the loops of the reduction that it reads, so that the two can share their tiles."""
    stage, epilogue = schedule.numbered(work.number), schedule.numbered(reader.number)
    loops = list(epilogue.leaf_iter_vars)
    if (matches := matching_loops(reader, operand, work)) is None:
        merged = {
            loop: length
            for loop, variable in zip(loops, reader.variables, strict=True)
            for subscript in operand.subscripts
            if (length := _modulus(subscript, variable))
        }
        for loop, length in merged.items():  # A reshape that merges two of its dimensions.
            epilogue.split(loop, length)
        if not merged:
            _fuse_runs(schedule, stage, _row_runs(work, choices))
        return
    runs = []
    for run in _row_runs(work, choices):
        theirs = [match for loop in run if (match := matches[loop]) is not None]
        if theirs == list(range(theirs[0], theirs[0] + len(theirs))):
            epilogue.fuse(*(loops[loop] for loop in theirs))
            runs.append(run)
    _fuse_runs(schedule, stage, runs)
