"""A whole computation: its arguments, and the operations between them."""

from __future__ import annotations

import hashlib
import json
import math
import os
from collections.abc import Iterable
from typing import Any

from tilewright import display
from tilewright.caching import cached_property
from tilewright.errors import DefinitionError
from tilewright.ir import dtype as dt
from tilewright.ir import serialize
from tilewright.ir.expr import Expr, Op
from tilewright.ir.flow import FlowOp, LoopOp
from tilewright.ir.nesting import Nesting
from tilewright.ir.order import UniqueNames, dag_order
from tilewright.ir.printer import format_op
from tilewright.ir.ranges import check_reads
from tilewright.ir.tensor import ComputeOp, Operation, PlaceholderOp, ScanOp, Tensor, sizes_of
from tilewright.ir.typical import typical
from tilewright.ir.walk import postorder

_FREE = (Op.CONST, Op.VAR, Op.LOAD, Op.CAST, Op.SELECT)


class Dag:
    """A definition as a whole: a list of tensors, and every operation between them.

    Placeholders among `arguments` are the `inputs`, and computed tensors the `outputs`. `ops` lists the operations,
    each after those that it reads. Printing it shows their formulas.
    """

    def __init__(self, arguments: Iterable[Tensor]) -> None:
        self.arguments = _as_arguments(arguments)
        self.inputs = tuple(tensor for tensor in self.arguments if isinstance(tensor.op, PlaceholderOp))
        self.outputs = tuple(tensor for tensor in self.arguments if not isinstance(tensor.op, PlaceholderOp))
        if not self.outputs:
            raise DefinitionError("the list of tensors holds only placeholders; add the computed outputs")
        # What nothing reads comes last, so that the order and the names agree with a schedule's.
        self.ops = tuple(dag_order(tensor.op for tensor in (*self.outputs, *self.inputs)))
        self._check()

    def _check(self) -> None:
        first_rows = scan_first_rows(self.ops)
        known = {*self.inputs, *states_in(self.ops)}
        for tensor in self.outputs:
            if isinstance(tensor.op, LoopOp):
                raise DefinitionError(f"{tensor.name!r} is the result of a loop; make a copy of it the output")
            if tensor.op in first_rows:
                raise DefinitionError(f"{tensor.name!r} belongs to a scan's cell; make the scan's result the output")
        owners = scan_owners(self.ops)
        for op in self.ops:
            for tensor in (*op.input_tensors, *(op.state if isinstance(op, ScanOp) else ())):
                if (scan := owners.get(tensor.op)) and scan is not op and owners.get(op) is not scan:
                    raise DefinitionError(
                        f"{op.name!r} uses {tensor.name!r}, which is private to the scan {scan.name!r}"
                    )
            if isinstance(op, PlaceholderOp) and op.output() not in known:
                raise DefinitionError(f"the placeholder {op.name!r} is read but is not in the list of tensors")
            for formula in op.formulas:
                check_reads(formula, first_rows.get(op, 0))

    @cached_property
    def _names(self) -> dict[Operation, str]:
        names: UniqueNames[Operation] = UniqueNames()
        return {op: names(op, op.name) for op in self.ops}

    def name_of(self, named: Operation | Tensor) -> str:
        """A label that nothing else in this DAG has."""
        if isinstance(named, Operation):
            return self._names[named]
        return self._names[named.op] + (f".v{named.value_index}" if named.op.num_outputs > 1 else "")

    @cached_property
    def sizes(self) -> tuple[Expr, ...]:
        """The symbolic sizes and scalar parameters, oldest first."""
        return sizes_of(self.ops)

    @cached_property
    def found_sizes(self) -> tuple[Expr, ...]:
        """Those of `sizes` that are worked out during a call."""
        found = {size for op in self.ops if isinstance(op, FlowOp) for size in op.found}
        return tuple(size for size in self.sizes if size in found)

    @cached_property
    def call_sizes(self) -> tuple[Expr, ...]:
        """The others, which a call gives."""
        found = set(self.found_sizes)
        return tuple(size for size in self.sizes if size not in found)

    @cached_property
    def nesting(self) -> Nesting | None:
        """None if all its operations are formulas."""
        return Nesting(self.ops, self.outputs) if any(isinstance(op, FlowOp) for op in self.ops) else None

    @cached_property
    def flops(self) -> int:
        """Arithmetic on data, as the definition spells it, at typical sizes. A range from data counts as one step."""
        return sum(operation_flops(formula) for op in self.ops for formula in op.formulas)

    @cached_property
    def structural_hash(self) -> str:
        """Equal for DAGs that differ only in names."""
        return _digest(serialize.describe(self.arguments, self.ops, names=False))

    @cached_property
    def family_hash(self) -> str:
        """Equal for DAGs that differ only in names and sizes."""
        return _digest(serialize.outline(self.arguments, self.ops))

    def to_json(self) -> str:
        """The definition as text, which `from_json` reads."""
        return json.dumps(serialize.describe(self.arguments, self.ops, names=True), separators=(",", ":"))

    @staticmethod
    def from_json(text: str) -> Dag:
        """The definition that `to_json` wrote. Reading it runs no code from the text."""
        return Dag(serialize.restore(text))

    def __str__(self) -> str:
        return "\n".join(format_op(op, self.name_of) for op in self.ops)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(self.name_of, tensors)) for tensors in (self.inputs, self.outputs))
        return f"<Dag ({inputs}) -> ({outputs})>"

    def _repr_html_(self) -> str:
        return display.panel(repr(self)[1:-1], display.listing("stages", str(self), folded=False))


