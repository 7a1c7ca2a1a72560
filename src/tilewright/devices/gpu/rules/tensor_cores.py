"""Which sums go to tensor cores, with which instruction and in what tiles. This rewrites them; see `warp_tiles`."""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tilewright import instructions
from tilewright.devices.gpu.copies import is_zero
from tilewright.instructions import Instruction
from tilewright.instructions.fragments import WARP
from tilewright.ir import Axis, ComputeOp, DType, Expr, Op, reads, typical
from tilewright.ir import dtype as dt
from tilewright.lower.plan import constant_stages, scans_around
from tilewright.machine import GpuLimits, GpuTarget, Target
from tilewright.machine.description import ROUNDED, TF32
from tilewright.schedule import Schedule, Stage
from tilewright.schedule.factors import Product, find_product, plan_for
from tilewright.space import Choices, ceil_div
from tilewright.space.choices import PACKING
from tilewright.task import Task

NONE = "none"
WARPS, COPIES = (1, 2, 4, 8), (1, 2, 4)
MOST_TOTALS = 128  # Registers of one thread.
_ROUNDINGS = {ROUNDED: dt.BFLOAT16, TF32: dt.FLOAT32}
_LEAST_SIDE, _LEAST_DEPTH = 8, 3  # With fewer, most of each tile would be padding.
_SHARED_BYTES, _L2_BYTES = 128, 48  # In a cycle, for one multiprocessor.


class Shape(NamedTuple):
    """How a block's tile is made of an instruction's, down and across."""

    warps: tuple[int, int]
    copies: tuple[int, int]  # In each warp.

    def size(self, instruction: Instruction, side: int) -> int:
        return int(instruction.formula.output().shape[side]) * self.copies[side] * self.warps[side]


@dataclass(frozen=True)
class WarpSum:
    """A sum of products of two stages, which an instruction matches."""

    stage: Stage
    sides: tuple[int, int]  # Its dimensions that are the instruction's rows and columns.
    operands: tuple[Stage, Stage]  # In that order.
    instruction: Instruction


class Fit(NamedTuple):
    packing: Instruction  # It takes the factors in the order that costs the least.
    running: Instruction  # The same, or its mirror image, which takes the rows first.


def fits(product: Product, rows: Expr, weights: int, target: Target) -> dict[str, Fit]:
    """The target's instructions that can compute it, by name. `rows` is the variable of the first operand's side."""
    usable = [x for x in instructions.known() if x.fragments and x.is_product and x.runs_on(target)]
    usable = [each for each in usable if len(each.formula.axis) == 2 and _multiplies_matrices(each)]
    if product.op.body[0].dtype.is_float:
        exact = [
            x for x in usable if not x.rounds_operands and all(_is_exact(f.core, _types(x)) for f in product.factors)
        ]
        usable = exact or [x for x in usable if set(_types(x)) == {_ROUNDINGS.get(target.precision)}]
    plans = {each: plan for each in usable if (plan := plan_for(product, each, weights))}
    found = {}
    for packing, plan in plans.items():
        types = _types(packing)[:: 1 if rows in plan.factors[0].core.vars else -1]
        alike = (x for x in (packing, *usable) if _types(x) == types and _tile(x) == _tile(packing))
        if (running := next(alike, None)) and plan.extra_passes == min(each.extra_passes for each in plans.values()):
            found[running.name] = Fit(packing, running)
    return found


def _multiplies_matrices(instruction: Instruction) -> bool:
    rows, columns = (axis.var for axis in instruction.formula.axis)
    return [(rows in load.vars, columns in load.vars) for load in instruction.operands] == [
        (True, False),
        (False, True),
    ]


def _types(instruction: Instruction) -> list[DType]:
    return [load.dtype for load in instruction.operands]


def _tile(instruction: Instruction) -> tuple[int, ...]:
    return (*map(int, instruction.formula.output().shape), instruction.depth)


def _is_exact(value: Expr, types: Sequence[DType]) -> bool:
    """Whether all these types hold it, as it is only a narrow number that was widened, moved or padded."""
    pending, seen = [value], set[Expr]()
    while pending:
        if (node := pending.pop()) in seen or all(each.holds(node.dtype) for each in types):
            continue
        seen.add(node)
        if node.op is Op.LOAD and isinstance(op := node.value.op, ComputeOp) and not op.reducer:
            pending.append(op.body[node.value.value_index])
        elif node.op is Op.SELECT or (node.op is Op.CAST and node.dtype.holds(node.args[0].dtype)):
            pending += node.args[node.op is Op.SELECT :]
        elif not is_zero(node):
            return False
    return True


def may_be_default(instruction: Instruction, target: Target) -> bool:
    """The search checks each candidate on the device itself, and so may try any."""
    return instruction.is_trusted or (isinstance(target, GpuTarget) and target.is_preview)


def pack(schedule: Schedule, stage: Stage, sides: tuple[int, int], along: int, fit: Fit, weights: int = -1) -> WarpSum:
    assert isinstance(op := stage.op, ComputeOp)
    first, second, *_, total = (
        schedule[each] for each in schedule.pack_factors(stage.tensor, fit.packing, op.reduce_axis[along], weights)
    )
    assert isinstance(total.op, ComputeOp)
    [read] = [load for load in total.op.loads if load.value is first.tensor]
    operands = (first, second) if total.op.axis[sides[0]].var in read.vars else (second, first)
    return WarpSum(total, sides, operands, fit.running)


