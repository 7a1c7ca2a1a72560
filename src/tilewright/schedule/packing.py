"""Rewrites a sum of products so that an instruction for narrow operands matches it.

The factors' cores are stored in words. Their offsets leave the sum, which stays exact:
Σ (x + p)(y + q) = Σ xy + q Σ x + p Σ y + n p q.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from tilewright.instructions import Instruction
from tilewright.ir import (
    ONE,
    TRUE,
    ZERO,
    Axis,
    ComputeOp,
    Expr,
    Op,
    Substitution,
    Tensor,
    arith,
    const,
    index,
    reads,
    words,
)
from tilewright.schedule.factors import WORD_BITS, Plan, stored_bits
from tilewright.schedule.rewrites import stage_over, summed_over

_LONG_ROW = 16  # Parts.


class Rewritten(NamedTuple):
    added: list[ComputeOp]  # The last is the sum that the instruction matches.
    remainder: ComputeOp


def in_words(op: ComputeOp, plan: Plan, instruction: Instruction, along: Axis | None, name: str) -> Rewritten:
    """Words hold consecutive terms `along` an axis. With none, each has one term, and zeros."""
    added: list[ComputeOp] = []
    summed = [axis for axis in op.reduce_axis if axis is not along]
    packer = _Packer(op, plan, instruction, along or Axis("term", 1, reduces=True), added)
    cores = [packer.part(n, f"{name}.words{n}") for n in (0, 1)]
    summed += packer.axes
    term = arith.combine(Op.MUL, *(arith.cast(instruction.dtype, core) for core in cores))
    corrections = _corrections(op, plan, name, added)
    products, total = summed_over(f"{name}.products", op.axis, summed, term)
    value = reduce(lambda a, b: arith.combine(Op.ADD, a, b), corrections, arith.cast(op.body[0].dtype, total))
    return Rewritten([*added, products], replace(op, body=(value,), reducer=None, reduce_axis=()))


def _corrections(op: ComputeOp, plan: Plan, name: str, added: list[ComputeOp]) -> list[Expr]:
    """What the offsets add to the sum of the cores' products."""
    dtype, found = op.body[0].dtype, []
    for n, (factor, other) in enumerate(zip(plan.factors, plan.factors[::-1], strict=True)):
        if other.offset is None:
            continue
        term = arith.cast(dtype, factor.core)
        kept = [axis for axis in op.axis if axis.var in term.vars]
        stage, total = summed_over(f"{name}.total{n}", kept, op.reduce_axis, term)
        added.append(stage)
        if n == 0 and factor.offset is not None:
            count = arith.cast(dtype, index.product(axis.extent for axis in op.reduce_axis))
            total = arith.combine(Op.ADD, total, arith.combine(Op.MUL, count, factor.offset))
        found.append(arith.combine(Op.MUL, total, other.offset))
    return found


class _Domain(NamedTuple):
    """The dimensions of a stage that holds a value, and where a term reads it."""

    axes: list[Axis]
    places: list[Expr]
    value: Expr


def _domain(op: ComputeOp, value: Expr, along: Axis) -> _Domain:
    """In the order of the largest read. A subscript such as `y + tap` is one dimension, so no window is copied out."""
    axes = {axis.var: axis for axis in (*op.axis, *op.reduce_axis)}
    main = max(reads([value]), key=lambda load: len(load.vars))
    found: dict[Expr, Axis] = {}
    for place, size in zip(main.args, main.value.shape, strict=True):
        is_sum = place.op is not Op.VAR and not place.reads_data and not place.vars.isdisjoint(axes)
        if is_sum and along.var not in place.vars:
            merged = Axis("at", size)
            if place.vars.isdisjoint(axes.keys() & (rest := Substitution({place: merged.var})(value)).vars):
                found[place], value = merged, rest
        found.update({variable: axis for variable, axis in axes.items() if variable in place.vars & value.vars})
    found.update({variable: axis for variable, axis in axes.items() if variable in value.vars})
    return _Domain(list(found.values()), list(found), value)


