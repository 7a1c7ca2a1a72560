"""Softmax and the norms. Statistics are float32, or float64 if the data or `stash_type` is."""

from collections.abc import Sequence
from typing import Any, Literal

from tilewright import ops, te
from tilewright.frontend.operators.pointwise import cast, formula, wide, widening
from tilewright.frontend.operators.shapes import reshaped
from tilewright.frontend.registry import translation
from tilewright.graph import Value, call, call_several
from tilewright.graph.values import Op
from tilewright.ir import DType, Expr
from tilewright.ir import dtype as dt
from tilewright.ops import normalization
from tilewright.ops.arguments import one_axis
from tilewright.ops.pointwise import scale_and_shift

FLOAT = dt.FLOAT32


def _from_axis(x: Value, axis: int) -> list[int]:
    return list(range(one_axis(x.name, axis, x.ndim), x.ndim))


@translation("Softmax", ops.softmax)
@translation("LogSoftmax", ops.log_softmax)
@translation("Hardmax", normalization.hardmax)
def over_trailing_axes(op: Op, x: Value, *, axis: int = 1) -> Value:
    return call(op, x, axis=_from_axis(x, axis))


@translation("Softmax", ops.softmax, since=13)
@translation("LogSoftmax", ops.log_softmax, since=13)
@translation("Hardmax", normalization.hardmax, since=13)
def over_one_axis(op: Op, x: Value, *, axis: int = -1) -> Value:
    return call(op, x, axis=axis)


def _stashed(x: Value, stash_type: DType) -> Value:
    return cast(x, to=stash_type) if stash_type == dt.FLOAT64 else x


@translation("LayerNormalization")
def layer_norm(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: DType = FLOAT,
) -> list[Value]:
    data = _stashed(x, stash_type)
    scores, *statistics = call_several(normalization.standardize, data, axis=_from_axis(x, axis), eps=epsilon)
    result = call(scale_and_shift, scores, scale, bias, dtype=x.dtype, name="layer_norm")
    return [result, *(cast(each, to=stash_type) for each in statistics)]


@translation("RMSNormalization")
def rms_norm(x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: DType = FLOAT) -> Value:
    scores = call(ops.rms_norm, _stashed(wide(x), stash_type), axis=_from_axis(x, axis), eps=epsilon)
    return call(scale_and_shift, scores, scale, None, dtype=scale.dtype, name="rms_norm")


@translation("BatchNormalization")
def batch_norm(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    var: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: Literal[0, 1] = 1,
) -> list[Value]:
    def with_own_parameters(v: Expr, gain: Expr, shift: Expr, centre: Expr, spread: Expr) -> Any:
        return (v - centre) * te.rsqrt(spread + epsilon) * gain + shift

    def updated(old: Expr, new: Expr) -> Expr:
        return te.cast(old * momentum + new * (1 - momentum), running_type)

    # The data and the parameters may each have a type of their own.
    dtype, running_type = dt.FLOAT64 if dt.FLOAT64 in (x.dtype, scale.dtype, mean.dtype) else FLOAT, mean.dtype
    data, gain, shift, *statistics = (cast(each, to=dtype) for each in (x, scale, bias, mean, var))
    if not spatial and gain.ndim > 1:  # Each element of a sample has its own parameters.
        return [cast(formula("batch_norm", with_own_parameters, data, gain, shift, *statistics), to=x.dtype)]
    if x.ndim == 1:  # One channel.
        data = reshaped(data, x.size, 1)
    running = []
    if training_mode:
        seen = [call(statistic, data, axis=[0, *range(2, data.ndim)]) for statistic in (ops.mean, ops.var)]
        running = [formula("running", updated, old, new) for old, new in zip(statistics, seen, strict=True)]
        statistics = seen
    result = call(ops.batch_norm, data, *statistics, gain, shift, eps=epsilon)
    return [cast(reshaped(result, *x.shape), to=x.dtype), *running]


@translation("InstanceNormalization")
def instance_norm(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    return call(ops.instance_norm, x, scale, bias, eps=epsilon)


@translation("GroupNormalization")
def group_norm_18(x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5) -> Value:
    """Scale and bias have one entry for each group."""
    gain, shift = (call(ops.repeat, each, repeats=x.shape[1] // num_groups, axis=0) for each in (scale, bias))
    return group_norm(x, gain, shift, num_groups=num_groups, epsilon=epsilon)


@translation("GroupNormalization", since=21)
def group_norm(
    x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5, stash_type: DType = FLOAT
) -> Value:
    return cast(call(ops.group_norm, _stashed(x, stash_type), num_groups, scale, bias, eps=epsilon), to=x.dtype)


@translation("MeanVarianceNormalization")
@widening
def mean_variance_norm(x: Value, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Value:
    return call(normalization.mean_variance_norm, x, axis=axes, eps=epsilon)


@translation("LpNormalization")
@widening
def lp_norm(x: Value, *, axis: int = -1, p: Literal[1, 2] = 2) -> Value:
    return call(normalization.lp_normalize, x, axis=axis, p=p)


@translation("LRN")
@widening
def local_response_norm(x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Value:
    return call(normalization.local_response_norm, x, axis=1, size=size, alpha=alpha, beta=beta, bias=bias)
