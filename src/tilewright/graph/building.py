"""Adds calls to a graph. A call's results get their shapes and types at once."""

import inspect
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tilewright import ops
from tilewright.caching import Recent
from tilewright.graph.layout.calls import LayoutAware, lay_out
from tilewright.graph.layout.stored import stand_in
from tilewright.graph.values import Node, NotConstant, Op, Value, as_list, converted, values_in
from tilewright.ir import DType, PlaceholderOp, Shape
from tilewright.ops.convolution import conv_result

Type = tuple[Shape, DType]

_types = Recent[list[Type]](256)  # A model repeats its layers, so most calls have been seen before.


def call(op: Op, /, *arguments: Any, **attributes: Any) -> Value:
    """The result of a function of `ops`. Give its tensors by position, as values, and its settings by keyword."""
    (result,) = call_several(op, *arguments, **attributes)
    return result


def call_several(op: Op, /, *arguments: Any, **attributes: Any) -> list[Value]:
    """`call` for a function with any number of results."""
    if isinstance(op, LayoutAware):
        node = Node(op, arguments, attributes)
        results = _results_by_trial(node)
    else:
        node = Node(op, arguments, _defaults(op, len(arguments)) | attributes)
        name = node.attributes.get("name", op.__name__)
        results = [Value(*each, name, node=node, result=n) for n, each in enumerate(_result_types(node))]
    if op in (ops.reshape, ops.squeeze, ops.expand_dims, ops.flatten):  # The passes need know only one of them.
        node.op, node.arguments, node.attributes = ops.reshape, arguments[:1], {"shape": results[0].shape}
    return [arguments[0]] if _changes_nothing(node, results) else results


def _changes_nothing(node: Node, results: Sequence[Value]) -> bool:
    """Whether a call gives back its first operand. An identity is kept, since it holds the place of a model's node."""
    if node.op is ops.identity:
        return node.arguments[0].array is not None
    if node.op not in (ops.cast, ops.reshape, ops.broadcast_to, ops.strided_slice):
        return False
    source, (result,) = node.arguments[0], results
    if (result.shape, result.dtype) != (source.shape, source.dtype):
        return False
    if node.op is ops.strided_slice:
        cuts = node.attributes["key"]
        return isinstance(cuts, tuple) and all(isinstance(cut, slice) and (cut.step or 1) > 0 for cut in cuts)
    return True


@lru_cache(maxsize=1024)
def _defaults(op: Op, given: int) -> dict[str, Any]:
    """A node lists all its settings, so that patterns and layout rules need not know which were left out."""
    parameters = inspect.signature(op).parameters.values()
    unfilled = [each for n, each in enumerate(parameters) if n >= given or each.kind is each.KEYWORD_ONLY]
    return {each.name: each.default for each in unfilled if each.default is not each.empty}


def _result_types(node: Node) -> list[Type]:
    """Found by calling the function on placeholders, so that an operator needs no second description."""

    def infer() -> list[Type]:
        tensors = converted(node.arguments, lambda value: PlaceholderOp(value.name, value.shape, value.dtype).output())
        op = conv_result if node.op is ops.conv else node.op  # The one formula that is both slow to write and common.
        return [(tensor.shape, tensor.dtype) for tensor in as_list(op(*tensors, **node.attributes))]

    return _types.get((node.op, _key(node.arguments), _key(list(node.attributes.items()))), infer)


def _key(argument: Any) -> object:
    if isinstance(argument, Value):
        return argument.shape, argument.dtype
    if isinstance(argument, list | tuple | np.ndarray):
        return tuple(map(_key, argument))
    if isinstance(argument, slice):
        return slice, argument.start, argument.stop, argument.step
    return type(argument), argument  # 1, 1.0 and True are equal, but give different types.


def _results_by_trial(node: Node) -> list[Value]:
    """A `LayoutAware` function may ask what its operands hold, and may return constants."""
    stand_ins = {operand: stand_in(operand) for operand in values_in(node.arguments)}
    try:
        made = lay_out(node, stand_ins)
    except NotConstant as demand:
        wanted = (operand for operand, stored in stand_ins.items() if stored is demand.value)
        raise NotConstant(next(wanted, demand.value)) from None
    return [
        Value(each.shape, each.dtype, each.name, each.array, node if each.array is None else None, n)
        for n, each in enumerate(made)
    ]
