"""The matrix product that `@` spells, and the types in which all sums of products multiply, add and round."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from tilewright.ir import Axis, DType, Expr, Tensor, arith, define
from tilewright.ir import dtype as dt
from tilewright.te.functions import cast
from tilewright.te.reducers import sum as sum_over
from tilewright.te.tensors import check_tensors, compute, reduce_axis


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
        return cast(cast(element, self.dtype), self.wide)

    def times(self, a: Expr, b: Expr) -> Any:
        return self.factor(a) * self.factor(b)

    def total(self, term: Expr, axes: Sequence[Axis]) -> Any:
        return sum_over(term, axis=axes, dtype=self.wide) if axes else term

    def rounded(self, sums: Tensor) -> Tensor:
        return define.converted(sums, self.dtype, sums.name)

    def plus(self, total: Expr, bias: Expr) -> Expr:
        return arith.cast(dt.promote(self.dtype, bias.dtype), total + bias)


def matmul(
    a: Tensor,
    b: Tensor,
    transpose_a: bool = False,
    transpose_b: bool = False,
    dtype: Any = None,
    *,
    name: str = "matmul",
) -> Tensor:
    """NumPy's `a @ b`: leading dimensions broadcast, and a vector is a row on the left and a column on the right."""
    sums, products = wide_matmul(a, b, transpose_a, transpose_b, dtype, name)
    return products.rounded(sums)


def wide_matmul(
    a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool, dtype: Any, name: str
) -> tuple[Tensor, Products]:
    """The product before any rounding to 16 bits, and its types."""
    return matrix_product(a, b, transpose_a, transpose_b, lambda depth: Products.of([a, b], depth, dtype), name)


def matrix_product(
    a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool, for_depth: Callable[[Any], Products], name: str
) -> tuple[Tensor, Products]:
    check_tensors(name, a, b, min_rank=1)
    *rows, depth = a.shape[-2:][::-1] if transpose_a else a.shape[-2:]
    other_depth, *columns = b.shape[-2:][::-1] if transpose_b else b.shape[-2:]
    if depth != other_depth:
        raise define.SizesDiffer(
            f"{name!r} cannot multiply the shapes {a.shape} and {b.shape}: it would sum over {depth} elements "
            f"of one and {other_depth} of the other",
            (depth, other_depth),
        )
    batch = define.broadcast_shape([a.shape[:-2], b.shape[:-2]], name)
    k, products = reduce_axis((0, depth), "k"), for_depth(depth)

    def element(*i: Expr) -> Any:
        outer, row, column = i[: len(batch)], i[len(batch) :][: len(rows)], i[len(batch) + len(rows) :]
        left = define.broadcast_read(a, (*outer, *((k.var, *row) if transpose_a else (*row, k.var))))
        right = define.broadcast_read(b, (*outer, *((*column, k.var) if transpose_b else (k.var, *column))))
        return products.total(products.times(left, right), [k])

    axes = [f"b{n}" for n in range(len(batch))] + ["i"] * len(rows) + ["j"] * len(columns)
    return compute((*batch, *rows, *columns), element, name, varargs_names=axes), products


Tensor.meanings["@"] = matmul
