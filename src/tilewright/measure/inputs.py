"""Random inputs that are valid: data that the definition uses as indices stays in range."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from tilewright.errors import CallError
from tilewright.ir import ComputeOp, Dag, Expr, Op, PlaceholderOp, Tensor
from tilewright.ir import dtype as dt
from tilewright.ir.walk import postorder
from tilewright.runtime import Parameter
from tilewright.runtime.arrays import Array, checked_arrays
from tilewright.task import Task

PLAIN_INTEGERS = 100  # the magnitude of integers that are just data

Samples = Sequence[Array | None] | None
Sample = TypeVar("Sample", bound=Array | None)


def sample_inputs(task: Task, inputs: Samples = None, constants: Samples = None) -> tuple[list[Array], list[Array]]:
    """A kernel's inputs and its constants, each in argument order. What is not given is made up."""
    return split_constants(task, random_arrays(task.dag, given_arrays(task, inputs, constants)))


def split_constants(task: Task, arrays: Sequence[Sample]) -> tuple[list[Sample], list[Sample]]:
    """From one array for each placeholder, to a kernel's inputs and its constants."""
    inputs, constants = _places(task)
    return [arrays[place] for place in inputs], [arrays[place] for place in constants]


def given_arrays(task: Task, inputs: Samples, constants: Samples) -> dict[int, Array]:
    """The user's samples, checked, by position among the placeholders."""
    given = {}
    for places, arrays, kind in zip(_places(task), (inputs, constants), ("input", "constant"), strict=True):
        if arrays is None:
            continue
        if len(arrays) != len(places):
            raise CallError(f"expected {len(places)} sample {kind}s, one for each, but got {len(arrays)}")
        for place, array in zip(places, arrays, strict=True):
            if array is not None:
                tensor = task.dag.inputs[place]
                parameter = Parameter(task.dag.name_of(tensor), tensor.shape, tensor.dtype, "input")
                [given[place]] = checked_arrays([array], [parameter], kind)
    return given


def _places(task: Task) -> tuple[list[int], list[int]]:
    constants = [place for place, tensor in enumerate(task.dag.inputs) if tensor in task.constant_tensors]
    return sorted(set(range(len(task.dag.inputs))).difference(constants)), constants


def random_arrays(dag: Dag, given: dict[int, Array], positive: bool = False) -> list[Array]:
    """One array for each placeholder, the same in every process. `positive` suits roots, logarithms and masks."""
    uses = _IndexUses.of(dag)
    return [
        given[place] if place in given else _random_array(tensor, uses, np.random.default_rng(place), positive)
        for place, tensor in enumerate(dag.inputs)
    ]


def _random_array(tensor: Tensor, uses: "_IndexUses", random: np.random.Generator, positive: bool) -> Array:
    shape, dtype = tensor.shape, tensor.dtype.numpy
    if tensor.dtype.is_float:
        low, high = (0.25, 1.0) if positive else (-1.0, 1.0)
        unit = random.random(shape, np.float64 if tensor.dtype == dt.FLOAT64 else np.float32)
        return np.asarray(low + (high - low) * unit).astype(dtype, copy=False)
    least, most = tensor.dtype.limits
    if tensor in uses.bounds:
        last = min(uses.bounds[tensor], most)
        values = np.sort(random.integers(0, last, tensor.size, dtype, endpoint=True))
        if values.size > 1:
            values[[0, -1]] = 0, last
        return values.reshape(shape)
    if tensor in uses.subscripts:
        low, high = 0, uses.subscripts[tensor] - 1
    else:
        low, high = (0, 1) if positive else (-PLAIN_INTEGERS, PLAIN_INTEGERS)
    return np.asarray(random.integers(int(max(low, least)), int(max(min(high, most), 0)), shape, dtype, endpoint=True))


@dataclass
class _IndexUses:
    """The tensors whose values reach a subscript, or the bounds of a reduction, with the extent that they address."""

    subscripts: dict[Tensor, int] = field(default_factory=dict)
    bounds: dict[Tensor, int] = field(default_factory=dict)

    @classmethod
    def of(cls, dag: Dag) -> "_IndexUses":
        uses = cls()
        for op in reversed(dag.ops):  # consumers first, so that a computed index passes its limit on to its sources
            for formula in op.formulas:
                uses._note_reads(formula)
            for limits in () if isinstance(op, PlaceholderOp) else (uses.subscripts, uses.bounds):
                for extent in [limits[tensor] for tensor in op.outputs if tensor in limits]:
                    _limit(limits, op.input_tensors, extent)
        return uses

    def _note_reads(self, op: ComputeOp) -> None:
        addressed = [pair for load in op.loads for pair in zip(load.args, load.value.shape, strict=True)]
        for subscript, extent in addressed:
            _limit(self.subscripts, _sources([subscript]), extent)
        for axis in op.reduce_axis:
            extents = [extent for subscript, extent in addressed if axis.var in _surface([subscript])]
            _limit(self.bounds, _sources([axis.begin, axis.extent]), min(extents, default=PLAIN_INTEGERS))


def _surface(values: list[Expr]) -> set[Expr]:
    """The nodes that make up these values, without those that only choose which element of a tensor is read."""
    nodes = postorder(values, lambda node: node.op is not Op.LOAD)
    return {*values, *(arg for node in nodes for arg in node.args)}


def _sources(values: list[Expr]) -> list[Tensor]:
    return [node.value for node in _surface(values) if node.op is Op.LOAD]


def _limit(limits: dict[Tensor, int], tensors: Iterable[Tensor], extent: int) -> None:
    for tensor in tensors:
        if not tensor.dtype.is_float:
            limits[tensor] = min(extent, limits.get(tensor, extent))
