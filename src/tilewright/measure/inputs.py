"""The arrays that kernels are run on. Random ones are valid: data that is used as indices stays in range."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from tilewright.caching import cached_property
from tilewright.errors import CallError
from tilewright.ir import ComputeOp, Dag, Expr, Op, Tensor, postorder, typical
from tilewright.ir import dtype as dt
from tilewright.ir.sizes import Sizes, values_at
from tilewright.measure.wire import Message
from tilewright.runtime import Array, Bound, Kernel, Parameter, checked_array
from tilewright.task import Task

PLAIN_INTEGERS = 100  # the magnitude of integers that are just data. Bytes take all their values.

Samples = Sequence[Array | None] | None
Entry = TypeVar("Entry")


@dataclass(frozen=True, eq=False)
class Conditions:
    """How a task's kernels are run. Arrays are made up for the placeholders that are not `given`."""

    task: Task
    given: Mapping[Tensor, Array]
    cold: bool = False  # whether the constants have left the caches by the next call
    sizes: Sizes = field(default_factory=dict)  # An open size that is not among them has its typical value.
    awkward: Sequence[Sizes] = ()  # Other sizes, at which a kernel is checked but not timed.

    @staticmethod
    def of(task: Task, inputs: Samples = None, constants: Samples = None, cold: bool = False) -> "Conditions":
        """From a user's samples, in argument order, which it checks."""
        given, placeholders, plain = {}, split_constants(task, task.dag.inputs), Conditions(task, {})
        for tensors, arrays, kind in zip(placeholders, (inputs, constants), ("input", "constant"), strict=True):
            if arrays is None:
                continue
            if len(arrays) != len(tensors):
                raise CallError(f"expected {len(tensors)} sample {kind}s, one for each, but got {len(arrays)}")
            for tensor, array in zip(tensors, arrays, strict=True):
                if array is not None:
                    parameter = Parameter(task.dag.name_of(tensor), plain.shape_of(tensor), tensor.dtype, "input")
                    given[tensor] = checked_array(array, parameter)
        return Conditions(task, given, cold)

    @cached_property
    def values(self) -> dict[Expr, int]:
        """Of all the task's open sizes, in order."""
        return {size: self.sizes[size] if size in self.sizes else typical(size) for size in self.task.dag.sizes}

    def shape_of(self, tensor: Tensor) -> tuple[int, ...]:
        return values_at(tensor.shape, self.values)

    @cached_property
    def nbytes(self) -> int:
        """Of all the arguments."""
        return self._bytes_of(self.task.dag.arguments)

    @cached_property
    def cold_bytes(self) -> int:
        """Of those that have left the caches by the next call."""
        return self._bytes_of(self.task.constant_tensors) if self.cold else 0

    def _bytes_of(self, tensors: Iterable[Tensor]) -> int:
        return sum(math.prod(self.shape_of(tensor)) * tensor.dtype.bytes for tensor in tensors)

    def bound(self, kernel: Kernel, inputs: Sequence[Array], outputs: Sequence[Array]) -> Bound:
        """A task's shapes need not give all its sizes. Code from another process has its own, in the same order."""
        pairs = zip(kernel.outputs, outputs, strict=True)
        known = [None if kernel.artifact.finds_shape_of(parameter) else array for parameter, array in pairs]
        return kernel.bind(inputs, known, dict(zip(kernel.artifact.sizes, self.values.values(), strict=False)))

    def arrays(self, positive: bool = False, scale: float = 1) -> list[Array]:
        """One for each placeholder, the same in every process. `positive` suits roots, logarithms and masks.

        `scale` shrinks the floats.
        """
        given, uses = self.given, _IndexUses(self.task.dag, self.values)
        return [
            given[tensor]
            if tensor in given
            else _random_array(tensor, self.shape_of(tensor), uses, np.random.default_rng(place), positive, scale)
            for place, tensor in enumerate(self.task.dag.inputs)
        ]

    def added_to(self, request: Message) -> Message:
        """The given arrays go before the request's own blobs."""
        given = {place: self.given[tensor] for place, tensor in enumerate(self.task.dag.inputs) if tensor in self.given}
        fields = {**request.fields, "task": self.task.to_json(), "given": list(given), "cold": self.cold}
        fields["sizes"] = [[sizes[size] for size in self.values] for sizes in (self.values, *self.awkward)]
        return Message(fields, (*(array.tobytes() for array in given.values()), *request.blobs))


def sample_inputs(task: Task, inputs: Samples = None, constants: Samples = None) -> tuple[list[Array], list[Array]]:
    """A kernel's inputs and its constants, each in argument order. What is not given is made up."""
    return split_constants(task, Conditions.of(task, inputs, constants).arrays())


def split_constants(task: Task, entries: Sequence[Entry]) -> tuple[list[Entry], list[Entry]]:
    """From an entry for each placeholder, to those for a kernel's inputs and those for its constants."""
    pairs = list(zip(task.dag.inputs, entries, strict=True))
    inputs = [entry for tensor, entry in pairs if tensor not in task.constant_tensors]
    return inputs, [entry for tensor, entry in pairs if tensor in task.constant_tensors]


def _random_array(
    tensor: Tensor,
    shape: tuple[int, ...],
    uses: "_IndexUses",
    random: np.random.Generator,
    positive: bool,
    scale: float,
) -> Array:
    dtype = tensor.dtype.numpy
    if tensor.dtype.is_float:
        low, high = (0.25, 1.0) if positive else (-1.0, 1.0)
        unit = random.random(shape, np.float64 if tensor.dtype == dt.FLOAT64 else np.float32)
        return np.asarray((low + (high - low) * unit) * scale).astype(dtype, copy=False)
    (least, most), drawn = tensor.dtype.limits, np.int8 if tensor.dtype in dt.CODED else dtype
    if tensor in uses.bounds:
        last = min(uses.bounds[tensor], most)
        values = np.sort(random.integers(0, last, math.prod(shape), drawn, endpoint=True)).astype(dtype)
        if values.size > 1:
            values[[0, -1]] = 0, last
        return values.reshape(shape)
    if tensor in uses.subscripts:
        low, high = 0, uses.subscripts[tensor] - 1
    else:
        low, high = (
            (0, 1) if positive else (least, most) if tensor.dtype.bits == 8 else (-PLAIN_INTEGERS, PLAIN_INTEGERS)
        )
    return np.asarray(random.integers(int(max(low, least)), int(max(min(high, most), 0)), shape, drawn, True), dtype)


class _IndexUses:
    """The tensors whose values reach a subscript, or the bounds of a reduction, with the extent that they address."""

    def __init__(self, dag: Dag, sizes: Sizes) -> None:
        self._sizes = sizes
        self.subscripts: dict[Tensor, int] = {}
        self.bounds: dict[Tensor, int] = {}
        for op in reversed(dag.ops):  # consumers first, so that a computed index passes its limit on to its sources
            for formula in op.formulas:
                self._note_reads(formula)
            for limits in (self.subscripts, self.bounds):
                for extent in [limits[tensor] for tensor in op.outputs if tensor in limits]:
                    _limit(limits, op.input_tensors, extent)

    def _note_reads(self, op: ComputeOp) -> None:
        addressed = [
            pair for load in op.loads for pair in zip(load.args, values_at(load.value.shape, self._sizes), strict=True)
        ]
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
