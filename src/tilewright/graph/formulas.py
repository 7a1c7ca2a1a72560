"""From a graph to the `te` tensors that are built and tuned, by making the calls that its nodes stand for."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilewright import ops, te
from tilewright.caching import cached_property
from tilewright.errors import CallError, DefinitionError, ModelImportError
from tilewright.graph.assumptions import Assumptions, sizes_in
from tilewright.graph.inlining import Inliner
from tilewright.graph.layout.calls import lay_out
from tilewright.graph.layout.stored import StoredValue, stand_in
from tilewright.graph.matching import rewrite
from tilewright.graph.patterns import RULES
from tilewright.graph.quantized import FUSIONS, PACKINGS
from tilewright.graph.values import Graph, Node, Value, values_behind
from tilewright.ir import Expr, FlowOp, PlaceholderOp, Tensor, is_open, producers_first
from tilewright.ir.dag import states_in
from tilewright.ir.flow import LoopOp
from tilewright.ir.sizes import Requirement
from tilewright.ops.sources import Array, contents

#: An operator raises these when its shapes or its settings do not fit together.
MISFITS = (CallError, DefinitionError, ModelImportError, ValueError, LookupError, ArithmeticError, MemoryError)

_COPIED_COLUMNS = 16


class NodeError(DefinitionError):
    """The formulas of a node cannot be written."""

    def __init__(self, reason: str, origin: str) -> None:
        super().__init__(f"{reason}: at {origin!r}" if origin else reason)
        self.reason, self.origin = reason, origin


@dataclass(frozen=True, eq=False)
class Formulas:
    """A model as `te` tensors. Each operation's `attrs["node"]` names the node of the model that it came from."""

    inputs: Mapping[str, Tensor]
    constants: Mapping[Tensor, Array]
    outputs: Mapping[str, Tensor]
    assumptions: Assumptions
    state: Mapping[str, str] = field(default_factory=dict)  # From an output to the input that it is at the next call.

    @property
    def tensors(self) -> list[Tensor]:
        """The inputs, the constants and the outputs."""
        return [*self.inputs.values(), *self.constants, *self.outputs.values()]

    @cached_property
    def has_flow(self) -> bool:
        return any(isinstance(op, FlowOp) for op in producers_first(tensor.op for tensor in self.outputs.values()))

    @property
    def requirements(self) -> tuple[Requirement, ...]:
        """What a call's sizes must meet, besides fitting the inputs' shapes."""
        return self.assumptions.requirements()

    @property
    def dimensions(self) -> dict[str, Any]:
        """The size or the expression of sizes that each open dimension of the model is, by its name."""
        return self.assumptions.dimensions

    @property
    def batches(self) -> list[Expr]:
        """The sizes that count samples: they come first in an input whose samples are more than fixed vectors.

        Recurrent models put time first. Their steps have no other rows than the batch's, so neither is taken for few.
        """
        shapes = [tensor.shape for tensor in self.inputs.values()]
        if any("batch" in size.name.lower() for size in sizes_in(shape[1] for shape in shapes if shape[1:])):
            return []
        leading = [shape[0] for shape in shapes if len(shape) > 2 or any(map(is_open, shape[1:]))]
        inner = sizes_in(size for shape in shapes for size in shape[1:])
        return [size for size in sizes_in(leading) if size not in set(inner)]


def to_formulas(graph: Graph, assumptions: Assumptions | None = None) -> Formulas:
    """Rewrites the graph's patterns in place, and lowers it. Inputs and outputs keep the model's own layout."""
    for rules in (FUSIONS, PACKINGS, RULES):
        rewrite(graph, rules)
    inputs = {name: te.placeholder(value.shape, value.dtype, name) for name, value in graph.inputs.items()}
    given = {value: StoredValue(inputs[name], name=name) for name, value in graph.inputs.items()}
    results = lower(list(graph.outputs.values()), given, Inliner())
    names: dict[Tensor, str] = {}
    for (name, value), stored in zip(graph.outputs.items(), results, strict=True):
        tensor = stored.tensor()
        if isinstance(tensor.op, PlaceholderOp | LoopOp) or tensor in names:  # Each output needs a stage of its own.
            tensor = ops.identity(tensor)
        names[tensor] = name
        tensor.op.name = name if tensor.op.num_outputs == 1 or not value.is_flow else tensor.op.name
        _label(tensor, value.origin or name)
    constants = {leaf: _row_major(contents[leaf]) for leaf in placeholders_behind(names) if leaf in contents}
    return Formulas(inputs, constants, {name: tensor for tensor, name in names.items()}, assumptions or Assumptions())


def lower(
    roots: Sequence[Value], inputs: Mapping[Value, StoredValue] = {}, inline: Inliner | None = None
) -> list[StoredValue]:
    """Each of `roots` in the layout that suited its maker. An input that is not given gets a placeholder."""
    stored = dict(inputs)
    results: dict[Node, list[StoredValue]] = {}
    # A DAG lists its outputs' stages by age, so they are made in the order of the calls.
    needed = sorted(values_behind(roots, lambda value: value not in inputs), key=lambda value: value.serial)
    for value in values_behind(needed, lambda value: value not in inputs):
        if (node := value.node) is None:
            stored[value] = stand_in(value)
            continue
        try:
            if node not in results:
                results[node] = lay_out(node, stored)
            stored[value] = made = results[node][value.result]
        except MISFITS as error:
            raise NodeError(str(error), value.origin) from error
        if (made.shape, made.dtype) != (value.shape, value.dtype):
            forms = f"{value.dtype}{list(value.shape)} or {made.dtype}{list(made.shape)}"
            raise NodeError(f"its result is {forms}, depending on how its operands are stored", value.origin)
        if made.array is None:
            _label(made.stored, value.origin, value.absorbed)
            if inline and not value.is_flow and any(operand.follows_sizes for operand in value.operands):
                stored[value] = made.like(inline(made.stored))
    return [stored[root] for root in roots]


def _label(tensor: Tensor, origin: str, absorbed: tuple[str, ...] = ()) -> None:
    """Credit `origin` with the stages behind `tensor` that no other node has made."""
    pending = [tensor.op] if origin else []
    while pending:
        op = pending.pop()
        if "node" not in op.attrs and not isinstance(op, PlaceholderOp):
            op.attrs = {**op.attrs, "node": origin, **({"absorbed": absorbed} if absorbed else {})}
            pending += [source.op for source in op.input_tensors]


def placeholders_behind(tensors: Iterable[Tensor]) -> list[Tensor]:
    """The placeholders that `tensors` read, other than the states of scans and loops."""
    found = producers_first(tensor.op for tensor in tensors)
    states = states_in(found)
    return [op.output() for op in found if isinstance(op, PlaceholderOp) and op.output() not in states]


def _row_major(array: Array) -> Array:
    """NumPy copies a transposed array element by element. A few columns at a time stay in the cache."""
    if array.flags.c_contiguous:
        return array
    result = np.empty(array.shape, array.dtype)
    for start in range(0, array.shape[-1], _COPIED_COLUMNS):
        result[..., start : start + _COPIED_COLUMNS] = array[..., start : start + _COPIED_COLUMNS]
    return result
