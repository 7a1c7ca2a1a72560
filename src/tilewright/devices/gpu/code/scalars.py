"""Operations on values as C text, with the IR's meaning where C's differs or is undefined."""

import math
from collections.abc import Sequence

import numpy as np

from tilewright.devices.gpu.dialects import Dialect
from tilewright.devices.gpu.passes.combine import SHUFFLE
from tilewright.devices.gpu.passes.matrices import XOR
from tilewright.ir import DType, Op
from tilewright.ir import dtype as dt

_ARITHMETIC = {Op.ADD: "+", Op.SUB: "-", Op.MUL: "*", Op.DIV: "/"}
_COMPARISONS = {Op.LT: "<", Op.LE: "<=", Op.GT: ">", Op.GE: ">=", Op.EQ: "==", Op.NE: "!="}
_BITWISE = {Op.AND: "&", Op.OR: "|", Op.XOR: "^"}
_LOGICAL = {Op.AND: "&&", Op.OR: "||", Op.XOR: "!="}
_SYMBOLS = _ARITHMETIC | _COMPARISONS | _LOGICAL
_C_NAMES = {"abs": "fabs", "nearbyint": "rint"}


class Atom(str):
    """Text that needs no parentheses as an operand."""


def operand(text: str) -> str:
    return text if isinstance(text, Atom) else Atom(f"({text})")


def call(function: str, *arguments: str) -> Atom:
    return Atom(f"{function}({', '.join(arguments)})")


