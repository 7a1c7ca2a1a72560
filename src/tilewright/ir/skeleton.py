"""A definition apart from the numbers in it, so that definitions which differ only in those can share their code."""

import json
from collections.abc import Sequence
from functools import reduce
from typing import Any

from tilewright.ir import dtype as dt
from tilewright.ir import index
from tilewright.ir.dag import Dag, scan_first_rows
from tilewright.ir.dtype import DType
from tilewright.ir.expr import Expr, Op, const, is_size
from tilewright.ir.ranges import READS_IN_RANGE, doubtful_subscripts, vouched_for
from tilewright.ir.serialize import Reader, Writer
from tilewright.ir.tensor import Tensor


class Skeleton:
    """Of a DAG of fixed sizes. Two with the same `text` compute the same wherever their `numbers` are the same.

    The numbers are the inputs' dimensions, and then each use of a constant, a coefficient or a scalar parameter.
    """

    def __init__(self, dag: Dag) -> None:
        self.dag, first_rows = dag, scan_first_rows(dag.ops)
        # Numbers often show that a read is in range where variables cannot, and then no call need check it.
        self._in_range = [
            bool(op.attrs.get(READS_IN_RANGE))
            or not any(doubtful_subscripts(formula, first_rows.get(op, 0)) for formula in op.formulas)
            for op in dag.ops
        ]
        writer = _Blanking(dag, names=False)
        self.numbers = tuple(writer.numbers)
        types = [number.dtype for number in self.numbers]
        self.text = json.dumps([writer.entries, writer.arguments, types, self._in_range])

    def filled(self, values: Sequence[Expr]) -> list[Tensor]:
        """The arguments of the definition that has `values` in place of the numbers."""
        writer, reader = _Blanking(self.dag, names=True), _Filling(values)
        for entry, is_in_range in zip(writer.entries, self._in_range, strict=True):
            reader.ops.append(op := reader.operation(entry))
            if is_in_range:
                vouched_for(op.output())
        return list(reader.tensors(writer.arguments))


def _is_number(node: Expr) -> bool:
    """An axis of length 1 is one too, since some formulas have 0 in its place."""
    if node.op is Op.VAR:
        return is_size(node) or (node.dtype == dt.INDEX and node.lo == node.hi)
    return node.is_const and node.dtype != dt.BOOL


class _Blanking(Writer):
    """A number has no row, since two uses of it may be equal by chance. The place ~n stands for `numbers[n]`."""

    def __init__(self, dag: Dag, names: bool) -> None:
        super().__init__(dag.ops, (), names)
        self.numbers = [const(size) for tensor in dag.inputs for size in tensor.shape]
        self.entries, self.arguments = [self.operation(op) for op in dag.ops], self.tensors(dag.arguments)

    def _needs_row(self, node: Expr) -> bool:
        return super()._needs_row(node) and not _is_number(node)

    def _place(self, node: Expr) -> int:
        if not _is_number(node):
            return super()._place(node)
        self.numbers.append(node if node.is_const or is_size(node) else const(node.lo))
        return -len(self.numbers)

    def _operands(self, node: Expr) -> Sequence[Expr]:
        """The order of a sum's terms must not depend on their coefficients."""
        terms = super()._operands(node)
        if node.op is not Op.LINEAR:
            return terms
        return sorted(terms, key=lambda term: (sorted(self._row_of.get(each, -1) for each in term.vars), term.op))

    def _row(self, node: Expr) -> list[Any]:
        kind, dtype, value, operands = super()._row(node)
        if node.op is Op.LINEAR:
            factors, constant = value
            value, operands = None, [*operands, *(self._place(const(number)) for number in (*factors, constant))]
        return [kind, dtype, value, operands]


class _Filling(Reader):
    def __init__(self, values: Sequence[Expr]) -> None:
        super().__init__(())
        self._values = values

    def _at(self, rows: Sequence[Expr], place: int) -> Expr:
        return self._values[~place] if place < 0 else rows[place]

    def _node(self, kind: str, dtype: DType, value: Any, args: tuple[Expr, ...]) -> Expr:
        if kind != Op.LINEAR.name:
            return super()._node(kind, dtype, value, args)
        count = len(args) // 2
        return reduce(index.add, map(index.mul, args[:count], args[count:-1]), args[-1])
