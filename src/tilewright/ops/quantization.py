"""Between real numbers and the small integers that stand for them: value = (code - zero) * scale."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from tilewright import te
from tilewright.errors import DefinitionError
from tilewright.ir import DType, Expr, Op, Tensor, arith, define
from tilewright.ir import dtype as dt
from tilewright.ops.arguments import is_integer, one_axis, replaced
from tilewright.ops.pointwise import elementwise
from tilewright.ops.stages import ranges, stage
from tilewright.te.tensors import check_tensors

_range_of = te.comm_reducer(
    lambda a, b: (te.min(a[0], b[0]), te.max(a[1], b[1])), lambda *types: [te.const(0, each) for each in types], "range"
)


def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    dtype: Any = None,
    block: tuple[int, int] | None = None,
    saturate: bool = True,
    *,
    name: str = "quantize",
) -> Tensor:
    """`x / scale + zero`, rounded to the nearest `dtype`. Ties go to even, and the division is in `scale`'s type.

    `dtype` is by default that of `zero`, or else uint8. The parameters broadcast against `x`. With a `block` of
    `(axis, size)`, they have one element for every `size` along that axis.
    """
    codes = dt.parse(dtype if dtype is not None else dt.UINT8 if zero is None else zero.dtype)
    working = scale.dtype if scale.dtype.is_float else dt.FLOAT64

    def code(value: Expr, step: Expr, offset: Expr | None = None) -> Expr:
        ratio = te.cast(te.cast(te.cast(value, working) / te.cast(step, working), working), working.widened)
        return rounded(ratio, offset, codes, saturate)

    return _by_blocks(code, x, scale, zero, codes, block, name)


def rounded(value: Expr, zero: Expr | None, dtype: DType, saturate: bool = True) -> Expr:
    """The code of a value that has been divided by its scale."""
    value = value if dtype.is_float else te.nearbyint(value)
    if zero is not None:
        offset = te.cast(zero, value.dtype)
        value = te.if_then_else(offset == 0, value, value + offset) if dtype.is_float else value + offset
    return saturated(value, dtype) if saturate else te.cast(value, dtype)


def saturated(value: Expr, dtype: DType) -> Expr:
    """A cast under which a float of 8 bits or fewer stops at its largest value."""
    if not (dtype.is_float and dtype in dt.CODED):
        return te.cast(value, dtype)
    wide = te.cast(value, dt.FLOAT64 if value.dtype == dt.FLOAT64 else dt.FLOAT32)
    return te.cast(te.min(te.max(wide, dtype.limits[0]), dtype.limits[1]), dtype)


def dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    dtype: Any = None,
    block: tuple[int, int] | None = None,
    *,
    name: str = "dequantize",
) -> Tensor:
    """`(x - zero) * scale`, by default in `scale`'s type. The parameters are laid out as for `quantize`."""
    result = scale.dtype if dtype is None else dt.parse(dtype)
    wide = result.widened

    def value(code: Expr, step: Expr, offset: Expr | None = None) -> Expr:
        centred = te.cast(code, wide) if offset is None else te.cast(code, wide) - te.cast(offset, wide)
        return te.cast(centred * te.cast(step, wide), result)

    return _by_blocks(value, x, scale, zero, None if zero is None or zero.dtype.is_float else x.dtype, block, name)


