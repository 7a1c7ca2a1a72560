"""The losses of a classifier."""

from typing import Literal

from tilewright import ops
from tilewright.errors import ModelImportError
from tilewright.frontend.operators.pointwise import cast, wide
from tilewright.frontend.operators.shapes import shaped
from tilewright.frontend.registry import translation
from tilewright.graph import Value, call
from tilewright.ir import dtype as dt
from tilewright.ops import indexing

Reduction = Literal["none", "sum", "mean"]


@translation("NegativeLogLikelihoodLoss")
def likelihood(
    x: Value,
    labels: Value,
    weights: Value | None = None,
    *,
    ignore_index: int | None = None,
    reduction: Reduction = "mean",
) -> Value:
    if x.ndim < 2:
        raise ModelImportError(f"its input needs samples and classes, but has shape {x.shape}")
    labels = cast(shaped("labels", labels, x.shape[0], *x.shape[2:]), to=dt.INT64)
    counts = (
        call(ops.full, shape=labels.shape, value=True)
        if ignore_index is None
        else call(ops.not_equal, labels, ignore_index)
    )
    classes = call(indexing.checked_positions, call(ops.where, counts, labels, 0), size=x.shape[1])
    picked = call(ops.take_along_axis, wide(x), call(ops.expand_dims, classes, axis=1), axis=1)
    losses, shares = call(ops.negative, call(ops.squeeze, picked, axis=1)), cast(counts, to=x.dtype.widened)
    if weights:
        shares = call(ops.where, counts, call(ops.take, wide(shaped("weights", weights, x.shape[1])), classes), 0)
    losses = call(ops.where, counts, call(ops.multiply, losses, shares), 0)
    if reduction != "none":
        losses = call(ops.sum, losses)
    return cast(call(ops.divide, losses, call(ops.sum, shares)) if reduction == "mean" else losses, to=x.dtype)


@translation("SoftmaxCrossEntropyLoss")
def cross_entropy(
    x: Value,
    labels: Value,
    weights: Value | None = None,
    *,
    ignore_index: int | None = None,
    reduction: Reduction = "mean",
) -> list[Value]:
    logarithms = call(ops.log_softmax, wide(x), axis=1)
    loss = likelihood(logarithms, labels, weights, ignore_index=ignore_index, reduction=reduction)
    return [cast(each, to=x.dtype) for each in (loss, logarithms)]
