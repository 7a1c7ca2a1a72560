"""A definition with control flow. Its formulas are evaluated a run at a time, with numbers for the sizes so far."""

import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tilewright.errors import CallError
from tilewright.ir import (
    FALSE,
    Dag,
    Expr,
    FlowOp,
    Operation,
    PlaceholderOp,
    ScanOp,
    Substitution,
    Tensor,
    const,
    copy_operations,
    rewriting_reads,
)
from tilewright.ir.dag import scan_owners
from tilewright.ir.flow import GuardOp, IfOp, LoopOp, SizeOp, SortOp
from tilewright.ir.nesting import Region
from tilewright.ir.sizes import MAX_SIZE
from tilewright.ir.symbolic import as_constants, holding_at
from tilewright.reference.formula import Array

#: From a definition of fixed sizes and the values of its placeholders, to those of its outputs.
Evaluate = Callable[[Dag, dict[Tensor, Array]], Sequence[Array]]


class Flow:
    def __init__(self, dag: Dag, inputs: Mapping[Tensor, Array], evaluate: Evaluate) -> None:
        assert dag.nesting
        self._dag, self._nesting, self._evaluate = dag, dag.nesting, evaluate
        self._values, self._sizes, self._scans = dict(inputs), dict[Expr, int](), scan_owners(dag.ops)
        self._readers: dict[Tensor, set[Operation | None]] = {tensor: {None} for tensor in dag.outputs}
        for op in dag.ops:
            for tensor in op.input_tensors:
                self._readers.setdefault(tensor, set()).add(op)

    def outputs(self) -> list[Array]:
        self._run(self._nesting.top)
        return self._of(self._dag.outputs)

    def _of(self, tensors: Iterable[Tensor]) -> list[Array]:
        return [self._values[tensor] for tensor in tensors]

    def _at(self, value: Any) -> Expr:
        return Substitution(as_constants(self._sizes))(value) if isinstance(value, Expr) else const(value)

    def _run(self, region: Region) -> None:
        run: list[Operation] = []
        for op in region.ops:
            if isinstance(op, FlowOp):
                self._formulas(run)
                self._values.update(zip(op.outputs, self._flow(op), strict=True))
                run = []
            elif isinstance(op, ScanOp):
                run += [*(state.op for state in op.state), *op.cell, op]
            elif op not in self._scans and not isinstance(op, PlaceholderOp):
                run.append(op)
        self._formulas(run)

    def _formulas(self, ops: Sequence[Operation]) -> None:
        own: set[Operation | None] = set(ops)
        wanted = [tensor for op in ops for tensor in op.outputs if self._readers.get(tensor, own) - own]
        given = {x: self._values[x] for op in ops for x in op.input_tensors if x.op not in own}
        inputs = {x: PlaceholderOp(x.name, array.shape, x.dtype).output() for x, array in given.items()}
        if wanted:
            with holding_at(self._sizes):
                copies = copy_operations(ops, inputs, as_constants(self._sizes))
                dag = Dag([copies[tensor] for tensor in (*given, *wanted)])
            arrays = self._evaluate(dag, {inputs[tensor]: array for tensor, array in given.items()})
            self._values.update(zip(wanted, arrays, strict=True))

    def _flow(self, op: FlowOp) -> Sequence[Array]:
        if isinstance(op, IfOp):
            return self._choice(op)
        if isinstance(op, LoopOp):
            return self._loop(op)
        if isinstance(op, SortOp):
            return [self._sorted(op)]
        if isinstance(op, GuardOp):
            if broken := [each.reason for each in op.checks if self._at(each.condition) is FALSE]:
                raise CallError(broken[0])
            return self._of([op.source])
        if isinstance(op, SizeOp):
            read = rewriting_reads(lambda x: const(self._values[x.value][(*map(int, x.args),)].item(), x.dtype))
            self._find({size: int(self._at(read(value))) for size, value in zip(op.found, op.values, strict=True)})
            return [np.array(True)]
        return [np.array([secrets.randbits(63), 0])]

    def _find(self, sizes: Mapping[Expr, int]) -> None:
        for size, value in sizes.items():
            if not size.lo <= value <= MAX_SIZE:
                raise CallError(f"the size {size.name!r} cannot be {value}")
        self._sizes.update(sizes)

    def _take_shapes(self, op: FlowOp, tensors: Sequence[Tensor], arrays: Sequence[Array]) -> None:
        pairs = (
            pair for x, array in zip(tensors, arrays, strict=True) for pair in zip(x.shape, array.shape, strict=True)
        )
        self._find({size: value for size, value in pairs if size in set(op.found)})

    def _choice(self, op: IfOp) -> Sequence[Array]:
        number = int(not self._values[op.condition])
        self._run(self._nesting.inside[op][number])
        self._find({op.found[0]: number})
        self._take_shapes(op, op.outputs, results := self._of(op.branches[number]))
        return results

    def _loop(self, op: LoopOp) -> Sequence[Array]:
        state, (once, step) = self._of(op.init), self._nesting.inside[op]
        rows: list[list[Array]] = [[] for _ in op.rows]
        if state[0]:
            self._run(once)
        while state[0]:
            self._values.update(zip(op.state, state, strict=True))
            self._take_shapes(op, op.state, state)
            self._run(step)
            for so_far, new in zip(rows, self._of(op.rows), strict=True):
                so_far.append(new)
            state = self._of(op.update)
        self._find(dict.fromkeys(op.of_rows, 0))
        self._take_shapes(op, op.outputs, results := [*state, *map(self._joined, op.outputs[len(state) :], rows)])
        return results

    def _joined(self, tensor: Tensor, parts: Sequence[Array]) -> Array:
        if len({each.shape[1:] for each in parts}) > 1:
            raise CallError(f"the steps of {tensor.op.name!r} give different shapes")
        return np.concatenate(parts or [np.empty([int(self._at(size)) for size in tensor.shape], tensor.dtype.numpy)])

    def _sorted(self, op: SortOp) -> Array:
        keys, count = self._values[op.keys], int(self._at(op.output().shape[-1]))
        if not 0 <= count <= keys.shape[-1]:
            raise CallError(f"{op.name!r} cannot pick {count} of {keys.shape[-1]} elements")
        if op.is_descending:
            order: Array = (keys.shape[-1] - 1 - np.argsort(keys[..., ::-1], kind="stable"))[..., ::-1]
            return order[..., :count]
        return np.argsort(keys, kind="stable")[..., :count]
