"""Attention, and rotary embeddings of positions."""

import math
from dataclasses import dataclass
from typing import Any

from tilewright import te
from tilewright.errors import DefinitionError
from tilewright.ir import DType, Expr, Tensor, define, vouched_for
from tilewright.ir import dtype as dt
from tilewright.ir.define import converted
from tilewright.ops import reductions
from tilewright.ops.arguments import check_float
from tilewright.ops.indexing import take
from tilewright.ops.normalization import shifted_exponentials, softmax
from tilewright.ops.pointwise import add, elementwise, equal, where
from tilewright.ops.reductions import Folding
from tilewright.ops.shapes import concatenate, repeat
from tilewright.ops.stages import stage
from tilewright.te.products import matmul
from tilewright.te.tensors import check_tensors


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    causal: bool = False,
    scale: float | None = None,
    safe: bool = False,
    *,
    name: str = "attention",
) -> Tensor:
    """softmax(query @ key.T * scale + mask) @ value, over the last two dimensions.

    A bool `mask` is true where a query may see a key. `causal` hides the keys after a query's own position.
    `scale` defaults to 1 / sqrt(features). `safe` is as in `softmax_matmul`.
    """
    check_float(name, query, min_rank=2)
    check_tensors(name, key, value, min_rank=2)
    wide = dt.promote(query.dtype.arithmetic, key.dtype)
    products = matmul(query, key, transpose_b=True, dtype=wide, name=f"{name}.qk")
    if mask is not None:
        check_tensors(name, mask)
        if define.broadcast_shape([mask.shape, products.shape], name) != products.shape:
            raise DefinitionError(f"the mask of {name!r} has shape {mask.shape}, but the scores have {products.shape}")
    factor: Any = scale
    if scale is None:
        features = query.shape[-1]
        factor = max(features, 1) ** -0.5 if isinstance(features, int) else te.rsqrt(te.cast(features, wide))

    def score(*i: Expr) -> Any:
        result = products(*i) * te.cast(factor, wide)
        if mask is not None:
            entry = define.broadcast_read(mask, i)
            result = te.if_then_else(entry, result, -math.inf) if mask.dtype == dt.BOOL else result + entry
        return te.if_then_else(i[-1] <= i[-2], result, -math.inf) if causal else result

    return softmax_matmul(stage(products.shape, score, f"{name}.scores"), value, safe, name=name)


def softmax_matmul(scores: Tensor, value: Tensor, safe: bool = False, *, name: str = "softmax_matmul") -> Tensor:
    """softmax(scores) @ value. If `safe`, a row whose softmax is NaN, as when all of it is masked, gives zeros."""
    check_float(name, scores, min_rank=2)
    check_float(name, value, min_rank=2)
    # Dividing after the product saves a pass over the scores. Weights that add up to at most 1 keep it finite.
    keys = scores.shape[-1]
    share = 0.5 ** (keys - 1).bit_length() if isinstance(keys, int) else 1.0 / te.max(keys, 1)
    powers, total = shifted_exponentials(Folding(name, scores, -1), name, share)
    mixed = matmul(powers, value, name=f"{name}.mix")

    def element(*i: Expr) -> Expr:
        row_total = define.broadcast_read(total, i[:-1])
        result = mixed(*i) * (1 / row_total)
        return te.cast(te.if_then_else(te.isnan(row_total), 0, result) if safe else result, value.dtype)

    return stage(mixed.shape, element, name)


def keeping_nan(result: Tensor, value: Tensor) -> Tensor:
    """Mends a `safe` attention: zero weights give zeros, except in a column of `value` that is not all finite."""
    zeros = reductions.sum(value * 0.0, -2, keepdims=True, name="attention.finite")
    return elementwise(lambda y, zero: te.if_then_else(y == 0, zero, y), result, zeros, name="attention")


@dataclass(frozen=True)
class Sight:
    """Which keys a query sees, by their distance from its own position. None sets no limit."""

    causal: bool = False
    before: int | None = None
    after: int | None = None

    def conditions(self, query: Expr, key: Expr) -> list[Any]:
        found = [key <= query] if self.causal else []
        if self.before is not None:
            found.append(query - key <= self.before)
        if self.after is not None:
            found.append(key - query <= self.after)
        return found


def attention_layer(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    lengths: Tensor | None,
    *,
    sight: Sight,
    scale: float | None = None,
    softcap: float = 0.0,
    precision: DType = dt.FLOAT32,
) -> list[Tensor]:
    """Attention on (batch, heads, positions, features), where several query heads may share a key head.

    The queries follow the past keys, or else are the last of the `lengths` keys that each sample has. One that sees no
    key gives zeros. The results are the attention, all the keys and all the values; then, before rounding, the
    products, the capped products, the scores and the weights.
    """
    past = 0
    if past_key is not None and past_value is not None:
        past, key, value = past_key.shape[2], concatenate([past_key, key], 2), concatenate([past_value, value], 2)
    elif past_key is not None or past_value is not None:
        raise DefinitionError("past_key and past_value must come together")
    sharing = query.shape[1] // key.shape[1]
    keys, values = (repeat(each, sharing, 1) if sharing > 1 else each for each in (key, value))

    wide = dt.FLOAT64 if dt.FLOAT64 in (query.dtype, precision) else dt.FLOAT32
    scores = capped = products = _scaled_products(query, keys, query.shape[3] ** -0.5 if scale is None else scale, wide)
    if softcap > 0:
        scores = capped = elementwise(lambda v: softcap * te.tanh(v / softcap), products, name="attention.softcap")
    bias = _bias(scores, sight, past, mask, lengths)
    if bias is not None:
        scores = add(scores, bias, name="attention.scores")
    weights, mixed = softmax(scores), softmax_matmul(scores, values, name="attention")
    if bias is not None:
        blind = equal(reductions.max(bias, -1, keepdims=True), -math.inf, name="attention.blind")
        weights, mixed = where(blind, 0, weights), where(blind, 0, mixed)
    return [converted(mixed, query.dtype, "attention"), key, value, products, capped, scores, weights]


