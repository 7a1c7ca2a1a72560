"""One stage's loops, with their real extents, and its formulas in terms of them."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tilewright.instructions import Instruction
from tilewright.ir import ONE, TRUE, ZERO, Axis, ComputeOp, Expr, Reducer, Tensor, all_of, conjuncts, const, index
from tilewright.ir.ranges import within
from tilewright.ir.reach import loop_variable
from tilewright.ir.walk import Substitution, reads
from tilewright.lower.regions import Region
from tilewright.lower.windows import Window
from tilewright.schedule import Formulas, Stage, tiles
from tilewright.schedule.relations import SplitRelation, derive_extents, positions_from_leaves
from tilewright.schedule.state import THREAD_TAGS, Tensorized

MAX_UNROLLED_VECTORS = 8  # A longer vector loop stays a loop over vectors.


@dataclass(eq=False)
class Loop:
    var: Expr
    extent: Expr
    kind: str = "serial"
    reduces: bool = False
    axis: Axis | None = None  # The stage's loop that this is, or is a part of.
    in_lanes: bool = False  # A part of a vector loop that runs side by side: the lanes, or unrolled vectors.
    unroll_limit: int = 0
    lookaheads: tuple[tuple[Tensor, int], ...] = ()  # What to prefetch, and how many iterations ahead.
    attached: list[Nest] = field(default_factory=list)  # Producers first.
    warm_up: int = 0  # Of its steps, the first few, in which only the attached stages run, to fill their windows.

    @staticmethod
    def over(name: str, extent: Expr, kind: str = "serial", reduces: bool = False, axis: Axis | None = None) -> Loop:
        return Loop(loop_variable(name, extent), extent, kind, reduces, axis)

    @property
    def is_unit(self) -> bool:
        """Whether it runs once and so needs no loop."""
        return self.extent is ONE and self.kind not in THREAD_TAGS

    @property
    def position(self) -> Expr:
        return ZERO if self.is_unit else index.sub(self.var, self.warm_up) if self.warm_up else self.var


@dataclass(frozen=True, eq=False)
class Tile:
    """The last loops of a nest, if one instruction computes several rows or shares an operand among its lanes."""

    instruction: Instruction
    summed: list[Loop]
    spatial: list[list[Loop]]  # For each of the instruction's axes.
    operands: tuple[Expr, ...]

    @property
    def loops(self) -> list[Loop]:
        return [*self.summed, *(loop for loops in self.spatial for loop in loops)]


@dataclass(eq=False)
class Nest:
    stage: Stage
    tensors: tuple[Tensor, ...]  # What it writes.
    region: Region
    outer: tuple[Loop, ...]  # The loops of other stages around it.
    loops: list[Loop]
    subscripts: tuple[Expr, ...] = ()
    values: tuple[Expr, ...] = ()
    guards: tuple[Expr, ...] = ()  # On the spatial loops.
    reducer: Reducer | None = None
    start: tuple[Expr, ...] = ()
    reduce_guards: tuple[Expr, ...] = ()  # Tails of split reduction loops, which always pass the first step.
    filters: tuple[Expr, ...] = ()  # The reduction's `where`.
    prologue: list[Nest] = field(default_factory=list)  # A scan's copies of its first rows, or an update's patches.
    tile: Tile | None = None
    window: Window | None = None  # If it slides. Its loops then cover only the fresh part of its region.

    @property
    def loads(self) -> list[Expr]:
        return reads([*self.guards, *self.subscripts, *self.early_values, *self.values, *self.filters])

    @property
    def early_values(self) -> list[Expr]:
        """What is needed before the first reduction loop is entered."""
        return [*self.start, *(loop.extent for loop in self.loops), *self.reduce_guards]

    def descendants(self) -> Iterator[Nest]:
        """This nest and all that run inside it."""
        stack = [self]
        while stack:
            yield (nest := stack.pop())
            stack += [*nest.prologue, *(inner for loop in nest.loops for inner in loop.attached)]


def plan_nest(
    stage: Stage,
    region: Region,
    outer: tuple[Loop, ...],
    formulas: Formulas,
    vector_bytes: int,
    warm_ups: Mapping[Axis, int] = {},
) -> Nest:
    op = stage.op
    assert isinstance(op, ComputeOp)
    roots = {axis: span.size for axis, span in zip(op.axis, region, strict=True)}
    roots |= {axis: formulas.own(stage, axis.extent) for axis in op.reduce_axis}
    extents = derive_extents(stage.relations, roots, _thread_bound(stage) | set(_tile_axes(stage)))
    lanes = max(vector_bytes // lane_bytes(op), 1) * stage.interleaving
    loops, leaves, vector_guard = _make_loops(stage, extents, outer, lanes, warm_ups)
    leaves |= {loop: loop.var for loop in stage.tensorized.loops} if stage.tensorized else {}
    positions, tails = positions_from_leaves(stage.relations, extents, leaves)

    axes = {axis.var: index.add(span.start, positions[axis]) for axis, span in zip(op.axis, region, strict=True)}
    for axis in op.reduce_axis:
        axes[axis.var] = Substitution(axes)(index.add(formulas.own(stage, axis.begin), positions[axis]))
    exact, stand_ins = _within_parts(stage, region, extents, positions, tails)
    bind = Substitution(axes := axes | stand_ins)

    def place(value: Expr) -> Expr:
        value = formulas.expand(Substitution(exact)(value)) if exact else value
        return formulas.expand(bind(value)) if value.reads_data or bind(value).reads_data else bind(value)

    def formula(values: Sequence[Expr]) -> tuple[Expr, ...]:
        return tuple(place(formulas.own(stage, value)) for value in values)

    for loop in loops:
        if not loop.extent.is_const:
            loop.extent = _at_most(place(loop.extent), loop.var)
            if loop.is_unit:  # Its range varies with an index that has just one value in this region.
                vanished = Substitution({loop.var: ZERO})
                axes = {var: vanished(value) for var, value in axes.items()}
                bind = Substitution(axes | dict.fromkeys((each.var for each in loops if each.is_unit), ZERO))
    subscripts = tuple(axes[axis.var] for axis in op.axis)
    guards = [(axis, place(guard)) for axis, guard in [*tails.items(), *vector_guard]]
    spatial = [guard for axis, guard in guards if not axis.reduces]
    spatial += [index.less_equal(0, loop.position) for loop in loops if loop.warm_up]
    for subscript, span, axis in zip(subscripts, region, op.axis, strict=True):
        spatial.append(TRUE if span.start.is_const else within(subscript, axis.extent))
    tests = tuple(map(index.multiplied_out, conjuncts(*spatial, bind(stage.needed))))
    nest = Nest(stage, stage.origin_op.outputs, region, outer, loops, subscripts, formula(op.body), tests)
    if op.reducer:
        nest.reducer, nest.start = op.reducer, formula(op.init) or op.reducer.identity
        nest.reduce_guards = tuple(conjuncts(*(guard for axis, guard in guards if axis.reduces)))
        nest.filters = tuple(conjuncts(*formula([op.where])))
    if stage.tensorized:
        _give_to_instruction(nest, stage.tensorized, [formula(each) for each in stage.tensorized.readings])
    return nest


def _within_parts(
    stage: Stage, region: Region, extents: Mapping[Axis, Expr], positions: Mapping[Axis, Expr], tails: Container[Axis]
) -> tuple[dict[Expr, Expr], dict[Expr, Expr]]:
    """Axes in terms of variables that keep to the inner part of their split, and what those stand for.

    Where a second split overshoots that part, its guard is then taken for granted, so `(39 * g + c) // 39` is `g`.
    """
    assert isinstance(stage.op, ComputeOp)
    starts = {axis: span.start for axis, span in zip(stage.op.axis, region, strict=True)}
    exact, stand_ins = {}, {}
    for split in stage.relations:
        if not (isinstance(split, SplitRelation) and split.parent in starts and split.inner in tails):
            continue
        if (length := extents[split.inner]).is_const:
            stand_ins[inner := loop_variable(split.inner.name, length)] = positions[split.inner]
            first = index.add(starts[split.parent], index.mul(positions[split.outer], length))
            exact[split.parent.var] = index.add(first, inner)
    return exact, stand_ins


def _tile_axes(stage: Stage) -> list[Axis]:
    """The spatial loops that an instruction takes, unless it serves any vector loop."""
    if not stage.tensorized or stage.tensorized.instruction.is_lanewise:
        return []
    count = len(stage.tensorized.instruction.formula.axis)
    return stage.leaf_iter_vars[max(len(stage.leaf_iter_vars) - count, 0) :]


def _give_to_instruction(nest: Nest, taken: Tensorized, readings: Sequence[tuple[Expr, ...]]) -> None:
    """A term that fails a test gets operands of zero."""
    instruction, summed = taken.instruction, {loop.var: ZERO for loop in taken.loops}
    action = f"use the instruction {instruction.name!r}"
    tests = [test for test in (*nest.reduce_guards, *nest.filters) if not test.vars.isdisjoint(summed)]
    is_short = math.prod(int(loop.extent) for loop in taken.loops) % instruction.depth
    if (tests or is_short) and not instruction.ignores_zeros:
        raise nest.stage.refuse(action, "some tiles lack terms, and operands of zero would not leave those out")
    if instruction.is_lanewise:
        nest.values = (tiles.in_lanes(taken, readings[0], all_of(tests)),)
        nest.reduce_guards = tuple(conjuncts(*map(Substitution(summed), nest.reduce_guards)))
        nest.filters = tuple(test for test in nest.filters if test.vars.isdisjoint(summed))
        return
    spatial = [[loop for loop in nest.loops if loop.axis is axis] for axis in _tile_axes(nest.stage)]
    shape = [math.prod(loop.extent.hi for loop in loops) for loops in spatial]
    inner = [loop for loops in spatial for loop in loops]
    in_registers = all((x.kind in ("unroll", "vectorize") or x.is_unit) and not x.reduces for x in inner)
    hosts = {other.attachment[1] for other in nest.stage.attached if other.attachment}
    first = len(nest.loops) - len(inner)
    is_innermost = nest.loops[first:] == inner and hosts.isdisjoint(loop.axis for loop in inner)
    variables = [frozenset(loop.var for loop in loops) for loops in spatial]
    if shape != list(instruction.formula.output().shape) or not in_registers or not is_innermost:
        raise nest.stage.refuse(action, f"the innermost loops must be {tiles.described(instruction)}, in registers")
    operands = next((each for each in readings if tiles.fits_layouts(instruction, variables, each)), None)
    if operands is None or any(test.vars & own for test in (*tests, *nest.filters) for own in variables):
        raise nest.stage.refuse(action, f"the operands or the ranges do not fit {tiles.described(instruction)}")
    nest.tile = Tile(instruction, [Loop(x.var, x.extent, "unroll", True, x) for x in taken.loops], spatial, operands)
    nest.loops[first:first] = nest.tile.summed


def _at_most(extent: Expr, var: Expr) -> Expr:
    """Everything is simplified on the promise of a variable's range, so it must hold even past a failed guard."""
    limit = var.hi + 1 if isinstance(var.hi, int) else var.limit
    return extent if limit is None else index.minimum(extent, limit)


