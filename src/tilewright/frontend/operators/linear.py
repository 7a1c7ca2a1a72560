"""Matrix products."""

from typing import Any

from tilewright import ops
from tilewright.errors import ModelImportError
from tilewright.frontend.registry import operator
from tilewright.frontend.value import Value
from tilewright.ir import Tensor
from tilewright.ops.pointwise import as_dtype


@operator("MatMul")
def matmul(a: Value, b: Value) -> Tensor:
    return ops.matmul(a.tensor(), b.tensor())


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
    def scaled(x: Any, factor: float) -> Any:
        return x if factor == 1 else x * factor

    product = ops.matmul(a.tensor(), b.tensor(), bool(transA), bool(transB))
    if c is None or beta == 0:
        return as_dtype(scaled(product, alpha), a.dtype, "gemm")
    result = ops.elementwise(lambda p, q: scaled(p, alpha) + scaled(q, beta), product, c.tensor(), name="gemm")
    if result.shape != product.shape:
        raise ModelImportError(f"C has shape {c.shape}, which does not broadcast to {product.shape}")
    return as_dtype(result, a.dtype, "gemm")


@operator("Einsum")
def einsum(first: Value, *rest: Value, equation: str) -> Tensor:
    return ops.einsum(equation, *(value.tensor() for value in (first, *rest)))
