"""Sums, extremes and statistics over some axes of a tensor, or over all of them if `axis` is None."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from tilewright import te
from tilewright.autodiff import NO_GRADIENT
from tilewright.ir import Expr, Tensor, index, ravel
from tilewright.ir import dtype as dt
from tilewright.ir.define import converted
from tilewright.ir.sizes import requiring
from tilewright.ops.arguments import Axes, check_float, some_axes
from tilewright.ops.pointwise import cast, elementwise, floor_divide, mod
from tilewright.ops.stages import ranges, stage
from tilewright.te.tensors import check_tensors


class Folding:
    """The index arithmetic of reducing some axes of `x`, for operators made of several stages."""

    def __init__(self, name: str, x: Tensor, axis: Axes, keepdims: bool = False) -> None:
        check_tensors(name, x)
        self.x, self.axes = x, sorted(some_axes(name, axis, x.ndim))
        self.sizes = [x.shape[n] for n in self.axes]
        self.count = math.prod(self.sizes)
        self._dimensions = [n for n in range(x.ndim) if keepdims or n not in self.axes]
        self.shape = tuple(1 if n in self.axes else x.shape[n] for n in self._dimensions)

    def fold(self, reducer: Callable[..., Any], term: Callable[..., Any], name: str) -> Tensor:
        """`term`, a function of an index into `x`, reduced."""
        folded = ranges(self.sizes, [f"k{n}" for n in self.axes])

        def element(*i: Expr) -> Any:
            at = dict(zip(self._dimensions, i, strict=True))
            at.update(zip(self.axes, [axis.var for axis in folded], strict=True))
            return reducer(term(*(at[n] for n in range(self.x.ndim))), axis=folded)

        return stage(self.shape, element, name)

    def read(self, reduced: Tensor, subscripts: Sequence[Expr]) -> Expr:
        """The element of a reduced tensor that an element of `x` belongs to."""
        return reduced(*(0 if n in self.axes else subscripts[n] for n in self._dimensions))

    def wide(self, *subscripts: Expr) -> Expr:
        """An element of `x` as a float of at least 32 bits. Integers become float64, as in NumPy."""
        return te.cast(self.x(*subscripts), self.x.dtype.arithmetic if self.x.dtype.is_float else dt.FLOAT64)

    def shift(self, name: str) -> Tensor:
        """The largest element, for a result that is the same whatever is subtracted, and so has no gradient in it."""
        largest = self.fold(te.max, self.wide, name)
        largest.op.attrs = {**largest.op.attrs, NO_GRADIENT: True}
        return largest

    def average(self, term: Callable[..., Any], name: str, correction: float = 0) -> Tensor:
        total = self.fold(te.sum, term, f"{name}.sum")
        freedom = te.cast(self.count, total.dtype) - te.cast(correction, total.dtype)
        return elementwise(lambda v: v / te.if_then_else(freedom > 0, freedom, 0), total, name=name)

    def variance(self, centre: Tensor, name: str, correction: float = 0) -> Tensor:
        """A second pass, because the mean of squares less the square of the mean cancels badly."""
        return self.average(lambda *i: (self.wide(*i) - self.read(centre, i)) ** 2, name, correction)


def sum(x: Tensor, axis: Axes = None, keepdims: bool = False, *, dtype: Any = None, name: str = "sum") -> Tensor:
    """The sum over `axis`, or over all axes. Integers add up in 64 bits unless `dtype` names another type."""
    return Folding(name, x, axis, keepdims).fold(partial(te.sum, dtype=dtype), x, name)


def prod(x: Tensor, axis: Axes = None, keepdims: bool = False, *, dtype: Any = None, name: str = "prod") -> Tensor:
    """The product over `axis`, or over all axes. Types are as in `sum`."""
    return Folding(name, x, axis, keepdims).fold(partial(te.prod, dtype=dtype), x, name)


def min(x: Tensor, axis: Axes = None, keepdims: bool = False, *, name: str = "min") -> Tensor:
    """The smallest element along `axis`, or of all. NaN wins."""
    return Folding(name, x, axis, keepdims).fold(te.min, x, name)


def max(x: Tensor, axis: Axes = None, keepdims: bool = False, *, name: str = "max") -> Tensor:
    """The largest element along `axis`, or of all. NaN wins."""
    return Folding(name, x, axis, keepdims).fold(te.max, x, name)


def all(x: Tensor, axis: Axes = None, keepdims: bool = False, *, name: str = "all") -> Tensor:
    """Whether every element along `axis`, or of the whole tensor, is nonzero."""
    return Folding(name, x, axis, keepdims).fold(lambda v, axis: te.min(te.cast(v, dt.BOOL), axis=axis), x, name)


def any(x: Tensor, axis: Axes = None, keepdims: bool = False, *, name: str = "any") -> Tensor:
    """Whether some element along `axis`, or of the whole tensor, is nonzero."""
    return Folding(name, x, axis, keepdims).fold(lambda v, axis: te.max(te.cast(v, dt.BOOL), axis=axis), x, name)


def _like(x: Tensor, result: Tensor) -> Tensor:
    """A statistic has the type of float input, and is float64 for any other."""
    return converted(result, x.dtype, result.name) if x.dtype.is_float else result


def mean(x: Tensor, axis: Axes = None, keepdims: bool = False, *, name: str = "mean") -> Tensor:
    """The average over `axis`, or over all axes. That of integers is float64."""
    folding = Folding(name, x, axis, keepdims)
    return _like(x, folding.average(folding.wide, name))


def truncated_mean(x: Tensor, axis: Axes = None, keepdims: bool = False, *, name: str = "mean") -> Tensor:
    """The exact mean of integers, rounded toward zero."""
    count = Folding(name, x, axis).count
    if x.dtype.bytes < 8:
        return elementwise(te.truncdiv, sum(cast(x, dt.INT64), axis, keepdims), count, name=name)
    # A sum of 64-bit integers may overflow where their mean does not, so each is divided first.
    quotients, remainders = sum(floor_divide(x, count), axis, keepdims), sum(mod(x, count), axis, keepdims)

    def toward_zero(whole: Expr, rest: Expr) -> Any:
        floor = whole + rest // count
        return floor + te.cast(te.all(floor < 0, rest % count != 0), x.dtype)

    return elementwise(toward_zero, quotients, remainders, name=name)


def var(x: Tensor, axis: Axes = None, keepdims: bool = False, ddof: float = 0, *, name: str = "var") -> Tensor:
    """The variance over `axis`: the squared deviations, divided by their count less `ddof`."""
    return _like(x, _wide_variance(x, axis, keepdims, ddof, name))


def std(x: Tensor, axis: Axes = None, keepdims: bool = False, ddof: float = 0, *, name: str = "std") -> Tensor:
    """The standard deviation: the square root of `var`."""
    return _like(x, elementwise(te.sqrt, _wide_variance(x, axis, keepdims, ddof, f"{name}.var"), name=name))


def _wide_variance(x: Tensor, axis: Axes, keepdims: bool, ddof: float, name: str) -> Tensor:
    folding = Folding(name, x, axis, keepdims)
    return folding.variance(folding.average(folding.wide, f"{name}.mean"), name, ddof)


def logsumexp(x: Tensor, axis: Axes = None, keepdims: bool = False, *, name: str = "logsumexp") -> Tensor:
    """`log(sum(exp(x)))` over `axis`, without overflow on the way."""
    check_float(name, x)
    folding = Folding(name, x, axis, keepdims)
    largest = folding.shift(f"{name}.max")
    shift = elementwise(lambda v: te.if_then_else(te.isfinite(v), v, 0), largest, name=f"{name}.shift")
    total = folding.fold(te.sum, lambda *i: te.exp(folding.wide(*i) - folding.read(shift, i)), f"{name}.sum")
    return elementwise(lambda t, s: te.cast(te.log(t) + s, x.dtype), total, shift, name=name)


def argmax(x: Tensor, axis: Axes = None, keepdims: bool = False, last: bool = False, *, name: str = "argmax") -> Tensor:
    """The int64 position of the first largest element, or of the `last`. NaN counts as largest."""
    return _position_of(te.max, Folding(name, x, axis, keepdims), last, name)


def argmin(x: Tensor, axis: Axes = None, keepdims: bool = False, last: bool = False, *, name: str = "argmin") -> Tensor:
    """The int64 position of the first smallest element, or of the `last`. NaN counts as smallest."""
    return _position_of(te.min, Folding(name, x, axis, keepdims), last, name)


def _position_of(extreme: Callable[..., Any], folding: Folding, last: bool, name: str) -> Tensor:
    """Two plain reductions, which vectorise where one over (position, value) pairs would not."""
    x = folding.x
    empty = f"{name!r} has no elements to choose from: {x.name!r} has shape {x.shape}"
    best = requiring(folding.fold(extreme, x, f"{name}.value"), index.less(0, folding.count), empty)

    def candidate(*i: Expr) -> Expr:
        found = te.any(x(*i) == folding.read(best, i), te.isnan(x(*i)))
        position = ravel([i[n] for n in folding.axes], folding.sizes)
        return te.cast(te.if_then_else(found, position, 0 if last else folding.count - 1), dt.INT64)

    return folding.fold(te.max if last else te.min, candidate, name)
