"""ONNX Runtime's own forms of attention. All become the standard's, and so run in one pass."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Literal

import numpy as np

from tilewright import ops, te
from tilewright.errors import ModelImportError
from tilewright.frontend.operators import attention as standard
from tilewright.frontend.operators.attention import by_head, shaped_like
from tilewright.frontend.operators.fused import added
from tilewright.frontend.operators.normalization import rms_norm
from tilewright.frontend.operators.pointwise import cast, formula
from tilewright.frontend.operators.shapes import reshaped, transposed
from tilewright.frontend.registry import MICROSOFT, translation
from tilewright.graph import Value, as_size, call
from tilewright.ir import dtype as dt
from tilewright.ops import transformers
from tilewright.ops.extents import larger

Maybe = Value | None
_HIDDEN = -10000.0


def _refuse(**inputs: Maybe) -> None:
    if given := [name for name, value in inputs.items() if value]:
        raise ModelImportError(f"its input {given[0]} is not supported")


def _cut(x: Value, sizes: Sequence[int]) -> list[Value]:
    if min(sizes) < 1 or x.shape[-1:] != (sum(sizes),):
        raise ModelImportError(f"{x.name!r} of shape {x.shape} cannot be cut into parts of {list(sizes)}")
    ends = zip(accumulate(sizes), sizes, strict=True)
    return [call(ops.strided_slice, x, key=(*[np.s_[:]] * (x.ndim - 1), np.s_[end - n : end])) for end, n in ends]


def _counting(count: Any) -> Value:
    return call(ops.arange, start=0, stop=count, dtype=dt.INT64)


def _addend(mask: Maybe, bias: Maybe, samples: Any, keys: Any, hidden: float) -> Maybe:
    """What a mask in any of its forms, and a bias, add to the scores."""
    if mask is None:
        return bias
    if mask.ndim == 1 and mask.shape[0] in (
        samples,
        2 * samples,
    ):  # The ends of the keys that count, then their starts.
        bounds = reshaped(mask, 1 if mask.shape[0] == samples else 2, samples, 1)
        end, *start = (call(ops.strided_slice, bounds, key=(n, np.s_[:], np.s_[:])) for n in range(bounds.shape[0]))
        mask = formula("seen", lambda k, end, start=0: te.all(k < end, k >= start), _counting(keys), end, *start)
    elif mask.ndim in (2, 3):
        mask = call(ops.greater, mask, 0)
    else:
        raise ModelImportError(f"a mask of shape {mask.shape} is not supported")
    mask = reshaped(mask, mask.shape[0], 1, *(mask.shape[1:] if mask.ndim == 3 else (1, mask.shape[1])))
    return added(formula("mask", lambda seen: te.if_then_else(seen, 0.0, hidden), mask), bias)


def _attend(
    heads: Sequence[Value], mask: Maybe, bias: Maybe, past: Sequence[Maybe], is_causal: int, scale: float, hidden: float
) -> list[Value]:
    """The result has the heads side by side. The keys and values follow it."""
    (q, k, v), (samples, _, keys, _) = heads, heads[1].shape
    addend = _addend(mask, bias, samples, keys + (past[0].shape[2] if past[0] else 0), hidden)
    result, *present, _ = standard.attention(
        q, k, v, addend, past[0], past[1], is_causal=is_causal, scale=scale or None
    )
    return [_side_by_side(result), *present]


def _side_by_side(x: Value) -> Value:
    samples, heads, positions, features = x.shape
    return reshaped(transposed(x, 0, 2, 1, 3), samples, positions, heads * features)


@translation("Attention", domain=MICROSOFT)
def projected(
    x: Value,
    weights: Value,
    bias: Maybe = None,
    mask: Maybe = None,
    past: Maybe = None,
    attention_bias: Maybe = None,
    past_sequence_length: Maybe = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = _HIDDEN,
    do_rotary: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0,
) -> list[Value]:
    _refuse(past_sequence_length=past_sequence_length)
    sizes = qkv_hidden_sizes or [weights.shape[-1] // 3] * 3
    parts = zip(_cut(weights, sizes), _cut(bias, sizes) if bias else [None] * 3, strict=True)
    heads = [by_head(added(call(ops.matmul, x, w, dtype=x.dtype), b), num_heads) for w, b in parts]
    old = [past and call(ops.strided_slice, past, key=(n, *[np.s_[:]] * 4)) for n in (0, 1)]
    result, *present = _attend(heads, mask, attention_bias, old, unidirectional, scale, mask_filter_value)
    if present[0].shape != present[1].shape:
        return [result]
    return [result, call(ops.concatenate, [reshaped(each, 1, *each.shape) for each in present], axis=0)]


def _unpacked(x: Value, count: int) -> list[Value]:
    """From (batch, positions, heads, count, features)."""
    if x.ndim != 5 or x.shape[3] != count:
        raise ModelImportError(f"{x.name!r} of shape {x.shape} does not hold {count} tensors")
    parts = (call(ops.strided_slice, x, key=np.s_[:, :, :, n, :]) for n in range(count))
    return [reshaped(each, *x.shape[:2], x.shape[2] * x.shape[4]) for each in parts]


@translation("MultiHeadAttention", domain=MICROSOFT)
def multi_head(
    q: Value,
    k: Maybe = None,
    v: Maybe = None,
    bias: Maybe = None,
    mask: Maybe = None,
    attention_bias: Maybe = None,
    past_key: Maybe = None,
    past_value: Maybe = None,
    past_sequence_length: Maybe = None,
    cache_indirection: Maybe = None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = _HIDDEN,
) -> list[Value]:
    """Keys and values that come by head have had their bias already."""
    _refuse(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    parts = _unpacked(q, 3) if k is None else [q, *_unpacked(k, 2)] if v is None else [q, k, v]
    sizes = [each.shape[-1] * (num_heads if each.ndim == 4 else 1) for each in parts]
    biases = _cut(bias, sizes) if bias else [None] * 3
    heads = [by_head(x if x.ndim == 4 else added(x, b), num_heads) for x, b in zip(parts, biases, strict=True)]
    return _attend(heads, mask, attention_bias, (past_key, past_value), unidirectional, scale, mask_filter_value)


def _rotated(heads: Value, cos: Value, sin: Value, positions: Value, interleaved: int) -> Value:
    """`positions` may be just the first one."""
    if positions.shape in ((), (1,)):
        positions = call(ops.add, reshaped(positions, 1, 1), _counting(heads.shape[2]))
    return call(
        transformers.rotary_embedding,
        heads,
        cos,
        sin,
        positions,
        width=2 * cos.shape[-1],
        interleaved=bool(interleaved),
    )


@translation("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: Literal[1] = 1,
    is_packed_batching: Literal[0] = 0,
) -> Value:
    if cos.ndim != 2 or not cos.shape[1] or rotary_embedding_dim not in (0, 2 * cos.shape[1]):
        raise ModelImportError(f"a cache of shape {cos.shape} does not fit rotary_embedding_dim={rotary_embedding_dim}")
    heads = by_head(x, num_heads or x.shape[-1] // (2 * cos.shape[1]))
    return shaped_like(x, _rotated(heads, cos, sin, positions, interleaved))


@translation("GroupQueryAttention", domain=MICROSOFT)
def grouped(
    q: Value,
    k: Maybe = None,
    v: Maybe = None,
    past_key: Maybe = None,
    past_value: Maybe = None,
    last_positions: Maybe = None,
    total_length: Maybe = None,
    cos: Maybe = None,
    sin: Maybe = None,
    positions: Maybe = None,
    attention_bias: Maybe = None,
    head_sink: Maybe = None,
    k_scale: Maybe = None,
    v_scale: Maybe = None,
    q_norm: Maybe = None,
    k_norm: Maybe = None,
    query_seqlens: Maybe = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    qk_norm_epsilon: float = 1e-6,
    causal: Literal[1] = 1,
    smooth_softmax: Literal[0, -1] = 0,
    qk_output: Literal[0] = 0,
) -> list[Value]:
    """Each sample's new keys go after its own old ones, so the past may be longer than what it holds."""
    _refuse(head_sink=head_sink, k_scale=k_scale, v_scale=v_scale, query_seqlens=query_seqlens)
    if not (last_positions and total_length) or bool(k) != bool(v) or min(num_heads, kv_num_heads) < 1:
        raise ModelImportError("it needs heads, seqlens_k and total_sequence_length, and keys and values together")
    counts = num_heads, kv_num_heads, kv_num_heads
    parts = [q, k, v] if k and v else _cut(q, [n * (q.shape[-1] // sum(counts)) for n in counts])
    query, key, value = map(by_head, parts, counts)
    (samples, _, new, _), total = query.shape, as_size(total_length)
    starts = call(transformers.first_positions, reshaped(last_positions, samples), new=new, total=total)
    query, key = (rms_norm(x, w, epsilon=qk_norm_epsilon) if w else x for x, w in ((query, q_norm), (key, k_norm)))
    if do_rotary:
        if not (cos and sin):
            raise ModelImportError("do_rotary needs cos_cache and sin_cache")
        positions = positions or call(ops.add, reshaped(starts, samples, 1), _counting(new))
        query, key = (_rotated(x, cos, sin, positions, rotary_interleaved) for x in (query, key))
    length = larger(total, past_key.shape[2]) if past_key else total
    present = [
        call(transformers.continued, old, x, starts, length=length) for old, x in ((past_key, key), (past_value, value))
    ]
    settings: dict[str, Any] = {
        "scale": scale or None,
        "softcap": softcap,
        "left_window_size": max(local_window_size - 1, -1),
    }
    ends = formula("ends", lambda start: start + new, starts)
    result = standard.attention(
        query, present[0], present[1], attention_bias, None, None, ends, is_causal=1, **settings
    )[0]
    return [cast(_side_by_side(result), to=q.dtype), *present]