def rewrite_products(
    task: Task, schedule: Schedule, choices: Choices, taken: Collection[Stage]
) -> Iterator[tuple[WarpSum, Shape]]:
    """Each with its usual shape."""
    if not any(each.fragments and each.runs_on(task.target) for each in instructions.known()):
        return
    fixed = constant_stages(schedule, (), task.constant_tensors)
    skipped = {*taken, *fixed, *scans_around(schedule)}
    for stage in [each for each in schedule.stages if each not in skipped and not each.inlined]:
        if (product := find_product(stage, takes_where=True)) is None or (groups := _Groups.of(product)) is None:
            continue
        constant = [all(schedule[x.value] in fixed for x in reads([each.core])) for each in product.factors]
        weights = constant.index(True) if any(constant) else -1
        if not (options := fits(product, groups.rows[0].var, weights, task.target)):
            continue
        best = {name: groups.best_shape(fit.running, task.target.gpu) for name, fit in options.items()}
        usual = [
            name for name in options if best[name][0] < math.inf and may_be_default(options[name].running, task.target)
        ]
        label = f"{PACKING * bool(product.op.sizes and any(constant))}{stage.number}.instruction"  # One for all sizes.
        if (name := choices.pick(label, [*options, NONE], min(usual, key=best.__getitem__, default=NONE))) != NONE:
            work, sides = groups.as_matrix(schedule, stage)
            yield pack(schedule, work, sides, groups.along, options[name], weights), best[name][1]


@dataclass(frozen=True)
class _Groups:
    """The axes of a sum of products, by their part in it."""

    op: ComputeOp
    rows: Sequence[Axis]
    columns: Sequence[Axis]  # They have the innermost of the two sides, so a thread's results are neighbours.
    along: int  # Among the reduction's axes, the one whose terms an instruction takes.

    @staticmethod
    def of(product: Product) -> "_Groups | None":
        op, (first, second) = product.op, (factor.core.vars for factor in product.factors)
        sides = [
            [x for x in op.axis if x.var in a - b and x.extent.hi > 1] for a, b in ((first, second), (second, first))
        ]
        shared = {n: typical(x.extent) for n, x in enumerate(op.reduce_axis) if x.var in first & second}
        if min(map(_length, sides)) < _LEAST_SIDE or max(shared.values(), default=0) < _LEAST_DEPTH:
            return None
        places = {axis: place for place, axis in enumerate(op.axis)}
        rows, columns = sorted(sides, key=lambda side: places[side[-1]])
        return _Groups(op, rows, columns, max(reversed(shared), key=shared.__getitem__))

    def best_shape(self, instruction: Instruction, device: GpuLimits) -> tuple[float, Shape]:
        """And its cycles on the busiest multiprocessor, which are infinite if no shape suits."""
        sizes = _length(self.rows), _length(self.columns)
        batch = _length(self.op.axis) / math.prod(sizes)
        depth = typical(self.op.reduce_axis[self.along].extent)
        steps = _length(self.op.reduce_axis) // depth * ceil_div(depth, instruction.depth)
        nbytes = [load.value.size * load.dtype.bytes for load in instruction.operands]

        def cycles(shape: Shape) -> float:
            blocks = batch * math.prod(ceil_div(size, shape.size(instruction, n)) for n, size in enumerate(sizes))
            warps = math.prod(shape.warps)
            loaded = warps * (shape.copies[0] * nbytes[0] + shape.copies[1] * nbytes[1] / instruction.warps)
            fetched = sum(n * across * each for n, across, each in zip(nbytes, shape.warps, shape.copies, strict=True))
            busy = max(warps / 4, 1) * math.prod(shape.copies) * instruction.cost
            step = busy + (loaded / _SHARED_BYTES + fetched / _L2_BYTES) / 2
            return float(math.ceil(blocks / device.multiprocessors) * steps * step)

        shapes = [Shape(*pair) for pair in itertools.product(*(itertools.product(x, x) for x in (WARPS, COPIES)))]
        suitable = (shape for shape in shapes if suits(shape, instruction, sizes))
        return min(((cycles(x), x) for x in suitable), default=(math.inf, Shape((instruction.warps, 1), (1, 1))))

    def as_matrix(self, schedule: Schedule, stage: Stage) -> tuple[Stage, tuple[int, int]]:
        """The stage that does the work with one dimension for each side, and those."""
        if len(self.rows) == len(self.columns) == 1:
            places = {axis: place for place, axis in enumerate(self.op.axis)}
            return stage, (places[self.rows[0]], places[self.columns[0]])
        batch = [axis for axis in self.op.axis if axis not in {*self.rows, *self.columns}]
        stage.reorder(*batch, *self.rows, *self.columns)
        stage.fuse(*self.rows)
        stage.fuse(*self.columns)
        return schedule[schedule.cache_write(stage.tensor, "global")], (len(batch), len(batch) + 1)


def suits(shape: Shape, instruction: Instruction, sizes: Sequence[int]) -> bool:
    """Whether its totals fit the registers, and no warp or copy of the instruction would always be idle."""
    if math.prod(shape.copies) * instruction.results > MOST_TOTALS * WARP or math.prod(shape.warps) > max(WARPS):
        return False
    if instruction.warps > 1 and (shape.warps[0] % instruction.warps or shape.warps[1] > 1):
        return False
    is_single = [shape.warps[n] * shape.copies[n] == 1 for n in (0, 1)]
    return all(is_single[n] or shape.size(instruction, n) < 2 * size for n, size in enumerate(sizes))


def _length(axes: Sequence[Axis]) -> int:
    return math.prod(typical(axis.extent) for axis in axes)
