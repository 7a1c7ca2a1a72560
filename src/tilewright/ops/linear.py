"""Products of matrices and tensors. `dtype` is the type that operands are cast to before they are multiplied."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from tilewright import te
from tilewright.errors import DefinitionError
from tilewright.ir import Expr, Tensor, define
from tilewright.ir import dtype as dt
from tilewright.ir.define import converted
from tilewright.ops.arguments import check_shape
from tilewright.ops.pointwise import elementwise
from tilewright.ops.stages import ranges, stage
from tilewright.te.products import Products, matmul, wide_matmul
from tilewright.te.tensors import check_tensors


def batch_matmul(
    a: Tensor,
    b: Tensor,
    transpose_a: bool = False,
    transpose_b: bool = False,
    dtype: Any = None,
    *,
    name: str = "batch_matmul",
) -> Tensor:
    """`matmul` of two stacks of matrices."""
    check_tensors(name, a, b, min_rank=3)
    return matmul(a, b, transpose_a, transpose_b, dtype, name=name)


def dense(x: Tensor, weight: Tensor, bias: Tensor | None = None, dtype: Any = None, *, name: str = "dense") -> Tensor:
    """`x @ weight.T + bias`, with `weight` of shape (outputs, inputs)."""
    check_tensors(name, x, weight, min_rank=1)
    check_shape(name, "weight", weight, (weight.shape[0], x.shape[-1]))
    check_shape(name, "bias", bias, weight.shape[:1])
    if bias is None:
        return matmul(x, weight, transpose_b=True, dtype=dtype, name=name)
    sums, products = wide_matmul(x, weight, False, True, dtype, f"{name}.sum")
    return elementwise(products.plus, sums, bias, name=name)


def gemm(
    a: Tensor, b: Tensor, c: Tensor | None, alpha: float, beta: float, transpose_a: bool, transpose_b: bool
) -> Tensor:
    """`alpha * a @ b + beta * c`, in the type of `a`. With whole factors, integers never pass through a float."""
    is_whole = float(alpha).is_integer() and float(beta).is_integer()

    def scaled(x: Any, factor: float) -> Any:
        if a.dtype.is_float:
            return x if factor == 1 else x * factor
        if is_whole:
            return te.cast(x, a.dtype) * te.const(a.dtype.convert(int(factor)), a.dtype)
        return te.cast(x, dt.FLOAT64) * factor

    result = product = matmul(a, b, transpose_a, transpose_b, a.dtype.arithmetic)
    if c is not None and beta != 0:
        wide = converted(c, c.dtype.widened, "cast")
        result = elementwise(lambda v, addend: scaled(v, alpha) + scaled(addend, beta), product, wide, name="gemm")
        misfit = f"C has shape {c.shape}, which does not broadcast to {product.shape}"
        define.check_sizes(result.shape, product.shape, lambda: misfit)
    elif alpha != 1:
        result = elementwise(lambda v: scaled(v, alpha), product, name="gemm")
    return converted(result, a.dtype, "gemm")


def einsum(equation: str, *operands: Tensor, dtype: Any = None, name: str = "einsum") -> Tensor:
    """NumPy's `einsum`. More than two operands are multiplied in pairs, from the left."""
    check_tensors(name, *operands)
    terms, result = _parse_equation(equation, operands, name)
    sizes: dict[str, Any] = {}
    for labels, operand in zip(terms, operands, strict=True):
        for label, size in zip(labels, operand.shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size != 1 and size != sizes[label]:
                message = f"in {name!r}, the index {label!r} has both sizes {sizes[label]} and {size}"
                raise define.SizesDiffer(message, (sizes[label], size), broadcasts=True)
    summed = [size for label, size in sizes.items() if label not in result]
    only_moves = len(operands) == 1 and not summed
    products = Products.of(operands, math.prod(summed), operands[0].dtype if only_moves and dtype is None else dtype)
    pending = [_Factor(labels, operand) for labels, operand in zip(terms, operands, strict=True)]
    while len(pending) > 2:
        later = {*result, *(label for factor in pending[2:] for label in factor.labels)}
        kept = [label for label in dict.fromkeys(pending[0].labels + pending[1].labels) if label in later]
        pending[:2] = [_Factor(kept, _contract(pending[:2], kept, sizes, products, f"{name}.pair"), is_wide=True)]
    return products.rounded(_contract(pending, result, sizes, products, name))


class _Factor(NamedTuple):
    labels: list[str]
    tensor: Tensor
    is_wide: bool = False  # Whether it is a partial result, which must not be rounded.


def _parse_equation(equation: str, operands: Sequence[Tensor], name: str) -> tuple[list[list[str]], list[str]]:
    """Labels for the dimensions of each operand and of the result. Those under `...` are b0, b1... from the right."""
    term = r"[a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?"
    match = re.fullmatch(rf"({term}(?:,{term})*)(?:->({term}))?", str(equation).replace(" ", ""))
    if not match or len(texts := match[1].split(",")) != len(operands):
        raise DefinitionError(f"{name!r} cannot read {equation!r} as an equation of {len(operands)} operands")

    def labels(text: str, hidden: int) -> list[str]:
        before, dots, after = text.partition("...")
        return [*before, *(f"b{n}" for n in reversed(range(hidden if dots else 0))), *after]

    hidden = [x.ndim - len(text.replace("...", "")) for text, x in zip(texts, operands, strict=True)]
    terms = [labels(text, count) for text, count in zip(texts, hidden, strict=True)]
    if any(len(found) != x.ndim for found, x in zip(terms, operands, strict=True)):
        raise DefinitionError(f"in {name!r}, {equation!r} does not fit the shapes {[x.shape for x in operands]}")
    counts = Counter(label for found in terms for label in found)
    single = "".join(sorted(label for label, count in counts.items() if count == 1 and len(label) == 1))
    result = labels(f"...{single}" if match[2] is None else match[2], max(hidden))
    if len(set(result)) < len(result) or not counts.keys() >= set(result):
        raise DefinitionError(f"in {name!r}, the result of {equation!r} needs distinct indices that its operands have")
    return terms, result


def _contract(
    factors: Sequence[_Factor], result: list[str], sizes: dict[str, Any], products: Products, name: str
) -> Tensor:
    labels = dict.fromkeys(label for factor in factors for label in factor.labels)
    summed = [label for label in labels if label not in result]
    axes = ranges([sizes[label] for label in summed], summed)

    def element(*i: Expr) -> Any:
        at = dict(zip([*result, *summed], [*i, *(axis.var for axis in axes)], strict=True))

        def read(factor: _Factor) -> Expr:
            value = define.broadcast_read(factor.tensor, [at[label] for label in factor.labels])
            return value if factor.is_wide else products.factor(value)

        first, *rest = map(read, factors)
        return products.total(first * rest[0] if rest else first, axes)

    return stage([sizes[label] for label in result], element, name, result)
