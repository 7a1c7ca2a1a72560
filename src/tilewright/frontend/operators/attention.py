"""The operators that newer exporters use for a whole attention layer."""

import math
from typing import Any, Literal

from tilewright import ops, te
from tilewright.errors import ModelImportError
from tilewright.frontend.registry import operator
from tilewright.frontend.value import Value
from tilewright.ir import Expr, Tensor, define
from tilewright.ir import dtype as dt
from tilewright.ir.dtype import DType
from tilewright.ops.pointwise import as_dtype
from tilewright.ops.stages import stage


def _by_head(x: Value, heads: int) -> Value:
    """(batch, heads, positions, features), from that or from (batch, positions, heads * features)."""
    if x.ndim == 4:
        return x
    if x.ndim != 3 or heads < 1 or x.shape[2] % heads:
        raise ModelImportError(f"{x.name!r} of shape {x.shape} cannot be cut into {heads} heads")
    return x.reshaped((*x.shape[:2], heads, x.shape[2] // heads)).transposed((0, 2, 1, 3))


def _shaped_like(x: Value, result: Tensor) -> Value:
    batch, heads, positions, features = result.shape
    if x.ndim == 4:
        return Value(result)
    return Value(result).transposed((0, 2, 1, 3)).reshaped((batch, positions, heads * features))


def _scaled_products(query: Tensor, key: Tensor, scale: float, dtype: DType) -> Tensor:
    """ONNX scales before the product, so a score overflows only if it does so once it is scaled."""
    if abs(scale) < 1:
        query = ops.elementwise(lambda q: te.cast(q, dtype) * scale, query, name="attention.query")
    products = ops.matmul(query, key, transpose_b=True, dtype=dtype, name="attention.qk")
    return products if abs(scale) < 1 else products * scale


@operator("Attention")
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
) -> list[Any]:
    query = _by_head(q, q_num_heads).tensor()
    present = [_by_head(each, kv_num_heads).tensor() for each in (k, v)]
    if past_key and past_value:
        present = [
            ops.concatenate([old.tensor(), new], 2) for old, new in zip((past_key, past_value), present, strict=True)
        ]
    elif past_key or past_value:
        raise ModelImportError("past_key and past_value must come together")
    sharing = query.shape[1] // present[0].shape[1]
    key, value = (ops.repeat(each, sharing, 1) if sharing > 1 else each for each in present)
    wide = dt.FLOAT64 if dt.FLOAT64 in (q.dtype, softmax_precision) else dt.FLOAT32
    steps = [scores := _scaled_products(query, key, query.shape[3] ** -0.5 if scale is None else scale, wide)]
    if softcap > 0:
        scores = ops.elementwise(lambda s: softcap * te.tanh(s / softcap), scores, name="attention.softcap")
    steps.append(scores)

    def bias(b: Any, h: Any, i: Expr, j: Expr) -> Expr:
        position = i + (lengths.tensor()(b) - query.shape[2] if lengths else past_key.shape[2] if past_key else 0)
        seen = [True, *[j <= position] * bool(is_causal)]
        seen += [position - j <= left_window_size] * (left_window_size >= 0)
        seen += [j - position <= right_window_size] * (right_window_size >= 0)
        seen += [j < lengths.tensor()(b)] if lengths else []
        entry = te.const(0, wide)
        if mask:
            seen.append(j < mask.shape[-1])  # Keys past a short mask are hidden.
            entry = define.broadcast_read(mask.tensor(), (b, h, i, j))
            if mask.dtype == dt.BOOL:
                seen, entry = [*seen, entry], te.const(0, wide)
        return te.if_then_else(te.all(*seen), te.cast(entry, wide), -math.inf)

    restricted = mask or lengths or is_causal or max(left_window_size, right_window_size) >= 0
    if restricted:
        shared = define.broadcast_shape(
            [mask.shape[:-1] if mask else (), (scores.shape[0] if lengths else 1, 1, 1)], "mask"
        )
        biases = stage((*shared[:2], *scores.shape[2:]), bias, "attention.bias")
        scores = ops.add(scores, biases, name="attention.scores")
    weights, mixed = ops.softmax(scores), ops.softmax_matmul(scores, value, name="attention")
    if restricted:
        blind = ops.equal(ops.max(biases, -1, keepdims=True), -math.inf, name="attention.blind")
        weights, mixed = (ops.where(blind, 0, each) for each in (weights, mixed))
    shown = [*steps, scores, weights][qk_matmul_output_mode]
    return [
        _shaped_like(q, as_dtype(mixed, q.dtype, "attention")),
        *present,
        as_dtype(shown, q.dtype, "attention.shown"),
    ]


@operator("RotaryEmbedding")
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
    data = _by_head(x, num_heads).tensor()
    width = rotary_embedding_dim or data.shape[3]
    half = width // 2
    if width % 2 or width > data.shape[3] or not cos.shape[-1:] == sin.shape[-1:] == (half,):
        raise ModelImportError(f"caches of shapes {cos.shape} and {sin.shape} cannot rotate {width} features")
    tables = [ops.take(each.tensor(), position_ids.tensor()) if position_ids else each.tensor() for each in (cos, sin)]

    def element(b: Expr, h: Expr, i: Expr, d: Expr) -> Expr:
        pair, second = (d // 2 % half, d % 2) if interleaved else (d % half, d // half % 2)
        partner = data(b, h, i, 2 * pair + 1 - second if interleaved else pair + half * (1 - second))
        c, s = (define.broadcast_read(table, (b, i, pair)) for table in tables)
        rotated = data(b, h, i, d) * c + te.if_then_else(second == 0, -partner, partner) * s
        return te.if_then_else(d < width, rotated, data(b, h, i, d))

    return _shaped_like(x, stage(data.shape, element, "rotary"))
