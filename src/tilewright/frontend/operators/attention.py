"""The operators that newer exporters use for a whole attention layer."""

from typing import Literal

from tilewright import ops
from tilewright.errors import ModelImportError
from tilewright.frontend.operators.pointwise import cast, wide
from tilewright.frontend.operators.shapes import reshaped, shaped, transposed
from tilewright.frontend.registry import translation
from tilewright.frontend.subgraphs import Subgraph
from tilewright.graph import Value, call, call_several
from tilewright.graph.assumptions import SizesNeeded
from tilewright.ir import DType, is_open
from tilewright.ops import transformers


def by_head(x: Value, heads: int) -> Value:
    """(batch, heads, positions, features), from that or from (batch, positions, heads * features)."""
    if x.ndim == 4:
        return x
    if x.ndim != 3 or heads < 1 or x.shape[2] % heads:
        raise ModelImportError(f"{x.name!r} of shape {x.shape} cannot be cut into {heads} heads")
    batch, positions, features = x.shape
    return transposed(reshaped(x, batch, positions, heads, features // heads), 0, 2, 1, 3)


def shaped_like(x: Value, result: Value) -> Value:
    batch, heads, positions, features = result.shape
    return result if x.ndim == 4 else reshaped(transposed(result, 0, 2, 1, 3), batch, positions, heads * features)


@translation("Attention")
def attention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: Literal[0, 1, 2, 3] = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: DType | None = None,
) -> list[Value]:
    heads = by_head(q, q_num_heads), by_head(k, kv_num_heads), by_head(v, kv_num_heads)
    before, after = (size if size >= 0 else None for size in (left_window_size, right_window_size))
    result, keys, values, *steps = call_several(
        transformers.attention_layer,
        *(*heads, mask, past_key, past_value, lengths),
        sight=transformers.Sight(bool(is_causal), before, after),
        scale=scale,
        softcap=softcap,
        precision=softmax_precision or q.dtype,
    )
    return [shaped_like(q, result), keys, values, cast(steps[qk_matmul_output_mode], to=q.dtype)]


@translation("RotaryEmbedding")
def rotary_embedding(
    x: Value,
    cos: Value,
    sin: Value,
    position_ids: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = by_head(x, num_heads)
    settings = {"width": rotary_embedding_dim or heads.shape[3], "interleaved": bool(interleaved)}
    return shaped_like(x, call(transformers.rotary_embedding, heads, cos, sin, position_ids, **settings))


@translation("FlexAttention", domain="ai.onnx.preview")
def flexible(
    q: Value,
    k: Value,
    v: Value,
    *,
    score_mod: Subgraph | None = None,
    prob_mod: Subgraph | None = None,
    scale: float | None = None,
    softmax_precision: DType | None = None,
) -> Value:
    """It is spelt out, and the graph's patterns then make one pass of it where the modifiers allow."""
    if (q.ndim, k.ndim, v.ndim) != (4, 4, 4):
        raise ModelImportError(f"its inputs need 4 dimensions, not shapes {q.shape}, {k.shape} and {v.shape}")
    if any(map(is_open, needed := (q.shape[1], k.shape[1], q.shape[3]))):
        raise SizesNeeded(needed)
    if not k.shape[1] or q.shape[1] % k.shape[1]:
        raise ModelImportError(f"{q.shape[1]} heads of queries cannot share {k.shape[1]} of keys")

    def modified(x: Value, modifier: Subgraph | None) -> Value:
        [result] = modifier(x) if modifier else [x]
        return shaped("modifier's result", cast(result, to=x.dtype), *x.shape)

    keys, values = (call(ops.repeat, wide(x), repeats=q.shape[1] // k.shape[1], axis=1) for x in (k, v))
    products = call(ops.matmul, wide(q), transposed(keys, 0, 1, 3, 2))
    scores = call(ops.multiply, products, q.shape[3] ** -0.5 if scale is None else scale)
    weights = call(ops.softmax, modified(cast(scores, to=softmax_precision or scores.dtype), score_mod), axis=-1)
    return cast(call(ops.matmul, cast(modified(weights, prob_mod), to=values.dtype), values), to=q.dtype)
