"""What the sketch rules know of a stage: its loops, and how each thing that it reads moves with them.

A profile names stages by number and loops by position, so one serves every schedule that starts alike. Open
sizes have their typical values in it.
"""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from cachetools import LRUCache, cached

from tilewright.caching import cached_property
from tilewright.instructions import Instruction
from tilewright.ir import (
    ZERO,
    Axis,
    ComputeOp,
    Expr,
    Op,
    ScanOp,
    Substitution,
    Tensor,
    UpdateOp,
    const,
    index,
    is_open,
    postorder,
    reads,
    variable,
)
from tilewright.ir.structure import MIN_KEPT_NARROW
from tilewright.ir.typical import at_typical_sizes, typical_shape
from tilewright.lower.nests import lane_bytes
from tilewright.lower.plan import constant_stages, scans_around
from tilewright.schedule import Formulas, Schedule, Stage, tiles
from tilewright.schedule.relations import positions_from_leaves
from tilewright.space.operations import (
    arithmetic_cost,
    away_from_borders,
    case_periods,
    reach,
    typical_extent,
    word_reads,
)

_MAX_CACHED = 64


@dataclass(frozen=True, eq=False)
class Operand:
    source: int
    output: int
    shape: tuple[int, ...]
    element_bytes: int
    subscripts: tuple[Expr, ...]
    strides: tuple[int | None, ...]  # In elements, along each loop of the reader.
    constant: bool
    step_bytes: float  # For each lane, in one step of the reader's loops.
    share: float = 1  # Of those steps, the part that reads it.

    def uses(self, loop: int | None) -> bool:
        return loop is not None and self.strides[loop] != 0

    def runs_on(self, outer: int, inner: int, length: int) -> bool:
        """Whether each step of `outer` takes up where `length` steps of `inner` end."""
        stride = self.strides[inner]
        return stride is not None and self.strides[outer] == stride * length

    def tensor_in(self, schedule: Schedule) -> Tensor:
        return schedule.numbered(self.source).origin_op.output(self.output)

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.element_bytes


@dataclass(frozen=True, eq=False)
class Input:
    """A tensor as the formula names it, which may be an inlined stage, and what reading it really reads."""

    direct: Operand
    operands: tuple[Operand, ...]
    read_once: bool
    reader: int  # The stage that names it.
    widening: float = 0  # The operations for each element, if it is weights of few bits that are never stored wide.


