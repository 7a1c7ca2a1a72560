"""Math functions and half-precision conversions, as LLVM functions of any number of lanes."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from tilewright.devices.cpu.code import approximations, halves, minifloats
from tilewright.devices.cpu.code.lanewise import SCALED_LANES, Lanes, LanewiseFunction, libm
from tilewright.devices.cpu.code.writer import element_type
from tilewright.ir import DType
from tilewright.ir import dtype as dt
from tilewright.ir.arith import INTRINSICS, OF_TWO, ROUNDINGS
from tilewright.machine import Target

_APPROXIMATED = {"exp", "expm1", "log", "log1p", "log2", "log10", "pow", "tanh", "erf", "sigmoid", "sin", "cos"}
_MINIFLOATS = [each for each in dt.CODED if each.is_float]
_SHORT_INTEGERS = [each for each in dt.STORABLE + dt.CODED if (each.is_signed or each.is_unsigned) and each.bits <= 16]


def _saturated(dtype: DType, x: Lanes) -> Lanes:
    """LLVM's own saturating conversion goes lane by lane. A NaN fails each test, and ends as zero."""
    low, high = dtype.limits
    x = x.replaced(x.is_nan(), 0.0) if low else x
    x = x.like(low).replaced(x > low, x)
    return x.like(high).replaced(x < high, x).cast("fptosi", "i32").cast("trunc", element_type(dtype))


# The element type that each takes, and its portable code.
_CONVERSIONS: dict[str, tuple[str, Callable[[Lanes], Lanes]]] = {
    "from_float16": ("i16", halves.from_float16),
    "to_float16": ("float", halves.to_float16),
    "from_bfloat16": ("i16", halves.from_bfloat16),
    "to_bfloat16": ("float", halves.to_bfloat16),
    "rounded_to_odd": ("double", halves.rounded_to_odd),
    **{f"to_{each}": ("float", partial(_saturated, each)) for each in _SHORT_INTEGERS},
    **{f"to_{each}": ("float", partial(minifloats.to_minifloat, each)) for each in _MINIFLOATS},
    **{f"from_{each}": (element_type(each), partial(minifloats.from_minifloat, each)) for each in _MINIFLOATS},
}


class MathFunction(NamedTuple):
    """`symbol` has no "@". A module that calls it must hold each of `definitions`, once."""

    symbol: str
    definitions: tuple[str, ...]


def math_function(name: str, dtype: DType, lanes: int, target: Target) -> MathFunction:
    """A function on <lanes x T>, or on T for one lane, whose results do not depend on the number of lanes.

    A conversion has its own types, whatever `dtype` is.
    """
    if name in _CONVERSIONS:
        has_instruction = target.architecture == "aarch64" or "f16c" in target.instruction_sets
        return _conversion(name, lanes, has_instruction)
    return _function(name, dtype, lanes, target.has_fma, lanes % SCALED_LANES == 0 and target.has(["avx512f"]))


@cache
def _function(name: str, dtype: DType, lanes: int, has_fma: bool, can_scale: bool) -> MathFunction:
    elements = [element_type(dtype)] * (2 if name in OF_TWO else 1)
    function = LanewiseFunction(f"tw.{name}.{dtype}x{lanes}", elements, lanes, has_fma, can_scale)
    x = function.arguments[0]
    if name == "sqrt" or name in ROUNDINGS:
        result = x.intrinsic(name)
    elif name in _APPROXIMATED and dtype == dt.FLOAT32:
        result = getattr(approximations, name)(*function.arguments)
    elif name == "sigmoid":
        small = libm("exp", -abs(x))
        result = small.replaced(x >= 0.0, 1.0) / (small + 1.0)
    elif name in INTRINSICS:
        result = libm(name, *function.arguments)
    else:
        raise KeyError(f"no math function is named {name!r}")
    return MathFunction(function.symbol, function.definitions(result))


@cache
def _conversion(name: str, lanes: int, has_float16_instruction: bool) -> MathFunction:
    element, portable = _CONVERSIONS[name]
    function = LanewiseFunction(f"tw.{name}.x{lanes}", [element], lanes, has_fma=False)
    x = function.arguments[0]
    if has_float16_instruction and name == "from_float16":
        result = x.cast("bitcast", "half").cast("fpext", "float")
    elif has_float16_instruction and name == "to_float16":
        result = x.cast("fptrunc", "half").cast("bitcast", "i16")
    else:
        result = portable(x)
    return MathFunction(function.symbol, function.definitions(result))
