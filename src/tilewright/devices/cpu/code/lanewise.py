"""A small builder for LLVM functions that treat every lane alike, so that they can be written as formulas."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_INTRINSIC_SUFFIX = {"float": "f32", "double": "f64"}
_PREDICATES = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge"}


class LanewiseFunction:
    """One function, being written. No instruction has fast-math flags, so LLVM keeps every rounding as written."""

    def __init__(self, symbol: str, elements: Sequence[str], lanes: int, has_fma: bool) -> None:
        self.symbol = symbol
        self.lanes = lanes
        self.has_fma = has_fma
        self.arguments = [Lanes(self, element, f"%x{index}") for index, element in enumerate(elements)]
        #: The top-level texts that the function refers to.
        self.needs: list[str] = []
        self._lines: list[str] = []

    def type_of(self, element: str) -> str:
        return element if self.lanes == 1 else f"<{self.lanes} x {element}>"

    def emit(self, element: str, instruction: str) -> Lanes:
        return Lanes(self, element, self.assign(instruction))

    def assign(self, instruction: str) -> str:
        name = f"%v{len(self._lines)}"
        self._lines.append(f"  {name} = {instruction}")
        return name

    def statement(self, text: str) -> None:
        self._lines.append(text)

    def constant(self, element: str, value: float) -> Lanes:
        if element in _INTRINSIC_SUFFIX:
            exact = float(np.float32(value)) if element == "float" else value
            literal = "0x" + struct.pack(">d", exact).hex()
        else:
            literal = str(value)
        return Lanes(self, element, literal if self.lanes == 1 else f"splat ({element} {literal})")

    def definitions(self, result: Lanes, inlining: str = "alwaysinline") -> tuple[str, ...]:
        parameters = ", ".join(map(str, self.arguments))
        head = f"define internal {result.type} @{self.symbol}({parameters}) {inlining} nounwind {{"
        return (*dict.fromkeys(self.needs), "\n".join([head, *self._lines, f"  ret {result}", "}"]))


@dataclass(frozen=True, eq=False)
class Lanes:
    """A value in each lane. Integers are unsigned in comparisons and shifts; comparing a NaN gives false."""

    function: LanewiseFunction
    element: str
    name: str

    @property
    def type(self) -> str:
        return self.function.type_of(self.element)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, value: Lanes | float) -> Lanes:
        return value if isinstance(value, Lanes) else self.function.constant(self.element, value)

    def binary(self, opcode: str, other: Lanes | float, element: str | None = None) -> Lanes:
        return self.function.emit(element or self.element, f"{opcode} {self}, {self.like(other).name}")

    def cast(self, opcode: str, element: str) -> Lanes:
        return self.function.emit(element, f"{opcode} {self} to {self.function.type_of(element)}")

    def intrinsic(self, name: str, *others: Lanes | float) -> Lanes:
        width = "" if self.function.lanes == 1 else f"v{self.function.lanes}"
        operands = ", ".join(str(self.like(operand)) for operand in (self, *others))
        callee = f"@llvm.{name}.{width}{_INTRINSIC_SUFFIX[self.element]}"
        return self.function.emit(self.element, f"call {self.type} {callee}({operands})")

    def bits(self) -> Lanes:
        return self.cast("bitcast", {"float": "i32", "double": "i64"}[self.element])

    def as_float(self) -> Lanes:
        return self.cast("bitcast", {"i32": "float", "i64": "double"}[self.element])

    def fma(self, factor: Lanes | float, addend: Lanes | float) -> Lanes:
        """self * factor + addend, with one rounding where the CPU can and two where it cannot."""
        return self.intrinsic("fma", factor, addend) if self.function.has_fma else self * factor + addend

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

    def replaced(self, condition: Lanes, value: Lanes | float) -> Lanes:
        """`value` where `condition` holds, and self elsewhere."""
        return self.function.emit(self.element, f"select {condition}, {self.like(value)}, {self}")

    def at_least(self, low: float) -> Lanes:
        """A NaN stays a NaN, as it does in `at_most`. Each is one instruction on x86 and on ARM."""
        return self.replaced(self < low, low)

    def at_most(self, high: float) -> Lanes:
        return self.replaced(self > high, high)

    def equals(self, other: Lanes | float) -> Lanes:
        return self.binary("fcmp oeq" if self._is_float else "icmp eq", other, "i1")

    def is_nan(self) -> Lanes:
        return self.binary("fcmp uno", 0.0, "i1")

    @property
    def _is_float(self) -> bool:
        return self.element in _INTRINSIC_SUFFIX

    def _arithmetic(self, opcode: str, other: Lanes | float) -> Lanes:
        return self.binary("f" * self._is_float + opcode, other)

    def _compare(self, operator: str, other: Lanes | float) -> Lanes:
        return self.binary(("fcmp o" if self._is_float else "icmp u") + _PREDICATES[operator], other, "i1")

    def __add__(self, other: Lanes | float) -> Lanes:
        return self._arithmetic("add", other)

    def __sub__(self, other: Lanes | float) -> Lanes:
        return self._arithmetic("sub", other)

    def __rsub__(self, other: float) -> Lanes:
        return self.like(other) - self

    def __mul__(self, other: Lanes | float) -> Lanes:
        return self._arithmetic("mul", other)

    def __truediv__(self, other: Lanes | float) -> Lanes:
        return self.binary("fdiv", other)

    def __neg__(self) -> Lanes:
        return self.function.emit(self.element, f"fneg {self}")

    def __abs__(self) -> Lanes:
        return self.intrinsic("fabs")

    def __and__(self, other: Lanes | int) -> Lanes:
        return self.binary("and", other)

    def __or__(self, other: Lanes | int) -> Lanes:
        return self.binary("or", other)

    def __xor__(self, other: Lanes | int) -> Lanes:
        return self.binary("xor", other)

    def __invert__(self) -> Lanes:
        return self ^ -1

    def __lshift__(self, count: int) -> Lanes:
        return self.binary("shl", count)

    def __rshift__(self, count: int) -> Lanes:
        return self.binary("lshr", count)

    def __lt__(self, other: Lanes | float) -> Lanes:
        return self._compare("<", other)

    def __le__(self, other: Lanes | float) -> Lanes:
        return self._compare("<=", other)

    def __gt__(self, other: Lanes | float) -> Lanes:
        return self._compare(">", other)

    def __ge__(self, other: Lanes | float) -> Lanes:
        return self._compare(">=", other)


def libm(name: str, *operands: Lanes) -> Lanes:
    """The C library's function, called once for each lane."""
    function, element = operands[0].function, operands[0].element
    callee = f"{element} @{name}{'f' * (element == 'float')}"
    parameters = ", ".join([element] * len(operands))
    function.needs.append(f"declare {callee}({parameters}) nounwind willreturn memory(none)")
    if function.lanes == 1:
        return function.emit(element, f"call {callee}({', '.join(map(str, operands))})")
    result = Lanes(function, element, "poison")
    for lane in range(function.lanes):
        scalars = [f"{element} {function.assign(f'extractelement {operand}, i32 {lane}')}" for operand in operands]
        value = function.assign(f"call {callee}({', '.join(scalars)})")
        result = function.emit(element, f"insertelement {result}, {element} {value}, i32 {lane}")
    return result


def libm_where(condition: Lanes, name: str, x: Lanes, usual: Lanes) -> Lanes:
    """libm's result in the lanes where a rare `condition` holds, and `usual` in the others."""
    function = x.function
    helper = LanewiseFunction(f"{function.symbol}.libm", [x.element], function.lanes, function.has_fma)
    function.needs += helper.definitions(libm(name, *helper.arguments), "noinline cold")
    mask = function.assign(f"bitcast {condition} to i{function.lanes}")
    is_needed = function.assign(f"icmp ne i{function.lanes} {mask}, 0")
    function.statement(f"  br label %test\ntest:\n  br i1 {is_needed}, label %rare, label %join\nrare:")
    mended = usual.replaced(condition, function.emit(x.element, f"call {x.type} @{helper.symbol}({x})"))
    function.statement("  br label %join\njoin:")
    return function.emit(x.element, f"phi {x.type} [{usual.name}, %test], [{mended.name}, %rare]")
