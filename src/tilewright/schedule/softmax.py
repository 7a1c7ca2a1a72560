"""Finds a sum whose weights are a softmax, as attention is, however its formulas are spread over stages.

    result[.., row, column] = sum over key of exp(score - largest[.., row]) * value[.., key, column]

Each term may also be scaled by a number, and divided by its row's total. A score is a formula of one reduction, the
*product* of a query and a key, and of any masks.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

from tilewright.ir import TRUE, ZERO, Axis, ComputeOp, Expr, Op, ScanOp, Tensor, arith, const, reads, rewriting_reads
from tilewright.ir import dtype as dt
from tilewright.ir.expr import is_size
from tilewright.ir.walk import Substitution
from tilewright.schedule.formulas import Formulas
from tilewright.schedule.state import StageState

_MAX_STAGES = 64  # Through which a formula is followed.
_MAX_READS = 32  # In one formula, as it is followed.
_MAX_FACTORS = 8


@dataclass(frozen=True, eq=False)
class Total:
    """A stage that sums the same exponentials, with no value."""

    stage: StageState
    scale: Expr
    place: Mapping[Expr, Expr]  # The stage's own variable for each of the result's.


@dataclass(frozen=True, eq=False)
class WeightedSum:
    """All its formulas are in the variables of the result's axes, and of `depth`."""

    batch: tuple[Axis, ...]
    row: Axis
    key: Axis
    column: Axis
    depth: Axis
    product: Expr  # The read of it in `score`.
    query: Expr  # These two are what the product multiplies.
    key_element: Expr
    score: Expr
    value: Expr
    scale: Expr
    divisor: Total | None
    totals: tuple[Total, ...]

    @property
    def bias(self) -> Expr:
        """What the score would be if its product were zero."""
        return Substitution({self.product: const(0, self.product.dtype)})(self.score)


@dataclass(frozen=True, eq=False)
class _Factors:
    """A product taken apart."""

    scale: Expr  # All that is the same for every term of every result.
    above: list[Expr]
    below: list[Expr]


def find_weighted_sum(stage: StageState) -> WeightedSum | None:
    op, stages = _folding(stage, Op.ADD), stage.schedule.stages
    if op is None or op.body[0].dtype not in (dt.FLOAT32, dt.FLOAT64) or op.body[0].op not in (Op.MUL, Op.DIV):
        return None
    if not any(_folding(each, Op.MAX) for each in stages) or any(isinstance(each.op, ScanOp) for each in stages):
        return None
    axes = [axis for axis in op.axis if axis.extent.hi != 1]
    found = (_Finder(stage, axes, row, op.reduce_axis[0]).find() for row in reversed(axes))
    return next(filter(None, found), None)


def _folding(stage: StageState, operator: Op) -> ComputeOp | None:
    """The stage's operation, if it folds one value over the whole of one axis with `operator`."""
    op = stage.op
    if not (isinstance(op, ComputeOp) and op.reducer and op.is_reorderable and op.reducer.identity_is_neutral):
        return None
    if op.num_outputs > 1 or len(op.reduce_axis) != 1 or op.init or op.where is not TRUE:
        return None
    [axis] = op.reduce_axis
    is_whole = axis.begin is ZERO and not axis.extent.reads_data and all(map(is_size, axis.extent.vars))
    return op if is_whole and operator in op.reducer.operators else None


