"""One step of Gaussian elimination with row exchanges, on a batch of square matrices."""

from typing import Any

from tilewright import te
from tilewright.ir import Expr, Tensor, vouched_for
from tilewright.ir import dtype as dt
from tilewright.ops.reductions import argmax
from tilewright.ops.stages import stage


def eliminate(x: Tensor, product: Tensor, number: Tensor) -> list[Tensor]:
    """Clears the column `number` below the diagonal, and takes its pivot into the determinant so far."""
    column = number()

    def magnitude(*i: Expr) -> Expr:
        return te.if_then_else(te.cast(i[-1], dt.INT64) >= column, abs(x(*i, column)), -1)

    pivots = argmax(vouched_for(stage(x.shape[:-1], magnitude, "magnitudes")), -1)

    def element(*i: Expr) -> Any:
        batch, chosen = i[:-2], pivots(*i[:-2])
        row = te.if_then_else(te.cast(i[-2], dt.INT64) == chosen, column, te.cast(i[-2], dt.INT64))
        pivot = x(*batch, chosen, column)
        factor = te.if_then_else(pivot == 0, 0, x(*batch, row, column) / pivot)
        return x(*batch, row, i[-1]) - factor * x(*batch, chosen, i[-1])

    def factor(*i: Expr) -> Any:
        pivot = x(*i, pivots(*i), column)
        return product(*i) * te.if_then_else(pivots(*i) == column, pivot, -pivot)

    return [
        vouched_for(stage(x.shape, element, "eliminated")),
        vouched_for(stage(product.shape, factor, "determinant")),
    ]
