"""The stages that let an online softmax skip the blocks of keys that a mask hides.

A key is *hidden* from a row if the bias of its score is hugely negative, and *seen* if it is far from that.
A hidden key's weight is exactly zero if the row sees some other key, and no product
is large enough to close the gap. Then it adds nothing, unless its value is not finite. Where any of this fails, no
block is skipped.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce

from tilewright.ir import FALSE, TRUE, ZERO, Axis, ComputeOp, DType, Expr, Op, Reducer, arith, const, index
from tilewright.ir import dtype as dt
from tilewright.ir.expr import is_size
from tilewright.ir.reducer import builtin_reducer, define_reducer
from tilewright.ir.walk import postorder, substitute
from tilewright.schedule.online import Blocks, Tiles
from tilewright.schedule.rewrites import stage_over
from tilewright.schedule.softmax import WeightedSum

_HIDING = 2.0**29  # Masks use -1e9, the lowest float or minus infinity.
_MARGIN = 16  # How much less than that a product may add.
_LEAST_SAVING = 16  # Scores for each position, to pay for the test that reads its query, key and value.
_MOST_KEYS = 2**31 - 1


@dataclass(frozen=True, eq=False)
class Sight:
    tests: list[ComputeOp]  # Producers first.
    is_tested: Expr  # The condition on sizes under which they need run.
    is_needed: Expr  # Whether a block must be folded in, in the fold's axes.


def visible_blocks(found: WeightedSum, blocks: Blocks, fold: ComputeOp, name: str, together: int) -> Sight | None:
    """None if no block could be hidden, or if a product's effect on its score has no simple bound.

    So many tiles in a row skip the same blocks.
    """
    bias, keys = found.bias, found.key.extent
    is_tested = arith.all_of(
        [index.less(blocks.keys, keys), index.less_equal(keys, _MOST_KEYS), index.less(_LEAST_SAVING, found.row.extent)]
    )
    if found.key.var not in bias.vars or is_tested is FALSE or not (gains := _gains(found)):
        return None
    tests = _Tests(found, blocks._replace(rows=blocks.rows * together), name)
    begin, end = tests.blocks_seen(bias)
    is_tame = tests.is_tame(gains, tests.is_worthwhile(begin, end))
    *batch, tile, _, _ = fold.axis
    block = fold.reduce_axis[0].var
    seen = arith.all_of([index.less_equal(begin, block), index.less(block, end)])
    place = {ours.var: its.var for ours, its in zip(found.batch, batch, strict=True)}
    place[tests.tiles.tile.var] = index.floordiv(tile.var, together)
    is_needed = arith.combine(Op.OR, arith.logical_not(arith.all_of([is_tested, is_tame])), seen)
    return Sight(tests.ops, is_tested, substitute(is_needed, place))


def _gains(found: WeightedSum) -> list[Expr]:
    """For each step from the product to the score, how far it can move at most when the product moves by one."""
    dtype = found.product.dtype
    gains = {found.product: const(1, dtype)}
    for node in postorder([found.score]):
        moving = [arg for arg in node.args if arg in gains]
        if not moving:
            continue
        if not node.dtype.is_float:
            return []
        gain = reduce(lambda a, b: arith.combine(Op.ADD, a, b), (gains[arg] for arg in moving))
        if node.op in (Op.MUL, Op.DIV):
            factor = node.args[0] if node.op is Op.MUL and node.args[1] in gains else node.args[1]
            if factor in gains or not all(map(is_size, factor.vars)):
                return []
            gain = arith.combine(node.op, gain, arith.cast(dtype, abs(factor)))
        elif node.op not in (Op.ADD, Op.SUB, Op.NEG, Op.SELECT, Op.CAST, Op.MIN, Op.MAX) and node.value != "tanh":
            return []
        gains[node] = gain
    return list(dict.fromkeys(gains.values()))


class _Tests:
    def __init__(self, found: WeightedSum, blocks: Blocks, name: str) -> None:
        self._found, self._blocks, self._name = found, blocks, name
        self._count = index.ceildiv(found.key.extent, blocks.keys)
        floats = (node.dtype for node in postorder([found.score]) if node.dtype.is_float)
        self._hiding = min(_HIDING, *(dtype.limits[1] / 2 for dtype in floats))
        self.tiles = Tiles(found.row, blocks.rows)
        self.ops: list[ComputeOp] = []

    def blocks_seen(self, bias: Expr) -> list[Expr]:
        """The range of blocks that each tile needs. A row that sees no key needs them all."""
        first, end = self._keys_by_indices(bias) or self._keys_by_looking(bias)
        sees, size = index.less(first, end), self._blocks.keys
        needed = (
            arith.select(sees, index.floordiv(first, size), 0),
            arith.select(sees, index.minimum(index.ceildiv(end, size), self._count), self._count),
        )
        by_row = [substitute(each, {self._found.row.var: self.tiles.clamped}) for each in needed]
        return self._hull("blocks", by_row, [self.tiles.tile], self.tiles.lane)

    def is_worthwhile(self, begin: Expr, end: Expr) -> Expr:
        found, blocks = self._found, self._blocks
        skipped = arith.cast(dt.FLOAT32, index.sub(self._count, index.sub(end, begin)))
        total = self._add("skipped", [], [self.tiles.tile], [skipped], builtin_reducer(Op.ADD, dt.FLOAT32))
        cost = arith.cast(dt.FLOAT32, index.maximum(found.row.extent, found.key.extent))
        return arith.combine(Op.LT, cost, total * (blocks.rows * blocks.keys / _LEAST_SAVING))

    def is_tame(self, gains: Sequence[Expr], is_worthwhile: Expr) -> Expr:
        """One pass finds the largest element of any query or key, or NaN if a value is not finite."""
        found, dtype = self._found, self._found.product.dtype
        length = arith.select(is_worthwhile, index.maximum(found.row.extent, found.key.extent), 0)
        position = Axis("position", length, reduces=True)
        feature = Axis("feature", index.maximum(found.depth.extent, found.column.extent), reduces=True)
        pairs = (found.row, position), (found.key, position), (found.depth, feature), (found.column, feature)
        place = {old.var: new.var if old.extent is new.extent else _last_again(new.var, old) for old, new in pairs}
        size = substitute(arith.combine(Op.MAX, abs(found.query), abs(found.key_element)) + found.value * 0, place)
        largest = self._add("largest_operand", [], [position, feature], [size], builtin_reducer(Op.MAX, dtype))
        product = largest * largest * arith.cast(dtype, found.depth.extent)
        return arith.all_of([is_worthwhile, *(product * gain <= self._hiding / _MARGIN for gain in gains)])

    def _keys_by_indices(self, bias: Expr) -> list[Expr] | None:
        """The range of keys that a row sees, if orderings of indices alone decide."""
        key = self._found.key
        first, end = ZERO, key.extent
        choices = [] if bias.reads_data else [node.args[0] for node in postorder([bias]) if node.op is Op.SELECT]
        for condition in arith.conjuncts(*choices):
            holding, failing = (substitute(bias, {condition: truth}) for truth in (TRUE, FALSE))
            if self._is_hidden(holding) is TRUE:
                condition, holding, failing = arith.logical_not(condition), failing, holding
            slack = index.slack(condition)
            step = None if slack is None else index.stride_along(slack, key.var)
            if slack is None or step not in (1, -1) or self._is_hidden(failing) is not TRUE:
                return None
            bias, rest = holding, index.linear([(slack, 1), (key.var, -step)])
            first = index.maximum(first, index.mul(rest, -1)) if step > 0 else first
            end = index.minimum(end, index.add(rest, 1)) if step < 0 else end
        return [first, end] if self._is_seen(bias) is TRUE else None

    def _keys_by_looking(self, bias: Expr) -> list[Expr]:
        """A key that is neither seen nor hidden, as one with a bias of NaN is, stands for all of them."""
        key, seen, hidden = self._found.key, self._is_seen(bias), self._is_hidden(bias)
        position, most = arith.cast(dt.INT32, key.var), const(_MOST_KEYS, dt.INT32)
        first = arith.select(seen, position, arith.select(hidden, most, 0))
        end = arith.select(seen, position + 1, arith.select(hidden, 0, most))
        return self._hull("keys_seen", [first, end], [self._found.row] if self._found.row.var in bias.vars else [], key)

    def _is_hidden(self, bias: Expr) -> Expr:
        return arith.combine(Op.LE, bias, const(-self._hiding, bias.dtype))

    def _is_seen(self, bias: Expr) -> Expr:
        return arith.combine(Op.GE, bias, const(-self._hiding / 2, bias.dtype))

    def _hull(self, role: str, ends: Sequence[Expr], kept: Sequence[Axis], folded: Axis) -> list[Expr]:
        """The range around those that `ends` give along an axis."""
        read = self._add(role, kept, [folded], [arith.cast(dt.INT32, each) for each in ends], _widening(dt.INT32))
        return [arith.cast(dt.INDEX, tensor.load(read.args)) for tensor in self.ops[-1].outputs]

    def _add(
        self,
        role: str,
        kept: Sequence[Axis],
        folded: Sequence[Axis],
        values: Sequence[Expr],
        reducer: Reducer | None = None,
    ) -> Expr:
        used = frozenset().union(*(value.vars for value in (*values, *(axis.extent for axis in folded))))
        batch = [axis for axis in self._found.batch if axis.var in used]
        op, read = stage_over(f"{self._name}.{role}", [*batch, *kept], folded, values, reducer)
        self.ops.append(op)
        return read


def _last_again(position: Expr, axis: Axis) -> Expr:
    return index.minimum(position, index.sub(axis.extent, 1))


@lru_cache
def _widening(dtype: DType) -> Reducer:
    def around(a: Sequence[Expr], b: Sequence[Expr]) -> list[Expr]:
        return [arith.combine(Op.MIN, a[0], b[0]), arith.combine(Op.MAX, a[1], b[1])]

    return define_reducer("range", [dtype, dtype], around, [math.inf, -math.inf])
