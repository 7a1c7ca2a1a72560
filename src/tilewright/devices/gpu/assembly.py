"""Inline PTX and its operands, as nodes of the loop IR. Each is an APPLY whose value is one of these classes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tilewright.ir import ZERO, DType, Expr, Op, arith, postorder
from tilewright.ir import dtype as dt
from tilewright.ir.expr import make
from tilewright.lower.loops import Block, Buffer, Store, expressions, store

CHUNK_BYTES = 16  # What a swizzle moves as one.
LINE_BYTES = 128  # One chunk in each bank.
PATTERN_BYTES = 8 * LINE_BYTES  # A swizzle repeats after so many.


@dataclass(frozen=True)
class Ptx:
    """Its text numbers the results first, and then the operands. With no results, it is the whole value of a store,
    and %0 is the address that it stores to."""

    text: str
    results: int = 0
    updates: bool = False  # Whether the results start as the first operands, which then have no other numbers.
    warps: int = 0  # How many whole warps must reach it together.
    needs: tuple[str, ...] = ()  # As `Instruction.features`.


@dataclass(frozen=True)
class Result:
    number: int


@dataclass(frozen=True)
class Register:
    """32 bits that hold its operands, the first the lowest."""


@dataclass(frozen=True)
class Address:
    """Of the element that its operand would read. One in shared memory has 32 bits."""

    swizzles: bool = False  # Whether its buffer is better swizzled.
    is_matrix: bool = False  # Whether the hardware itself undoes the swizzle, from a start of its pattern.


@dataclass(frozen=True)
class TensorMap:
    """Tells the copy engine of a tensor. Its operands are a read of that, and its sizes from the innermost."""

    box: tuple[int, ...]


@dataclass(frozen=True)
class Box:
    """The value of a store that the copy engine makes, until it has a barrier. It takes a map and coordinates."""

    nbytes: int


def node(kind: object, dtype: DType, *operands: Expr) -> Expr:
    return make(Op.APPLY, dtype, operands, kind)


def is_a(value: Expr, kind: type) -> bool:
    return value.op is Op.APPLY and isinstance(value.value, kind)


def nodes_in(block: Block, kind: type) -> Iterator[Expr]:
    return (each for each in postorder(expressions(block)) if is_a(each, kind))


def results(code: Ptx, dtype: DType, operands: Sequence[Expr]) -> list[Expr]:
    whole = node(code, dtype, *operands)
    return [node(Result(number), dtype, whole) for number in range(code.results)]


def effect(text: str, buffer: Buffer, offset: Expr, *operands: Expr) -> Store:
    """PTX that changes shared memory at that place. Indices go to it in 32 bits."""
    taken = (arith.cast(dt.INT32, each) if each.dtype == dt.INDEX else each for each in operands)
    return store(buffer, offset, node(Ptx(text), buffer.dtype, *taken))


def address(buffer: Buffer, offset: Expr = ZERO, is_shared: bool = True, **facts: bool) -> Expr:
    return node(Address(**facts), dt.UINT32 if is_shared else dt.UINT64, buffer.read(offset))
