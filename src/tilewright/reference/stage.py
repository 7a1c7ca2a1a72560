"""One `te.compute`, evaluated a block of its iteration space at a time."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tilewright.ir import ComputeOp, Op, Operation
from tilewright.ir.reducer import IDEMPOTENT, NEUTRAL
from tilewright.reference.formula import OPERATORS, Array, Formula, Reader, Variables

BLOCK = 1 << 18  # The most iterations that are held in memory at once.
_OUTPUTS_PER_FOLD = BLOCK // 16


class Stage:
    def __init__(self, op: ComputeOp, read: Reader) -> None:
        self._op, self._read = op, read
        self._terms = Formula([op.where, *op.body])
        self._block = _OUTPUTS_PER_FOLD if op.reducer else BLOCK
        if op.reducer:
            self._limits = [Formula([axis.begin, axis.extent]) for axis in op.reduce_axis]
            self._start = Formula(op.init or op.reducer.identity)
            self._identity = Formula(op.reducer.identity)
            self._combined = Formula(op.reducer.combined)

    def fill(self, outputs: Sequence[Array], row: int | None = None) -> None:
        """Compute every element, or those of one row."""
        ranges = [range(size) for size in outputs[0].shape]
        if row is not None:
            ranges[0] = range(row, row + 1)
        for box in _boxes(ranges, self._block):
            for output, values in zip(outputs, self._at(np.ix_(*box)), strict=True):
                output[tuple(slice(part.start, part.stop) for part in box)] = values

    def fill_points(self, outputs: Sequence[Array], points: Array) -> None:
        """Compute the elements at the rows of `points`."""
        for start in range(0, len(points), self._block):
            subscripts = tuple(points[start : start + self._block].T)
            for output, values in zip(outputs, self._at(subscripts), strict=True):
                output[subscripts] = values

    def _at(self, subscripts: Sequence[Array]) -> list[Array]:
        op = self._op
        variables = {axis.var: subscript for axis, subscript in zip(op.axis, subscripts, strict=True)}
        if op.reducer is None:
            return self._terms(variables, self._read)[1:]
        shape = np.broadcast_shapes(*(subscript.shape for subscript in subscripts))
        if all(operator in NEUTRAL or operator in IDEMPOTENT for operator in op.reducer.operators):
            fold = self._fold_with_ufuncs
        else:
            fold = self._fold_in_pairs if op.reducer.declared_commutative else self._fold_in_order
        totals = self._start(variables, self._read)
        for slab, inside, counts in self._slabs(variables, np.array(True), (), shape):
            wanted, *terms = self._terms(slab, self._read)
            rows = [np.broadcast_to(x, counts + shape).reshape(-1, *shape) for x in (inside & wanted, *terms)]
            totals = fold(totals, rows[1:], rows[0])
        return totals

    def _slabs(
        self, variables: Variables, inside: Array, counts: tuple[int, ...], shape: tuple[int, ...]
    ) -> Iterator[tuple[Variables, Array, tuple[int, ...]]]:
        """Boxes of the reduction's range, in loop order, each with a mask of where its points are in range.

        The reduction's dimensions come first in every array, then those of `shape`.
        """
        axes = self._op.reduce_axis[len(counts) :]
        if not axes:
            yield variables, inside, counts
            return
        begin, extent = self._limits[len(counts)](variables, self._read)
        longest = int(np.where(inside, extent, 0).max())
        inner = math.prod(max(axis.extent.value, 1) if axis.extent.is_const else BLOCK for axis in axes[1:])
        step = max(BLOCK // (inner * math.prod(counts + shape)), 1)
        for start in range(0, longest, step):
            offsets = np.arange(start, min(start + step, longest)).reshape(-1, *(1,) * (len(axes) - 1 + len(shape)))
            still_inside = inside & (offsets < extent) if extent.ndim else inside
            more = {**variables, axes[0].var: begin + offsets}
            yield from self._slabs(more, still_inside, (*counts, len(offsets)), shape)

    def _fold_with_ufuncs(self, totals: list[Array], terms: list[Array], wanted: Array) -> list[Array]:
        assert self._op.reducer
        results = []
        for operator, total, rows in zip(self._op.reducer.operators, totals, terms, strict=True):
            assert operator is not None
            if not wanted.all():
                rows = np.where(wanted, rows, NEUTRAL.get(operator, total)).astype(rows.dtype)
            # Floats add up in double precision, so that the answer does not depend on the order.
            dtype: Any = np.float64 if operator is Op.ADD and rows.dtype.kind == "f" else rows.dtype
            results.append(OPERATORS[operator](total, OPERATORS[operator].reduce(rows, axis=0, dtype=dtype)))
        return results

    def _fold_in_pairs(self, totals: list[Array], terms: list[Array], wanted: Array) -> list[Array]:
        """Neighbours are joined, so the values keep their order and only the brackets move."""
        identities = self._identity({}, self._read)
        terms = [np.where(wanted, rows, identity) for rows, identity in zip(terms, identities, strict=True)]
        while (count := len(terms[0])) > 1:
            even = count - count % 2
            joined = self._combine([rows[0:even:2] for rows in terms], [rows[1:even:2] for rows in terms])
            terms = [
                np.concatenate([np.broadcast_to(pairs, rows[0:even:2].shape), rows[even:]])
                for pairs, rows in zip(joined, terms, strict=True)
            ]
        return self._combine(totals, [rows[0] for rows in terms])

    def _fold_in_order(self, totals: list[Array], terms: list[Array], wanted: Array) -> list[Array]:
        for taken, *new in zip(wanted, *terms, strict=True):
            combined = self._combine(totals, new)
            totals = [np.where(taken, after, before) for after, before in zip(combined, totals, strict=True)]
        return totals

    def _combine(self, so_far: Sequence[Array], new: Sequence[Array]) -> list[Array]:
        assert self._op.reducer
        names = (*self._op.reducer.so_far, *self._op.reducer.new)
        return self._combined(dict(zip(names, (*so_far, *new), strict=True)), self._read)


def allocate(op: Operation) -> list[Array]:
    return [np.zeros(tensor.shape, tensor.dtype.numpy) for tensor in op.outputs]


def _boxes(ranges: Sequence[range], limit: int) -> Iterator[tuple[range, ...]]:
    """Cut the box `ranges` into boxes of at most `limit` points."""
    pieces: list[list[range]] = []
    for whole in reversed(ranges):
        pieces.append([whole[start : start + limit] for start in range(0, len(whole), limit)])
        limit = max(limit // max(len(whole), 1), 1)
    return itertools.product(*reversed(pieces))
