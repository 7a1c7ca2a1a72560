"""Products, convolutions, pools and attention. Their backward operators come from `te.gradient`."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tilewright import ops, te
from tilewright.aten.operators.indexing import scattered
from tilewright.aten.registry import Result, converts, refuse_if, reshaped, typed
from tilewright.graph import Value, call, call_several
from tilewright.ir import Tensor
from tilewright.ir import dtype as dt
from tilewright.ops.pooling import max_pool_with_indices

Operator = Callable[..., Any]
Sizes = Sequence[int]


def _unfolded(x: Value, kept: int) -> Value:
    """Before its leading dimensions were merged. PyTorch does that for every product, and then parts them again."""
    source = x.operands[0] if x.node and x.node.op is ops.reshape else x
    return source if source.ndim > x.ndim and source.shape[-kept:] == x.shape[-kept:] else x


@converts("mm")
def _mm(result: Result, a: Value, b: Value) -> Value:
    return reshaped(call(ops.matmul, _unfolded(a, 1), b, dtype=result.dtype), result.shape)


@converts("bmm")
def _bmm(result: Result, a: Value, b: Value) -> Value:
    left, right = _unfolded(a, 2), _unfolded(b, 2)
    stacks = max(left.shape[:-2], right.shape[:-2], key=len)
    left, right = (reshaped(each, (*stacks, *each.shape[-2:])) for each in (left, right))
    return reshaped(call(ops.matmul, left, right, dtype=result.dtype), result.shape)


@converts("addmm")
def _addmm(result: Result, addend: Value, a: Value, b: Value, beta: Any, alpha: Any) -> Value:
    def scaled(x: Value, factor: Any) -> Value:
        wide = typed(x, result.wide)
        return wide if factor == 1 else call(ops.multiply, wide, typed(factor, result.wide))

    total = scaled(call(ops.matmul, _unfolded(a, 1) if addend.ndim < 2 else a, b, dtype=result.wide), alpha)
    total = total if beta == 0 else call(ops.add, total, scaled(addend, beta))
    return reshaped(typed(total, result.dtype), result.shape)


def pulled_back(head: Tensor, *operands: Tensor, forward: Operator, settings: Any) -> list[Tensor]:
    """The gradient of `forward(*operands)` in each operand."""
    stand_ins = [ops.identity(each) for each in operands]  # One tensor may be several of them.
    gradients: list[Tensor] = te.gradient(forward(*stand_ins, **dict(settings)), stand_ins, head)
    return gradients


def _backward(forward: Operator, head: Value, *operands: Value, **settings: Any) -> list[Value]:
    return call_several(pulled_back, head, *operands, forward=forward, settings=tuple(settings.items()))


def _each(numbers: Sizes, rank: int) -> tuple[int, ...]:
    """One number stands for every dimension."""
    return tuple(numbers) * (rank if len(numbers) == 1 else 1)


def _convolving(rank: int, *arguments: Any) -> tuple[Operator, dict[str, Any]]:
    stride, padding, dilation, is_transposed, extension, groups = arguments
    settings = {"stride": _each(stride, rank), "padding": _each(padding, rank), "dilation": _each(dilation, rank)}
    if is_transposed:
        return ops.conv_transpose, {**settings, "groups": groups, "output_padding": _each(extension, rank)}
    return ops.conv, {**settings, "groups": groups}


@converts("convolution")
def _convolution(result: Result, x: Value, weight: Value, bias: Value | None, *arguments: Any) -> Value:
    refuse_if(x.size == 0 or not result.dtype.is_float, "it has no elements, or integers")
    op, settings = _convolving(x.ndim - 2, *arguments)
    return call(op, x, weight, bias, **settings)


def _moved(x: Value, order: Sizes, back: bool = False) -> Value:
    return call(ops.transpose, x, axes=[order.index(n) for n in range(x.ndim)] if back else list(order))


@converts("convolution_backward")
def _convolution_backward(result: Result, head: Value, x: Value, weight: Value, _: Any, *arguments: Any) -> list[Value]:
    refuse_if(x.size == 0, "it has no elements")
    space = range(2, x.ndim)
    op, settings = _convolving(len(space), *arguments[:-1])
    image, taps = (0, *space, 1), (*space, 1, 0)
    operands = _moved(head, image), _moved(x, image), _moved(weight, taps)
    of_image, of_weight = _backward(op, *operands, channels_last=True, **settings)
    return [_moved(of_image, image, True), _moved(of_weight, taps, True), call(ops.sum, head, axis=[0, *space])]


def _batched(x: Value, rank: int) -> Value:
    return reshaped(x, (1, *x.shape)) if x.ndim == rank + 1 else x


def _window(rank: int, window: Sizes, stride: Sizes, padding: Sizes, ceil_mode: bool) -> dict[str, Any]:
    steps = _each(stride or window, rank)
    return {"window": _each(window, rank), "stride": steps, "padding": _each(padding, rank), "ceil_mode": ceil_mode}


def _max_pool(rank: int, result: Result, x: Value, *arguments: Any) -> list[Value]:
    window, stride, padding, dilation, ceil_mode = arguments
    image, settings = _batched(x, rank), _window(rank, window, stride, padding, ceil_mode)
    largest = call(ops.max_pool, image, dilation=_each(dilation, rank), **settings)
    _, places = call_several(max_pool_with_indices, image, dilation=_each(dilation, rank), **settings)
    in_plane = call(ops.mod, places, typed(math.prod(x.shape[-rank:]), dt.INT64))
    return [reshaped(each, result.shape) for each in (largest, in_plane)]


def _max_pool_backward(rank: int, result: Result, head: Value, x: Value, *arguments: Any) -> Value:
    def planes(each: Value) -> Value:
        return reshaped(each, (*each.shape[:-rank], math.prod(each.shape[-rank:])))

    zeros = call(ops.full, shape=planes(x).shape, value=0, dtype=x.dtype)
    return reshaped(
        call(scattered, zeros, *map(planes, (arguments[-1], head)), axis=x.ndim - rank, combine="add"), x.shape
    )


def _averaging(rank: int, *arguments: Any) -> tuple[Operator, dict[str, Any]]:
    if len(arguments) == 1:
        return ops.adaptive_avg_pool, {"size": tuple(arguments[0])}
    *window, counts_padding, divisor = arguments
    refuse_if(divisor is not None, "it has a divisor of its own")
    return ops.avg_pool, {**_window(rank, *window), "count_include_pad": counts_padding}


def _average(rank: int, result: Result, x: Value, *arguments: Any) -> Value:
    op, settings = _averaging(rank, *arguments)
    return reshaped(call(op, _batched(x, rank), **settings), result.shape)


def _average_backward(rank: int, result: Result, head: Value, x: Value, *arguments: Any) -> Value:
    op, settings = _averaging(rank, *(arguments or [head.shape[-rank:]]))
    order = (0, *range(2, rank + 2), 1)
    [gradient] = _backward(
        op, *(_moved(_batched(each, rank), order) for each in (head, x)), channels_last=True, **settings
    )
    return reshaped(_moved(gradient, order, True), result.shape)


for _rank in (2, 3):
    converts(f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank))
    converts(f"max_pool{_rank}d_with_indices_backward")(partial(_max_pool_backward, _rank))
    converts(f"avg_pool{_rank}d", f"_adaptive_avg_pool{_rank}d")(partial(_average, _rank))
    converts(f"avg_pool{_rank}d_backward", f"_adaptive_avg_pool{_rank}d_backward")(partial(_average_backward, _rank))


def _for_each_head(x: Tensor, query: Tensor) -> Tensor:
    return x if x.shape[1] == query.shape[1] else ops.repeat(x, query.shape[1] // x.shape[1], 1)


def attended(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, **settings: Any) -> Tensor:
    """Several heads may share a key, and a query that sees no key gives zeros."""
    mixed = ops.attention(query, _for_each_head(key, query), _for_each_head(value, query), mask, **settings)
    return mixed if mask is None else ops.where(ops.equal(ops.max(mask, -1, keepdims=True), -math.inf), 0, mixed)


def score_totals(query: Tensor, key: Tensor, mask: Tensor | None, *, causal: bool, scale: float | None) -> Tensor:
    """The logarithm of each softmax's denominator."""
    products = ops.matmul(query, _for_each_head(key, query), transpose_b=True, dtype=query.dtype.widened)
    scores = products * (te.rsqrt(te.cast(query.shape[-1], products.dtype)) if scale is None else scale)
    scores = scores if mask is None else ops.add(scores, mask)
    if causal:
        scores = ops.where(ops.tril(ops.full(scores.shape[-2:], True)), scores, -math.inf)
    totals = ops.logsumexp(scores, -1)
    return ops.where(ops.equal(totals, -math.inf), 0, totals)


def _attending(dropout: float, causal: bool, mask: Value | None, scale: float | None) -> dict[str, Any]:
    refuse_if(dropout or (causal and mask), "it has dropout, or both a mask and is_causal")
    return {"causal": causal, "scale": scale}


@converts("_scaled_dot_product_flash_attention_for_cpu")
def _attention(result: Result, query: Value, key: Value, value: Value, *arguments: Any) -> list[Value]:
    settings, mask = _attending(*arguments), arguments[2]
    return [call(attended, query, key, value, mask, **settings), call(score_totals, query, key, mask, **settings)]


@converts("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention_backward(result: Result, head: Value, query: Value, key: Value, value: Value, *rest: Any) -> list[Value]:
    settings, masks = _attending(*rest[2:]), [rest[4]] if rest[4] else []
    return _backward(attended, head, query, key, value, *masks, **settings)[:3]
