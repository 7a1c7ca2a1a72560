"""Matrix products."""

from typing import Any

from tilewright import ops, te
from tilewright.errors import ModelImportError
from tilewright.frontend.operators.pointwise import wide
from tilewright.frontend.registry import operator
from tilewright.frontend.value import Value
from tilewright.ir import Tensor
from tilewright.ir import dtype as dt
from tilewright.ops.pointwise import as_dtype


@operator("MatMul")
def matmul(a: Value, b: Value) -> Tensor:
    return ops.matmul(a.tensor(), b.tensor(), dtype=a.dtype)


@operator("Gemm")
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    is_whole = float(alpha).is_integer() and float(beta).is_integer()

    def scaled(x: Any, factor: float) -> Any:
        if a.dtype.is_float:
            return x if factor == 1 else x * factor
        if is_whole:
            return te.cast(x, a.dtype) * te.const(a.dtype.convert(int(factor)), a.dtype)
        return te.cast(x, dt.FLOAT64) * factor

    product = ops.matmul(a.tensor(), b.tensor(), bool(transA), bool(transB), a.dtype.arithmetic)
    if c is None or beta == 0:
        result = product if alpha == 1 else ops.elementwise(lambda p: scaled(p, alpha), product, name="gemm")
        return as_dtype(result, a.dtype, "gemm")
    result = ops.elementwise(lambda p, q: scaled(p, alpha) + scaled(q, beta), product, wide(c).tensor(), name="gemm")
    if result.shape != product.shape:
        raise ModelImportError(f"C has shape {c.shape}, which does not broadcast to {product.shape}")
    return as_dtype(result, a.dtype, "gemm")


@operator("Einsum")
def einsum(first: Value, *rest: Value, equation: str) -> Tensor:
    return ops.einsum(equation, *(value.tensor() for value in (first, *rest)), dtype=first.dtype)
