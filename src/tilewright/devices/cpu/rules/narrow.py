"""Sums over narrow types: which instruction computes them, and how their operands get to it."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from tilewright import instructions
from tilewright.instructions import Instruction
from tilewright.ir import Axis, ComputeOp, Op, Operation, index, is_heavy, postorder, reads, typical, words
from tilewright.ir import dtype as dt
from tilewright.ir.structure import widened_constants
from tilewright.lower.plan import constant_stages, scans_around
from tilewright.machine.description import ROUNDED
from tilewright.schedule import Schedule, Stage
from tilewright.schedule.factors import Plan, Product, find_product, plan_for, stored_bits
from tilewright.schedule.matching import matches
from tilewright.schedule.rewrites import is_widening
from tilewright.schedule.tiles import spatial_loops
from tilewright.space import Choices, ceil_div
from tilewright.space.choices import PACKING
from tilewright.task import Task

_NONE = "none"
_NO_AXIS = -1
_PASS_COST = 0.02  # Of a pass over an operand, beside the products that read it.
_ROUNDED_REUSE = 8  # With fewer uses of each element, rounding it costs more than the products save.


class _Option(NamedTuple):
    instruction: Instruction
    plan: Plan | None  # None if the formula is the instruction's as it stands.


class NarrowSums:
    """`prepare` rewrites formulas, and so comes before stages are inlined or merged. `tensorize` comes after."""

    def __init__(self, task: Task, schedule: Schedule, choices: Choices) -> None:
        self._task, self._schedule, self._choices = task, schedule, choices
        self._chosen: dict[Axis, tuple[Instruction, int]] = {}  # By the first axis of the tile, with how many it has.
        #: Stages that only convert an operand. A packed copy can do that on the way.
        self.conversions: set[Stage] = set()
        self.stored: set[Stage] = set()

    def prepare(self, taken: Collection[Stage]) -> None:
        schedule = self._schedule
        self._fixed, in_scans = constant_stages(schedule, (), self._task.constant_tensors), scans_around(schedule)
        for stage in list(schedule.stages):
            op = stage.op
            if isinstance(op, ComputeOp) and op.reducer and stage not in {*taken, *self._fixed, *in_scans}:
                widens = any(map(is_widening, postorder(op.body))) and is_heavy(op)
                if not self._choose_instruction(stage, op) and widens:
                    self.conversions.update(schedule[each] for each in schedule.widen(stage.tensor))
        for op in self._widened():
            if (stage := schedule[op]) not in taken and stage not in self.stored and not stage.inlined:
                stage.compute_inline()

    def _widened(self) -> list[Operation]:
        outputs = {self._schedule[op] for op in self._schedule.outputs}
        fixed = constant_stages(self._schedule, outputs, self._task.constant_tensors)
        return widened_constants([stage.origin_op for stage in self._schedule.stages if stage in fixed])

    def _choose_instruction(self, stage: Stage, op: ComputeOp) -> bool:
        usable = [each for each in instructions.known() if self._may_use(each)]
        product, weights, along = self._product(stage, usable), -1, None
        options = {each.name: _Option(each, None) for each in usable if _takes_directly(each, op)}
        # All sizes share one packing of constants.
        name = f"{PACKING * bool(op.sizes and self._fixed.intersection(map(self._schedule.__getitem__, stage.inputs)))}"
        name += str(stage.number)
        if product:
            constant = [all(self._schedule[x.value] in self._fixed for x in reads([f.core])) for f in product.factors]
            weights = constant.index(True) if any(constant) else -1
            if axes := _word_axes(product):
                position = self._choices.pick(f"{name}.words", axes)
                along = None if position == _NO_AXIS else op.reduce_axis[position]
                options = dict(_fitting(product, usable, weights, along)) | options
        if not options:
            return False
        trusted = (key for key, each in options.items() if each.instruction.is_trusted and _gains(op, each))
        if (chosen := self._choices.pick(f"{name}.instruction", [*options, _NONE], next(trusted, _NONE))) == _NONE:
            return False
        instruction, plan = options[chosen]
        if plan is None:
            self._chosen[op.reduce_axis[-1]] = instruction, 0
        else:
            self._pack(stage, instruction, along, weights)
        return True

    def _may_use(self, instruction: Instruction) -> bool:
        return instruction.runs_on(self._task.target) and (
            not instruction.is_loose or self._task.target.precision == ROUNDED
        )

    def _product(self, stage: Stage, usable: Sequence[Instruction]) -> Product | None:
        """Floats are rounded only if that was asked for, and never those that come from fewer bits."""
        assert isinstance(op := stage.op, ComputeOp)
        if op.body[0].dtype.is_float:
            if (
                self._task.target.precision != ROUNDED
                or not is_heavy(op)
                or not all(x.dtype.is_float for x in op.loads)
            ):
                return None
            behind = postorder((x.op for x in stage.inputs), operands=lambda each: (x.op for x in each.input_tensors))
            widened = set(self._widened())
            if any(x.dtype.bytes < 2 for each in behind if each in widened for x in each.input_tensors):
                return None
        return find_product(stage)

    def _pack(self, stage: Stage, instruction: Instruction, along: Axis | None, weights: int) -> None:
        *made, products = (
            self._schedule[x] for x in self._schedule.pack_factors(stage.tensor, instruction, along, weights)
        )
        assert isinstance(op := products.op, ComputeOp)
        self._chosen[op.reduce_axis[-2]] = instruction, 2
        for each in (each for each in made if each.tensor in products.inputs):
            assert isinstance(each.op, ComputeOp)
            self.conversions.add(each)
            if words.is_run(each.op.body[0]):
                each.compute_inline()
            elif along is not None or self._fixed.issuperset(map(self._schedule.__getitem__, each.inputs)):
                self.stored.add(each)

    def tensorize(self) -> None:
        for stage in self._schedule.stages if self._chosen else ():
            loops = stage.leaf_iter_vars
            if (first := next((loop for loop in loops if loop in self._chosen), None)) is None or stage.inlined:
                continue
            instruction, count = self._chosen[first]
            tile = loops[loops.index(first) :][: count or 1]
            stage.reorder(*(loop for loop in loops if loop not in set(tile)), *tile)
            stage.tensorize(first if count else stage.split(first, instruction.depth)[1], instruction)


def _takes_directly(instruction: Instruction, op: ComputeOp) -> bool:
    """A product is better packed first."""
    if instruction.is_product or not instruction.ignores_zeros or not op.reduce_axis[-1].extent.is_const:
        return False
    return any(_has_room(instruction, op, [each.vars for each in found]) for found in matches(instruction, op))


def _has_room(instruction: Instruction, op: ComputeOp, uses: Sequence[Collection[object]]) -> bool:
    """Whether each of the instruction's axes has a loop of its own, given the variables of each operand."""
    lengths = [typical(axis.extent) for axis in op.axis]
    return spatial_loops(instruction, lengths, [[axis.var in each for axis in op.axis] for each in uses]) is not None


