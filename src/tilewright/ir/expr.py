"""The one expression type. Nodes are immutable and interned, so structural equality is identity.

Nodes are made by the constructors in `arith` and `index`, which fold constants and keep index
arithmetic in a normal form. Every expression is pure and total.
"""

from __future__ import annotations

import enum
import itertools
import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

from tilewright.ir import dtype as dt
from tilewright.ir import truth
from tilewright.ir.dtype import DType
from tilewright.ir.operand import Scalar
from tilewright.ir.truth import NotAPythonValue, Symbols


class Op(enum.IntEnum):
    """What a node of an expression does."""

    CONST = enum.auto()  # value: the number
    VAR = enum.auto()  # value: the name, a label only
    LOAD = enum.auto()  # value: a Tensor; args: one subscript for each dimension
    READ = enum.auto()  # After lowering. value: a Buffer; args: offset, predicate. Zero where the predicate fails.
    LINEAR = enum.auto()  # value: (coefficients, constant); args: the terms. All sums of indices have this form.
    ADD = enum.auto()
    SUB = enum.auto()
    MUL = enum.auto()
    DIV = enum.auto()  # Integers round toward zero. Any integer division or remainder by zero is zero.
    FLOORDIV = enum.auto()
    FLOORMOD = enum.auto()
    MIN = enum.auto()  # NaN wins, as in NumPy.
    MAX = enum.auto()
    LT = enum.auto()  # The only ordering of indices: the other three are rewritten to it.
    LE = enum.auto()
    GT = enum.auto()
    GE = enum.auto()
    EQ = enum.auto()
    NE = enum.auto()
    AND = enum.auto()  # Bitwise, and so logical on bool.
    OR = enum.auto()
    XOR = enum.auto()
    SHL = enum.auto()  # A count outside [0, bits) shifts everything out, as in NumPy.
    SHR = enum.auto()
    NOT = enum.auto()
    NEG = enum.auto()
    SELECT = enum.auto()  # args: condition, value if true, value if false
    CAST = enum.auto()  # Float to integer truncates and saturates, and NaN becomes zero.
    CALL = enum.auto()  # value: a name in `arith.INTRINSICS`, or "bits"
    # Only schedules make these three:
    WORD = enum.auto()  # args: its parts, the lowest first. A READ that is wider than its buffer's type is one too.
    PART = enum.auto()  # value: a `words.Field`; args: a word, and the bit where the part begins
    APPLY = enum.auto()  # value: an Instruction; args: see `schedule.tiles.in_lanes` and `lower.tiles`


CONST, LINEAR = Op.CONST, Op.LINEAR  # For the busiest paths: Python 3.11 is slow to find an enum's member.


class Expr(Scalar):
    """A node. Compare nodes with `is`: `==` builds a condition."""

    __slots__ = ("__weakref__", "args", "dtype", "hi", "limit", "lo", "op", "rank", "reads_data", "value", "vars")

    op: Op
    dtype: DType
    args: tuple[Expr, ...]
    value: Any
    lo: Any  # Inclusive bounds of an integer's value: ints, or infinite where a symbolic size is involved.
    hi: Any
    limit: Expr | None  # Of a variable whose `hi` is infinite: an expression of sizes that it stays below.
    vars: frozenset[Expr]
    reads_data: bool
    rank: tuple[int, int, int]  # Orders the terms of a sum, the same way in every process.

    @property
    def is_const(self) -> bool:
        return self.op is CONST

    @property
    def name(self) -> str:
        return str(self.value) if self.op is Op.VAR else str(self)

    def as_expr(self) -> Expr:
        return self

    def __bool__(self) -> bool:
        if self.op is Op.CONST:
            return bool(self.value)
        if self.op in (Op.EQ, Op.NE) and not self.reads_data:
            # Lets `axis in loops` and `shape == (3, 4)` work. Equal operands have folded to a constant.
            of_sizes = all(is_size(variable) and variable.dtype == dt.INDEX for variable in self.vars)
            of_variables = all(side.op is Op.VAR for side in self.args)
            if (of_sizes or of_variables) and truth.has_identity(Symbols.SIZES if of_sizes else Symbols.INDICES):
                return self.op is Op.NE
        raise truth.unknown(f"`{self}`")

    def __index__(self) -> int:
        if self.op is not Op.CONST or self.dtype.is_float:
            raise NotAPythonValue(
                f"`{self}` is not a constant integer; in a formula, use te's functions in place of math's, "
                "and placeholders in place of lists"
            )
        return int(self.value)

    def __repr__(self) -> str:
        return str(self.operate("repr", self))

    def __copy__(self) -> Expr:
        return self

    def __deepcopy__(self, memo: object) -> Expr:
        return self


def guarded_hash(value: Scalar) -> int:
    """A set or a dictionary goes by identity, so in a formula it would never find the number that `value` has."""
    if _guarded.get() is not None and not truth.is_own_lookup():
        raise truth.not_a_key(f"`{value.as_expr()}`")
    return object.__hash__(value)


class Size(Expr):
    """A symbolic size or a scalar parameter: one value for a whole call."""

    __slots__ = ("typical",)
    __hash__ = guarded_hash

    typical: int | None  # What schedules are chosen for. No result depends on it.


