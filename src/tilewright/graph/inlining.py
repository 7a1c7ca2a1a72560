"""Writes masks and positions that follow from open sizes into the formulas that read them.

With fixed sizes they would be constants. Here they cost no memory, and a position is an index again, which needs no
check at each call and keeps a read contiguous.
"""

from typing import NamedTuple

from tilewright.graph.elements import Elements, required_by
from tilewright.ir import (
    ComputeOp,
    Expr,
    FlowOp,
    Op,
    Operation,
    PlaceholderOp,
    Substitution,
    Tensor,
    arith,
    copy_operations,
    postorder,
    rewriting_reads,
)
from tilewright.ir.dag import scan_owners
from tilewright.ir.ranges import READS_IN_RANGE, doubtful_subscripts
from tilewright.ir.sizes import requiring
from tilewright.ir.transform import rewritten
from tilewright.ir.update import axes_over
from tilewright.ops.sources import contents

_MAX_NODES = 48  # Of a formula that every reader repeats.


class _Formula(NamedTuple):
    variables: list[Expr]
    value: Expr
    required: dict[Expr, str]


class Inliner:
    def __init__(self) -> None:
        self._reads_inputs: dict[Operation, bool] = {}
        self._has_sizes: dict[Operation, bool] = {}
        self._formulas: dict[Tensor, _Formula | None] = {}
        self._copies: dict[Tensor, Tensor] = {}

    def __call__(self, tensor: Tensor) -> Tensor:
        """An equal tensor. Stages that earlier calls have seen stay as they are."""
        unseen = list(postorder([tensor.op], lambda op: op not in self._has_sizes, _sources))
        in_scans = scan_owners(unseen)
        for op in unseen:
            self._note(op)
            copy = op
            if not isinstance(op, FlowOp) and any(source in self._copies for source in op.input_tensors):
                copy = copy_operations([op], self._copies)[op.output()].op
            if isinstance(copy, ComputeOp) and not copy.reducer and op not in in_scans:
                copy = self._inlined(copy)
            if copy is not op:
                self._note(copy)
                self._copies.update(zip(op.outputs, copy.outputs, strict=True))
        return self._copies.get(tensor, tensor)

    def _note(self, op: Operation) -> None:
        is_input = isinstance(op, FlowOp) or (isinstance(op, PlaceholderOp) and op.output() not in contents)
        self._reads_inputs[op] = is_input or any(map(self._reads_inputs.__getitem__, _sources(op)))
        self._has_sizes[op] = bool(op.sizes) or any(map(self._has_sizes.__getitem__, _sources(op)))

    def _inlined(self, op: ComputeOp) -> ComputeOp:
        formulas = {tensor: formula for tensor in op.input_tensors if (formula := self._formula(tensor))}
        for load, _ in doubtful_subscripts(op) if formulas and not op.attrs.get(READS_IN_RANGE) else ():
            formulas.pop(load.value, None)  # The read is what gets its position checked.
        if not formulas:
            return op

        def spelt_out(load: Expr) -> Expr | None:
            if (formula := formulas.get(load.value)) is None:
                return None
            value = Substitution(dict(zip(formula.variables, load.args, strict=True)))(formula.value)
            return arith.cast(load.dtype, value)

        elements, inline = Elements(), rewriting_reads(spelt_out)
        copy = rewritten(op, lambda value: arith.cast(value.dtype, elements.with_indices(inline(value))))
        if elements.assumed:
            copy = rewritten(op, inline)
        required = [*required_by(op).items(), *(x for each in formulas.values() for x in each.required.items())]
        for condition, reason in required:
            requiring(copy.output(), condition, reason)
        return copy

    def _formula(self, tensor: Tensor) -> _Formula | None:
        if self._reads_inputs[tensor.op] or not self._has_sizes[tensor.op]:
            return None
        if tensor not in self._formulas:
            elements, variables = Elements(), [axis.var for axis in axes_over(tensor.shape)]
            value = elements.of(tensor, variables)
            self._formulas[tensor] = None
            if value is not None and not elements.assumed and _is_cheap(value):
                self._formulas[tensor] = _Formula(variables, value, elements.required)
        return self._formulas[tensor]


def _sources(op: Operation) -> list[Operation]:
    """A flow operation is never copied, as both would find the same sizes."""
    return [] if isinstance(op, FlowOp) else [tensor.op for tensor in op.input_tensors]


def _is_cheap(value: Expr) -> bool:
    nodes = list(postorder([value]))
    return len(nodes) <= _MAX_NODES and not any(node.op is Op.CALL for node in nodes)