def _scaled_products(query: Tensor, key: Tensor, scale: float, dtype: DType) -> Tensor:
    """A scale that shrinks comes before the product, so that a score overflows only if it does once it is scaled."""
    shrinks = abs(scale) < 1
    if shrinks:
        query = elementwise(lambda v: te.cast(v, dtype) * scale, query, name="attention.query")
    products = matmul(query, key, transpose_b=True, dtype=dtype, name="attention.qk")
    return products if shrinks else products * scale


def _bias(scores: Tensor, sight: Sight, past: Any, mask: Tensor | None, lengths: Tensor | None) -> Tensor | None:
    """What to add to the scores: a float mask, and minus infinity for each hidden key. None if there is nothing."""
    if mask is None and lengths is None and sight == Sight():
        return None
    samples, _, queries, keys = scores.shape

    def element(sample: Expr, head: Expr, query: Expr, key: Expr) -> Expr:
        first_query = past if lengths is None else lengths(sample) - queries
        conditions, addend = sight.conditions(query + first_query, key), te.const(0, scores.dtype)
        if lengths is not None:
            conditions.append(key < lengths(sample))
        if mask is not None:
            conditions.append(key < mask.shape[-1])  # Keys past a short mask are hidden.
            entry = define.broadcast_read(mask, (sample, head, query, key))
            if mask.dtype == dt.BOOL:
                conditions.append(entry)
            else:
                addend = te.cast(entry, scores.dtype)
        return te.if_then_else(te.all(True, *conditions), addend, -math.inf)

    # Samples and heads share one bias unless the mask or the lengths tell them apart.
    by_mask, by_length = () if mask is None else mask.shape[:-1], (1 if lengths is None else samples, 1, 1)
    distinct = define.broadcast_shape([by_mask, by_length], "mask")[:2]
    return stage((*distinct, queries, keys), element, "attention.bias")


def rotary_embedding(
    x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None, width: int, interleaved: bool = False
) -> Tensor:
    """Rotates pairs among the first `width` features of (batch, heads, positions, features).

    A pair is two neighbours if `interleaved`, and otherwise one feature from each half. `positions` picks the rows of
    `cos` and `sin`; without it, they have a row for each sample and position.
    """
    half = width // 2
    if width % 2 or width > x.shape[3] or not cos.shape[-1:] == sin.shape[-1:] == (half,):
        raise DefinitionError(f"caches of shapes {cos.shape} and {sin.shape} cannot rotate {width} features")
    tables = [each if positions is None else take(each, positions) for each in (cos, sin)]

    def element(sample: Expr, head: Expr, position: Expr, feature: Expr) -> Expr:
        if interleaved:
            pair, side = feature // 2 % half, feature % 2
            partner = x(sample, head, position, 2 * pair + 1 - side)
        else:
            pair, side = feature % half, feature // half % 2
            partner = x(sample, head, position, pair + half * (1 - side))
        own = x(sample, head, position, feature)
        cosine, sine = (define.broadcast_read(each, (sample, position, pair)) for each in tables)
        rotated = own * cosine + te.if_then_else(side == 0, -partner, partner) * sine
        return te.if_then_else(feature < width, rotated, own)

    return stage(x.shape, element, "rotary")


def first_positions(last: Tensor, new: Any, total: Any) -> Tensor:
    """Where each sample's `new` tokens start, given its `last` position. That must be one of the `total` there are."""
    starts = stage((total,), lambda n: te.cast(te.max(n + 1 - new, 0), dt.INT64), "starts")
    return stage(last.shape, lambda sample: starts(last(sample)), "first_positions")


def continued(past: Tensor | None, new: Tensor, starts: Tensor, length: Any) -> Tensor:
    """Of (batch, heads, positions, features): a sample's `past` up to its start, then what is `new`, and then zeros."""
    samples, heads, count, features = new.shape
    if past is not None:
        misfit = f"a past of shape {past.shape} cannot go on with {new.shape}"
        define.check_sizes((*past.shape[:2], *past.shape[3:]), (samples, heads, features), lambda: misfit)

    def element(sample: Expr, head: Expr, position: Expr, feature: Expr) -> Any:
        step, zero = position - starts(sample), te.const(0, new.dtype)
        old = (
            zero
            if past is None
            else te.if_then_else(position < past.shape[2], past(sample, head, position, feature), zero)
        )
        return te.if_then_else(step < 0, old, te.if_then_else(step < count, new(sample, head, step, feature), zero))

    return vouched_for(stage((samples, heads, length, features), element, "present"))
