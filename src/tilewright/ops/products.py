"""The types in which matrix products and convolutions multiply, add up, and give their results."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from tilewright import te
from tilewright.ir import Axis, Expr, Tensor, arith
from tilewright.ir import dtype as dt
from tilewright.ir.dtype import DType
from tilewright.ops.pointwise import as_dtype


@dataclass(frozen=True)
class Products:
    """A sum of products. One of 16-bit floats stays in float32 until its operator has no more to add to it."""

    dtype: DType

    @classmethod
    def of(cls, factors: Sequence[Tensor], terms: Any, dtype: Any) -> "Products":
        """For sums of up to `terms` products. Integers of 8 and 16 bits get a type that no such sum can overflow."""
        if dtype is not None:
            return cls(dt.parse(dtype))
        common = reduce(dt.promote, (factor.dtype for factor in factors))
        if common.is_float or common == dt.BOOL or any(factor.dtype.bytes > 2 for factor in factors):
            return cls(common)
        largest = math.prod(max(map(abs, factor.dtype.limits)) for factor in factors)
        return cls(dt.INT32 if isinstance(terms, int) and terms * largest < 2**31 else dt.INT64)

    @property
    def wide(self) -> DType:
        return self.dtype.widened

    def factor(self, element: Expr) -> Expr:
        """`element`, ready to be multiplied."""
        return te.cast(te.cast(element, self.dtype), self.wide)

    def times(self, a: Expr, b: Expr) -> Any:
        return self.factor(a) * self.factor(b)

    def total(self, term: Expr, axes: Sequence[Axis]) -> Any:
        return te.sum(term, axis=axes, dtype=self.wide) if axes else term

    def rounded(self, sums: Tensor) -> Tensor:
        return as_dtype(sums, self.dtype, sums.name)

    def plus(self, total: Expr, bias: Expr) -> Expr:
        return arith.cast(dt.promote(self.dtype, bias.dtype), total + bias)
