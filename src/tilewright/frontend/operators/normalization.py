"""Softmax and the norms. Statistics are float32, or float64 if the data or `stash_type` is."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from tilewright import ops, te
from tilewright.frontend.operators.pointwise import cast, formula, wide, widening
from tilewright.frontend.operators.reductions import reduced
from tilewright.frontend.registry import operator
from tilewright.frontend.value import Value
from tilewright.ir import Expr, Tensor
from tilewright.ir import dtype as dt
from tilewright.ir.dtype import DType
from tilewright.ir.row_major import ravel
from tilewright.ops.arguments import one_axis, replaced
from tilewright.ops.normalization import standard_scores
from tilewright.ops.reductions import Folding
from tilewright.ops.stages import stage

FLOAT = dt.FLOAT32


def _from_axis(x: Value, axis: int) -> list[int]:
    """The stored positions of `axis` and of every dimension after it."""
    return [x.position(n) for n in range(one_axis(x.name, axis, x.ndim), x.ndim)]


def _hardmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    folding = Folding("hardmax", x, axes)
    first = ops.argmax(x, axes)

    def element(*i: Expr) -> Expr:
        return te.cast(ravel([i[n] for n in folding.axes], folding.sizes) == folding.read(first, i), x.dtype)

    return stage(x.shape, element, "hardmax")


def _register_softmax(op_type: str, function: Callable[[Tensor, Sequence[int]], Tensor]) -> None:
    @operator(op_type)
    def over_trailing_axes(x: Value, *, axis: int = 1) -> Tensor:
        return function(x.tensor(), range(one_axis(x.name, axis, x.ndim), x.ndim))

    @operator(op_type, since=13)
    def over_one_axis(x: Value, *, axis: int = -1) -> Value:
        return x.like(function(x.stored, [x.position(axis)]))


_register_softmax("Softmax", ops.softmax)
_register_softmax("LogSoftmax", ops.log_softmax)
_register_softmax("Hardmax", _hardmax)


def _stashed(x: Value, stash_type: DType) -> Value:
    return cast(x, to=stash_type) if stash_type == dt.FLOAT64 else x


@operator("LayerNormalization")
def layer_norm(
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: DType = FLOAT,
) -> list[Value]:
    folding = Folding("layer_norm", _stashed(x, stash_type).stored, _from_axis(x, axis), keepdims=True)
    score, *statistics = standard_scores(folding, epsilon, "layer_norm")
    scores = x.like(stage(folding.x.shape, score, "layer_norm.scores"))
    operands = [scores, scale, bias] if bias else [scores, scale]
    y = formula("layer_norm", lambda v, gain, *shift: te.cast(sum(shift, v * gain), x.dtype), *operands)
    return [y, *(cast(x.like(each), to=stash_type) for each in statistics)]


@operator("RMSNormalization")
def rms_norm(x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: DType = FLOAT) -> Value:
    scores = x.like(ops.rms_norm(_stashed(wide(x), stash_type).stored, axis=_from_axis(x, axis), eps=epsilon))
    return formula("rms_norm", lambda v, gain: te.cast(v * gain, scale.dtype), scores, scale)


@operator("BatchNormalization")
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
) -> list[Any]:
    # The data and the parameters may each have a type of their own.
    dtype = dt.FLOAT64 if dt.FLOAT64 in (x.dtype, scale.dtype, mean.dtype) else FLOAT
    data, gain, shift, centre, spread = (cast(each, to=dtype) for each in (x, scale, bias, mean, var))
    if not spatial and gain.ndim > 1:  # Each element of a sample has its own parameters.
        y = formula(
            "batch_norm",
            lambda v, g, b, m, s: (v - m) * te.rsqrt(s + epsilon) * g + b,
            data,
            gain,
            shift,
            centre,
            spread,
        )
        return [cast(y, to=x.dtype)]
    if x.ndim == 1:  # One channel.
        data = data.reshaped((x.size, 1))
    running = []
    if training_mode:
        others = [n for n in range(data.ndim) if n != 1]
        seen = [reduced(statistic, data, others, keepdims=0) for statistic in (ops.mean, ops.var)]
        running = [
            formula("running", lambda old, new: te.cast(old * momentum + new * (1 - momentum), mean.dtype), *pair)
            for pair in zip((centre, spread), seen, strict=True)
        ]
        centre, spread = seen
    statistics = (centre.tensor(), spread.tensor())
    y = data.like(ops.batch_norm(data.stored, *statistics, gain.tensor(), shift.tensor(), data.position(1), epsilon))
    return [cast(y.reshaped(x.shape), to=x.dtype), *running]


def _samples_first(x: Value) -> Value:
    return x if x.order[:1] == (0,) else Value(x.tensor())


@operator("InstanceNormalization")
def instance_norm(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    x = _samples_first(x)
    return x.like(ops.instance_norm(x.stored, scale.tensor(), bias.tensor(), x.position(1), epsilon))


@operator("GroupNormalization")
def group_norm_18(x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5) -> Value:
    """Scale and bias have one entry for each group."""
    gain, shift = (Value(ops.repeat(value.tensor(), x.shape[1] // num_groups, 0)) for value in (scale, bias))
    return group_norm(x, gain, shift, num_groups=num_groups, epsilon=epsilon)


@operator("GroupNormalization", since=21)
def group_norm(
    x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5, stash_type: DType = FLOAT
) -> Value:
    data = _samples_first(_stashed(x, stash_type))
    y = ops.group_norm(data.stored, num_groups, scale.tensor(), bias.tensor(), data.position(1), epsilon)
    return cast(data.like(y), to=x.dtype)


@operator("MeanVarianceNormalization")
@widening
def mean_variance_norm(x: Value, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Value:
    mean, deviation = (reduced(statistic, x, axes, keepdims=1) for statistic in (ops.mean, ops.std))
    return formula("standardize", lambda v, centre, spread: (v - centre) / (spread + epsilon), x, mean, deviation)


@operator("LpNormalization")
@widening
def lp_norm(x: Value, *, axis: int = -1, p: Literal[1, 2] = 2) -> Value:
    total = reduced(ops.sum, x.like(ops.abs(x.stored) if p == 1 else ops.square(x.stored)), [axis], keepdims=1)
    return formula("lp_norm", lambda v, t: te.if_then_else(t == 0, 0, v / (t if p == 1 else te.sqrt(t))), x, total)


@operator("LRN")
@widening
def local_response_norm(x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Value:
    axis, data = x.position(1), x.stored
    padded = ops.pad(data, replaced([0] * x.ndim, axis, ((size - 1) // 2, size // 2)), name="lrn.pad")
    k = te.reduce_axis((0, size), "k")
    total = stage(data.shape, lambda *i: te.sum(padded(*replaced(i, axis, i[axis] + k)) ** 2, axis=k), "lrn.sum")
    return x.like(ops.elementwise(lambda v, t: v * te.power(bias + alpha / size * t, -beta), data, total, name="lrn"))