class _Finder:
    """Tries one axis of the result as its rows."""

    def __init__(self, stage: StageState, axes: Sequence[Axis], row: Axis, key: Axis) -> None:
        self._stage, self._axes, self._row, self._key = stage, axes, row, key
        self._schedule, self._formulas = stage.schedule, Formulas(stage.schedule)

    def find(self) -> WeightedSum | None:
        row, key = self._row.var, self._key.var
        own = [axis.var if axis.extent.hi != 1 else ZERO for axis in self._stage.roots[:-1]]
        term = _factors(self._spelled(self._formula(self._stage, own, key), row))
        powers = [factor for factor in term.above if row in factor.vars]
        values = [factor for factor in term.above if row not in factor.vars]
        if len(powers) != 1 or len(values) != 1 or len(term.below) > 1 or not (shifted := self._shifted(powers[0])):
            return None
        score, largest = shifted
        batch = [axis for axis in self._axes if axis.var in score.vars and axis is not self._row]
        columns = [axis for axis in self._axes if axis.var not in score.vars]
        totals = tuple(self._totals(powers[0], largest))
        divisor = next((total for total in totals for load in term.below if self._is_read_of(total, load)), None)
        if term.below and divisor is None:
            return None
        products = [found for load in reads([score]) if (found := self._product(load))]
        if len(columns) != 1 or not columns[0].extent.is_const or columns[0].extent.hi < 1 or len(products) != 1:
            return None
        axes = tuple(batch), self._row, self._key, columns[0]
        return WeightedSum(*axes, *products[0], score, values[0], term.scale, divisor, totals)

    def _product(self, load: Expr) -> tuple[Axis, Expr, Expr, Expr] | None:
        """The fields of `WeightedSum` from `depth` on, if `load` reads a sum of a query's elements times a key's."""
        source = self._schedule[load.value]
        if (op := _folding(source, Op.ADD)) is None or load.dtype != self._stage.tensor.dtype:
            return None
        depth = Axis("k", op.reduce_axis[0].extent, reduces=True)
        term = self._formula(source, load.args, depth.var)
        for query, key in (term.args, term.args[::-1]) if term.op is Op.MUL else ():
            if self._row.var in query.vars - key.vars and self._key.var in key.vars - query.vars:
                return depth, load, query, key
        return None

    def _shifted(self, power: Expr) -> tuple[Expr, Expr] | None:
        """The score and the read of its row's maximum, if `power` is exp of their difference."""
        if power.op is not Op.CALL or power.value != "exp" or power.args[0].op is not Op.SUB:
            return None
        score, largest = power.args[0].args
        if largest.op is not Op.LOAD or self._key.var in largest.vars:
            return None
        source = self._schedule[largest.value]
        if not self._folds_keys(source, Op.MAX):
            return None
        folded = self._spelled(self._formula(source, largest.args, self._key.var), self._row.var)
        return (score, largest) if folded is score else None

    def _folds_keys(self, stage: StageState, operator: Op) -> bool:
        op = _folding(stage, operator)
        return op is not None and op.reduce_axis[0].extent is self._key.extent

    def _totals(self, power: Expr, largest: Expr) -> Iterator[Total]:
        """Where a sum reads the maximum tells which of its axes is which."""
        for stage in self._schedule.stages:
            if stage is self._stage or not self._folds_keys(stage, Op.ADD):
                continue
            *own, key = (axis.var for axis in stage.roots)
            read = reads([self._spelled(self._formula(stage, own, key), None)])
            theirs = next((load.args for load in read if load.value is largest.value), ())
            place = {ours: its for ours, its in zip(largest.args, theirs, strict=False) if not ours.is_const}
            back = {its: ours for ours, its in place.items()}
            long = {axis.var for axis in stage.roots[:-1] if axis.extent.hi != 1}
            if back.keys() == long and place.keys() == largest.vars - set(filter(is_size, largest.vars)):
                here = [back.get(variable, ZERO) for variable in own]
                term = _factors(self._spelled(self._formula(stage, here, self._key.var), self._row.var))
                if len(term.above) == 1 and term.above[0] is power and not term.below:
                    yield Total(stage, term.scale, place)

    def _is_read_of(self, total: Total, load: Expr) -> bool:
        """Whether `load` reads the total of the result's own row."""
        if load.op is not Op.LOAD or self._schedule[load.value] is not total.stage:
            return False
        subscripts = {axis.var: subscript for axis, subscript in zip(total.stage.roots, load.args, strict=False)}
        return all(subscripts[its] is ours for ours, its in total.place.items())

    def _formula(self, stage: StageState, subscripts: Sequence[Expr], *folded: Expr, output: int = 0) -> Expr:
        assert isinstance(stage.op, ComputeOp)
        place = dict(zip((axis.var for axis in stage.roots), (*subscripts, *folded), strict=True))
        return Substitution(place)(self._formulas.own(stage, stage.op.body[output]))

    def _spelled(self, value: Expr, variable: Expr | None) -> Expr:
        """With the formulas of the stages that it reads along `variable`, or of all; and of those of indices alone."""

        def formula(load: Expr) -> Expr | None:
            tensor: Tensor = load.value
            stage = self._schedule[tensor]
            if not isinstance(stage.op, ComputeOp) or stage.op.reducer:
                return None
            found = self._formula(stage, load.args, output=tensor.value_index)
            return found if variable is None or variable in load.vars or not found.reads_data else None

        for _ in range(_MAX_STAGES):
            value, before = rewriting_reads(formula)(value), value
            if value is before or len(reads([value])) > _MAX_READS:
                break
        return value


def _factors(value: Expr) -> _Factors:
    """A division comes apart only where it is by a read, as by a total."""
    scales: list[Expr] = []
    above: list[Expr] = []
    below: list[Expr] = []
    pending = [value]
    while pending:
        node = pending.pop()
        has_room = len(pending) + len(above) + len(scales) < _MAX_FACTORS
        if not node.reads_data and all(map(is_size, node.vars)):
            scales.append(node)
        elif node.op is Op.MUL and has_room:
            pending += node.args
        elif node.op is Op.DIV and node.args[1].op is Op.LOAD and has_room:
            pending.append(node.args[0])
            below.append(node.args[1])
        else:
            above.append(node)
    return _Factors(reduce(lambda a, b: arith.combine(Op.MUL, a, b), scales, const(1, value.dtype)), above, below)
