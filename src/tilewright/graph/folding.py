"""Works out the values that follow from constants and sizes, and so need not wait for a call."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from tilewright import ops
from tilewright.errors import DefinitionError
from tilewright.graph.assumptions import SizesNeeded, in_force
from tilewright.graph.building import call
from tilewright.graph.elements import MAX_ELEMENTS, Elements
from tilewright.graph.formulas import lower, placeholders_behind
from tilewright.graph.measuring import is_measured, measured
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


class NeedsRunning(DefinitionError):
    """No input's contents would tell a value."""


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
    if (
        value.reads_data
        or value.follows_sizes
        or value.node is None
        or value.size > limit
        or value.node.op is dequantize
    ):
        return False
    source = value.operands[0] if value.node.op is ops.cast else value
    is_widened = source.dtype != dt.BOOL and source.dtype.bytes <= 2 and source.dtype.bytes < value.dtype.bytes
    return not (is_widened and value.dtype.is_float and value.size >= MIN_KEPT_NARROW)


def evaluated(value: Value) -> Value:
    """A constant that equals `value`. Its own formulas compute it, on the reference."""
    if value.reads_data and any(each.is_flow and each.reads_data for each in values_behind([value])):
        raise NeedsRunning(f"{value.name!r} must be known at import, but only a call can work it out")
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


def as_sizes(value: Value, least: float = 0) -> list[Any]:
    """Like `value.numbers()`, but with an index expression for each whole number that follows from open sizes.

    One that follows from data becomes a size of its own. A call fails if that is below `least`.
    """
    elements = Elements()
    found = [size for each in value.listed or () if (size := elements.whole(each)) is not None]
    if value.listed is not None and len(found) == len(value.listed):
        elements.rely_on()
        return list(map(index.as_size, found))
    if not is_measured(value):
        if value.listed is not None:
            raise SizesNeeded(value.listed)
        return value.numbers()
    if is_open(value.size):
        raise SizesNeeded([value.size])
    if value.size > MAX_ELEMENTS:
        raise DefinitionError(f"{value.name!r} gives {value.size} sizes, and the limit is {MAX_ELEMENTS}")
    return measured(value, least)


def as_size(value: Value, least: float = 0) -> Any:
    """`as_sizes` for a single number."""
    return value.number() if value.size != 1 else as_sizes(value, least)[0]


def counted(value: Value, name: str) -> Any:
    """A number of elements, which is worked out now if it follows from constants."""
    value.name = name
    return measured(value)[0] if value.reads_data or value.follows_sizes else evaluated(value).number()


def _folded_to_list(value: Value) -> Value:
    is_short = (
        value.follows_sizes and not value.is_flow and not any(map(is_open, value.shape)) and value.size <= MAX_ELEMENTS
    )
    if not is_short or value.listed is not None or not in_force():
        return value
    tensor, elements = lower([value])[0].tensor(), Elements()
    found = []
    for subscripts in np.ndindex(value.shape):
        if (element := elements.of(tensor, subscripts)) is None:
            return value
        found.append(element)
    elements.rely_on()
    return from_sizes(found, value.shape, value.dtype)
