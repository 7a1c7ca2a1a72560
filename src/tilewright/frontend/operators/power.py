"""Pow, whose base and exponent may have any two types. The result has the base's."""

from typing import Any

from tilewright import ops, te
from tilewright.frontend.operators.pointwise import cast, formula, widening
from tilewright.frontend.registry import translation
from tilewright.graph import Value, call
from tilewright.ir import Expr
from tilewright.ir import dtype as dt

_PERIOD = 2**62  # Modulo 2**64, the powers of a number repeat after so many, once they have started to.


@translation("Pow")
@widening
def power(x: Value, y: Value) -> Value:
    if x.dtype.is_float:
        return _of_a_float(x, y)
    if y.dtype.is_float:
        return _of_an_integer_by_a_float(x, cast(y, to=dt.FLOAT64))
    if y.dtype == dt.UINT64:
        y = formula("exponent", lambda n: te.cast(te.if_then_else(n < _PERIOD, n, n % _PERIOD + _PERIOD), dt.INT64), y)
    common = x.dtype if y.dtype.limits[1] <= x.dtype.limits[1] else dt.INT64
    return _raised(cast(x, to=common), y)


def _literal(x: Value, y: Value) -> Any:
    """The exponent if it is one known number, and else None."""
    return y.number() if y.array is not None and y.size == 1 and y.ndim <= x.ndim else None


def _raised(x: Value, y: Value) -> Value:
    """For an exponent that the base's type holds."""
    if (number := _literal(x, y)) is not None:
        return call(ops.power, x, number if x.dtype.is_float else te.const(number, x.dtype))
    return call(ops.power, x, cast(y, to=x.dtype))


def _of_a_float(x: Value, y: Value) -> Value:
    number = _literal(x, y)
    if dt.FLOAT32.holds(y.dtype) or (number is not None and x.dtype.convert(number) == number):
        return _raised(x, y)
    if y.dtype.is_float:
        return _raised(cast(x, to=dt.FLOAT64), y)
    return formula("power", _by_a_long_integer, cast(x, to=dt.FLOAT64), y)


def _by_a_long_integer(base: Expr, exponent: Expr) -> Expr:
    """Every large float is even, so the sign comes from the integer."""
    size = te.power(te.abs(base), te.cast(exponent, dt.FLOAT64))
    is_negative = te.any(base < 0, 1 / base < 0)  # The second finds -0.0.
    return te.if_then_else(te.all(is_negative, exponent % 2 != 0), -size, size)


def _of_an_integer_by_a_float(x: Value, y: Value) -> Value:
    """Exact where the exponent is whole and the result fits. float64 would drop an int64's last digits."""
    rough = _raised(cast(x, to=dt.FLOAT64), y)
    count = formula("exponent", lambda e: te.cast(te.max(te.min(e, 63.0), 0.0), dt.INT8), y)
    exact = _raised(cast(x, to=dt.INT64), count)
    dtype, (lowest, highest) = x.dtype, x.dtype.limits

    def chosen(estimate: Expr, whole: Expr, exponent: Expr, used: Expr) -> Expr:
        # A power that has wrapped around is far from its estimate.
        agrees = te.abs(te.cast(whole, dt.FLOAT64) - estimate) < 1e-9 * te.abs(estimate)
        fits = te.all(exponent == te.cast(used, dt.FLOAT64), agrees, whole >= lowest, whole <= highest)
        return te.if_then_else(fits, te.cast(whole, dtype), te.cast(estimate, dtype))

    return formula("power", chosen, rough, exact, y, count)
