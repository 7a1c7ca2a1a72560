"""The innermost loops of a stage as one instruction's tile."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tilewright.instructions import Instruction
from tilewright.ir import TRUE, Axis, ComputeOp, Expr, Op, Substitution, arith, const, index, unravel, words
from tilewright.ir.expr import make
from tilewright.schedule.matching import matches
from tilewright.schedule.relations import positions_from_leaves
from tilewright.schedule.state import StageState, Tensorized

_MAX_TERMS = 256


def tensorize(stage: StageState, first: int, instruction: Instruction) -> None:
    """The tile's reduction loops leave the stage. Its spatial loops stay, as a tile of registers."""
    op, tile = stage.op, stage.leaf_iter_vars[first:]
    action = f"use the instruction {instruction.name!r}"
    summed, spatial = [loop for loop in tile if loop.reduces], [loop for loop in tile if not loop.reduces]
    if stage.tensorized or not isinstance(op, ComputeOp) or not summed:
        raise stage.refuse(action, "it takes loops that include a reduction's, once in a stage")
    if not all(loop.extent.is_const for loop in summed) or math.prod(x.extent.value for x in summed) > _MAX_TERMS:
        raise stage.refuse(action, f"the tile's reduction loops must have at most {_MAX_TERMS} steps, so split them")
    if any(other.attachment and other.attachment[1] in set(tile) for other in stage.attached):
        raise stage.refuse(action, "another stage is computed inside the tile")
    if len(spatial) not in (0, len(instruction.formula.axis)):
        raise stage.refuse(action, f"its tile has {len(instruction.formula.axis)} spatial loops, not {len(spatial)}")
    candidates = list(matches(instruction, op))
    if not candidates:
        wanted = f"a sum of `{instruction.formula.body[0]}` in {instruction.dtype}"
        raise stage.refuse(action, f"the formula is not {wanted}, within the instruction's limits")
    if spatial and not instruction.is_lanewise:
        candidates = [each for each in candidates if _fits_layouts(stage, instruction, spatial, each)]
        if not candidates or [x.extent.hi for x in spatial] != list(instruction.formula.output().shape):
            raise stage.refuse(action, f"the loops and their operands are not those of {described(instruction)}")
    stage.leaf_iter_vars[first:] = spatial
    innermost = "unroll" if instruction.fragments else "vectorize"
    stage.marks.update(zip(reversed(spatial), [innermost, *["unroll"] * len(spatial)], strict=False))
    stage.tensorized = Tensorized(instruction, tuple(summed), tuple(candidates))


def described(instruction: Instruction) -> str:
    shape = " by ".join(map(str, instruction.formula.output().shape))
    return f"its tile of {shape}, which reads {' and '.join(f'`{load}`' for load in instruction.operands)}"


def _fits_layouts(stage: StageState, instruction: Instruction, loops: Sequence[Axis], operands: Sequence[Expr]) -> bool:
    leaves = {loop: loop.var for loop in stage.leaf_iter_vars}
    positions, _ = positions_from_leaves(stage.relations, {axis: axis.extent for axis in stage.origins}, leaves)
    bind = Substitution({root.var: positions[root] for root in stage.roots})
    return fits_layouts(instruction, [loop.var.vars for loop in loops], list(map(bind, operands)))


def fits_layouts(instruction: Instruction, variables: Sequence[frozenset[Expr]], operands: Sequence[Expr]) -> bool:
    """Whether no operand changes along an axis that the instruction's own lacks. Each axis has some `variables`."""
    return all(
        axis.var in load.vars or axis.extent.hi == 1 or own.isdisjoint(operand.vars)
        for axis, own in zip(instruction.formula.axis, variables, strict=True)
        for load, operand in zip(instruction.operands, operands, strict=True)
    )


def spatial_loops(instruction: Instruction, lengths: Sequence[int], uses: Sequence[Sequence[bool]]) -> list[int] | None:
    """The spatial loop for each of its axes, the innermost that will do. `uses` has a row for each operand."""
    found: list[int] = []
    for axis in reversed(() if instruction.is_lanewise else instruction.formula.axis):
        lacking = [used for load, used in zip(instruction.operands, uses, strict=True) if axis.var not in load.vars]
        free = (n for n in reversed(range(len(lengths))) if n not in found and not any(used[n] for used in lacking))
        if (loop := next((n for n in free if lengths[n] >= max(axis.extent.hi, 2)), None)) is None:
            return None
        found.insert(0, loop)
    return found if instruction.is_lanewise or 0 < len(found) <= 2 else None


def term_reader(loops: Sequence[Axis], holds: Expr) -> Callable[[Expr, Expr], Expr]:
    """A function from an operand and a term's number in the tile to its value. Terms that do not count are zero."""
    extents = [loop.extent.value for loop in loops]

    def read(operand: Expr, term: Expr) -> Expr:
        inside, zero = index.less(term, math.prod(extents)), const(0, operand.dtype)
        if inside.hi == 0:
            return zero
        bind = Substitution(dict(zip((loop.var for loop in loops), unravel(term, extents), strict=True)))
        counts = arith.all_of([inside, bind(holds)])
        return bind(operand) if counts is TRUE else arith.cast(operand.dtype, arith.select(counts, bind(operand), zero))

    return read


def repeats(tile: Tensorized) -> int:
    """How often the instruction runs to cover the tile's terms."""
    return -(-math.prod(int(loop.extent) for loop in tile.loops) // tile.instruction.depth)


def in_lanes(tile: Tensorized, operands: Sequence[Expr], holds: Expr = TRUE) -> Expr:
    """The sum of a tile's terms, by a lanewise instruction."""
    read, depth = term_reader(tile.loops, holds), tile.instruction.depth
    taken = [
        words.word([read(operand, const(start + n)) for n in range(depth)])
        for start in range(0, repeats(tile) * depth, depth)
        for operand in operands
    ]
    return make(Op.APPLY, tile.instruction.dtype, tuple(taken), tile.instruction)