def states_in(ops: Iterable[Operation]) -> set[Tensor]:
    """The placeholders that are no inputs."""
    return {state for op in ops if isinstance(op, ScanOp | LoopOp) for state in op.state}


def scan_owners(ops: Iterable[Operation]) -> dict[Operation, ScanOp]:
    """The operations that are private to a scan, as its cell or its state, each with that scan."""
    scans = [op for op in ops if isinstance(op, ScanOp)]
    return {member: scan for scan in scans for member in (*scan.cell, *(state.op for state in scan.state))}


def scan_first_rows(ops: Iterable[Operation]) -> dict[Operation, int]:
    """The operations inside scans, each with the first row that it computes."""
    scans = [op for op in ops if isinstance(op, ScanOp)]
    return {member: max(scan.scan_axis.begin.lo, 1) for scan in scans for member in scan.cell}


def operation_flops(op: ComputeOp) -> int:
    """The arithmetic on data that one operation does, as its formula spells it."""
    values = [*op.body, *(op.reducer.combined if op.reducer else ())]
    nodes = postorder(values, lambda node: node.dtype != dt.INDEX and node.op is not Op.LOAD)
    per_point = sum(node.op not in _FREE and node.args[0].dtype not in (dt.INDEX, dt.BOOL) for node in nodes)
    if op.reducer and op.body[0].op is Op.MUL and not op.body[0].dtype.is_float and len(op.loads) > 1:
        per_point = min(per_point, 2)  # Zero points and unpacking are no part of a product's work.
    return per_point * math.prod(_typical_length(axis.extent) for axis in (*op.axis, *op.reduce_axis))


def _typical_length(extent: Expr) -> int:
    if extent.reads_data:
        return 1
    if extent.hi == math.inf:
        return max(typical(extent), 0)
    return int(max(extent.lo, 0) + extent.hi) // 2


def _as_arguments(arguments: Any) -> tuple[Tensor, ...]:
    if not isinstance(arguments, Iterable) or isinstance(arguments, Tensor | str):
        advice = "; tw.load_onnx opens a model's file" if isinstance(arguments, str | os.PathLike) else ""
        raise DefinitionError(
            f"expected a list of the input and output tensors, not {type(arguments).__name__}{advice}"
        )
    tensors: dict[Tensor, None] = {}
    for position, tensor in enumerate(arguments):
        if not isinstance(tensor, Tensor):
            raise DefinitionError(f"entry {position} of the list of tensors is {type(tensor).__name__}, not a tensor")
        if tensor in tensors:
            raise DefinitionError(f"{tensor.name!r} is in the list of tensors twice")
        tensors[tensor] = None
    return tuple(tensors)


def _digest(description: Any) -> str:
    return hashlib.sha256(json.dumps(description).encode()).hexdigest()[:32]
