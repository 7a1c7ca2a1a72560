"""A whole definition, evaluated in full or only as far as some output elements need."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tilewright.errors import CallError, needing_memory
from tilewright.ir import ComputeOp, Dag, Operation, PlaceholderOp, ScanOp, Tensor, UpdateOp, producers_first, with_sign
from tilewright.ir.checks import IndexChecks, index_checks, raise_if_failed
from tilewright.ir.symbolic import Signature
from tilewright.ir.update import may_pile_up
from tilewright.ir.walk import reads
from tilewright.reference.flow import Flow
from tilewright.reference.formula import OPERATORS, Array
from tilewright.reference.stage import Stage, allocate

_DENSE = 1 / 16  # Past this share of a stage's elements, whole blocks are quicker than scattered points.


@needing_memory("to evaluate the reference")
def reference(tensors: Sequence[Any], *inputs: Any, check_indices: bool = True) -> Any:
    """The output of a definition, or a tuple if it has several, given one array for each placeholder in order.

    Without `check_indices`, an index that is out of range is clamped, as it is inside a task that is being tuned.
    """

    def evaluate(dag: Dag, values: dict[Tensor, Array]) -> list[Array]:
        with np.errstate(all="ignore"):
            _Evaluation(values).complete_checked(dag.outputs, index_checks(dag) if check_indices else None)
        return [values[tensor] for tensor in dag.outputs]

    dag, values = _bind(tensors, inputs)
    outputs = Flow(dag, values, evaluate).outputs() if dag.nesting else evaluate(dag, values)
    return tuple(outputs) if len(outputs) > 1 else outputs[0]


def reference_at(
    tensors: Sequence[Any], inputs: Sequence[Any], points: Sequence[Any], *, check_indices: bool = True
) -> list[Array]:
    """For each output, its elements at the rows of an (n, ndim) array of indices. Only what they need is computed."""
    dag, values = _bind(tensors, inputs)
    if len(points) != len(dag.outputs):
        raise CallError(f"the definition has {len(dag.outputs)} outputs, but points were given for {len(points)}")
    if dag.nesting:
        whole = reference(tensors, *inputs, check_indices=check_indices)
        pairs = zip(whole if len(points) > 1 else [whole], points, strict=True)
        return [array[tuple(np.asarray(rows, np.int64).T)] for array, rows in pairs]
    wanted = {tensor: _checked_points(tensor, rows) for tensor, rows in zip(dag.outputs, points, strict=True)}
    with np.errstate(all="ignore"):
        _Evaluation(values).complete_checked((), index_checks(dag) if check_indices else None)
        _Evaluation(values).sample(wanted)
    return [np.broadcast_to(values[t][tuple(rows.T)], len(rows)).copy() for t, rows in wanted.items()]


class _Evaluation:
    def __init__(self, values: dict[Tensor, Array]) -> None:
        self._values = values

    def _read(self, tensor: Tensor, subscripts: tuple[Array, ...]) -> Array:
        elements: Array = self._values[tensor][subscripts]
        return elements

    def _allocate(self, op: Operation) -> list[Array]:
        outputs = allocate(op)
        self._values.update(zip(op.outputs, outputs, strict=True))
        return outputs

    def complete_checked(self, tensors: Sequence[Tensor], found: IndexChecks | None) -> None:
        self.complete([*tensors, found.status] if found else tensors)
        if found:
            raise_if_failed(found.checks, self._values[found.status].tolist())

    def complete(self, tensors: Sequence[Tensor]) -> None:
        """Compute `tensors` in full, dropping what was needed only on the way."""
        ops = producers_first(tensor.op for tensor in tensors)
        in_scans = {member for op in ops if isinstance(op, ScanOp) for member in op.cell}
        pending = [op for op in ops if not isinstance(op, PlaceholderOp) and op not in in_scans]
        last_reader = {tensor: op for op in pending for tensor in _inputs(op)}
        kept = {*tensors, *self._values}
        for op in pending:
            if all(tensor in self._values for tensor in op.outputs):
                continue
            outputs = self._allocate(op)
            if isinstance(op, ScanOp):
                self._scan(op, outputs)
            elif isinstance(op, UpdateOp):
                self._update(op, outputs[0])
            elif isinstance(op, ComputeOp):
                Stage(op, self._read).fill(outputs)
            for tensor in _inputs(op):
                if last_reader[tensor] is op and tensor not in kept:
                    del self._values[tensor]

    def _update(self, op: UpdateOp, result: Array) -> None:
        if op.base is not None:
            result[...] = self._values[op.base]
        for patch in op.patches if result.size else ():
            values, *subscripts = computed = allocate(patch)
            Stage(patch, self._read).fill(computed)
            places = np.broadcast_to(np.ravel_multi_index(tuple(subscripts), op.shape, "clip"), values.shape).ravel()
            if op.combine:
                wide = np.longdouble if op.dtype.is_float and may_pile_up(patch) else result.dtype
                totals = result.astype(wide)
                OPERATORS[op.combine].at(totals.reshape(-1), places, values.ravel().astype(wide))
                result[...] = totals
            else:
                written, last = np.unique(places[::-1], return_index=True)
                result.reshape(-1)[written] = values.ravel()[::-1][last]

    def _scan(self, op: ScanOp, results: list[Array]) -> None:
        values = self._values
        first = op.init[0].shape[0]
        for result, init, state in zip(results, op.init, op.state, strict=True):
            result[:first] = values[init]
            values[state] = result
        cell = [(Stage(member, self._read), self._allocate(member)) for member in op.cell]
        for row in range(first, len(results[0])):
            for stage, outputs in cell:
                stage.fill(outputs, row)
            for result, update in zip(results, op.update, strict=True):
                result[row] = values[update][row]

    def sample(self, wanted: dict[Tensor, Array]) -> None:
        """Compute each tensor at its points. A backward pass first finds which elements of each stage they read."""
        ops = producers_first(tensor.op for tensor in wanted)
        in_scans = {member for op in ops if isinstance(op, ScanOp) for member in op.cell}
        stages = [op for op in ops if isinstance(op, ComputeOp) and op not in in_scans]
        whole = [tensor for op in ops if isinstance(op, ScanOp | UpdateOp) for tensor in op.outputs]
        self.complete([*whole, *(tensor for op in stages for tensor in _addresses(op))])
        stages = [op for op in stages if not all(tensor in self._values for tensor in op.outputs)]
        needed: dict[Operation, Array] = {op: np.zeros(op.output().shape, bool) for op in stages}

        def note(tensor: Tensor, subscripts: tuple[Array, ...]) -> Array:
            if tensor.op not in needed:
                return self._read(tensor, subscripts)
            needed[tensor.op][subscripts] = True
            return np.zeros((), tensor.dtype.numpy)

        for tensor, rows in wanted.items():
            note(tensor, tuple(rows.T))
        points: dict[Operation, Array] = {}
        for op in reversed(stages):
            producers = [tensor.op for tensor in op.input_tensors if tensor.op in needed]
            if np.count_nonzero(needed[op]) > _DENSE * needed[op].size:
                for producer in producers:
                    needed[producer][...] = True
            else:
                points[op] = np.argwhere(needed[op])
                if producers:
                    Stage(op, note).fill_points(allocate(op), points[op])
        for op in stages:
            if op in points:
                Stage(op, self._read).fill_points(self._allocate(op), points[op])
            else:
                Stage(op, self._read).fill(self._allocate(op))


def _inputs(op: Operation) -> Iterable[Tensor]:
    if not isinstance(op, ScanOp):
        return op.input_tensors
    return dict.fromkeys([*op.input_tensors, *(tensor for member in op.cell for tensor in member.input_tensors)])


def _addresses(op: ComputeOp) -> list[Tensor]:
    """The tensors whose values decide which elements `op` reads."""
    limits = [limit for axis in op.reduce_axis for limit in (axis.begin, axis.extent)]
    subscripts = [subscript for load in op.loads for subscript in load.args]
    return [load.value for load in reads([*limits, *subscripts])]


def _bind(tensors: Sequence[Any], inputs: Sequence[Any]) -> tuple[Dag, dict[Tensor, Array]]:
    signature = Signature(tensors)
    dag = signature.dag
    if signature.is_symbolic:
        dag, inputs = signature.at_call(inputs)
    if len(inputs) != len(dag.inputs):
        names = ", ".join(repr(tensor.name) for tensor in dag.inputs)
        raise CallError(f"the definition takes {len(dag.inputs)} inputs ({names}), but was given {len(inputs)}")
    return dag, {tensor: _checked_input(tensor, value) for tensor, value in zip(dag.inputs, inputs, strict=True)}


def _checked_input(tensor: Tensor, value: Any) -> Array:
    dtype = tensor.dtype.numpy
    array = np.asarray(with_sign(value), dtype if type(value) in (int, float) else None)
    if array.dtype.newbyteorder("=") != dtype:
        raise CallError(f"input {tensor.name!r} must have dtype {tensor.dtype}, not {array.dtype}")
    if array.shape != tensor.shape:
        raise CallError(f"input {tensor.name!r} must have shape {tensor.shape}, not {array.shape}")
    return array.astype(dtype, copy=False)


def _checked_points(tensor: Tensor, points: Any) -> Array:
    rows = np.asarray(points)
    if rows.ndim != 2 or rows.shape[1] != tensor.ndim or (rows.size and rows.dtype.kind not in "iu"):
        raise CallError(f"the points of {tensor.name!r} must be integers of shape (n, {tensor.ndim}), not {rows.shape}")
    if ((rows < 0) | (rows >= tensor.shape)).any():
        raise CallError(f"some points lie outside {tensor.name!r}, which has shape {tensor.shape}")
    return rows.astype(np.int64)
