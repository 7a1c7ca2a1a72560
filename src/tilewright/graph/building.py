"""Adds calls to a graph. A call's results get their shapes and types at once."""

import inspect
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tilewright import ops
from tilewright.caching import Recent
from tilewright.graph.assumptions import SizesNeeded, in_force, require, unified
from tilewright.graph.layout.calls import LayoutAware, lay_out
from tilewright.graph.layout.stored import stand_in
from tilewright.graph.values import Node, NotConstant, Op, Value, as_list, converted, values_in
from tilewright.ir import DType, Expr, PlaceholderOp, Shape, index, is_open, producers_first
from tilewright.ir.define import SizesDiffer
from tilewright.ir.transform import REQUIRES
from tilewright.ops.convolution import conv_result
from tilewright.ops.extents import Run
from tilewright.ops.shapes import with_shape


class _Outcome(NamedTuple):
    types: list[tuple[Shape, DType]]
    required: dict[Expr, str]  # Conditions on sizes, each with what is wrong otherwise.
    has_sizes: bool


_outcomes = Recent[_Outcome](256)  # A model repeats its layers, so most calls have been seen before.


def call(op: Op, /, *arguments: Any, **attributes: Any) -> Value:
    """The result of a function of `ops`. Give its tensors by position, as values, and its settings by keyword."""
    (result,) = call_several(op, *arguments, **attributes)
    return result


def call_several(op: Op, /, *arguments: Any, **attributes: Any) -> list[Value]:
    """`call` for a function with any number of results."""
    is_own_rule = isinstance(op, LayoutAware)
    node = Node(op, arguments, attributes if is_own_rule else _defaults(op, len(arguments)) | attributes)
    while True:
        try:
            results = _results_by_trial(node) if is_own_rule else _results(node)
            break
        except SizesDiffer as misfit:
            if not (in_force() and any(map(is_open, misfit.sizes))):
                raise
            node.arguments = _agreeing(node.arguments, misfit)
    if op in (ops.reshape, ops.squeeze, ops.expand_dims, ops.flatten):  # The passes need know only one of them.
        node.op, node.arguments, node.attributes = ops.reshape, node.arguments[:1], {"shape": results[0].shape}
    return [node.arguments[0]] if _changes_nothing(node, results) else results


def _agreeing(arguments: tuple[Any, ...], misfit: SizesDiffer) -> tuple[Any, ...]:
    """The operands, with one expression for two sizes that a call will have to make agree."""
    old, new = unified(misfit)
    if not any(size is old for value in values_in(arguments) for size in value.shape):
        raise SizesNeeded(misfit.sizes)

    def restated(value: Value) -> Value:
        return call(with_shape, value, shape=tuple(new if size is old else size for size in value.shape))

    return tuple(converted(arguments, restated))


def _changes_nothing(node: Node, results: Sequence[Value]) -> bool:
    """Whether a call gives back its first operand. An identity is kept, since it holds the place of a model's node."""
    if node.op is ops.identity:
        return node.arguments[0].array is not None or node.arguments[0].listed is not None
    if node.op not in (ops.cast, ops.reshape, with_shape, ops.broadcast_to, ops.strided_slice):
        return False
    source, (result,) = node.arguments[0], results
    if (result.shape, result.dtype) != (source.shape, source.dtype):
        return False
    if node.op is ops.strided_slice:
        cuts = node.attributes["key"]
        return isinstance(cuts, tuple) and all(isinstance(cut, slice | Run) and (cut.step or 1) > 0 for cut in cuts)
    return True


@lru_cache(maxsize=1024)
def _defaults(op: Op, given: int) -> dict[str, Any]:
    """A node lists all its settings, so that patterns and layout rules need not know which were left out."""
    parameters = inspect.signature(op).parameters.values()
    unfilled = [each for n, each in enumerate(parameters) if n >= given or each.kind is each.KEYWORD_ONLY]
    return {each.name: each.default for each in unfilled if each.default is not each.empty}


def _results(node: Node) -> list[Value]:
    outcome, name = _outcome(node), node.attributes.get("name", node.op.__name__)
    for condition, reason in outcome.required.items() if in_force() else ():
        require(condition, reason)
    unknown = [operand for operand in values_in(node.arguments) if operand.array is None]
    follows_sizes = all(operand.follows_sizes for operand in unknown) and (bool(unknown) or outcome.has_sizes)
    return [
        Value(*each, name, node=node, result=n, follows_sizes=follows_sizes) for n, each in enumerate(outcome.types)
    ]


def _outcome(node: Node) -> _Outcome:
    """Found by calling the function on placeholders, so that an operator needs no second description."""

    def infer() -> _Outcome:
        tensors = converted(node.arguments, lambda value: PlaceholderOp(value.name, value.shape, value.dtype).output())
        op = conv_result if node.op is ops.conv else node.op  # The one formula that is both slow to write and common.
        results = as_list(op(*tensors, **node.attributes))
        stages = producers_first(tensor.op for tensor in results)
        required = {condition: why for stage in stages for condition, why in stage.attrs.get(REQUIRES, {}).items()}
        for size in filter(is_open, (size for tensor in results for size in tensor.shape)):
            required.setdefault(index.less_equal(0, size), f"the size {size} cannot be negative")
        types = [(tensor.shape, tensor.dtype) for tensor in results]
        return _Outcome(types, required, any(stage.sizes for stage in stages))

    return _outcomes.get((node.op, _key(node.arguments), _key(list(node.attributes.items()))), infer)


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