class _Guarded(Expr):
    """A node while a user's formula holds it. At other times its hash must cost no Python call."""

    __slots__ = ()
    __hash__ = guarded_hash


_guarded: ContextVar[list[Expr] | None] = ContextVar("guarded", default=None)


def _guard(node: Expr) -> Expr:
    if (nodes := _guarded.get()) is not None and type(node) is Expr:
        node.__class__ = _Guarded
        nodes.append(node)
    return node


@contextmanager
def refusing_keys(function: Callable[..., Any], arguments: Sequence[Any]) -> Iterator[None]:
    """While a user's `function` runs, neither its arguments nor what it makes of them can be looked up by hash."""
    if truth.is_own(getattr(function, "__module__", None)):
        yield
        return
    nodes: list[Expr] = []
    outer = _guarded.get()
    _guarded.set(nodes)
    try:
        for argument in arguments:
            _guard(argument)
        yield
    finally:
        # Not `reset`: if the collector hashes a node during it, CPython 3.11 keeps the freed list as the value.
        _guarded.set(outer)
        for node in nodes:
            node.__class__ = Expr


_interned: WeakValueDictionary[tuple[Any, ...], Expr] = WeakValueDictionary()
_interning = threading.Lock()  # Two threads that make one expression must get one node.
os.register_at_fork(after_in_child=lambda: globals().update(_interning=threading.Lock()))
_serials = itertools.count(1)
_NO_VARS: frozenset[Expr] = frozenset()
_READS, _NUMBERED = (Op.LOAD, Op.READ), (Op.CONST, Op.LINEAR)


def make(
    op: Op, dtype: DType, args: tuple[Expr, ...], value: Any = None, bounds: tuple[Any, Any] | None = None
) -> Expr:
    """The unique node with these parts. It simplifies nothing."""
    # A key that held its parts would let each collection free only one stage of a model, and last of all its weights.
    is_read = op in _READS
    key = (op, dtype, id(value) if is_read else value.hex() if type(value) is float else value, *map(id, args))
    if (node := _interned.get(key)) is not None:
        return _guard(node)
    node = Expr()
    node.op, node.dtype, node.args, node.value = op, dtype, args, value
    node.lo, node.hi = bounds or _full_range(dtype)
    variables, reads_data, newest = _NO_VARS, is_read, 0
    for arg in args:
        if not arg.vars <= variables:
            variables = arg.vars if variables <= arg.vars else variables | arg.vars
        reads_data = reads_data or arg.reads_data
        if arg.rank[0] > newest:
            newest = arg.rank[0]
    node.vars, node.reads_data = variables, reads_data
    numbers = value if dtype == dt.INDEX and op in _NUMBERED else 0
    node.rank = (newest, hash((int(op), numbers, *[arg.rank[1] for arg in args])), next(_serials))
    with _interning:
        return _guard(_interned.setdefault(key, node))


def _full_range(dtype: DType) -> tuple[Any, Any]:
    return (-math.inf, math.inf) if dtype.is_float else dtype.limits


def variable(
    name: str, dtype: DType = dt.INDEX, bounds: tuple[Any, Any] | None = None, limit: Expr | None = None
) -> Expr:
    """A new variable, distinct from every other whatever its name."""
    node = Expr()
    _make_variable(node, name, dtype, bounds or _full_range(dtype))
    node.limit = limit
    return _guard(node)


def size_variable(name: str, dtype: DType = dt.INDEX, least: float = -math.inf, typical: int | None = None) -> Size:
    """A new size. Code may rely on `least`, so a call with less is refused."""
    node = Size()
    _make_variable(node, name, dtype, (least, math.inf) if dtype == dt.INDEX else _full_range(dtype))
    node.limit, node.typical = None, typical
    return node


def is_size(node: object) -> bool:
    return type(node) is Size


def is_open(value: object) -> bool:
    """Whether it depends on sizes and on nothing else, and so has one value for a whole call."""
    return isinstance(value, Expr) and bool(value.vars) and not value.reads_data and all(map(is_size, value.vars))


def _make_variable(node: Expr, name: str, dtype: DType, bounds: tuple[Any, Any]) -> None:
    node.op, node.dtype, node.args, node.value = Op.VAR, dtype, (), name
    node.lo, node.hi = bounds
    node.vars, node.reads_data = frozenset([node]), False
    serial = next(_serials)
    node.rank = (serial, 0, serial)


def const(value: float, dtype: DType = dt.INDEX) -> Expr:
    if type(value) is int and dtype == dt.INDEX:
        return _guard(_index(value))
    if dtype.is_narrow_float:
        return make(Op.CAST, dtype, (const(dtype.convert(value), dt.FLOAT32),))
    value = dtype.convert(value)
    return make(Op.CONST, dtype, (), value, None if dtype.is_float else (int(value), int(value)))


@lru_cache(maxsize=4096)
def _index(value: int) -> Expr:
    return make(Op.CONST, dt.INDEX, (), value, (value, value))


TRUE, FALSE = const(True, dt.BOOL), const(False, dt.BOOL)
ZERO, ONE = const(0), const(1)
