"""Layers that carry a state of fixed size from one call to the next."""

from typing import Any, Literal

from tilewright import ops
from tilewright.errors import ModelImportError
from tilewright.frontend.lists import moved, span_of
from tilewright.frontend.operators.pointwise import cast, wide
from tilewright.frontend.operators.shapes import reshaped, shaped
from tilewright.frontend.registry import translation
from tilewright.graph import Value, call, control
from tilewright.graph.assumptions import SizesNeeded
from tilewright.ir import dtype as dt
from tilewright.ir import is_open
from tilewright.ops import indexing
from tilewright.ops.arguments import one_axis
from tilewright.ops.flow import step_of

Maybe = Value | None


def _state(given: Maybe, like: Value, *shape: Any) -> Value:
    return shaped("state", given, *shape) if given else call(ops.full, shape=shape, value=0, dtype=like.dtype)


@translation("TensorScatter")
def write_cache(
    cache: Value, update: Value, starts: Maybe = None, *, axis: int = -2, mode: Literal["linear", "circular"] = "linear"
) -> Value:
    if (axis := one_axis(cache.name, axis, cache.ndim)) == 0:
        raise ModelImportError("its axis cannot be that of the batch")
    update = shaped("update", update, *cache.shape[:axis], *update.shape[axis : axis + 1], *cache.shape[axis + 1 :])
    starts = starts and shaped("write indices", starts, cache.shape[0])
    return call(indexing.written_from, cache, update, starts, axis=axis, wraps=mode == "circular")


@translation("CausalConvWithState")
def causal_conv(
    x: Value,
    w: Value,
    bias: Maybe = None,
    past: Maybe = None,
    *,
    activation: Literal["none", "silu", "swish"] = "none",
    dilation: int = 1,
) -> list[Value]:
    if (x.ndim, w.ndim) != (3, 3) or dilation < 1:
        raise ModelImportError(f"it needs 3 dimensions and a dilation from 1 up, not {x.shape}, {w.shape}, {dilation}")
    (batch, channels, length), history = x.shape, (w.shape[2] - 1) * dilation
    whole = call(ops.concatenate, [_state(past, x, batch, channels, history), x], axis=2)
    roomy = call(ops.pad, wide(whole), widths=[0, 0, (0, 1)])  # So that a window fits even if there is no input.
    sums = call(ops.conv, roomy, wide(w), bias and wide(bias), dilation=dilation, groups=channels)
    result = span_of(sums if activation == "none" else call(ops.silu, sums), 2, 0, length)
    return [cast(result, to=x.dtype), span_of(whole, 2, length, history)]


@translation("LinearAttention")
def linear_attention(
    q: Value,
    k: Value,
    v: Value,
    past: Maybe = None,
    decay: Maybe = None,
    beta: Maybe = None,
    *,
    outputs: int,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    chunk_size: int = 64,
    scale: float = 0.0,
    update_rule: Literal["linear", "gated", "delta", "gated_delta"] = "gated_delta",
) -> list[Value]:
    """A loop over the tokens, which keeps only the latest state. `chunk_size` is a hint that changes no result."""
    heads = v_num_heads or kv_num_heads
    if bool(decay) != ("gated" in update_rule) or bool(beta) != ("delta" in update_rule):
        raise ModelImportError(f"its decay and beta do not fit the rule {update_rule!r}")
    sharing = q_num_heads == kv_num_heads if v_num_heads else kv_num_heads > 0 and q_num_heads % kv_num_heads == 0
    if q.ndim != 3 or min(q_num_heads, kv_num_heads, heads) < 1 or not sharing or heads % kv_num_heads:
        raise ModelImportError(f"it cannot have {q_num_heads}, {kv_num_heads} and {heads} heads of {q.shape}")
    if any(map(is_open, widths := [each.shape[-1] for each in (q, k, v, decay, beta) if each])):
        raise SizesNeeded(widths)
    (batch, length, _), depth, width = q.shape, q.shape[2] // q_num_heads, v.shape[-1] // heads

    def by_head(x: Value, count: int, *rest: Any) -> Value:
        x = reshaped(cast(shaped("input", x, batch, length, x.shape[-1]), to=dt.FLOAT32), batch, length, count, *rest)
        return (
            x
            if count in (1, heads) and kv_num_heads in (1, heads)
            else call(ops.repeat, x, repeats=heads // count, axis=2)
        )

    queries = by_head(q, kv_num_heads, q_num_heads // kv_num_heads, depth)
    keys, values = by_head(k, kv_num_heads, 1, depth), by_head(v, heads, 1, width)
    fading = decay and call(ops.exp, by_head(decay, heads, decay.shape[-1] // heads, 1))
    rates = beta and by_head(beta, beta.shape[-1], 1, 1)

    def step(number: Value, state: list[Value]) -> tuple[list[Value], list[Value]]:
        query, key, value, fade, rate = (
            x and call(step_of, x, number, axis=1) for x in (queries, keys, values, fading, rates)
        )
        old = call(ops.multiply, *state, fade) if fade else state[0]
        if rate:
            value = call(ops.multiply, rate, call(ops.subtract, value, call(ops.matmul, key, old)))
        new = call(ops.add, old, call(ops.multiply, call(ops.transpose, key, axes=(0, 1, 3, 2)), value))
        return [new], [call(ops.matmul, query, new), new][: 1 + (outputs > 2)]

    start = _state(past, q, batch, heads, depth, width)
    [last], [mixed, *states] = control.repeat(length, step, [cast(start, to=dt.FLOAT32)])
    result = reshaped(moved(mixed, 0, 1), batch, length, max(heads, q_num_heads) * width)
    kept = [cast(each, to=start.dtype) for each in (last, *(moved(x, 0, 1) for x in states))]
    return [cast(call(ops.multiply, result, scale or depth**-0.5), to=q.dtype), *kept]