@dataclass(frozen=True, eq=False)
class Profile:
    number: int
    variables: tuple[Expr, ...]  # One for each loop; the spatial loops come first.
    extents: tuple[int, ...]
    rank: int  # How many loops are spatial.
    output: Operand
    inputs: tuple[Input, ...]
    operations: float
    lane_bytes: int
    reorderable: bool
    pinned: frozenset[int]  # Loops that reduction ranges depend on, and those whose own range varies.
    open: frozenset[int]  # Loops whose lengths come from the call.
    tested: frozenset[int]  # Loops that appear in the formula other than as subscripts.
    cases: Mapping[int, int]  # Loops to unroll by so much, as that resolves a choice between formulas.
    in_scan: bool
    movable: bool  # Whether it has work to do at each call, which could be done in parts inside its readers.
    instruction: Instruction | None = None  # The loops that it has taken over are not among the profile's.
    instruction_loops: Sequence[int] = ()  # One for each of its axes, unless it is lanewise.
    accumulators: int = 1  # For each result.
    # The stages that read it and those that it reads, each with the read:
    readers: list[tuple["Profile", Operand]] = field(default_factory=list, repr=False)
    producers: list[tuple["Profile", Operand]] = field(default_factory=list, repr=False)

    @property
    def reduces(self) -> bool:
        return len(self.extents) > self.rank

    @property
    def has_plain_loops(self) -> bool:
        """Whether its spatial loops are still its tensor's dimensions."""
        return self.rank == len(self.output.shape)

    @property
    def spatial(self) -> range:
        return range(self.rank)

    @property
    def reductions(self) -> range:
        return range(self.rank, len(self.extents))

    @property
    def results(self) -> int:
        return math.prod(self.extents[: self.rank])

    @property
    def terms(self) -> int:
        """In each result."""
        return math.prod(self.extents[self.rank :])

    def long(self, loops: Iterable[int]) -> list[int]:
        """Those that have more than one step, or may have."""
        return [loop for loop in loops if self.extents[loop] > 1 or loop in self.open]

    def lanes(self, vector_bytes: int) -> int:
        return max(vector_bytes // self.lane_bytes, 1)

    @cached_property
    def operands(self) -> tuple[Operand, ...]:
        distinct = {(read.source, read.subscripts): read for each in self.inputs for read in each.operands}
        return tuple(distinct.values())

    def work(self, extents: Sequence[int]) -> float:
        """In scalar operations."""
        return math.prod(extents) * max(self.operations, len(self.operands) / math.prod(self.cases.values()), 1)

    def weight_reuse(self, extents: Sequence[int], cache_bytes: int) -> float:
        """How many results share each read of a constant too large for the cache, at worst."""
        remade = [read for producer, read in self.producers if all(each.constant for each in producer.operands)]
        constants = [read for read in self.operands if read.constant or read in remade]
        weights = [read for read in constants if read.bytes > cache_bytes and self.reduces]
        reuses = (math.prod(extents[loop] for loop in self.spatial if not read.uses(loop)) for read in weights)
        return min(reuses, default=math.inf)

    def region(self, operand: Operand, extents: Sequence[int]) -> list[int]:
        """The part of `operand` that is read while the loops take these extents."""
        spans = dict(zip(self.variables, extents, strict=True))
        return [min(reach(place, spans), size) for place, size in zip(operand.subscripts, operand.shape, strict=True)]

    def needed_extents(self, extents: Mapping["Profile", Sequence[int]]) -> list[int]:
        """The extents of its loops, given those of its readers."""
        regions = [reader.region(read, extents[reader]) for reader, read in self.readers]
        spatial = []
        for loop in self.spatial:
            lows = [read.subscripts[loop].lo for _, read in self.readers]
            spread = max(lows) - min(lows) if all(map(math.isfinite, lows)) else 0
            spatial.append(min(max(region[loop] for region in regions) + spread, self.extents[loop]))
        return [*spatial, *self.extents[self.rank :]]

    def can_join(self, group: Collection["Profile"], most: int) -> bool:
        """Whether a group has fewer than `most` stages, among which are all the readers of this one."""
        return len(group) < most and all(reader in group for reader, _ in self.readers)


def profiler(constants: Collection[Tensor]) -> Callable[[Schedule], list[Profile]]:
    """For the schedules of one task, most of which start with the same few steps."""

    @cached(LRUCache(_MAX_CACHED), key=lambda schedule: schedule.steps)
    def profile_stages(schedule: Schedule) -> list[Profile]:
        """Every computed stage that is not inlined, consumers first."""
        outputs = {schedule[op] for op in schedule.outputs}
        formulas, fixed = Formulas(schedule), constant_stages(schedule, outputs, constants)
        scans, whole = scans_around(schedule), outputs | _read_whole(schedule)
        profiles = {
            stage.number: _profile(stage, stage.op, formulas, fixed, stage in scans, stage in whole)
            for stage in reversed(schedule.stages)
            if isinstance(stage.op, ComputeOp) and not stage.inlined
        }
        for reader in profiles.values():
            for read in reader.operands:
                if producer := profiles.get(read.source):
                    reader.producers.append((producer, read))
                    producer.readers.append((reader, read))
        return list(profiles.values())

    return profile_stages


def _profile(stage: Stage, op: ComputeOp, formulas: Formulas, fixed: set[Stage], in_scan: bool, whole: bool) -> Profile:
    loops = stage.leaf_iter_vars
    leaves = {loop: const(0) if loop.extent.hi == 1 and not loop.reduces else loop.var for loop in loops}
    leaves |= {loop: loop.var for loop in stage.tensorized.loops} if stage.tensorized else {}
    positions, _ = positions_from_leaves(stage.relations, {axis: axis.extent for axis in stage.origins}, leaves)
    bind = Substitution(
        {x.var: index.add(x.begin, positions[x]) for x in (stage.roots if stage.tensorized else op.axis)}
    )
    body, terms = _step_of(stage, op, lambda value: bind(formulas.own(stage, value)))
    stand_ins = {loop.var: _typical_variable(loop) for loop in loops if loop.var.hi == math.inf}
    variables = tuple(stand_ins.get(loop.var, loop.var) for loop in loops)
    sizes = at_typical_sizes(size for each in stage.schedule.stages for size in each.op.sizes)
    at_typical = Substitution(stand_ins | sizes)

    def operand(load: Expr, run: int = 1) -> Operand:
        tensor, source = load.value, stage.schedule[load.value]
        shape, subscripts = typical_shape(tensor.shape), tuple(map(at_typical, load.args))
        offset = index.row_major(zip(subscripts, shape, strict=True))
        strides = tuple(index.stride_along(offset, variable) for variable in variables)
        if not op.reducer and loops and strides[-1] is None and _is_stretched(load, loops[-1].var):
            strides = (*strides[:-1], 2)  # Its vectors are shuffled alike.
        strides = tuple(stride and (None if stride % run else stride // run) for stride in strides)
        which, size = (source.number, tensor.value_index), tensor.dtype.bytes
        return Operand(*which, shape, size, subscripts, strides, source in fixed, size * run * terms)

    def input_of(load: Expr, run: int) -> Input:
        own, inside = operand(load, run), word_reads([formulas.expand(load)])
        sources = tuple(operand(each, count * run) for each, count in inside.items())
        is_once = sum(other.value is load.value for other in direct) == 1
        is_narrow = any(each.element_bytes <= 2 and each.bytes >= MIN_KEPT_NARROW for each in sources)
        if not (own.constant and is_narrow and own.bytes > 1.5 * sum(each.bytes for each in sources)):
            return Input(own, sources, is_once, stage.number)
        sources = tuple(replace(each, step_bytes=own.step_bytes / len(sources)) for each in sources)
        return Input(own, sources, is_once, stage.number, max(arithmetic_cost([formulas.expand(load)]), 1))

    limits = [limit for axis in op.reduce_axis for limit in (axis.begin, axis.extent)]
    before, after = ([bind(formulas.own(stage, value)) for value in part] for part in (limits, (*op.init, op.where)))
    direct = word_reads([*before, *body, *after])
    inputs = tuple(itertools.starmap(input_of, direct.items()))
    values = [formulas.expand(value) for value in (*body, after[-1])]
    values = list(map(Substitution(stand_ins), values))  # A test of sizes stays, as other calls may go its other way.
    if op.reducer:
        values = [*op.reducer.apply(op.reducer.so_far, values[:-1]), values[-1]]
    periods = {} if op.reducer or stage in fixed else case_periods(values)
    if periods and all(_is_stretched(load, loops[-1].var) for load in reads(values)):
        periods = {each: n for each, n in periods.items() if each is not loops[-1].var or n & (n - 1)}  # Lanes choose.
    tested = {node for node in postorder(values, lambda node: node.op is not Op.LOAD) if node.op is Op.VAR}
    varying = {root for loop in loops for root in stage.varying_roots(loop)}
    varying |= {root for root in op.reduce_axis if not all(x.is_const or is_open(x) for x in (root.begin, root.extent))}
    extents = [typical_extent(loop.extent) for loop in loops]
    extents = [1, *extents[1:]] if in_scan and extents else extents
    operations = arithmetic_cost(away_from_borders(values) if op.reducer else values, periods)
    if op.reducer and any(each.widening for each in inputs):  # A tile's rows share that work.
        operations = max(operations - sum(each.widening for each in inputs), 1)
    return Profile(
        number=stage.number,
        variables=variables,
        extents=tuple(extents),
        rank=sum(not loop.reduces for loop in loops),
        output=operand(stage.tensor.load([positions[axis] for axis in op.axis])),
        inputs=inputs,
        operations=operations / math.prod(periods.values()),
        lane_bytes=lane_bytes(op),
        reorderable=op.is_reorderable,
        pinned=frozenset(place for place, loop in enumerate(loops) if stage.origins[loop] & varying),
        open=frozenset(place for place, loop in enumerate(loops) if loop.extent.hi == math.inf),
        tested=frozenset(loop for loop, variable in enumerate(variables) if variable in tested),
        cases={loop: periods[variable] for loop, variable in enumerate(variables) if variable in periods},
        in_scan=in_scan,
        movable=all(extents) and not whole and stage not in fixed,
        instruction=stage.tensorized.instruction if stage.tensorized else None,
        instruction_loops=_instruction_loops(stage, bind, extents),
    )


def _is_stretched(load: Expr, variable: Expr) -> bool:
    """Whether a power of two of the variable's values in a row read the same element, and the next ones the next."""
    if variable not in load.vars:
        return True
    terms = [(term, factor) for term, factor in index.terms_of(load.args[-1])[0].items() if variable in term.vars]
    if len(terms) != 1 or any(variable in subscript.vars for subscript in load.args[:-1]):
        return False
    [(term, factor)] = terms
    is_halving = factor == 1 and term.op is Op.FLOORDIV and term.args[1].is_const and term.args[1].value in (2, 4, 8)
    return is_halving and index.terms_of(term.args[0])[0] == {variable: 1}


def _step_of(stage: Stage, op: ComputeOp, place: Callable[[Expr], Expr]) -> tuple[list[Expr], int]:
    """What one step of the stage's loops computes, and for how many like it each of its reads stands."""
    if (tile := stage.tensorized) is None:
        return list(map(place, op.body)), 1
    if tile.instruction.is_lanewise:
        return [tiles.in_lanes(tile, list(map(place, tile.readings[0])))], 1
    first = Substitution(dict.fromkeys((loop.var for loop in tile.loops), ZERO))(place(op.body[0]))
    parts = max(load.dtype.bytes for load in reads([first])) // tile.instruction.operands[0].dtype.bytes
    return [first], max(tiles.repeats(tile) * tile.instruction.depth // max(parts, 1), 1)


def _instruction_loops(stage: Stage, bind: Substitution, extents: Sequence[int]) -> Sequence[int]:
    spatial = [loop for loop in stage.leaf_iter_vars if not loop.reduces]
    for operands in stage.tensorized.readings if stage.tensorized else ():
        assert stage.tensorized
        uses = [[loop.var in bind(each).vars for loop in spatial] for each in operands]
        if (found := tiles.spatial_loops(stage.tensorized.instruction, extents[: len(spatial)], uses)) is not None:
            return found
    return ()


def _typical_variable(loop: Axis) -> Expr:
    first = max(loop.begin.lo, 0)
    return variable(loop.name, bounds=(first, first + max(typical_extent(loop.extent) - 1, 1)))


def _read_whole(schedule: Schedule) -> set[Stage]:
    """What scans and updates read, which cannot run inside them."""
    found: set[Stage] = set()
    for stage in reversed(schedule.stages):
        if isinstance(stage.op, ScanOp | UpdateOp) or (stage.inlined and stage in found):
            found.update(schedule[tensor] for tensor in stage.inputs)
    return found


def matching_loops(reader: Profile, operand: Operand, producer: Profile) -> list[int | None] | None:
    """For each spatial loop of `producer`, the reader's loop that is the same, if it is read element by element."""
    loops = {variable: loop for loop, variable in enumerate(reader.variables)}
    matches = [loops.get(subscript) for subscript in operand.subscripts]
    if reader.reduces or len(matches) != producer.rank:
        return None
    extents = tuple(1 if loop is None else reader.extents[loop] for loop in matches)
    covered = sorted(reader.long(loop for loop in matches if loop is not None))
    return matches if extents == producer.extents[: producer.rank] and covered == reader.long(reader.spatial) else None


def fusable_reductions(reader: Profile) -> list[tuple[Profile, list[int | None]]]:
    """The movable reductions that only this stage reads, element by element, with their `matching_loops`."""
    own = [(work, read) for work, read in reader.producers if work.reduces and work.movable and len(work.readers) == 1]
    return [(work, matches) for work, read in own if (matches := matching_loops(reader, read, work))]


def joiners(root: Profile, group: Collection[Profile], most: int) -> Iterator[Profile]:
    """The producers that can join a group, nearest first. Once the caller adds one, its own producers follow."""
    pending = list(root.producers)
    for producer, _ in pending:
        if producer not in group and producer.can_join(group, most):
            yield producer
            pending += producer.producers if producer in group else []
