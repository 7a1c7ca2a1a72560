"""Matrix products."""

from tilewright import ops
from tilewright.frontend.registry import translation
from tilewright.graph import Value, call
from tilewright.ops import linear


@translation("MatMul")
def matmul(a: Value, b: Value) -> Value:
    return call(ops.matmul, a, b, dtype=a.dtype)


@translation("Gemm")
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    return call(linear.gemm, a, b, c, alpha=alpha, beta=beta, transpose_a=bool(transA), transpose_b=bool(transB))


@translation("Einsum")
def einsum(first: Value, *rest: Value, equation: str) -> Value:
    return call(ops.einsum, equation, first, *rest, dtype=first.dtype)
