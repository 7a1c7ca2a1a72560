"""The layers that ONNX Runtime's optimiser fuses. They are taken apart again, into the usual calls."""

from collections.abc import Sequence
from typing import Any

from tilewright import ops
from tilewright.errors import ModelImportError
from tilewright.frontend.operators import linear, normalization, spatial
from tilewright.frontend.operators.named_activations import activation as activation_named
from tilewright.frontend.operators.pointwise import cast, formula, gelu, wide, widening
from tilewright.frontend.operators.shapes import transposed
from tilewright.frontend.registry import MICROSOFT, translation
from tilewright.graph import Value, call
from tilewright.ir import DType
from tilewright.ir import dtype as dt
from tilewright.ops import activations
from tilewright.te import rsqrt

Maybe = Value | None
_EPSILON = 1e-12


def added(x: Value, *others: Maybe) -> Value:
    for other in filter(None, others):
        x = call(ops.add, x, other)
    return x


@translation("Gelu", "none", domain=MICROSOFT)
@translation("BiasGelu", "none", domain=MICROSOFT)
@translation("FastGelu", "tanh", domain=MICROSOFT)
def biased_gelu(form: Any, x: Value, bias: Maybe = None) -> Value:
    return cast(gelu(added(wide(x), bias), approximate=form), to=x.dtype)


@translation("QuickGelu", domain=MICROSOFT)
@widening
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return call(activations.swish, x, alpha=alpha)


def _activated(x: Value, name: str, parameters: Sequence[float | None], dtype: DType) -> Value:
    return cast(activation_named(name, *[iter(parameters)] * 2).of(wide(x)) if name else x, to=dtype)


@translation("FusedConv", domain=MICROSOFT, shared=spatial.Sliding)
def conv(
    x: Value,
    w: Value,
    bias: Maybe = None,
    addend: Maybe = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    group: int = 1,
    **window: Any,
) -> Value:
    return _activated(
        added(spatial.conv(x, w, bias, group=group, **window), addend), activation, activation_params, x.dtype
    )


@translation("FusedGemm", domain=MICROSOFT)
def gemm(
    a: Value,
    b: Value,
    c: Maybe = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    product = linear.gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return _activated(product, activation, (activation_alpha, activation_beta), a.dtype)


@translation("FusedMatMul", domain=MICROSOFT)
def matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def turned(x: Value, matrix: int, batch: int) -> Value:
        x = transposed(x, *range(1, x.ndim - 1), 0, x.ndim - 1) if batch else x
        return transposed(x, *range(x.ndim - 2), x.ndim - 1, x.ndim - 2) if matrix and x.ndim > 1 else x

    product = call(ops.matmul, turned(a, transA, transBatchA), turned(b, transB, transBatchB), dtype=a.dtype.widened)
    return cast(product if alpha == 1 else call(ops.multiply, product, alpha), to=a.dtype)


def _inverse_size(x: Value, axis: int, epsilon: float) -> Value:
    axes = list(range(axis % x.ndim, x.ndim))
    return formula(
        "inverse", lambda v: rsqrt(v + epsilon), call(ops.mean, call(ops.square, wide(x)), axis=axes, keepdims=True)
    )


@translation("SimplifiedLayerNormalization")
def rms_norm(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: DType = dt.FLOAT32
) -> list[Value]:
    result = normalization.rms_norm(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)
    return [result, cast(_inverse_size(x, axis, epsilon), to=stash_type)]


def _skipped(x: Value, skip: Value, bias: Maybe) -> Value:
    if (total := added(wide(x), bias, skip)).ndim != x.ndim:
        raise ModelImportError(f"its skip of shape {skip.shape} does not fit its input of {x.shape}")
    return total


@translation("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(
    x: Value, skip: Value, scale: Value, shift: Maybe = None, bias: Maybe = None, *, epsilon: float = _EPSILON
) -> list[Value]:
    result, *statistics = normalization.layer_norm(total := _skipped(x, skip, bias), scale, shift, epsilon=epsilon)
    return [cast(result, to=x.dtype), *statistics, cast(total, to=x.dtype)]


@translation("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_norm(x: Value, skip: Value, scale: Value, bias: Maybe = None, *, epsilon: float = _EPSILON) -> list[Value]:
    """It takes no mean off, so the one that it reports is zero."""
    result, inverse = rms_norm(total := _skipped(x, skip, bias), scale, epsilon=epsilon)
    mean = call(ops.full, shape=inverse.shape, value=0, dtype=inverse.dtype)
    return [cast(result, to=x.dtype), mean, inverse, cast(total, to=x.dtype)]


@translation("EmbedLayerNormalization", domain=MICROSOFT)
def embed(
    words: Value,
    segments: Maybe = None,
    word_table: Maybe = None,
    position_table: Maybe = None,
    segment_table: Maybe = None,
    scale: Maybe = None,
    shift: Maybe = None,
    mask: Maybe = None,
    positions: Maybe = None,
    *,
    epsilon: float = _EPSILON,
    mask_index_type: int = 1,
) -> list[Value]:
    if (
        not (word_table and position_table and scale and shift)
        or bool(segments) != bool(segment_table)
        or words.ndim != 2
    ):
        raise ModelImportError("it needs a matrix of words, a table for each kind of index, a scale and a shift")
    positions = positions or call(ops.arange, start=0, stop=words.shape[1], dtype=dt.INT64)
    pairs = (word_table, words), (position_table, positions), (segment_table, segments)
    total = added(*(wide(call(ops.take, table, indices)) for table, indices in pairs if table))
    if mask:
        lengths = call(ops.sum, call(ops.equal, mask, 1), axis=1, dtype=dt.INT32)
    else:
        lengths = call(ops.full, shape=words.shape[:1], value=0, dtype=dt.INT32)
    result = normalization.layer_norm(total, scale, shift, epsilon=epsilon)[0]
    return [cast(result, to=word_table.dtype), lengths, cast(total, to=word_table.dtype)]
