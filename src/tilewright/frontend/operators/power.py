"""Pow, whose base and exponent may have any two types. The result has the base's."""

from typing import Any

from tilewright import ops, te
from tilewright.frontend.operators.pointwise import cast, formula, widening
from tilewright.frontend.registry import DType, operator
from tilewright.frontend.value import Value, broadcasting
from tilewright.ir import Expr
from tilewright.ir import dtype as dt

_FLOAT64, _INT64 = DType("float64"), DType("int64")
_HELD_BY_FLOAT32 = ("int8", "uint8", "int16", "uint16", *dt.HALVES, "float32")
_PERIOD = 2**62  # Modulo 2**64, the powers of a number repeat after so many, once they have started to.


@operator("Pow")
@widening
def power(x: Value, y: Value) -> Value:
    if dt.is_float(x.dtype):
        return _of_a_float(x, y)
    if dt.is_float(y.dtype):
        return _of_an_integer_by_a_float(x, cast(y, to=_FLOAT64))
    if y.dtype == "uint64":
        y = formula("exponent", lambda n: te.cast(te.if_then_else(n < _PERIOD, n, n % _PERIOD + _PERIOD), "int64"), y)
    common = DType(x.dtype) if dt.integer_range(y.dtype)[1] <= dt.integer_range(x.dtype)[1] else _INT64
    return _raised(cast(x, to=common), y)


def _literal(x: Value, y: Value) -> Any:
    """The exponent if it is one known number, and else None."""
    return y.number() if y.array is not None and y.size == 1 and y.ndim <= x.ndim else None


def _raised(x: Value, y: Value) -> Value:
    """For an exponent that the base's type holds."""
    if (number := _literal(x, y)) is not None:
        return x.like(ops.power(x.stored, number if dt.is_float(x.dtype) else te.const(number, x.dtype)))
    return broadcasting(ops.power, x, cast(y, to=DType(x.dtype)))


def _of_a_float(x: Value, y: Value) -> Value:
    number = _literal(x, y)
    if y.dtype in _HELD_BY_FLOAT32 or (number is not None and dt.convert(number, x.dtype) == number):
        return _raised(x, y)
    if dt.is_float(y.dtype):
        return _raised(cast(x, to=_FLOAT64), y)
    return formula("power", _by_a_long_integer, cast(x, to=_FLOAT64), y)


def _by_a_long_integer(base: Expr, exponent: Expr) -> Expr:
    """Every large float is even, so the sign comes from the integer."""
    size = te.power(te.abs(base), te.cast(exponent, "float64"))
    is_negative = te.any(base < 0, 1 / base < 0)  # The second finds -0.0.
    return te.if_then_else(te.all(is_negative, exponent % 2 != 0), -size, size)


def _of_an_integer_by_a_float(x: Value, y: Value) -> Value:
    """Exact where the exponent is whole and the result fits. float64 would drop an int64's last digits."""
    rough = _raised(cast(x, to=_FLOAT64), y)
    count = formula("exponent", lambda e: te.cast(te.max(te.min(e, 63.0), 0.0), "int8"), y)
    exact = _raised(cast(x, to=_INT64), count)
    lowest, highest = dt.integer_range(x.dtype)

    def chosen(estimate: Expr, whole: Expr, exponent: Expr, used: Expr) -> Expr:
        # A power that has wrapped around is far from its estimate.
        agrees = te.abs(te.cast(whole, "float64") - estimate) < 1e-9 * te.abs(estimate)
        fits = te.all(exponent == te.cast(used, "float64"), agrees, whole >= lowest, whole <= highest)
        return te.if_then_else(fits, te.cast(whole, x.dtype), te.cast(estimate, x.dtype))

    return formula("power", chosen, rough, exact, y, count)
