"""Products of quantised operands. The sums are exact, and wrap only if they pass int32."""

import math
from dataclasses import dataclass
from typing import Any

from tilewright import te
from tilewright.errors import DefinitionError
from tilewright.ir import Expr, Tensor, ravel, unravel
from tilewright.ir import dtype as dt
from tilewright.ir.define import broadcast_read, converted
from tilewright.ops.convolution import convolve
from tilewright.ops.quantization import field
from tilewright.ops.stages import ranges, stage
from tilewright.te.products import Products, matrix_product
from tilewright.te.tensors import check_tensors

_LARGEST_CODE = 127.0


@dataclass(frozen=True)
class _Centred(Products):
    """`limit` clips the second operand's codes. Written into the formula, it allows cheaper instructions."""

    zeros: tuple[Tensor | None, Tensor | None]
    limit: int | None

    def times(self, a: Expr, b: Expr) -> Any:
        factors = []
        for code, zero, limit in zip((a, b), self.zeros, (None, self.limit), strict=True):
            value = self.factor(code if limit is None else te.min(te.max(code, -limit), limit))
            factors.append(value if zero is None else value - self.factor(broadcast_read(zero, code.args)))
        return factors[0] * factors[1]


def _centred(
    name: str, a: Tensor, b: Tensor, zeros: tuple[Tensor | None, Tensor | None], limit: int | None
) -> Products:
    for codes, zero in zip((a, b), zeros, strict=True):
        check_tensors(name, codes, *([] if zero is None else [zero]))
        if codes.dtype.is_float or codes.dtype == dt.BOOL:
            raise DefinitionError(f"{name!r} multiplies integers, but {codes.name!r} is {codes.dtype}")
        if zero is None:
            continue
        fits = zero.ndim <= codes.ndim and all(
            n in (1, m) for n, m in zip(zero.shape[::-1], codes.shape[::-1], strict=False)
        )
        if not fits or zero.dtype != codes.dtype:
            given, own = (f"{each.dtype}{list(each.shape)}" for each in (zero, codes))
            raise DefinitionError(f"in {name!r}, a zero point of {given} does not fit its operand of {own}")
    return _Centred(dt.INT32, zeros, limit)


def integer_matmul(
    a: Tensor,
    b: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
    *,
    limit: int | None = None,
    name: str = "integer_matmul",
) -> Tensor:
    """`(a - a_zero) @ (b - b_zero)` in int32. Each zero point broadcasts against its operand.

    `limit` clips `b` to that magnitude. Weights that keep within 64 are multiplied faster on AVX2.
    """
    return matrix_product(
        a, b, transpose_a, transpose_b, lambda _: _centred(name, a, b, (a_zero, b_zero), limit), name
    )[0]


def integer_conv(
    x: Tensor,
    weight: Tensor,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    channels_last: bool = False,
    *,
    limit: int | None = None,
    name: str = "integer_conv",
) -> Tensor:
    """`conv` of `x - x_zero` by `weight - weight_zero`, in int32. `x_zero` is one number, and pads the image.

    The other arguments are as in `integer_matmul`.
    """
    products = _centred(name, x, weight, (x_zero, weight_zero), limit)
    if x_zero is not None and x_zero.size != 1:
        raise DefinitionError(f"the image of {name!r} has one zero point, not {x_zero.size}")
    fill = 0 if x_zero is None else x_zero(*[0] * x_zero.ndim)
    return convolve(x, weight, None, (groups, stride, padding, dilation), channels_last, products, fill, name)


def block_matmul(
    x: Tensor, codes: Tensor, scales: Tensor, zeros: Tensor | None, bits: int, *, name: str = "block_matmul"
) -> Tensor:
    """`x` times the transpose of weights in blocks, where each block of `x` is first rounded to int8.

    `codes` is (outputs, blocks, bytes), `scales` is (outputs, blocks), and `zeros` is packed like `codes`. Without
    those, the zero point is the middle code.
    """
    (*rows, depth), (outputs, blocks, size) = x.shape, (*codes.shape[:2], codes.shape[2] * 8 // bits)
    count, x = math.prod(rows), converted(x, dt.FLOAT32, f"{name}.wide")

    def element(m: Expr, block: Expr, j: Expr) -> Any:
        value = x(*unravel(m, rows), block * size + j)
        return value if blocks * size == depth else te.if_then_else(block * size + j < depth, value, 0.0)

    def code(m: Expr, block: Expr, j: Expr) -> Any:
        return te.cast(te.nearbyint(element(m, block, j) * inverse(m, block)), dt.INT8)

    def dot(m: Expr, block: Expr, n: Expr) -> Any:
        weight = field(lambda byte: codes(n, block, byte), j.var, bits)
        zero = 1 << bits - 1 if zeros is None else te.cast(field(lambda byte: zeros(n, byte), block, bits), dt.INT32)
        return te.sum(
            te.cast(rounded(m, block, j), dt.INT32) * (te.cast(weight, dt.INT32) - zero), axis=j, dtype=dt.INT32
        )

    def total(*i: Expr) -> Any:
        m, n = ravel(i[:-1], rows), i[-1]
        step = steps(m, each) * te.cast(scales(n, each), dt.FLOAT32)
        return te.sum(te.cast(dots(m, each, n), dt.FLOAT32) * step, axis=each)

    j, each = ranges([size, blocks], ["j", "block"])
    largest = stage((count, blocks), lambda m, block: te.max(abs(element(m, block, j.var)), axis=j), f"{name}.largest")
    inverse = stage(largest.shape, lambda *i: _LARGEST_CODE / largest(*i), f"{name}.inverse")
    steps = stage(largest.shape, lambda *i: largest(*i) / _LARGEST_CODE, f"{name}.steps")
    rounded = stage((count, blocks, size), code, f"{name}.rounded")
    dots = stage((count, blocks, outputs), dot, f"{name}.dots")
    return stage((*rows, outputs), total, name)