def _by_blocks(
    formula: Callable[..., Expr],
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    codes: DType | None,
    block: tuple[int, int] | None,
    name: str,
) -> Tensor:
    parameters = [scale] if zero is None else [scale, zero]
    check_tensors(name, x, *parameters)
    if zero is not None and codes not in (None, zero.dtype):
        raise DefinitionError(f"the zero point of {name!r} must be {codes}, not {zero.dtype}")
    axis, size = (0, 1) if block is None else (one_axis(name, block[0], x.ndim), block[1])
    if not is_integer(size) or size < 1:
        raise DefinitionError(f"the block size of {name!r} must be a positive whole number, not {size}")
    blocks = x.shape if block is None else replaced(x.shape, axis, (x.shape[axis] + size - 1) // size)
    for what, each in zip(("scale", "zero point"), parameters, strict=False):
        _check_broadcast(name, what, each, blocks)

    def element(*i: Expr) -> Expr:
        at = i if block is None else replaced(i, axis, i[axis] // size)
        return formula(x(*i), *(define.broadcast_read(each, at) for each in parameters))

    return stage(x.shape, element, name)


def _check_broadcast(name: str, what: str, parameter: Tensor, shape: Sequence[Any]) -> None:
    pairs = [(own, size) for own, size in zip(parameter.shape[::-1], shape[::-1], strict=False) if own != 1]
    message = f"the {what} of {name!r} has shape {parameter.shape}, which does not fit {tuple(shape)}"
    if parameter.ndim > len(shape):
        raise DefinitionError(message)
    define.check_sizes([own for own, _ in pairs], [size for _, size in pairs], lambda: message)


def dynamic_quantize(x: Tensor, *, name: str = "dynamic_quantize") -> tuple[Tensor, Tensor, Tensor]:
    """`x` as uint8, with the scale and the zero point that just cover zero and all its elements. Returns all three."""
    check_tensors(name, x)
    axes = ranges(x.shape, [f"k{n}" for n in range(x.ndim)])
    low, high = te.compute((), lambda: _range_of((x(*axes), x(*axes)), axes), f"{name}.range")
    scale = stage((), lambda: te.if_then_else(high() == low(), 1.0, (high() - low()) / 255.0), f"{name}.scale")
    zero = stage((), lambda: rounded(-low() / scale(), None, dt.UINT8), f"{name}.zero")
    return quantize(x, scale, zero, name=name), scale, zero


def unpack(x: Tensor, bits: int, axis: int, length: int, is_signed: bool = False, *, name: str = "unpack") -> Tensor:
    """A byte for each of the first `length` fields along `axis`. The first field of a byte is its lowest."""
    axis = one_axis(name, axis, x.ndim)
    if x.dtype != dt.UINT8 or x.shape[axis] != -(-length * bits // 8):
        raise DefinitionError(f"{name!r} cannot find {length} fields of {bits} bits in {x.dtype}{list(x.shape)}")

    def element(*i: Expr) -> Any:
        value = field(lambda byte: x(*replaced(i, axis, byte)), i[axis], bits)
        return te.cast(value ^ 1 << bits - 1, dt.INT8) - (1 << bits - 1) if is_signed else value

    return stage(replaced(x.shape, axis, length), element, name)


def field(read: Callable[[Expr], Expr], position: Expr, bits: int) -> Any:
    """One of the fields that are packed in the bytes which `read` gives."""
    count = 8 // bits
    byte = read(position // count)
    return byte if count == 1 else (byte >> te.cast(position % count * bits, dt.UINT8)) & (1 << bits) - 1


def scaled_sums(sums: Tensor, scale: Tensor, bias: Tensor | None, *, name: str = "scaled") -> Tensor:
    """Sums of integer products as floats. An integer bias is in the sums' own units."""
    return elementwise(_scaled, sums, scale, *([] if bias is None else [bias]), name=name)


def _scaled(total: Expr, scale: Expr, bias: Expr | None = None) -> Any:
    if bias is not None and not bias.dtype.is_float:
        total, bias = total + bias, None
    value = te.cast(total, dt.FLOAT32) * te.cast(scale, dt.FLOAT32)
    return value if bias is None else value + bias


def requantize(
    sums: Tensor, scale: Tensor, bias: Tensor | None, zero: Tensor | None, dtype: DType, *, name: str = "requantize"
) -> Tensor:
    """The codes of `scaled_sums`, whose parameters have been divided by the codes' scale."""
    given = [each for each in (bias, zero) if each is not None]

    def code(total: Expr, step: Expr, *rest: Expr) -> Expr:
        return rounded(
            _scaled(total, step, None if bias is None else rest[0]), None if zero is None else rest[-1], dtype
        )

    return elementwise(code, sums, scale, *given, name=name)


def combined(op: Op, a: Tensor, b: Tensor, *, name: str = "parameter") -> Tensor:
    """Arithmetic in which a constant stays a tensor, so that layers which differ only in it are still one task."""
    return elementwise(lambda x, y: arith.binary(op, x, y), a, b, name=name)


def is_sum_safe(terms: Any, bias: int = 0) -> bool:
    """Whether so many products of centred 8-bit codes always fit int32."""
    return is_integer(terms) and math.prod((terms, 255, 255)) + bias <= dt.INT32.limits[1]
