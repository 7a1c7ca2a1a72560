"""Rewrites a sum that a softmax weighs into one pass over blocks of keys, which needs no row of scores to be stored.

Each block has a softmax of its own: a maximum, a total of exponentials, and weighted sums. Two of those join into one
when the lower is scaled down to the higher maximum, so the pass is a reduction like any other.

Rows come in *tiles*. A row's place in its tile is the last axis of each new stage, where vectors run, so no lanes are
ever folded and keys and values are read as they lie. The last tile is filled up with copies of the last row.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from tilewright.ir import TRUE, Axis, ComputeOp, DType, Expr, Op, Reducer, Tensor, arith, builtin_reducer, const, index
from tilewright.ir.reducer import define_reducer
from tilewright.ir.walk import Substitution, postorder, substitute
from tilewright.schedule.rewrites import by_case, stage_over
from tilewright.schedule.softmax import WeightedSum
from tilewright.schedule.state import ScheduleState, StageState

MAX_COLUMNS = 16


class Blocks(NamedTuple):
    rows: int
    keys: int
    columns: int  # Weighted sums that go with one maximum through the fold, and so share the work of scaling.


class Tiles:
    """The axes that replace the rows."""

    def __init__(self, row: Axis, size: int) -> None:
        self.tile, self.lane = Axis("tile", index.ceildiv(row.extent, size)), Axis("row", size)
        self.position = index.linear([(self.tile.var, size), (self.lane.var, 1)])
        self.clamped = index.minimum(self.position, index.sub(row.extent, 1))


def fold_in_blocks(stage: StageState, found: WeightedSum, blocks: Blocks) -> tuple[Tensor, ...]:
    """Adds the stages, and makes the sum and its totals read the last of them."""
    schedule, rewrite = stage.schedule, _Rewrite(found, blocks, stage.name)
    needed = _needed(schedule)
    for op in rewrite.ops:
        added = schedule.insert(schedule.stages.index(stage), op)
        added.needed = index.less(0, found.row.extent) if op in rewrite.by_rows else TRUE  # So there is a last row.
    for total in found.totals:
        _assign(total.stage, substitute(rewrite.total(total.scale), total.place))
    _assign(stage, rewrite.result())
    # A total may have come before the values, and those that only the old formulas read have nothing left to do.
    schedule.stages[:] = postorder(list(schedule.stages), operands=lambda each: map(schedule.__getitem__, each.inputs))
    for unread in needed - _needed(schedule):
        unread.move(None, inlined=isinstance(unread.op, ComputeOp))
    return tuple(op.output() for op in rewrite.ops)


def _needed(schedule: ScheduleState[StageState]) -> set[StageState]:
    outputs = [schedule[op] for op in schedule.outputs]
    return set(postorder(outputs, operands=lambda stage: [schedule[tensor] for tensor in stage.inputs]))


def _assign(stage: StageState, value: Expr) -> None:
    assert isinstance(stage.op, ComputeOp)
    stage.schedule.rewrite(stage, replace(stage.op, body=(value,), reducer=None, reduce_axis=()))
    stage.redirects.clear()


class _Rewrite:
    def __init__(self, found: WeightedSum, blocks: Blocks, name: str) -> None:
        self._found, self._blocks, self._name = found, blocks, name
        self._tiles, self._dtype = Tiles(found.row, blocks.rows), found.product.dtype
        self._block = Axis("block", index.ceildiv(found.key.extent, blocks.keys))
        self._share = _share(found)
        self.ops: list[ComputeOp] = []
        self.by_rows: set[ComputeOp] = set()

        groups = Axis("columns", index.ceildiv(found.column.extent, blocks.columns))
        column = Axis(found.column.name, index.mul(groups.extent, blocks.columns))
        query = self._by_rows("queries", found.query)
        key = self._copy("keys", found.key_element, [found.key, found.depth])
        padded = {found.column.var: index.minimum(column.var, index.sub(found.column.extent, 1))}
        value = self._copy("values", substitute(found.value, padded), [found.key, column])
        largest, total, mixed = self._block_softmax(self._scores(query, key), value, column)
        first = index.mul(groups.var, blocks.columns)
        sums = [substitute(mixed, {column.var: index.add(first, n)}) for n in range(blocks.columns)]
        read = self._add(
            "fold", [groups], [largest, total, *sums], _joining(self._dtype, blocks.columns), [self._block]
        )

        def folded(output: int, group: index.Index) -> Expr:
            return substitute(fold.output(output).load(read.args), {groups.var: index.as_index(group)})

        fold, group = self.ops[-1], index.floordiv(column.var, blocks.columns)
        # A row with no score above minus infinity has the weights exp(NaN).
        has_keys = index.less(0, found.key.extent)
        # Every group has the same total, and whoever holds its sums holds that too.
        self._total, own = (
            arith.select(arith.all_of([has_keys, each == 0]), math.nan, each)
            for each in (folded(1, 0), folded(1, group))
        )
        if found.divisor is None:
            factor = own * 0 + 1
        else:
            factor = arith.select(has_keys, found.scale / found.divisor.scale / own, 0)
        cases = [folded(2 + n, group) for n in range(blocks.columns)]
        sums_by_column = by_case(index.floormod(column.var, blocks.columns), cases) * factor
        self._result = substitute(self._add("sums", [column], [sums_by_column]), {column.var: found.column.var})

    def total(self, scale: Expr) -> Expr:
        return self._of_row(self._total if scale is self._share else self._total * (scale / self._share))

    def result(self) -> Expr:
        return self._of_row(self._result)

    def _of_row(self, value: Expr) -> Expr:
        row, size, tiles = self._found.row.var, self._blocks.rows, self._tiles
        return substitute(value, {tiles.tile.var: index.floordiv(row, size), tiles.lane.var: index.floormod(row, size)})

    def _scores(self, query: Expr, key: Expr) -> Expr:
        """They are stored, so that the largest is subtracted from exactly the number that it was."""
        found = self._found
        outermost = postorder([found.score], operands=lambda node: () if node.op is Op.LOAD else node.args)
        masks = [x for x in outermost if x.op is Op.LOAD and found.row.var in x.vars and x is not found.product]
        copies = {load: self._by_rows("mask", load) for load in masks}
        product = self._add("products", [found.key], [key * query], builtin_reducer(Op.ADD, self._dtype), [found.depth])
        place = Substitution({**copies, found.product: product, found.row.var: self._tiles.position})
        return self._add("scores", [found.key], [place(found.score)])

    def _block_softmax(self, score: Expr, value: Expr, column: Axis) -> tuple[Expr, Expr, Expr]:
        key, block, size = self._found.key, self._block, self._blocks.keys
        within = Axis(key.name, index.minimum(key.extent, size).hi, reduces=True)
        in_block = Substitution({key.var: index.linear([(block.var, size), (within.var, 1)])})

        def over_block(role: str, axes: Sequence[Axis], term: Expr, reducer: Reducer) -> Expr:
            exists = in_block(key.var) < key.extent
            return self._add(role, [block, *axes], [in_block(term)], reducer, [within], exists)

        largest = over_block("largest", [], score, _maximum(self._dtype))
        power = arith.call("exp", score - substitute(largest, {block.var: index.floordiv(key.var, size)}))
        weight, adding = self._add("weights", [key], [power * self._share]), builtin_reducer(Op.ADD, self._dtype)
        return largest, over_block("total", [], weight, adding), over_block("mixed", [column], value * weight, adding)

    def _add(
        self,
        role: str,
        axes: Sequence[Axis],
        values: Sequence[Expr],
        reducer: Reducer | None = None,
        folded: Sequence[Axis] = (),
        where: Expr = TRUE,
    ) -> Expr:
        """A stage with these `axes` for each row, and the read of it."""
        kept = [*self._found.batch, self._tiles.tile, *axes, self._tiles.lane]
        op, read = stage_over(f"{self._name}.{role}", kept, folded, values, reducer, where)
        self.ops.append(op)
        return read

    def _by_rows(self, role: str, value: Expr) -> Expr:
        found, tiles = self._found, self._tiles
        inner = [axis for axis in (found.key, found.depth) if axis.var in value.vars]
        read = self._copy(role, substitute(value, {found.row.var: tiles.clamped}), [tiles.tile, *inner, tiles.lane])
        self.by_rows.add(self.ops[-1])
        return read

    def _copy(self, role: str, value: Expr, axes: Sequence[Axis]) -> Expr:
        batch = [axis for axis in self._found.batch if axis.var in value.vars]
        op, read = stage_over(f"{self._name}.{role}", [*batch, *axes], (), [value])
        self.ops.append(op)
        return read


def _share(found: WeightedSum) -> Expr:
    """What the exponentials are multiplied by. Where the division now comes last, no sum may overflow before it."""
    if found.divisor is None:
        return found.scale
    keys, dtype = found.key.extent, found.product.dtype
    if keys.is_const:
        return const(0.5 ** (keys.value - 1).bit_length(), dtype)
    return arith.combine(Op.DIV, const(1, dtype), arith.cast(dtype, index.maximum(keys, 1)))


def _lowest(dtype: DType) -> float:
    """A maximum starts from here, so a block that is all minus infinity has weights of zero, and not of NaN."""
    return float(dtype.limits[0])


@lru_cache
def _maximum(dtype: DType) -> Reducer:
    """It ignores NaN, which is quicker. The exponential of that score is NaN anyway."""
    return define_reducer("largest", [dtype], lambda a, b: [arith.select(b[0] > a[0], *b, *a)], [_lowest(dtype)], True)


@lru_cache
def _joining(dtype: DType, columns: int) -> Reducer:
    def join(old: Sequence[Expr], new: Sequence[Expr]) -> list[Any]:
        rises, decay = new[0] > old[0], arith.call("exp", -abs(new[0] - old[0]))
        of_old, of_new = arith.select(rises, decay, 1), arith.select(rises, 1, decay)
        sums = [a * of_old + b * of_new for a, b in zip(old[1:], new[1:], strict=True)]
        return [arith.select(rises, new[0], old[0]), *sums]

    return define_reducer("softmax", [dtype] * (2 + columns), join, [_lowest(dtype), *[0] * (1 + columns)], True)
