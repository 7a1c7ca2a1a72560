"""Softmax and the norms. 16-bit floats are widened for the whole operator and rounded once at its end."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from tilewright import te
from tilewright.errors import DefinitionError
from tilewright.ir import FALSE, Expr, Tensor, ravel
from tilewright.ir import dtype as dt
from tilewright.ops import pointwise, reductions
from tilewright.ops.arguments import Axes, check_float, check_shape, is_integer, one_axis, replaced
from tilewright.ops.extents import divides
from tilewright.ops.pointwise import elementwise
from tilewright.ops.reductions import Folding
from tilewright.ops.shapes import pad, reshape
from tilewright.ops.stages import stage


def shifted_exponentials(folding: Folding, name: str, factor: Any = None) -> tuple[Tensor, Tensor]:
    """exp(x - max(x)), which cannot overflow, times any `factor`; and its sum."""
    largest = folding.shift(f"{name}.max")

    def element(*i: Expr) -> Any:
        power = te.exp(folding.wide(*i) - folding.read(largest, i))
        return power if factor is None else power * factor

    powers = stage(folding.x.shape, element, f"{name}.exp")
    return powers, folding.fold(te.sum, powers, f"{name}.sum")


def softmax(x: Tensor, axis: Axes = -1, *, name: str = "softmax") -> Tensor:
    """`exp(x) / sum(exp(x))` over `axis`, without overflow on the way."""
    check_float(name, x)
    folding = Folding(name, x, axis)
    powers, total = shifted_exponentials(folding, name)
    return stage(x.shape, lambda *i: te.cast(powers(*i) * (1 / folding.read(total, i)), x.dtype), name)


def log_softmax(x: Tensor, axis: Axes = -1, *, name: str = "log_softmax") -> Tensor:
    """The logarithm of `softmax`, which keeps its digits where that is near 0 or 1."""
    check_float(name, x)
    folding = Folding(name, x, axis)
    largest = folding.fold(te.max, folding.wide, f"{name}.max")

    def shifted(*i: Expr) -> Any:
        return folding.wide(*i) - folding.read(largest, i)

    # The largest elements add exactly one each. Counting them apart keeps a sum such as 1 + 1e-10 from rounding to 1.
    ties = folding.fold(te.sum, lambda *i: te.cast(shifted(*i) == 0, largest.dtype), f"{name}.ties")
    rest = folding.fold(te.sum, lambda *i: te.if_then_else(shifted(*i) == 0, 0, te.exp(shifted(*i))), f"{name}.sum")
    offset = elementwise(lambda ones, small: te.log1p(ones - 1 + small), ties, rest, name=f"{name}.log")
    return stage(x.shape, lambda *i: te.cast(shifted(*i) - folding.read(offset, i), x.dtype), name)


def hardmax(x: Tensor, axis: Axes = -1, *, name: str = "hardmax") -> Tensor:
    """1 for the first largest element over `axis`, and 0 for the others."""
    folding, first = Folding(name, x, axis), reductions.argmax(x, axis)

    def element(*i: Expr) -> Expr:
        return te.cast(ravel([i[n] for n in folding.axes], folding.sizes) == folding.read(first, i), x.dtype)

    return stage(x.shape, element, name)


def _inverse_root(variance: Tensor, eps: float, name: str) -> Tensor:
    wide = dt.promote(variance.dtype, dt.FLOAT32)
    return elementwise(lambda v: te.rsqrt(te.cast(v, wide) + te.cast(eps, wide)), variance, name=f"{name}.rstd")


def _standard_scores(folding: Folding, eps: float, name: str) -> tuple[Callable[..., Expr], Tensor, Tensor]:
    """(x - mean) / sqrt(variance + eps) as a function of an index, then the mean and the inverse of that root."""
    centre = folding.average(folding.wide, f"{name}.mean")
    inverse = _inverse_root(folding.variance(centre, f"{name}.var"), eps, name)
    return lambda *i: (folding.wide(*i) - folding.read(centre, i)) * folding.read(inverse, i), centre, inverse


def _affine(
    x: Tensor, score: Callable[..., Expr], weight: Tensor | None, bias: Tensor | None, axes: Sequence[int], name: str
) -> Tensor:
    check_shape(name, "weight", weight, [x.shape[n] for n in axes])
    check_shape(name, "bias", bias, [x.shape[n] for n in axes])

    def element(*i: Expr) -> Expr:
        value, at = score(*i), [i[n] for n in axes]
        value = value if weight is None else value * weight(*at)
        return te.cast(value if bias is None else value + bias(*at), x.dtype)

    return stage(x.shape, element, name)


def standardize(x: Tensor, axis: Axes, eps: float, *, name: str = "layer_norm") -> list[Tensor]:
    """A layer norm before its weight and its rounding, then its mean and its inverse deviation."""
    score, centre, inverse = _standard_scores(Folding(name, x, axis, keepdims=True), eps, name)
    return [stage(x.shape, score, f"{name}.scores"), centre, inverse]


def mean_variance_norm(x: Tensor, axis: Axes, eps: float, *, name: str = "standardize") -> Tensor:
    """Unlike a layer norm, it adds `eps` to the deviation itself."""
    statistics = reductions.mean(x, axis, keepdims=True), reductions.std(x, axis, keepdims=True)
    return elementwise(lambda v, centre, spread: (v - centre) / (spread + eps), x, *statistics, name=name)


def lp_normalize(x: Tensor, axis: Axes, p: Literal[1, 2], *, name: str = "lp_norm") -> Tensor:
    """`x` over its `p`-norm. Zeros stay zeros."""

    def element(v: Expr, total: Expr) -> Expr:
        return te.if_then_else(total == 0, 0, v / (total if p == 1 else te.sqrt(total)))

    powers = pointwise.abs(x) if p == 1 else pointwise.square(x)
    return elementwise(element, x, reductions.sum(powers, axis, keepdims=True), name=name)


def local_response_norm(x: Tensor, axis: int, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    """Divides each element by a power of the mean square of the `size` channels around it."""
    axis = one_axis("lrn", axis, x.ndim)
    padded = pad(x, replaced([0] * x.ndim, axis, ((size - 1) // 2, size // 2)), name="lrn.pad")
    k = te.reduce_axis((0, size), "k")
    squares = stage(x.shape, lambda *i: te.sum(padded(*replaced(i, axis, i[axis] + k)) ** 2, axis=k), "lrn.sum")
    return elementwise(lambda v, total: v * te.power(bias + alpha / size * total, -beta), x, squares, name="lrn")


def layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    axis: Axes = -1,
    eps: float = 1e-5,
    *,
    name: str = "layer_norm",
) -> Tensor:
    """Zero mean and unit variance over `axis`. `weight` and `bias` have the sizes of those axes."""
    check_float(name, x)
    folding = Folding(name, x, axis)
    return _affine(x, _standard_scores(folding, eps, name)[0], weight, bias, folding.axes, name)


def rms_norm(
    x: Tensor, weight: Tensor | None = None, axis: Axes = -1, eps: float = 1e-5, *, name: str = "rms_norm"
) -> Tensor:
    """Unit mean square over `axis`."""
    check_float(name, x)
    folding = Folding(name, x, axis)
    power = folding.average(lambda *i: folding.wide(*i) ** 2, f"{name}.power")
    inverse = _inverse_root(power, eps, name)
    return _affine(x, lambda *i: folding.wide(*i) * folding.read(inverse, i), weight, None, folding.axes, name)


def batch_norm(
    x: Tensor,
    mean: Tensor,
    var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    axis: int = 1,
    eps: float = 1e-5,
    *,
    name: str = "batch_norm",
) -> Tensor:
    """Inference with the given statistics, one for each channel along `axis`."""
    check_float(name, x)
    axis = one_axis(name, axis, x.ndim)
    check_shape(name, "mean", mean, [x.shape[axis]])
    check_shape(name, "variance", var, [x.shape[axis]])
    inverse = _inverse_root(var, eps, name)
    return _affine(x, lambda *i: (x(*i) - mean(i[axis])) * inverse(i[axis]), weight, bias, [axis], name)


def instance_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    axis: int = 1,
    eps: float = 1e-5,
    *,
    name: str = "instance_norm",
) -> Tensor:
    """Zero mean and unit variance for each sample, and each channel along `axis`."""
    check_float(name, x, min_rank=3)
    axis = _channel_axis(name, x, axis)
    folding = Folding(name, x, [n for n in range(1, x.ndim) if n != axis])
    return _affine(x, _standard_scores(folding, eps, name)[0], weight, bias, [axis], name)


def group_norm(
    x: Tensor,
    groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    axis: int = 1,
    eps: float = 1e-5,
    *,
    name: str = "group_norm",
) -> Tensor:
    """Zero mean and unit variance for each sample, and each group of channels along `axis`."""
    check_float(name, x, min_rank=2)
    axis = _channel_axis(name, x, axis)
    if not is_integer(groups) or groups < 1 or divides(groups, x.shape[axis]) is FALSE:
        raise DefinitionError(f"{name!r} cannot put {x.shape[axis]} channels into {groups} equal groups")
    width = x.shape[axis] // groups
    grouped = reshape(x, replaced(x.shape, axis, groups, width), name=f"{name}.groups")
    folding = Folding(name, grouped, [n for n in range(1, grouped.ndim) if n != axis])
    _, centre, inverse = _standard_scores(folding, eps, name)
    # Spreading the statistics over the channels first keeps the division out of the large stage.
    shape = (x.shape[0], x.shape[axis])
    shift = stage(shape, lambda n, c: centre(n, c // width), f"{name}.shift")
    scale = stage(shape, lambda n, c: inverse(n, c // width), f"{name}.scale")
    return _affine(x, lambda *i: (x(*i) - shift(i[0], i[axis])) * scale(i[0], i[axis]), weight, bias, [axis], name)


def _channel_axis(name: str, x: Tensor, axis: int) -> int:
    if (channels := one_axis(name, axis, x.ndim)) == 0:
        raise DefinitionError(f"axis 0 of {name!r} counts samples, so it cannot be the channel axis")
    return channels
