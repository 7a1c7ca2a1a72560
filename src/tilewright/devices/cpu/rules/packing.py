"""Copies an operand into the order in which a register tile reads it."""

from collections.abc import Sequence

from tilewright.ir import index, postorder
from tilewright.schedule import Schedule, Stage
from tilewright.space import Input, Profile


def packed_dimension(profile: Profile, each: Input, loop: int, width: int, extents: Sequence[int]) -> int | None:
    """The dimension that can be cut into panels of `width` along `loop`, if the operand is worth copying at all."""
    operand, variable = each.direct, profile.variables[loop]
    reused = operand.constant or any(extents[other] > 1 and not operand.uses(other) for other in profile.spatial)
    summed = any(map(operand.uses, profile.reductions))
    holders = [place for place, subscript in enumerate(operand.subscripts) if variable in subscript.vars]
    if not (each.read_once and reused and summed and len(holders) == 1) or profile.pinned:
        return None
    if any(subscript.reads_data for subscript in operand.subscripts):
        return None
    terms, constant = index.terms_of(operand.subscripts[holders[0]])
    if terms.pop(variable, 0) != 1 or any(variable in term.vars for term in terms):
        return None
    return holders[0] if all(factor % width == 0 for factor in (constant, *terms.values())) else None


def narrow_sources(schedule: Schedule, each: Input) -> list[Input]:
    """The constants behind widened weights, each as an input of the inlined stage that reads it."""

    def inlined(stage: Stage) -> list[Stage]:
        return [schedule[tensor] for tensor in stage.inputs if schedule[tensor].inlined]

    stages = list(postorder([schedule.numbered(each.direct.source)], operands=inlined))
    found = []
    for read in each.operands:
        readers = [stage for stage in stages if read.tensor_in(schedule) in stage.inputs]
        is_once = len(readers) == sum(other.source == read.source for other in each.operands) == 1
        found += [Input(read, (read,), each.read_once, readers[0].number)] if is_once else []
    return found


def pack_operand(schedule: Schedule, profile: Profile, each: Input, dimension: int, width: int) -> Stage:
    """Panels lie outside the dimensions that the reduction walks, so that a tile reads one unbroken stream."""
    operand = each.direct
    copy = schedule[schedule.cache_read(operand.tensor_in(schedule), "global", [schedule.numbered(each.reader)])]
    loops = list(copy.leaf_iter_vars)
    panels, within = copy.split(loops[dimension], width)
    depths = {
        loop: max((depth for depth in profile.reductions if profile.variables[depth] in subscript.vars), default=0)
        for loop, subscript in zip(loops, operand.subscripts, strict=True)
        if loop is not loops[dimension]
    }
    walked = sorted((loop for loop in depths if depths[loop]), key=depths.__getitem__)
    copy.reorder(*(loop for loop in depths if not depths[loop]), panels, *walked, within)
    copy.pack()
    return copy
