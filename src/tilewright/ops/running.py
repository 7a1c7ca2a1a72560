"""Running sums and products along one axis, in time that is linear in its length."""

import math
import operator
from collections.abc import Callable
from typing import Any

from tilewright import te
from tilewright.ir import Expr, Tensor, promotion
from tilewright.ir import dtype as dt
from tilewright.ir.define import converted
from tilewright.ops.arguments import one_axis, replaced
from tilewright.ops.stages import stage
from tilewright.te.tensors import check_tensors

SHORT = 256  # Up to this length, plain accumulation rounds about as little as a pairwise sum does.


def cumsum(
    x: Tensor, axis: int, exclusive: bool = False, reverse: bool = False, *, dtype: Any = None, name: str = "cumsum"
) -> Tensor:
    """Running sums. `exclusive` leaves each element out of its own sum, and `reverse` runs from the end."""
    return _running(operator.add, 0, x, axis, exclusive, reverse, dtype, name)


def cumprod(
    x: Tensor, axis: int, exclusive: bool = False, reverse: bool = False, *, dtype: Any = None, name: str = "cumprod"
) -> Tensor:
    """Running products, with the options of `cumsum`."""
    return _running(operator.mul, 1, x, axis, exclusive, reverse, dtype, name)


def logcumsumexp(x: Tensor, axis: int, *, name: str = "logcumsumexp") -> Tensor:
    """The logarithms of running sums of exponentials, none of which overflows."""

    def step(total: Expr, element: Expr) -> Expr:
        larger = te.max(total, element)
        return te.if_then_else(te.isinf(larger), larger, larger + te.log1p(te.exp(-abs(total - element))))

    return _running(step, -math.inf, x, axis, False, False, x.dtype, name)


def _add_and_carry(total: Expr, lost: Expr, element: Expr) -> tuple[Expr, Expr]:
    """Kahan's summation: what one addition rounds away goes into the next."""
    addend = element + lost
    new_total = total + addend
    rounded_away = addend - (new_total - total)
    return new_total, te.if_then_else(te.isfinite(rounded_away), rounded_away, 0)


def _running(
    step: Callable[..., Any], unit: float, x: Tensor, axis: int, exclusive: bool, reverse: bool, dtype: Any, name: str
) -> Tensor:
    """A scan. `step` takes the states after one row and the next element. The first state is the result."""
    check_tensors(name, x)
    axis = one_axis(name, axis, x.ndim)
    size, others = x.shape[axis], replaced(x.shape, axis)
    dtype = promotion.NUMPY.total_type(x.dtype) if dtype is None else dt.parse(dtype)
    if size == 0:
        return stage(x.shape, lambda *i: te.const(unit, dtype), name)
    count, working = 1, dtype.widened
    if dtype.is_float and not (isinstance(size, int) and size <= SHORT):
        if step is operator.add:
            step, count = _add_and_carry, 2
        else:
            working = dt.FLOAT64
    states = [te.placeholder((size + 1, *others), working, f"{name}.state") for _ in range(count)]
    firsts = [stage((1, *others), lambda *i: te.const(unit, working), f"{name}.start") for _ in range(count)]

    def turned(position: Expr) -> Any:
        return size - 1 - position if reverse else position

    def later(t: Expr, *i: Expr) -> Any:
        element = te.cast(x(*i[:axis], turned(t - 1), *i[axis:]), dtype)
        return step(*(state(t - 1, *i) for state in states), te.cast(element, working))

    scanned = te.scan(firsts, te.compute(states[0].shape, later, f"{name}.step"), states, name=f"{name}.scan")
    rows = scanned[0] if count > 1 else scanned
    result = stage(x.shape, lambda *i: rows(turned(i[axis]) + (not exclusive), *replaced(i, axis)), name)
    return converted(result, dtype, name)
