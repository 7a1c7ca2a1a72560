"""From a whole graph to the `te` tensors that are built and tuned."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tilewright import ops, te
from tilewright.graph.layout.stored import StoredValue
from tilewright.graph.lowering import label, lower, placeholders_behind
from tilewright.graph.matching import rewrite
from tilewright.graph.patterns import RULES
from tilewright.graph.values import Graph
from tilewright.ir import PlaceholderOp, Tensor
from tilewright.ops.sources import Array, contents

_COPIED_COLUMNS = 16


@dataclass(frozen=True, eq=False)
class Formulas:
    """A model as `te` tensors. Each operation's `attrs["node"]` names the node of the model that it came from."""

    inputs: Mapping[str, Tensor]
    constants: Mapping[Tensor, Array]
    outputs: Mapping[str, Tensor]

    @property
    def tensors(self) -> list[Tensor]:
        """The inputs, the constants and the outputs."""
        return [*self.inputs.values(), *self.constants, *self.outputs.values()]


def to_formulas(graph: Graph) -> Formulas:
    """Rewrites the graph's patterns in place, and lowers it. Inputs and outputs keep the model's own layout."""
    rewrite(graph, RULES)
    inputs = {name: te.placeholder(value.shape, value.dtype, name) for name, value in graph.inputs.items()}
    given = {value: StoredValue(inputs[name], name=name) for name, value in graph.inputs.items()}
    results = lower(list(graph.outputs.values()), given)
    names: dict[Tensor, str] = {}
    for (name, value), stored in zip(graph.outputs.items(), results, strict=True):
        tensor = stored.tensor()
        if isinstance(tensor.op, PlaceholderOp) or tensor in names:  # Each output needs a stage of its own.
            tensor = ops.identity(tensor)
        tensor.op.name = names[tensor] = name
        label(tensor, value.origin or name)
    constants = {leaf: _row_major(contents[leaf]) for leaf in placeholders_behind(names) if leaf in contents}
    return Formulas(inputs, constants, {name: tensor for tensor, name in names.items()})


def _row_major(array: Array) -> Array:
    """NumPy copies a transposed array element by element. A few columns at a time stay in the cache."""
    if array.flags.c_contiguous:
        return array
    result = np.empty(array.shape, array.dtype)
    for start in range(0, array.shape[-1], _COPIED_COLUMNS):
        result[..., start : start + _COPIED_COLUMNS] = array[..., start : start + _COPIED_COLUMNS]
    return result
