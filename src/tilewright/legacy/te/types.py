"""TVM's result types, which are much like C's. Scripts allocate their outputs with these in mind."""

from collections.abc import Sequence
from functools import reduce

from tilewright.adapter import Dialect, DType, Expr, Op, fits

Value = Expr | int | float
BOOL, INT32, INT64, UINT64, INDEX = map(DType, ("bool", "int32", "int64", "uint64", "index"))
FLOAT32, FLOAT64 = DType("float32"), DType("float64")


class TvmRules(Dialect):
    strict = False

    def common_type(self, values: Sequence[Value]) -> DType:
        typed = [value.dtype for value in values if isinstance(value, Expr)]
        beside = reduce(_promote, typed) if typed else INDEX
        literals = [_literal_type(value, beside) for value in values if not isinstance(value, Expr)]
        return reduce(_promote, [*typed, *literals])

    def function_type(self, values: Sequence[Value]) -> DType:
        return dtype if (dtype := self.common_type(values)).is_float else FLOAT32

    def quotient_type(self, values: Sequence[Value]) -> DType | None:
        """`/` divides integers if either is unsigned."""
        if all(value.dtype.is_signed for value in values if isinstance(value, Expr)):
            return None
        return self.common_type(values).arithmetic

    def boolean_type(self, op: Op, values: Sequence[Value]) -> DType:
        return INT32

    def total_type(self, dtype: DType) -> DType:
        return INT32 if dtype == BOOL else dtype

    def stored_type(self, value: Expr) -> DType:
        """Sizes are int32, and so is arithmetic on them, unless a number is written that is not."""
        if not value.reads_data and value.hi - value.lo < 2**64 - 1:
            return super().stored_type(value)
        numbers = [*value.value[0], value.value[1]] if value.op is Op.LINEAR else []
        return INT32 if all(fits(number, INT32) for number in numbers) else INT64


TVM = TvmRules()
# A script also writes arithmetic outside its formulas. It is known by where its `te`, or else `tvm`, is from.
TVM.claim_scripts("tilewright.legacy", ("te", "tvm", "tir", "topi"))


def _literal_type(value: float, beside: DType) -> DType:
    """A literal is at least 32 bits wide: int8 + 1 is int32, and float16 * 0.5 is float32."""
    if isinstance(value, float):
        return FLOAT64 if beside == FLOAT64 else FLOAT32
    if beside.is_float:
        return beside
    usual = INT32 if beside.bytes < 4 else beside
    return next((dtype for dtype in (usual, INDEX) if fits(value, dtype)), UINT64)


def _promote(a: DType, b: DType) -> DType:
    """Floats beat integers, then the wider type wins, then the unsigned one."""
    if a.is_float and b.is_float:
        return next(each for each in (a, b, FLOAT32) if each.holds(a) and each.holds(b))
    if a.is_float or b.is_float:
        return a if a.is_float else b
    return max(a, b, key=_integer_rank)


def _integer_rank(dtype: DType) -> tuple[int, int]:
    if dtype == INDEX:
        return 4, 1  # Just above int32, which it passes for in a definition.
    return (0, 0) if dtype == BOOL else (dtype.bytes, 2 if dtype.is_unsigned else 0)
