"""A region as a model, which is built, cached and tuned like any other."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.fx import GraphModule, Node

from tilewright import ops
from tilewright.aten.operators.shapes import strided
from tilewright.aten.regions import Region
from tilewright.aten.sizes import from_sympy, least, usual
from tilewright.aten.tensors import Form, as_array, like
from tilewright.aten.translation import signature, translated
from tilewright.cache import digest
from tilewright.frontend import Model
from tilewright.frontend.inputs import Input
from tilewright.frontend.origin import Origin
from tilewright.graph import Assumptions, Formulas, Graph, Value, call, constant, placeholder, to_formulas
from tilewright.graph.assumptions import Shapes
from tilewright.ir import dtype as dt
from tilewright.runtime import Array


def is_flat(form: Form) -> bool:
    """Whether a kernel takes the whole stretch of memory that it lies in, and reads it by its strides."""
    return form.order is None and form.is_fixed


def stored_order(form: Form) -> tuple[int, ...]:
    return form.order or tuple(range(len(form.shape)))


def stored_shape(form: Form, shape: Sequence[Any]) -> tuple[Any, ...]:
    """What a kernel takes it for."""
    return (form.span,) if is_flat(form) else tuple(shape[axis] for axis in stored_order(form))


class RegionModel:
    """Its kernel takes an empty array for each symbol, whose first size is that symbol, and then the tensors."""

    def __init__(self, region: Region, owner: GraphModule) -> None:
        self._region, self.device = region, region.device
        self.inputs, self.outputs = ([Form.of(x.meta["val"]) for x in side] for side in (region.inputs, region.outputs))
        self._constants = {x: getattr(owner, str(x.target)) for x in region.nodes if x.op == "get_attr"}
        #: The inputs that PyTorch's operators make, which no guard has checked.
        self.unguarded = {position for position, node in enumerate(region.inputs) if node.op != "placeholder"}
        self._sizes = {symbol: node.meta["val"] for symbol, node in region.sizes.items()}

    def model(self, frozen: Mapping[int, torch.Tensor]) -> Model:
        """The inputs at the `frozen` positions are constants."""
        tensors = self._constants | {self._region.inputs[position]: tensor for position, tensor in frozen.items()}
        arrays = {node: as_array(tensor) for node, tensor in tensors.items()}
        inputs = [Input(str(symbol), dt.BOOL, (str(symbol), 0)) for symbol in self._sizes]
        for node, form in zip(self._region.inputs, self.inputs, strict=True):
            shape = tuple(size if isinstance(size, int) else str(size) for size in stored_shape(form, form.shape))
            inputs += [] if node in arrays else [Input(node.name, form.dtype, shape)]
        converter = Origin(self._identity(arrays), None, partial(self._formulas, arrays))
        return Model("a PyTorch graph", inputs, [node.name for node in self._region.outputs], converter, {})

    def stand_ins(self, sizes: Sequence[int], tensors: Mapping[int, torch.Tensor]) -> list[Array]:
        """Of the kernel's inputs, given the tensors that are not frozen by their positions."""
        arrays = [like(stored_shape(self.inputs[n], x.shape), self.inputs[n].dtype) for n, x in tensors.items()]
        return [*(like((size, 0), dt.BOOL) for size in sizes), *arrays]

    def _identity(self, arrays: Mapping[Node, Array]) -> object:
        region = self._region
        numbers = {node: number for number, node in enumerate((*region.inputs, *region.nodes))}
        contents = [[numbers[node], digest(np.ascontiguousarray(x).view(np.uint8).data)] for node, x in arrays.items()]
        return [
            ["pytorch", torch.__version__, str(torch.get_default_dtype()), contents],
            [[str(size), least(size), usual(size)] for size in self._sizes.values()],
            [[node.name, signature(node, numbers)] for node in region.nodes],
            [repr(form) for form in (*self.inputs, *self.outputs)],
        ]

    def _formulas(
        self, arrays: Mapping[Node, Array], inputs: Sequence[Input], _: object, example: Shapes | None, manner: str
    ) -> Formulas:
        assumptions, symbols = Assumptions(example), {}
        for (symbol, size), entry in zip(self._sizes.items(), inputs, strict=False):
            given = (entry.shape or ())[0]
            is_open = isinstance(given, str)
            symbols[symbol] = (
                assumptions.dimension(entry.name, 0, entry.name, least(size), usual(size)) if is_open else given
            )

        def graph() -> Graph:
            return self._graph(arrays, {symbol: assumptions.current(size) for symbol, size in symbols.items()})

        return to_formulas(assumptions.settled(graph), assumptions)

    def _graph(self, arrays: Mapping[Node, Array], symbols: Mapping[Any, Any]) -> Graph:
        inputs = {str(symbol): placeholder((size, 0), dt.BOOL, str(symbol)) for symbol, size in symbols.items()}
        values: dict[Node, Any] = {node: constant(array, node.name) for node, array in arrays.items()}
        for node, form in zip(self._region.inputs, self.inputs, strict=True):
            if node not in arrays:
                shape = [from_sympy(size, symbols) for size in stored_shape(form, form.shape)]
                inputs[node.name] = placeholder(shape, form.dtype, node.name)
                values[node] = _as_seen(inputs[node.name], form)
        for node in self._region.nodes:
            if node not in values:
                values[node] = translated(node, values.__getitem__, symbols)
        results = zip(self._region.outputs, self.outputs, strict=True)
        return Graph(inputs, {node.name: _transposed(values[node], stored_order(form)) for node, form in results})


def _as_seen(stored: Value, form: Form) -> Value:
    if is_flat(form):
        return call(strided, stored, shape=form.shape, strides=form.strides)
    return _transposed(stored, [stored_order(form).index(axis) for axis in range(stored.ndim)])


def _transposed(value: Value, order: Sequence[int]) -> Value:
    return value if list(order) == sorted(order) else call(ops.transpose, value, axes=list(order))
