"""Matrix products, and determinants."""

from tilewright import ops
from tilewright.errors import ModelImportError
from tilewright.frontend.operators.pointwise import wide, widening
from tilewright.frontend.registry import translation
from tilewright.graph import Value, call, call_several, control
from tilewright.graph.assumptions import require
from tilewright.ir import index
from tilewright.ops import indexing, linear
from tilewright.ops.elimination import eliminate
from tilewright.ops.shapes import with_shape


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


@translation("GroupedMatMul")
@widening
def grouped_matmul(x: Value, weights: Value, groups: Value, bias: Value | None = None, *, transB: int = 0) -> Value:
    if (x.ndim, weights.ndim, groups.ndim) != (2, 3, 2):
        raise ModelImportError(f"the shapes {x.shape}, {weights.shape} and {groups.shape} do not fit it")
    chosen = call(indexing.checked_positions, groups, size=weights.shape[0])
    matrices = wide(call(ops.transpose, weights, axes=(0, 2, 1)) if transB else weights)
    products = call(indexing.grouped_matmul, x, matrices, chosen)
    return call(ops.add, products, call(ops.take, bias, chosen)) if bias else products


@translation("Det")
@widening
def determinant(x: Value) -> Value:
    if x.ndim < 2:
        raise ModelImportError(f"it needs square matrices, not the shape {x.shape}")
    *batch, size, columns = x.shape
    require(index.equal(size, columns), f"it needs square matrices, not the shape {x.shape}")
    starts = call(with_shape, x, shape=(*batch, size, size)), call(ops.full, shape=(*batch,), value=1, dtype=x.dtype)
    if size == 0:
        return starts[1]
    return control.repeat(size, lambda number, state: (call_several(eliminate, *state, number), []), starts)[0][1]
