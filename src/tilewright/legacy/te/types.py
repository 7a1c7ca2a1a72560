"""TVM's result types, which are much like C's. Scripts allocate their outputs with these in mind."""

import sys
from collections.abc import Sequence
from functools import reduce
from types import ModuleType

from tilewright.ir import Expr, Op, promotion
from tilewright.ir import dtype as dt
from tilewright.ir.dtype import INDEX, DType
from tilewright.ir.promotion import Value


class TvmRules(promotion.Rules):
    strict = False

    def common_type(self, values: Sequence[Value]) -> DType:
        typed = [value.dtype for value in values if isinstance(value, Expr)]
        beside = reduce(_promote, typed) if typed else INDEX
        literals = [_literal_type(value, beside) for value in values if not isinstance(value, Expr)]
        return reduce(_promote, [*typed, *literals])

    def function_type(self, values: Sequence[Value]) -> DType:
        return dtype if (dtype := self.common_type(values)).is_float else dt.FLOAT32

    def quotient_type(self, values: Sequence[Value]) -> DType | None:
        """`/` divides integers if either is unsigned."""
        if all(value.dtype.is_signed for value in values if isinstance(value, Expr)):
            return None
        return self.common_type(values).arithmetic

    def boolean_type(self, op: Op, values: Sequence[Value]) -> DType:
        return dt.INT32

    def total_type(self, dtype: DType) -> DType:
        return dt.INT32 if dtype == dt.BOOL else dtype

    def stored_type(self, value: Expr) -> DType:
        """Sizes are int32, and so is arithmetic on them, unless a number is written that is not."""
        if not value.reads_data and value.hi - value.lo < 2**64 - 1:
            return super().stored_type(value)
        numbers = [*value.value[0], value.value[1]] if value.op is Op.LINEAR else []
        return dt.INT32 if all(promotion.fits(number, dt.INT32) for number in numbers) else dt.INT64


TVM = TvmRules()
_LANGUAGE = ("tilewright.ir.", "tilewright.te.", "tilewright.legacy.")


def _of_a_script() -> TvmRules | None:
    """A script also writes arithmetic outside its formulas. It is known by where its `te`, or else `tvm`, is from."""
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(_LANGUAGE):
        frame = frame.f_back
    for name in ("te", "tvm", "tir", "topi"):
        if isinstance(module := frame.f_globals.get(name), ModuleType):
            return TVM if module.__name__.startswith("tilewright.legacy") else None
    return None


promotion.claims.append(_of_a_script)


def _literal_type(value: float, beside: DType) -> DType:
    """A literal is at least 32 bits wide: int8 + 1 is int32, and float16 * 0.5 is float32."""
    if isinstance(value, float):
        return dt.FLOAT64 if beside == dt.FLOAT64 else dt.FLOAT32
    if beside.is_float:
        return beside
    usual = dt.INT32 if beside.bytes < 4 else beside
    return next((dtype for dtype in (usual, INDEX) if promotion.fits(value, dtype)), dt.UINT64)


def _promote(a: DType, b: DType) -> DType:
    """Floats beat integers, then the wider type wins, then the unsigned one."""
    if a.is_float and b.is_float:
        return dt.promote(a, b)
    if a.is_float or b.is_float:
        return a if a.is_float else b
    return max(a, b, key=_integer_rank)


def _integer_rank(dtype: DType) -> float:
    if dtype == INDEX:
        return 4.25  # Just above int32, which it passes for in a definition.
    return 0 if dtype == dt.BOOL else dtype.bytes + 0.5 * (dtype.is_unsigned)
