"""Adds calls to a graph. A call's results get their shapes and types at once."""

import inspect
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tilewright import ops
from tilewright.caching import Recent
from tilewright.graph.assumptions import SizesNeeded, in_force, require, scope_in_force, unified
from tilewright.graph.layout.calls import LayoutAware, lay_out
from tilewright.graph.layout.stored import stand_in
from tilewright.graph.values import Node, NotConstant, Op, Value, as_list, converted, values_in
from tilewright.ir import DType, Expr, FlowOp, PlaceholderOp, Shape, arith, index, is_open, producers_first
from tilewright.ir.define import SizesDiffer
from tilewright.ir.transform import REQUIRES
from tilewright.ops.convolution import conv_result
from tilewright.ops.extents import Run
from tilewright.ops.flow import stretched
from tilewright.ops.shapes import with_shape


class _Outcome(NamedTuple):
    types: list[tuple[Shape, DType]]
    required: dict[Expr, str]  # Conditions on sizes, each with what is wrong otherwise.
    has_sizes: bool
    has_flow: bool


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


def flow_call(op: Op, types: Sequence[tuple[Shape, DType]], /, *arguments: Any, **attributes: Any) -> list[Value]:
    """The results of a function of `ops.flow`, whose shapes and types the caller knows."""
    node, origin = Node(op, arguments, attributes), scope_in_force().node
    name = attributes.get("name", op.__name__)
    return [Value(*each, name, None, node, n, origin, reads_data=True, is_flow=True) for n, each in enumerate(types)]


def stretched_to(value: Value, axis: int, size: Any) -> Value:
    """`value` broadcast along an axis, whether or not a call finds its size there to be 1."""
    own = value.shape[axis]
    if own == size or own == 1:
        return value
    require(index.equal(own, size) | index.equal(own, 1), f"the shape {value.shape} cannot be broadcast to {size}")
    return call(stretched, value, axis=axis % value.ndim, size=size)


def common_size(first: Any, second: Any) -> Any:
    """What two sizes broadcast to, if they do."""
    first, second = (first, second) if is_open(second) else (second, first)
    return index.as_size(arith.select(index.equal(first, 1), *map(index.as_index, (second, first))))


def _broadcast(arguments: tuple[Any, ...], misfit: SizesDiffer) -> tuple[Any, ...] | None:
    """The operands, stretched along the axis where the two sizes meet. None if they meet along none."""
    first, second = sizes = tuple(map(index.as_size, misfit.sizes))
    operands = values_in(arguments)
    for axis in range(-1, -1 - max(value.ndim for value in operands), -1):
        met = [value for value in operands if value.ndim >= -axis and value.shape[axis] in sizes]
        if len({value.shape[axis] for value in met}) == 2:
            wide = {value: stretched_to(value, axis, common_size(first, second)) for value in met}
            return tuple(converted(arguments, ({value: value for value in operands} | wide).__getitem__))
    return None


def _agreeing(arguments: tuple[Any, ...], misfit: SizesDiffer) -> tuple[Any, ...]:
    """The operands, with one expression for two sizes that a call will have to make agree."""
    if misfit.broadcasts and scope_in_force().doubts(*misfit.sizes) and (wide := _broadcast(arguments, misfit)):
        return wide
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
        return isinstance(cuts, tuple) and all(isinstance(cut, slice | Run) and _goes_forward(cut) for cut in cuts)
    return True


def _goes_forward(cut: slice | Run) -> bool:
    return not is_open(cut.step) and bool((cut.step or 1) > 0)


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
    reads_data, is_flow = _reads_data(node), outcome.has_flow
    return [
        Value(*each, name, node=node, result=n, follows_sizes=follows_sizes, reads_data=reads_data, is_flow=is_flow)
        for n, each in enumerate(outcome.types)
    ]


def _reads_data(node: Node) -> bool:
    return any(operand.reads_data for operand in values_in(node.arguments))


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
        return _Outcome(types, required, any(x.sizes for x in stages), any(isinstance(x, FlowOp) for x in stages))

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
        Value(each.shape, each.dtype, each.name, each.array)
        if each.array is not None
        else Value(each.shape, each.dtype, each.name, node=node, result=n, reads_data=_reads_data(node))
        for n, each in enumerate(made)
    ]