def _word_axes(product: Product) -> list[int]:
    """Those whose terms can share a word, the best first. A window's are worth copying out only if they are reused."""
    op, cores = product.op, [factor.core for factor in product.factors]
    spatial = {axis.var for axis in op.axis if typical(axis.extent) > 1}
    places = [place for load in reads(cores) for place in load.args]
    is_reused = all(not spatial <= core.vars for core in cores)

    def rank(position: int) -> tuple[int, float, int]:
        if position == _NO_AXIS:
            return 1, 0, 0
        axis, length = op.reduce_axis[position], typical(op.reduce_axis[position].extent)
        beside = (index.stride_along(x, other) for x in places if axis.var in x.vars for other in x.vars & spatial)
        slides = any(abs(stride or 0) < length for stride in beside)
        return 2 * (slides and not is_reused), slides + ceil_div(length, 4) * 4 / length, -position

    shared = [n for n, x in enumerate(op.reduce_axis) if typical(x.extent) > 1 and all(x.var in c.vars for c in cores)]
    if op.body[0].dtype.is_float:  # A lone term gains nothing by being rounded.
        return sorted((n for n in shared if rank(n)[0] == 0), key=rank)
    return sorted([*shared, _NO_AXIS], key=rank)


def _fitting(
    product: Product, usable: Sequence[Instruction], weights: int, along: Axis | None
) -> Iterator[tuple[str, _Option]]:
    """The cheapest first, and of those that differ only in width or sign, just the best."""
    found = [_Option(each, plan) for each in usable if (plan := plan_for(product, each, weights))]
    best: dict[object, _Option] = {}
    for instruction, plan in sorted(found, key=lambda option: _cost(option, along)):
        assert plan
        if not instruction.is_lanewise:
            expands = plan.weights >= 0 and stored_bits(plan.factors[plan.weights]) < instruction.operands[0].dtype.bits
            uses = [factor.core.vars for factor in plan.factors]
            if along is None or expands or plan.weights == 0 or not _has_room(instruction, product.op, uses):
                continue
        kind = instruction.is_lanewise, instruction.operands[0].dtype.bits, instruction.is_trusted or instruction.name
        best.setdefault(
            kind if instruction.is_lanewise else (*kind[:2], instruction.features), _Option(instruction, plan)
        )
    return ((each.instruction.name, each) for each in best.values())


def _cost(option: _Option, along: Axis | None) -> float:
    instruction, length = option.instruction, 1 if along is None else typical(along.extent)
    passes = option.plan.extra_passes if option.plan else 0
    return instruction.cost * ceil_div(length, instruction.depth) / instruction.results * (1 + _PASS_COST * passes)


def _gains(op: ComputeOp, option: _Option) -> bool:
    """Operands that must be rewritten at each call have to be used often enough."""
    if option.plan is None or not option.plan.extra_passes:
        return True
    called = [each.core for n, each in enumerate(option.plan.factors) if n != option.plan.weights]
    uses = [math.prod(typical(axis.extent) for axis in op.axis if axis.var not in core.vars) for core in called]
    if op.body[0].dtype == dt.FLOAT32:
        return all(count >= _ROUNDED_REUSE or core.op is Op.LOAD for count, core in zip(uses, called, strict=True))
    return is_heavy(op)
