"""The layout in which each call of a graph is defined.

Convolutions and pools are channels last. What works in any layout keeps the one that it is given, and the rest take
the model's own. A rule has the signature of the functions that it serves, after the function itself.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright import ops
from tilewright.graph.layout.stored import Order, StoredValue
from tilewright.graph.values import Node, Op, Value, as_list, converted, values_in
from tilewright.ir import FALSE, truth, vouched_for
from tilewright.ir.sizes import requiring
from tilewright.ops import (
    activations,
    indexing,
    normalization,
    pointwise,
    pooling,
    quantization,
    reductions,
    resizing,
    shapes,
)
from tilewright.ops.arguments import edge_pairs, is_integer, is_whole, listed, one_axis, replaced, some_axes

_rules: dict[Op, Op] = {}


@dataclass(frozen=True, eq=False)
class LayoutAware:
    """A function that takes stored values in place of tensors, and so is its own rule. A user's operator is one."""

    function: Op

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


def lay_out(node: Node, stored: Mapping[Value, StoredValue]) -> list[StoredValue]:
    """Make the node's call, given how its operands are stored."""
    op, arguments = node.op, converted(node.arguments, stored.__getitem__)
    if isinstance(op, LayoutAware):
        with truth.as_values(truth.Symbols.SIZES):  # So `shape[0] == 1` is refused, and is not just false.
            made = op(*arguments)
    else:
        usual = _elementwise if op.__module__ in (pointwise.__name__, activations.__name__) else _plain
        made = _rules.get(op, usual)(op, *arguments, **node.attributes)
    return [each if isinstance(each, StoredValue) else StoredValue(each) for each in as_list(made)]


def _rule_of(*functions: Op) -> Callable[[Op], Op]:
    def register(rule: Op) -> Op:
        _rules.update(dict.fromkeys(functions, rule))
        return rule

    return register


def _plain(op: Op, *arguments: Any, **settings: Any) -> Any:
    return op(*converted(arguments, StoredValue.tensor), **settings)


def _elementwise(op: Op, *arguments: Any, literals: bool = True, **settings: Any) -> StoredValue:
    """In the layout of the largest operand. Constant scalars may become literals."""
    operands: list[Any] = values_in(arguments)
    rank = max((value.ndim for value in operands), default=0)
    natural = tuple(range(rank))
    leaders = [value for value in operands if value.ndim == rank and value.array is None]
    leader = max(leaders, key=lambda value: (value.typical_size, value.order != natural), default=None)
    order = leader.order if leader else natural

    def operand(value: StoredValue) -> Any:
        if leader and value.array is not None and value.size == 1:
            return value.element() if literals else value.reshaped(()).tensor()
        return value.tensor() if order == natural else _with_rank(value, rank).tensor(order)

    return StoredValue(op(*converted(arguments, operand), **settings), order)


@_rule_of(ops.quantize, ops.dequantize, quantization.scaled_sums, quantization.requantize, quantization.combined)
def _with_parameters(op: Op, *arguments: Any, **settings: Any) -> Any:
    """Each layer has a scale of its own. As literals, those would make each layer another task."""
    if settings.get("block"):
        return _plain(op, *arguments, **settings)
    return _elementwise(op, *arguments, literals=False, **settings)


@_rule_of(ops.dynamic_quantize)
def _over_all(op: Op, x: StoredValue, **settings: Any) -> list[Any]:
    codes, *parameters = op(x.stored, **settings)
    return [x.like(codes), *parameters]


@_rule_of(ops.integer_conv)
def _convolving_codes(op: Op, x: StoredValue, weight: StoredValue, x_zero: Any, zero: Any, **settings: Any) -> Any:
    if settings["channels_last"]:
        return _plain(op, x, weight, x_zero, zero, **settings)
    taps_first = (*range(2, weight.ndim), 1, 0)
    zeros = x_zero and x_zero.tensor(), zero and _with_rank(zero, weight.ndim).tensor(taps_first)
    image = x.tensor(_channels_last(x))
    return StoredValue(
        op(image, weight.tensor(taps_first), *zeros, **settings | {"channels_last": True}), _channels_last(x)
    )


