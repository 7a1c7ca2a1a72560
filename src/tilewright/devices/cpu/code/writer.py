"""Typed LLVM values, and the text of one function."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from tilewright.ir import DType
from tilewright.ir import dtype as dt

_ELEMENTS = {dt.BOOL: "i1", dt.FLOAT32: "float", dt.FLOAT64: "double"}
_MANGLED = {"float": "f32", "double": "f64"}


def element_type(dtype: DType) -> str:
    """16-bit floats travel as their bits."""
    return _ELEMENTS.get(dtype) or f"i{dtype.bits}"


def vector_type(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


class Value(NamedTuple):
    name: str
    element: str
    lanes: int = 1

    @property
    def type(self) -> str:
        return vector_type(self.element, self.lanes)

    @property
    def is_float(self) -> bool:
        return self.element in _MANGLED

    @property
    def suffix(self) -> str:
        """The type as it appears in an intrinsic's name."""
        return ("" if self.lanes == 1 else f"v{self.lanes}") + _MANGLED.get(self.element, self.element)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, number: float) -> Value:
        return constant(number, self.element, self.lanes)


def constant(number: float, element: str, lanes: int = 1) -> Value:
    if element in _MANGLED:
        text = "0x" + struct.pack(">d", number).hex()
    else:
        text = ("true" if number else "false") if element == "i1" else str(_signed(int(number), element))
    return Value(text if lanes == 1 else f"splat ({element} {text})", element, lanes)


def constant_vector(numbers: Sequence[int], element: str) -> Value:
    return _constant_vector(tuple(numbers), element)


@lru_cache(maxsize=256)  # A few shuffles make up most of them.
def _constant_vector(numbers: tuple[int, ...], element: str) -> Value:
    items = ", ".join(str(constant(number, element)) for number in numbers)
    return Value(f"<{items}>", element, len(numbers))


def _signed(number: int, element: str) -> int:
    half = 1 << (int(element[1:]) - 1)
    return (number + half) % (2 * half) - half


class Writer:
    """Appends instructions to `lines`, which its user points at the scope where they belong."""

    def __init__(self, declarations: dict[str, None]) -> None:
        self.declarations = declarations
        self.lines: list[str] = []
        self._numbers = itertools.count()

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def emit(self, instruction: str, element: str, lanes: int = 1) -> Value:
        name = self.fresh("%v")
        self.lines.append(f"  {name} = {instruction}")
        return Value(name, element, lanes)

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")

    def outlined(self, name: str, write: Callable[..., Value], *arguments: Value) -> Value:
        """What `write(writer, *arguments)` gives, as a call. For work by lanes, many copies of which compile slowly."""
        inner, symbol = Writer(self.declarations), ".".join(["@tw", name, *(each.suffix for each in arguments)])
        parameters = [each._replace(name=f"%a{n}") for n, each in enumerate(arguments)]
        result = write(inner, *parameters)
        head = f"define internal {result.type} {symbol}({', '.join(map(str, parameters))})"
        lines = [f"{head} noinline nounwind willreturn memory(read) {{", *inner.lines, f"  ret {result}", "}"]
        self.declarations["\n".join(lines)] = None
        return self.emit(f"call {result.type} {symbol}({', '.join(map(str, arguments))})", result.element, result.lanes)

    def binary(self, opcode: str, a: Value, b: Value) -> Value:
        return self.emit(f"{opcode} {a}, {b.name}", "i1" if "cmp" in opcode else a.element, a.lanes)

    def negate(self, value: Value) -> Value:
        return self.emit(f"fneg {value}", value.element, value.lanes)

    def convert(self, opcode: str, value: Value, element: str) -> Value:
        return self.emit(f"{opcode} {value} to {vector_type(element, value.lanes)}", element, value.lanes)

    def resize(self, value: Value, element: str, signed: bool = True) -> Value:
        if value.element == element:
            return value
        narrows = int(element[1:]) < int(value.element[1:])
        return self.convert("trunc" if narrows else "sext" if signed else "zext", value, element)

    def select(self, condition: Value, if_true: Value, if_false: Value) -> Value:
        return self.emit(f"select {condition}, {if_true}, {if_false}", if_true.element, if_true.lanes)

    def call(self, symbol: str, element: str, *args: Value) -> Value:
        """A function that works lane by lane."""
        result = vector_type(element, args[0].lanes)
        return self.emit(f"call {result} @{symbol}({', '.join(map(str, args))})", element, args[0].lanes)

    def intrinsic(self, name: str, *args: Value) -> Value:
        """One whose result has the type of its first argument."""
        return self.call(f"llvm.{name}.{args[0].suffix}", args[0].element, *args)

    def shuffle(self, vector: Value, picks: Sequence[int]) -> Value:
        if len(picks) == 1:
            return self.emit(f"extractelement {vector}, i32 {picks[0]}", vector.element)
        return self.mix(vector, vector._replace(name="poison"), picks)

    def mix(self, a: Value, b: Value, picks: Sequence[int]) -> Value:
        """Lanes of two vectors, where those of `b` are numbered on from those of `a`."""
        return self.emit(f"shufflevector {a}, {b}, {constant_vector(picks, 'i32')}", a.element, len(picks))

    def joined(self, parts: Sequence[Value]) -> Value:
        """One vector of equally long ones. The last is repeated up to a power of two of them."""
        if len(parts) > 1 and parts[0].lanes == 1:
            return self.gather(parts, parts[0].element, len(parts))
        while len(parts) > 1:
            pairs = zip(parts[::2], [*parts[1::2], parts[-1]], strict=False)
            parts = [self.mix(a, b, range(2 * a.lanes)) for a, b in pairs]
        return parts[0]

    def piece(self, value: Value, first: int, lanes: int) -> Value:
        """Some of its lanes. The last stands in for any past the end."""
        if lanes == value.lanes or value.lanes == 1:
            return self.splat(value, lanes)
        return self.shuffle(value, [min(lane, value.lanes - 1) for lane in range(first, first + lanes)])

    def reinterpret(self, value: Value, element: str, lanes: int) -> Value:
        """The same bits."""
        if (value.element, value.lanes) == (element, lanes):
            return value
        return self.emit(f"bitcast {value} to {vector_type(element, lanes)}", element, lanes)

    def lane(self, value: Value, position: int) -> Value:
        return value if value.lanes == 1 else self.shuffle(value, [position])

    def gather(self, scalars: Iterable[Value], element: str, lanes: int) -> Value:
        vector = Value("poison", element, lanes)
        for position, scalar in enumerate(scalars):
            vector = self.emit(f"insertelement {vector}, {scalar}, i32 {position}", element, lanes)
        return vector

    def splat(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        if not value.name.startswith("%"):
            return Value(f"splat ({value})", value.element, lanes)
        return self.shuffle(self.gather([value], value.element, lanes), [0] * lanes)

    def disguised(self, mask: Value) -> Value:
        """The same lanes, of which LLVM then knows nothing."""
        unknown = self.emit('call i32 asm "", "=r,0"(i32 1) memory(none) nounwind willreturn', "i32")
        return self.binary("and", mask, self.splat(self.resize(unknown, "i1"), mask.lanes))

    def advance(self, pointer: Value, element: str, offset: Value) -> Value:
        return pointer if offset.name == "0" else self.emit(f"getelementptr {element}, {pointer}, {offset}", "ptr")