def _thread_bound(stage: Stage) -> set[Axis]:
    """Loops over a block's threads keep their length, as all stages of a launch must agree on it."""
    return {loop for loop, kind in stage.marks.items() if kind.startswith("threadIdx")}


def lane_bytes(op: ComputeOp) -> int:
    """The size of the widest element that `op` reads or makes."""
    return max(value.dtype.widened.bytes for value in (*op.body, *op.loads))


def _make_loops(
    stage: Stage, extents: Mapping[Axis, Expr], outer: tuple[Loop, ...], lanes: int, warm_ups: Mapping[Axis, int]
) -> tuple[list[Loop], dict[Axis, Expr], list[tuple[Axis, Expr]]]:
    """The loops, each leaf's position in terms of them, and the guard on a last vector that is not full.

    A vector loop becomes a loop over whole vectors, and an innermost loop over the lanes of one.
    """
    hosts = {other.attachment[1] for other in stage.attached if other.attachment}
    vector = _vector_leaf(stage, extents, hosts)
    in_parallel = any(loop.kind == "parallel" and not loop.is_unit for loop in outer)
    unroll_limit = outer[-1].unroll_limit if outer else 0
    loops, positions = [], {}
    for leaf in stage.leaf_iter_vars:
        kind, extent, name = stage.marks.get(leaf, "serial"), extents[leaf], leaf.name
        if leaf is vector:
            lanes = min(lanes, 1 << (extent.hi - 1).bit_length()) if extent.is_const else lanes
            extent = index.ceildiv(extent, lanes)
            kind = "unroll" if extent.is_const and extent.value <= MAX_UNROLLED_VECTORS else "serial"
        elif kind == "vectorize" or (kind == "parallel" and in_parallel):
            kind = "serial"
        warm_up = warm_ups.get(leaf, 0)
        loop = Loop.over(name, index.add(extent, warm_up) if warm_up else extent, kind, leaf.reduces, leaf)
        loop.warm_up = warm_up
        loop.in_lanes = leaf is vector and kind == "unroll"
        loop.lookaheads = tuple((tensor, distance) for at, tensor, distance in stage.prefetches if at is leaf)
        loop.unroll_limit = unroll_limit = stage.unroll_limits.get(leaf, unroll_limit)
        in_parallel = in_parallel or (kind == "parallel" and not loop.is_unit)
        loops.append(loop)
        positions[leaf] = loop.position
    _auto_unroll(loops, hosts)
    if vector is None:
        return loops, positions, []
    lane = Loop.over("lane", const(lanes), "vectorize", vector.reduces, vector)
    lane.in_lanes = True
    positions[vector] = index.linear([(positions[vector], lanes), (lane.position, 1)])
    return [*loops, lane], positions, [(vector, index.less(positions[vector], extents[vector]))]


def _vector_leaf(stage: Stage, extents: Mapping[Axis, Expr], hosts: set[Axis]) -> Axis | None:
    """The innermost loop marked vectorize, unless other stages or varying ranges lie inside it."""
    needed: set[Axis] = set()
    for leaf in reversed(stage.leaf_iter_vars):
        if leaf in hosts:
            break
        if stage.marks.get(leaf) == "vectorize" and extents[leaf].hi > 1:
            return None if needed & stage.origins[leaf] else leaf
        if leaf.reduces:
            needed |= stage.varying_roots(leaf)
    return None


def _auto_unroll(loops: Sequence[Loop], hosts: set[Axis]) -> None:
    steps = 1
    for loop in reversed(loops):
        steps *= loop.extent.hi
        if loop.axis in hosts or loop.kind not in ("serial", "unroll") or not loop.extent.is_const:
            break
        if steps <= loop.unroll_limit:
            loop.kind = "unroll"