@_rule_of(ops.identity)
def _passing(op: Op, x: StoredValue, name: str) -> StoredValue:
    return x


@_rule_of(ops.clip)
def _clipping(op: Op, x: StoredValue, *limits: Any, **settings: Any) -> StoredValue:
    if any(limit.ndim for limit in values_in(limits)):
        return _elementwise(op, x, *limits, **settings)
    return x.like(op(x.stored, *converted(limits, StoredValue.element), **settings))


@_rule_of(ops.conv, ops.conv_transpose)
def _convolving(op: Op, x: StoredValue, weight: StoredValue, bias: Any, *, channels_last: bool, **settings: Any) -> Any:
    if channels_last:
        return _plain(op, x, weight, bias, channels_last=True, **settings)
    image, taps_first = x.tensor(_channels_last(x)), weight.tensor((*range(2, weight.ndim), 1, 0))
    return StoredValue(_plain(op, image, taps_first, bias, channels_last=True, **settings), _channels_last(x))


@_rule_of(ops.max_pool, ops.avg_pool, ops.adaptive_avg_pool, pooling.lp_pool, pooling.max_pool_with_indices)
def _pooling(op: Op, x: StoredValue, *, channels_last: bool, **settings: Any) -> list[StoredValue]:
    order = tuple(range(x.ndim)) if channels_last else _channels_last(x)
    return [StoredValue(each, order) for each in as_list(op(x.tensor(order), channels_last=True, **settings))]


@_rule_of(ops.batch_norm, ops.cumsum, ops.cumprod, ops.flip, ops.repeat, resizing.resize)
@_rule_of(normalization.standardize, normalization.mean_variance_norm)
@_rule_of(normalization.lp_normalize, normalization.local_response_norm)
@_rule_of(ops.sum, ops.prod, ops.min, ops.max, ops.all, ops.any, ops.logsumexp)
@_rule_of(ops.mean, ops.var, ops.std, reductions.truncated_mean)
def _along_axes(op: Op, x: StoredValue, *others: Any, axis: Any, **settings: Any) -> list[StoredValue]:
    axes = some_axes(x.name, axis, x.ndim)
    positions = x.position(axis) if is_integer(axis) else [x.position(n) for n in axes]
    order = x.order if settings.get("keepdims", True) else _without(x.order, axes)
    return [StoredValue(each, order) for each in as_list(_plain(op, x.stored, *others, axis=positions, **settings))]


@_rule_of(ops.softmax, ops.log_softmax, normalization.hardmax, ops.argmax, ops.argmin)
def _along_one_axis(op: Op, x: StoredValue, axis: Any, **settings: Any) -> Any:
    """A list of axes counts as a single flattened one, in the model's order."""
    return (_along_axes if is_integer(axis) else _plain)(op, x, axis=axis, **settings)


@_rule_of(ops.layer_norm, ops.rms_norm)
def _normalizing(op: Op, x: StoredValue, *parameters: Any, axis: Any, **settings: Any) -> Any:
    """A weight or a bias has the normalised axes in the model's order."""
    positions = [x.position(n) for n in sorted(some_axes(x.name, axis, x.ndim))]
    rule = _plain if any(parameters) and positions != sorted(positions) else _along_axes
    return rule(op, x, *parameters, axis=axis, **settings)


@_rule_of(ops.instance_norm, ops.group_norm)
def _by_sample(op: Op, x: StoredValue, *others: Any, **settings: Any) -> Any:
    return _along_axes(op, x if x.order[0] == 0 else StoredValue(x.tensor()), *others, **settings)


@_rule_of(ops.transpose)
def _transposing(op: Op, x: StoredValue, axes: Any, name: str) -> StoredValue:
    return x.transposed(axes)