class Scalars:
    """Collects in `helpers` the definitions that its texts need."""

    def __init__(self, dialect: Dialect, assume_no_nan: bool) -> None:
        self.dialect, self._types, self._assume_no_nan = dialect, dialect.types, assume_no_nan
        self.helpers: dict[str, str] = {}

    def literal(self, value: float, dtype: DType) -> str:
        if dtype == dt.BOOL:
            return Atom("true" if value else "false")
        if dtype.is_float and not math.isfinite(value):
            bits = call(self.dialect.float_from_bits, f"{int(np.float32(value).view(np.uint32)):#x}u")
            return bits if dtype == dt.FLOAT32 else self.convert(bits, dtype)
        if dtype.is_float:
            text = f"{np.float32(value)!s}f" if dtype == dt.FLOAT32 else repr(float(value))
        elif dtype.bytes < 4:
            return self.convert(self.literal(value, dt.INT32), dtype)
        elif value and value == dtype.limits[0]:  # C has no negative literals, and its negation overflows.
            return f"{self.literal(value + 1, dtype)} - 1"
        else:
            text = f"{value}{'' if dtype.is_signed else 'u'}{self.dialect.long_suffix * (dtype.bytes == 8)}"
        return text if text.startswith("-") else Atom(text)

    def convert(self, value: str, dtype: DType) -> Atom:
        """C's own cast."""
        return Atom(f"({self._types[dtype]}){operand(value)}")

    def cast(self, value: str, source: DType, dtype: DType) -> str:
        if source == dt.FLOAT64 and dtype.is_narrow_float:
            value = self._helper("rounded_to_odd", dt.FLOAT32, source, [value], self._rounding_to_odd())
            source = dt.FLOAT32
        if source.is_narrow_float or dtype.is_narrow_float:
            return self._helper(f"{source}_to_{dtype}", dtype, source, [value], self._half_conversion(source, dtype))
        if dtype == dt.BOOL:
            return f"{operand(value)} != 0"
        if source.is_float and not dtype.is_float:
            low, high = dtype.limits
            below, above = (self.literal(float(limit), source) for limit in (low, high + 1))
            least, most = (operand(self.literal(limit, dtype)) for limit in (low, high))
            body = f"return a != a ? 0 : a <= {below} ? {least} : a >= {above} ? {most} : ({self._types[dtype]})a;"
            return self._helper(f"{source}_to_{dtype}", dtype, source, [value], body)
        return value if source == dtype else self.convert(value, dtype)

    def _rounding_to_odd(self) -> str:
        """See `dtype.rounded_to_odd`."""
        dialect, word = self.dialect, self._types[dt.UINT32]
        return (
            "float nearest = (float)a; double reached = fabs((double)nearest), wanted = fabs(a); "
            f"{word} too_far = reached > wanted, too_near = reached < wanted; "
            f"return {dialect.float_from_bits}(({dialect.float_to_bits}(nearest) - too_far) | too_far | too_near);"
        )

    def _half_conversion(self, source: DType, dtype: DType) -> str:
        dialect, word = self.dialect, self._types[dt.UINT32]
        if dt.FLOAT16 in (source, dtype):
            return dialect.from_float16 if source == dt.FLOAT16 else dialect.to_float16
        if source == dt.BFLOAT16:
            return f"return {dialect.float_from_bits}(({word})a << 16);"
        rounded = "(bits + 0x7fff + ((bits >> 16) & 1)) >> 16"  # To nearest, ties to even.
        return f"{word} bits = {dialect.float_to_bits}(a); return a != a ? (bits >> 16) | 0x40 : {rounded};"

    def register(self, parts: Sequence[str], dtype: DType) -> str:
        """32 bits that hold these values of a type, the first the lowest."""
        if dtype == dt.FLOAT32:
            return call(self.dialect.float_to_bits, *parts)
        words = (self.convert(self.convert(part, dtype.unsigned), dt.UINT32) for part in parts)
        return " | ".join(f"{word} << {number * dtype.bits}" for number, word in enumerate(words))

    def unary(self, op: Op, value: str, dtype: DType) -> str:
        if op is Op.NOT:
            return f"!{operand(value)}" if dtype == dt.BOOL else self.convert(f"~{operand(value)}", dtype)
        return f"-{operand(value)}" if dtype.is_float else self.binary(Op.SUB, Atom("0"), value, dtype)

    def binary(self, op: Op, a: str, b: str, dtype: DType) -> str:
        """`dtype` is the operands'."""
        if op in (Op.MIN, Op.MAX):
            return self._extreme(op.name.lower(), a, b, dtype)
        if op in _COMPARISONS or dtype.is_float or dtype == dt.BOOL:
            return f"{operand(a)} {_SYMBOLS[op]} {operand(b)}"
        if op in _BITWISE:
            text = f"{operand(a)} {_BITWISE[op]} {operand(b)}"
            return self.convert(text, dtype) if dtype.bytes < 4 else text
        return self._helper(f"{op.name.lower()}_{dtype}", dtype, dtype, [a, b], self._integer_body(op, dtype))

    def _integer_body(self, op: Op, dtype: DType) -> str:
        """Signed overflow is undefined in C, so whatever may wrap is computed unsigned."""
        word, signed = self._types[dt.UINT64 if dtype.bytes == 8 else dt.UINT32], dtype.is_signed
        in_range = f"({word})b < {dtype.bits}"
        if op is Op.SHL:
            return f"return {in_range} ? ({word})a << b : 0;"
        if op is Op.SHR:
            return f"return {in_range} ? a >> b : {'a < 0 ? -1 : 0' if signed else '0'};"
        if op in (Op.ADD, Op.SUB, Op.MUL):
            return f"return ({word})a {_SYMBOLS[op]} ({word})b;"
        if not signed:
            return f"return b == 0 ? 0 : a {'%' if op is Op.FLOORMOD else '/'} b;"
        rounded_up = "(a % b != 0 && (a < 0) != (b < 0))"
        if op is Op.FLOORMOD:
            return f"return b == 0 || b == -1 ? 0 : a % b + ({rounded_up} ? b : 0);"
        quotient = f"a / b - {rounded_up}" if op is Op.FLOORDIV else "a / b"
        return f"if (b == -1) return 0 - ({word})a; return b == 0 ? 0 : {quotient};"

    def _extreme(self, name: str, a: str, b: str, dtype: DType) -> str:
        if dtype.is_float and self._assume_no_nan:
            return call(self.dialect.math_function(f"f{name}", dtype), a, b)
        first = f"a {'<' if name == 'min' else '>'} b" + " || a != a" * dtype.is_float
        native = self.dialect.nan_aware.format(name=name) if dtype == dt.FLOAT32 else None
        return self._helper(f"{name}_{dtype}", dtype, dtype, [a, b], native or f"return {first} ? a : b;")

    def intrinsic(self, name: str, arguments: Sequence[str], dtype: DType) -> str:
        if name == SHUFFLE:
            value = self.convert(arguments[0], dt.INT32) if dtype.bytes < 4 else arguments[0]
            result = call("__shfl_xor_sync", "0xffffffffu", value, arguments[1])
            return self.convert(result, dtype) if dtype.bytes < 4 else result
        if name == XOR:
            return " ^ ".join(map(operand, arguments))
        if name == "sigmoid":
            exp = self.dialect.math_function("exp", dtype)
            body = f"{self._types[dtype]} e = {exp}(a < 0 ? a : -a); return (a < 0 ? e : 1) / (1 + e);"
            return self._helper(f"sigmoid_{dtype}", dtype, dtype, arguments, body)
        if name == "popcount":
            count = self.dialect.long_popcount if dtype.bytes == 8 else self.dialect.popcount
            return self.convert(call(count, self.convert(arguments[0], dtype.unsigned)), dtype)
        return call(self.dialect.math_function(_C_NAMES.get(name, name), dtype), *arguments)

    def _helper(self, name: str, result: DType, dtype: DType, arguments: Sequence[str], body: str) -> Atom:
        parameters = ", ".join(f"{self._types[dtype]} {letter}" for letter in "ab"[: len(arguments)])
        self.helpers[name] = f"{self.dialect.helper_qualifier} {self._types[result]} {name}({parameters}) {{ {body} }}"
        return call(name, *arguments)
