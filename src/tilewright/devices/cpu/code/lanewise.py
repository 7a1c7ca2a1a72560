"""LLVM functions that treat every lane alike, and values with which they can be written as formulas."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tilewright.devices.cpu.code.extremes import CURRENT_ROUNDING
from tilewright.devices.cpu.code.writer import Value, Writer, constant

SCALED_LANES = 16
_SCALE = "llvm.x86.avx512.mask.scalef.ps.512"


class LanewiseFunction(Writer):
    """One function, being written. No instruction has fast-math flags, so LLVM keeps every rounding as written."""

    def __init__(
        self, symbol: str, elements: Sequence[str], lanes: int, has_fma: bool, can_scale: bool = False
    ) -> None:
        """If it `can_scale`, one instruction multiplies sixteen floats by powers of two."""
        super().__init__(declarations={})
        self.symbol, self.has_fma, self.can_scale = symbol, has_fma, can_scale
        self.arguments = [Lanes(self, Value(f"%x{index}", element, lanes)) for index, element in enumerate(elements)]

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{len(self.lines)}"

    def definitions(self, result: Lanes, inlining: str = "alwaysinline") -> tuple[str, ...]:
        parameters = ", ".join(str(argument.value) for argument in self.arguments)
        head = f"define internal {result.value.type} @{self.symbol}({parameters}) {inlining} nounwind {{"
        return (*self.declarations, "\n".join([head, *self.lines, f"  ret {result.value}", "}"]))


def _operator(on_integers: str = "", on_floats: str = "") -> Callable[[Lanes, Lanes | float], Lanes]:
    """A method that writes the instruction with one of these opcodes."""

    def method(self: Lanes, other: Lanes | float) -> Lanes:
        return self.binary(on_floats if self.value.is_float else on_integers, other)

    return method


class Lanes:
    """A value in each lane. Integers are unsigned in comparisons and shifts; comparing a NaN gives false."""

    def __init__(self, function: LanewiseFunction, value: Value) -> None:
        self.out, self.value = function, value

    __add__ = _operator("add", "fadd")
    __sub__ = _operator("sub", "fsub")
    __mul__ = _operator("mul", "fmul")
    __truediv__ = _operator(on_floats="fdiv")
    __and__ = _operator("and")
    __or__ = _operator("or")
    __xor__ = _operator("xor")
    __lshift__ = _operator("shl")
    __rshift__ = _operator("lshr")
    __lt__ = _operator("icmp ult", "fcmp olt")
    __gt__ = _operator("icmp ugt", "fcmp ogt")
    __ge__ = _operator("icmp uge", "fcmp oge")
    equals = _operator("icmp eq", "fcmp oeq")

    def __neg__(self) -> Lanes:
        return Lanes(self.out, self.out.negate(self.value))

    def __abs__(self) -> Lanes:
        return self.intrinsic("fabs")

    def __invert__(self) -> Lanes:
        return self ^ -1

    def like(self, other: Lanes | float) -> Lanes:
        if isinstance(other, Lanes):
            return other
        element = self.value.element
        number = float(np.float32(other)) if element == "float" else other
        scalar = constant(number, element) if self.value.is_float else Value(str(number), element)
        return Lanes(self.out, self.out.splat(scalar, self.value.lanes))

    def binary(self, opcode: str, other: Lanes | float) -> Lanes:
        return Lanes(self.out, self.out.binary(opcode, self.value, self.like(other).value))

    def cast(self, opcode: str, element: str) -> Lanes:
        return Lanes(self.out, self.out.convert(opcode, self.value, element))

    def intrinsic(self, name: str, *others: Lanes | float) -> Lanes:
        return Lanes(self.out, self.out.intrinsic(name, self.value, *(self.like(other).value for other in others)))

    def bits(self) -> Lanes:
        return self.cast("bitcast", {"float": "i32", "double": "i64"}[self.value.element])

    def as_float(self) -> Lanes:
        return self.cast("bitcast", {"i32": "float", "i64": "double"}[self.value.element])

    def fma(self, factor: Lanes | float, addend: Lanes | float) -> Lanes:
        """self * factor + addend, with one rounding where the CPU can and two where it cannot."""
        return self.intrinsic("fma", factor, addend) if self.out.has_fma else self * factor + addend

    def scaled(self, exponent: Lanes, kept: Lanes) -> Lanes:
        """self * 2 ** exponent, rounded once, and zero in the lanes not `kept`. For a function that `can_scale`."""
        out, parts = self.out, []
        for first in range(0, self.value.lanes, SCALED_LANES):
            lanes = range(first, first + SCALED_LANES)
            x, n, mask = (out.shuffle(each.value, lanes) for each in (self, exponent, kept))
            bits = out.emit(f"bitcast {mask} to i16", "i16")
            parts.append(out.call(_SCALE, "float", x, n, x.like(0), bits, CURRENT_ROUNDING))
        return Lanes(out, out.joined(parts))

    def polynomial(self, coefficients: Sequence[Lanes | float]) -> Lanes:
        """By Horner's rule. The constant term comes first."""
        total = self.like(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = total.fma(self, coefficient)
        return total

    def long_polynomial(self, coefficients: Sequence[float]) -> Lanes:
        """For an odd number of terms. Taking them in pairs halves the chain of dependent instructions."""
        pairs = [self.fma(high, low) for low, high in zip(coefficients[1::2], coefficients[2::2], strict=True)]
        return (self * self).polynomial(pairs).fma(self, coefficients[0])

    def replaced(self, condition: Lanes, other: Lanes | float) -> Lanes:
        """`other` where `condition` holds, and self elsewhere."""
        return Lanes(self.out, self.out.select(condition.value, self.like(other).value, self.value))

    def at_least(self, low: float) -> Lanes:
        """A NaN stays a NaN, as it does in `at_most`. Each is one instruction on x86 and on ARM."""
        return self.replaced(self < low, low)

    def at_most(self, high: float) -> Lanes:
        return self.replaced(self > high, high)

    def is_nan(self) -> Lanes:
        return self.binary("fcmp uno", 0.0)


def libm(name: str, *operands: Lanes) -> Lanes:
    """The C library's function, called once for each lane."""
    out, (_, element, lanes) = operands[0].out, operands[0].value
    symbol, parameters = name + "f" * (element == "float"), ", ".join([element] * len(operands))
    out.declarations[f"declare {element} @{symbol}({parameters}) nounwind willreturn memory(none)"] = None
    calls = (out.call(symbol, element, *(out.lane(x.value, lane) for x in operands)) for lane in range(lanes))
    return Lanes(out, next(calls) if lanes == 1 else out.gather(calls, element, lanes))


def libm_where(condition: Lanes, name: str, x: Lanes, usual: Lanes) -> Lanes:
    """libm's result in the lanes where a rare `condition` holds, and `usual` in the others."""
    out, (_, element, lanes) = x.out, x.value
    helper = LanewiseFunction(f"{out.symbol}.libm", [element], lanes, out.has_fma)
    out.declarations.update(dict.fromkeys(helper.definitions(libm(name, *helper.arguments), "noinline cold")))
    mask = out.emit(f"bitcast {condition.value} to i{lanes}", f"i{lanes}")
    is_needed = out.binary("icmp ne", mask, Value("0", mask.element))
    out.do(f"br label %test\ntest:\n  br {is_needed}, label %rare, label %join\nrare:")
    mended = out.select(condition.value, out.call(helper.symbol, element, x.value), usual.value)
    out.do("br label %join\njoin:")
    joined = out.emit(f"phi {mended.type} [{usual.value.name}, %test], [{mended.name}, %rare]", element, lanes)
    return Lanes(out, joined)
