"""Works out the values that follow from constants and sizes, and so need not wait for a call."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from tilewright import ops
from tilewright.errors import DefinitionError
from tilewright.graph.assumptions import SizesNeeded, assume, in_force, require
from tilewright.graph.building import call
from tilewright.graph.elements import MAX_ELEMENTS, Elements
from tilewright.graph.formulas import lower, placeholders_behind
from tilewright.graph.values import Value, constant, values_behind
from tilewright.ir import DType, Shape, Tensor, index, is_open, producers_first
from tilewright.ir import dtype as dt
from tilewright.ir.structure import MIN_KEPT_NARROW
from tilewright.ir.tensor import sizes_of
from tilewright.ops.quantization import dequantize
from tilewright.ops.sources import contents, listing
from tilewright.reference import reference

MAX_FOLDED_ELEMENTS = 1 << 20  # A constant that would grow past this and past its sources is computed at each call.


class InputsNeeded(DefinitionError):
    """A value cannot be worked out without the contents of these inputs."""

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__(f"the contents of {[tensor.name for tensor in inputs]} are not known")
        self.inputs = inputs


def finish(origin: str, sources: Collection[Value], results: Iterable[Value]) -> list[Value]:
    """The results of the model's node `origin`, credited to it. They are folded if its `sources` are all constants.

    A short list that follows from open sizes is folded too, to an expression for each element.
    """
    if all(source.array is not None for source in sources):
        limit = max(MAX_FOLDED_ELEMENTS, sum(source.size for source in sources))
        results = [evaluated(value) if _is_worth_folding(value, limit) else value for value in results]
    else:
        results = [_folded_to_list(value) if value not in sources else value for value in results]
    finished = [call(ops.identity, value) if value in sources else value for value in results]
    for value in values_behind(finished, lambda value: not value.origin and value not in sources):
        value.origin = origin
    return finished


def _is_worth_folding(value: Value, limit: int) -> bool:
    """Weights of few bits stay so, and patterns need to see what was dequantised."""
    if value.node is None or value.size > limit or value.node.op is dequantize:
        return False
    source = value.operands[0] if value.node.op is ops.cast else value
    is_widened = source.dtype != dt.BOOL and source.dtype.bytes <= 2 and source.dtype.bytes < value.dtype.bytes
    return not (is_widened and value.dtype.is_float and value.size >= MIN_KEPT_NARROW)


def evaluated(value: Value) -> Value:
    """A constant that equals `value`. Its own formulas compute it, on the reference."""
    tensor = lower([value])[0].tensor()
    leaves = placeholders_behind([tensor])
    if missing := [leaf for leaf in leaves if leaf not in contents]:
        raise InputsNeeded(missing)
    if value.follows_sizes and (sizes := sizes_of(producers_first([tensor.op]))):
        raise SizesNeeded(sizes)
    arrays = [contents[leaf] for leaf in leaves]
    return constant(contents[tensor] if tensor in contents else reference([*leaves, tensor], *arrays), value.name)


def from_sizes(elements: Sequence[Any], shape: Shape, dtype: DType = dt.INT64) -> Value:
    """A value that holds these numbers or expressions of sizes, in row-major order."""
    nodes = tuple(map(index.as_index, elements))
    if all(node.is_const for node in nodes):
        return constant(np.array([node.value for node in nodes], dtype.numpy).reshape(shape))
    value = call(listing, shape=shape, elements=nodes, dtype=dtype)
    return value if any(node.vars for node in nodes) else evaluated(value)


def as_sizes(value: Value) -> list[Any]:
    """Like `value.numbers()`, but with an index expression for each whole number that follows from open sizes."""
    if value.listed is None:
        return value.numbers()
    elements = Elements()
    found = [elements.whole(each) for each in value.listed]
    if any(each is None for each in found):
        raise SizesNeeded(value.listed)
    _rely_on(elements)
    return [index.as_size(each) for each in found if each is not None]


def as_size(value: Value) -> Any:
    """`as_sizes` for a single number."""
    return value.number() if value.size != 1 else as_sizes(value)[0]


def _folded_to_list(value: Value) -> Value:
    is_short = value.follows_sizes and not any(map(is_open, value.shape)) and value.size <= MAX_ELEMENTS
    if not is_short or value.listed is not None or not in_force():
        return value
    tensor, elements = lower([value])[0].tensor(), Elements()
    found = []
    for subscripts in np.ndindex(value.shape):
        if (element := elements.of(tensor, subscripts)) is None:
            return value
        found.append(element)
    _rely_on(elements)
    return from_sizes(found, value.shape, value.dtype)


def _rely_on(elements: Elements) -> None:
    for condition, reason in elements.required.items():
        require(condition, reason)
    for condition, reason in elements.assumed.items():
        assume(condition, reason)
