"""Powers, which are exact for integers."""

from functools import reduce
from typing import Any

from tilewright.errors import DefinitionError
from tilewright.ir import arith, promotion
from tilewright.ir import dtype as dt
from tilewright.ir.dtype import INDEX, DType
from tilewright.ir.expr import Expr, Op, const

_MULTIPLIED = (1, 2, 3, 4)  # Exponents for which multiplying is far quicker than `pow`.


def power(base: Any, exponent: Any) -> Expr:
    """`base` to the power `exponent`, as `**` gives it. Powers of integers are exact."""
    values = arith.operands(base, exponent)
    if (dtype := promotion.rules().common_type(values)).is_float:
        return _of_floats(values[0], values[1], dtype)
    if not promotion.data_types(values):
        return _of_indices(*(arith.cast(INDEX, side) for side in arith.alike(*values)))
    if isinstance(values[1], int) and values[1] < 0:
        raise DefinitionError(f"`{base} ** {exponent}` raises an integer to a negative power; cast it to a float")
    if dtype in (INDEX, dt.BOOL):
        values = [_as_integer(value) for value in values]
    return _by_squaring(*arith.alike(*values))


def _as_integer(value: promotion.Value) -> promotion.Value:
    if not isinstance(value, Expr):
        return value
    return arith.cast(dt.INT8, value) if value.dtype == dt.BOOL else arith.storable(value)


def _of_floats(base: promotion.Value, exponent: promotion.Value, dtype: DType) -> Expr:
    if not isinstance(exponent, Expr) and exponent in _MULTIPLIED:
        factor = base if isinstance(base, Expr) and base.dtype.is_float else arith.alike(base, exponent)[0]
        return reduce(lambda a, b: arith.binary(Op.MUL, a, b), [factor] * int(exponent))
    result = arith.call("pow", base, exponent)
    if isinstance(exponent, int) and exponent % 2 and dtype.convert(exponent) != exponent:
        raise DefinitionError(
            f"{dtype} cannot hold the odd exponent {exponent}, so a negative base would lose its sign; "
            "cast the base to a wider type, or write the exponent as a float"
        )
    return result


def _of_indices(base: Expr, count: Expr) -> Expr:
    """A whole number if it surely is one and fits, as `2 ** i` does for a small `i`. Otherwise a float."""
    largest = max(-base.lo, base.hi)
    stays_small = largest <= 1 or (count.hi < 64 and largest**count.hi < 2**63)
    if count.lo >= 0 and (stays_small or (count.is_const and count.value <= max(_MULTIPLIED))):
        return _by_squaring(base, count)
    return arith.call("pow", base, count)


def _by_squaring(base: Expr, count: Expr) -> Expr:
    """Negative powers round toward zero."""
    result, square = const(1, base.dtype), base
    for bit in range(max(min(count.hi, 2**64 - 1), 1).bit_length()):
        is_set = bool(count.value >> bit & 1) if count.is_const else (count >> bit) & 1 != 0
        result = arith.select(is_set, arith.combine(Op.MUL, result, square), result)
        square = arith.combine(Op.MUL, square, square)
    return result if count.lo >= 0 else arith.select((count < 0) & (abs(base) != 1), 0, result)