class _Packer:
    """A *step* takes some words of each factor, and a word has some parts."""

    def __init__(self, op: ComputeOp, plan: Plan, instruction: Instruction, along: Axis, added: list[ComputeOp]):
        self._op, self._plan, self._along, self._added = op, plan, along, added
        self._bits = instruction.operands[0].dtype.bits
        self._parts = 1 if instruction.fragments else WORD_BITS // self._bits  # A warp fills its registers by itself.
        is_shrunk = plan.weights >= 0 and instruction.is_lanewise and along.extent.hi > 1
        #: Weights of fewer bits than the instruction takes share a word with those of the next.
        self._sharing = self._bits // stored_bits(plan.factors[plan.weights]) if is_shrunk else 1
        self._words = self._sharing * instruction.depth // self._parts
        self._steps = index.ceildiv(along.extent, self._words * self._parts)
        extents: list[index.Index] = [self._steps, self._words, self._parts]
        self.axes = [
            Axis(name, extent, reduces=True) for name, extent in zip((along.name, "word", "part"), extents, strict=True)
        ]

    def part(self, position: int, name: str) -> Expr:
        """Adds the stages of a factor's words, and gives its core as the sum will read it."""
        factor, along, is_weights = self._plan.factors[position], self._along, position == self._plan.weights
        sharing, domain = self._sharing if is_weights else 1, _domain(self._op, factor.core, along)
        length = index.mul(self._steps, self._words * self._parts)
        counter = Axis(along.name, index.mul(self._steps, self._words // sharing))
        if along.var not in factor.core.vars and counter.extent is not ONE:  # A lone term, and then words of zeros.
            domain = _Domain([*domain.axes, along], [*domain.places, along.var], domain.value)

        def add(name: str, axis: Axis, value: Expr) -> Tensor:
            self._added.append(stage_over(name, [axis if x is along else x for x in domain.axes], (), [value])[0])
            return self._added[-1].output()

        def element(k: Expr) -> Expr:
            value = Substitution({along.var: k})(domain.value)
            inside = TRUE if length is along.extent else index.less(k, along.extent)
            return arith.cast(value.dtype, arith.select(inside, value, const(0, value.dtype)))

        whole = self._word(element, ZERO if counter.extent is ONE else counter.var, sharing)
        is_long = self._parts > 1 and domain.axes[-1] is along and length.hi >= _LONG_ROW
        if is_long and not is_weights and not words.is_run(whole):
            # Whole vectors of parts are quicker to make than words, and lie in memory as the words would.
            parts = add(f"{name}.parts", (padded := Axis(along.name, length)), element(padded.var))
            whole = self._word(lambda k: parts.load([*(x.var for x in domain.axes[:-1]), k]), counter.var, sharing)
        step, word, part = (axis.var for axis in self.axes)
        bits, at = self._bits // sharing, step if sharing > 1 else index.linear([(step, self._words), (word, 1)])
        read = add(name, counter, whole).load([at if x is along.var else x for x in domain.places])
        shift = index.linear([(part, self._bits), (word, bits if sharing > 1 else 0)])
        return (
            read if self._parts == 1 else words.part(read, shift, factor.core.dtype, words.Field(bits, *factor.range))
        )

    def _word(self, element: Callable[[Expr], Expr], number: Expr, sharing: int) -> Expr:
        """Each lane of a shared word has a field for each of the words that it stands for."""
        layers: list[Expr] = []
        for layer in range(sharing):
            first = index.linear([(number, sharing * self._parts)], layer * self._parts)
            parts = [element(index.add(first, n)) for n in range(self._parts)]
            if sharing == 1:
                return words.word(parts)
            bits = self._bits // sharing
            layers.append(words.word([arith.cast(x.dtype.unsigned, x) & 2**bits - 1 for x in parts]) << layer * bits)
        return reduce(lambda a, b: arith.combine(Op.OR, a, b), layers)
