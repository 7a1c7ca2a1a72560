"""Running sums and products along one axis, in time that is linear in its length."""

import operator
from collections.abc import Callable
from typing import Any

from tilewright import te
from tilewright.ir import Expr, Tensor, promotion
from tilewright.ir import dtype as dt
from tilewright.ir.dtype import DType
from tilewright.ops.arguments import one_axis, replaced
from tilewright.ops.pointwise import as_dtype
from tilewright.ops.stages import stage
from tilewright.te.tensors import check_tensors

SHORT = 256  # Up to this length, plain accumulation rounds about as little as a pairwise sum does.

#: From the states after one row, and the next element, the states after the next. The first state is the result.
Step = Callable[..., Any]


def cumsum(
    x: Tensor, axis: int, exclusive: bool = False, reverse: bool = False, *, dtype: Any = None, name: str = "cumsum"
) -> Tensor:
    """Running sums. `exclusive` leaves each element out of its own sum, and `reverse` runs from the end."""
    walk = _Walk(name, x, axis, exclusive, reverse, dtype)
    if walk.gathers_errors:
        return walk.run(_add_and_carry, [0, 0], walk.wide)
    return walk.run(operator.add, [0], walk.wide)


def cumprod(
    x: Tensor, axis: int, exclusive: bool = False, reverse: bool = False, *, dtype: Any = None, name: str = "cumprod"
) -> Tensor:
    """Running products, with the options of `cumsum`."""
    walk = _Walk(name, x, axis, exclusive, reverse, dtype)
    return walk.run(operator.mul, [1], dt.FLOAT64 if walk.gathers_errors else walk.wide)


def _add_and_carry(total: Expr, lost: Expr, element: Expr) -> tuple[Expr, Expr]:
    """Kahan's summation: what one addition rounds away goes into the next."""
    addend = element + lost
    new_total = total + addend
    rounded_away = addend - (new_total - total)
    return new_total, te.if_then_else(te.isfinite(rounded_away), rounded_away, 0)


class _Walk:
    def __init__(self, name: str, x: Tensor, axis: int, exclusive: bool, reverse: bool, dtype: Any) -> None:
        check_tensors(name, x)
        self._name, self._x, self._exclusive, self._reverse = name, x, exclusive, reverse
        self._axis = one_axis(name, axis, x.ndim)
        self._size = x.shape[self._axis]
        self._dtype = promotion.NUMPY.total_type(x.dtype) if dtype is None else dt.parse(dtype)
        self.wide = self._dtype.widened
        is_short = isinstance(self._size, int) and self._size <= SHORT
        self.gathers_errors = self._dtype.is_float and not is_short

    def run(self, step: Step, starts: list[int], working: DType) -> Tensor:
        """A scan whose states have the type `working`."""
        name, axis, shape = self._name, self._axis, self._x.shape
        if self._size == 0:
            return stage(shape, lambda *i: te.const(starts[0], self._dtype), name)
        others = replaced(shape, axis)
        states = [te.placeholder((self._size + 1, *others), working, f"{name}.state") for _ in starts]
        firsts = [stage((1, *others), lambda *i, s=start: te.const(s, working), f"{name}.start") for start in starts]

        def later(t: Expr, *i: Expr) -> Any:
            element = te.cast(self._x(*i[:axis], self._turned(t - 1), *i[axis:]), self._dtype)
            return step(*(state(t - 1, *i) for state in states), te.cast(element, working))

        scanned = te.scan(firsts, te.compute(states[0].shape, later, f"{name}.step"), states, name=f"{name}.scan")
        rows = scanned[0] if len(states) > 1 else scanned
        result = stage(shape, lambda *i: rows(self._turned(i[axis]) + (not self._exclusive), *replaced(i, axis)), name)
        return as_dtype(result, self._dtype, name)

    def _turned(self, position: Expr) -> Any:
        return self._size - 1 - position if self._reverse else position
