"""A DAG under TpuGraphs' keys for nodes and edges. docs/reference/datasets.md says where the columns differ."""

import math
from collections.abc import Sequence

import numpy as np

from tilewright.ir import ComputeOp, Dag, Op, Operation, PlaceholderOp, is_heavy, reshaped
from tilewright.ir import dtype as dt
from tilewright.ir.index import terms_of
from tilewright.runtime import Array
from tilewright.space import typical_extent

NODE_COLUMNS = 140
SLOTS = 6  # for a list of sizes, which its sum and its product follow
_IS_OUTPUT, _SHAPE, _TUPLE_SIZE, _PARAMETER_NUMBER, _WINDOW, _STRIDES, _LAYOUT = 0, 21, 29, 30, 37, 45, 134
_INTEGERS = [dtype for dtype in dt.STORABLE if not dtype.is_float]
_TYPES = (*_INTEGERS, dt.FLOAT16, dt.FLOAT32, dt.FLOAT64, dt.BFLOAT16)  # Data sets store positions in this.
_TYPE_COLUMNS = {name: column for column, name in enumerate(_TYPES, 3)}

# XLA's opcodes, as TpuGraphs numbers them.
_BROADCAST, _CONVOLUTION, _COPY, _DOT, _GATHER, _MAP, _PARAMETER = 13, 26, 27, 34, 42, 56, 63
_REDUCE, _REDUCE_WINDOW, _RESHAPE, _SLICE, _TRANSPOSE, _WHILE = 70, 72, 75, 92, 98, 102
# fmt: off
_OPERATORS = {
    Op.ADD: 2, Op.CONST: 24, Op.CAST: 25, Op.DIV: 32, Op.FLOORDIV: 32, Op.AND: 52, Op.NOT: 53, Op.OR: 54, Op.XOR: 55,
    Op.MAX: 57, Op.MIN: 58, Op.MUL: 59, Op.NEG: 60, Op.FLOORMOD: 73, Op.SELECT: 83, Op.SHL: 87, Op.SHR: 88, Op.SUB: 95,
    **dict.fromkeys((Op.LT, Op.LE, Op.GT, Op.GE, Op.EQ, Op.NE), 20),
}
_CALLS = {
    "abs": 1, "ceil": 15, "cos": 30, "exp": 37, "expm1": 38, "floor": 40, "log": 50, "log1p": 51, "rsqrt": 81,
    "sin": 91, "sqrt": 94, "tanh": 96, "sigmoid": 107,
}
# fmt: on


def node_arrays(dag: Dag) -> dict[str, Array]:
    """One node for each of `dag.ops`, in that order."""
    number = {op: position for position, op in enumerate(dag.ops)}
    edges = dict.fromkeys((number[op], number[tensor.op]) for op in dag.ops for tensor in op.input_tensors)
    features = np.array([_features(op) for op in dag.ops], np.float32)
    features[[number[tensor.op] for tensor in dag.outputs], _IS_OUTPUT] = 1
    features[[number[tensor.op] for tensor in dag.inputs], _PARAMETER_NUMBER] = range(len(dag.inputs))
    return {
        "node_feat": features,
        "node_opcode": np.array([_opcode(op) for op in dag.ops], np.uint8),
        "edge_index": np.array(list(edges), np.int64).reshape(-1, 2),
    }


def size_columns(sizes: Sequence[int]) -> list[float]:
    """The first six, padded with zeros; then the sum and the product of all."""
    return [*sizes[:SLOTS], *[0] * (SLOTS - len(sizes)), sum(sizes), float(math.prod(sizes))]


def _features(op: Operation) -> Array:
    row, tensor = np.zeros(NODE_COLUMNS), op.output()
    row[_TYPE_COLUMNS[tensor.dtype]] = 1
    row[_SHAPE : _SHAPE + SLOTS + 2] = size_columns(tensor.shape)
    row[_TUPLE_SIZE] = op.num_outputs if op.num_outputs > 1 else 0
    if isinstance(op, ComputeOp) and op.reducer:
        row[_WINDOW : _WINDOW + SLOTS + 2] = size_columns([typical_extent(axis.extent) for axis in op.reduce_axis])
        row[_STRIDES : _STRIDES + SLOTS + 2] = size_columns(_strides(op))
    order = range(tensor.ndim)[::-1][:SLOTS]
    row[_LAYOUT : _LAYOUT + len(order)] = order
    return row


def _strides(op: ComputeOp) -> list[int]:
    """Of each window: a subscript in which both an output's position and a reduction's move."""
    reduced, spatial = {axis.var for axis in op.reduce_axis}, {axis.var for axis in op.axis}
    subscripts = dict.fromkeys(each for load in op.loads for each in load.args if not reduced.isdisjoint(each.vars))
    return [abs(step) for each in subscripts for term, step in terms_of(each)[0].items() if term in spatial]


def _opcode(op: Operation) -> int:
    """The nearest that XLA has. A stage is a whole formula, and is named after its last step."""
    if not isinstance(op, ComputeOp):
        return _PARAMETER if isinstance(op, PlaceholderOp) else _WHILE
    if op.reducer:
        if _strides(op):
            return _CONVOLUTION if is_heavy(op) else _REDUCE_WINDOW
        return _DOT if is_heavy(op) else _REDUCE
    if (value := op.body[0]).op is not Op.LOAD:
        return _CALLS.get(value.value, _MAP) if value.op is Op.CALL else _OPERATORS.get(value.op, _MAP)
    if any(subscript.reads_data for subscript in value.args):
        return _GATHER
    if reshaped(op) is not None:
        return _COPY if value.value.shape == op.output().shape else _RESHAPE
    growth = op.output().size - value.value.size
    return _BROADCAST if growth > 0 else _SLICE if growth < 0 else _TRANSPOSE