@_rule_of(ops.reshape)
def _reshaping(op: Op, x: StoredValue, shape: Any) -> StoredValue:
    return x.reshaped(shape)


@_rule_of(shapes.with_shape)
def _restating(op: Op, x: StoredValue, shape: Any, **settings: Any) -> StoredValue:
    return x.like(op(x.stored, x.arranged(shape), **settings))


@_rule_of(ops.broadcast_to)
def _broadcasting(op: Op, x: StoredValue, shape: Any, **settings: Any) -> StoredValue:
    sizes = tuple(listed(shape))
    x = _with_rank(x, len(sizes))
    return x if x.shape == sizes else x.like(op(x.stored, x.arranged(sizes), **settings))


@_rule_of(ops.tile)
def _tiling(op: Op, x: StoredValue, reps: Any, **settings: Any) -> Any:
    if len(listed(reps)) != x.ndim:
        return _plain(op, x, reps, **settings)
    return x.like(op(x.stored, x.arranged(listed(reps)), **settings))


@_rule_of(ops.pad)
def _padding(op: Op, x: StoredValue, widths: Any, value: Any, **settings: Any) -> StoredValue:
    fill = value.element() if isinstance(value, StoredValue) else value
    return x.like(op(x.stored, x.arranged(edge_pairs(x.name, widths, x.ndim)), fill, **settings))


@_rule_of(ops.tril, ops.triu)
def _triangle(op: Op, x: StoredValue, k: Any, **settings: Any) -> Any:
    return op(x.tensor(), k.element() if isinstance(k, StoredValue) else k, **settings)


@_rule_of(ops.concatenate)
def _joining(op: Op, parts: Sequence[StoredValue], axis: int, **settings: Any) -> StoredValue:
    leader = max(parts, key=lambda part: (part.array is None, part.typical_size))
    return leader.like(op([part.tensor(leader.order) for part in parts], leader.position(axis), **settings))


@_rule_of(ops.strided_slice)
def _slicing(op: Op, x: StoredValue, key: Any, **settings: Any) -> Any:
    if not isinstance(key, tuple) or len(key) != x.ndim or any(cut is None or cut is ... for cut in key):
        return _plain(op, x, key, **settings)
    dropped = [axis for axis, cut in enumerate(key) if is_whole(cut)]
    return StoredValue(op(x.stored, x.arranged(key), **settings), _without(x.order, dropped))


@_rule_of(ops.take)
def _taking(op: Op, x: StoredValue, indices: StoredValue, axis: int, **settings: Any) -> Any:
    """Constant indices that are in range need no check at each call, and a single one is a slice."""
    axis = one_axis(x.name, axis, x.ndim)
    in_range = FALSE if indices.array is None else indexing.in_range(indices.array, x.shape[axis])
    if in_range is not FALSE and indices.ndim == 0:
        return _slicing(ops.strided_slice, x, replaced([slice(None)] * x.ndim, axis, indices.number()))
    if indices.ndim == 1:
        result = x.like(op(x.stored, indices.tensor(), x.position(axis), **settings))
    else:
        result = StoredValue(_plain(op, x, indices, axis, **settings))
    if in_range is not FALSE:
        vouched_for(requiring(result.stored, in_range, f"constant indices go outside {x.name!r}, of shape {x.shape}"))
    return result


def _channels_last(x: Value) -> Order:
    return (0, *range(2, x.ndim), 1)


def _with_rank(value: StoredValue, rank: int) -> StoredValue:
    return value.reshaped((1,) * (rank - value.ndim) + value.shape)


def _without(order: Order, dropped: Collection[int]) -> list[int]:
    """The dimensions that remain keep their order, and are numbered anew."""
    remaining = [axis for axis in range(len(order)) if axis not in dropped]
    return [remaining.index(axis) for axis in order if axis not in dropped]
