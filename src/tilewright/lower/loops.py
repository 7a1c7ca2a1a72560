"""The loop IR: statements over flat buffers, shared by all devices."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, TypeVar

from tilewright.caching import cached_property
from tilewright.ir import FALSE, TRUE, DType, Expr, Op, Reducer, Shape, const, index, reads
from tilewright.ir.expr import make
from tilewright.ir.flow import Findings

Role = Literal["input", "output", "constant", "status", "prepared"]
HEAP = "heap"  # The scope of a buffer whose size is not known when the call begins.
REPEAT = "repeat"  # The kind of a loop that only a `Control` ends, and that the user can interrupt.


@dataclass(frozen=True, eq=False)
class Buffer:
    name: str  # A label: backends make up their own identifiers.
    dtype: DType
    shape: Shape
    scope: str = "global"
    double_buffered: bool = False
    depth: int = 1  # See `Stage.pipeline`.

    @cached_property
    def size(self) -> Expr:
        return index.product(self.shape)

    @property
    def bytes(self) -> int:
        return int(self.size) * self.dtype.bytes

    def read(self, offset: Expr, predicate: Expr = TRUE) -> Expr:
        """The element at `offset`; zero, and no access at all, where `predicate` fails."""
        return const(0, self.dtype) if predicate is FALSE else make(Op.READ, self.dtype, (offset, predicate), self)


class Write(NamedTuple):
    buffer: Buffer
    offset: Expr
    value: Expr


@dataclass(frozen=True, eq=False)
class Store:
    """Evaluates every value, then writes them all: a tuple reducer's results depend on each other's old values."""

    writes: tuple[Write, ...]


@dataclass(frozen=True, eq=False)
class Allocate:
    """An uninitialised buffer that lives until its block ends."""

    buffer: Buffer


@dataclass(frozen=True, eq=False)
class If:
    condition: Expr
    body: Block
    otherwise: Block = ()

    @cached_property
    def changes(self) -> set[Buffer]:
        return written(children(self))


@dataclass(frozen=True, eq=False)
class For:
    """Runs `body` for 0 <= var < extent, which may be no times. For the kind "attempt", see attempts.py."""

    var: Expr
    extent: Expr
    body: Block
    kind: str = "serial"  # or "parallel", "vectorize", "unroll", or a GPU thread tag such as "blockIdx.x"

    @cached_property
    def changes(self) -> set[Buffer]:
        return written(self.body)


@dataclass(frozen=True, eq=False)
class Barrier:
    """Every thread of a GPU block waits here, and then sees what the others wrote to shared buffers."""

    #: If given, each first waits for its asynchronous copies, but for those begun in so many of the latest intervals
    #: between barriers of this kind.
    in_flight: int | None = None


@dataclass(frozen=True, eq=False)
class Combine:
    """The GPU threads that differ only along `tags` fold their own copies of `buffers`, and each gets the result."""

    buffers: tuple[Buffer, ...]
    reducer: Reducer
    tags: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Prefetch:
    """A hint that the cache line at `offset`, which may be out of range, will be read soon."""

    buffer: Buffer
    offset: Expr


@dataclass(frozen=True, eq=False)
class Invoke:
    """Runs a routine with `arguments` for its parameters, so that a program holds each distinct task once."""

    routine: Routine
    arguments: tuple[Buffer, ...]
    sizes: Mapping[Expr, Expr] = field(default_factory=dict)  # What some of the routine's sizes stand for here.


@dataclass(frozen=True, eq=False)
class Control:
    """A step of a linked program, outside all routines.

    - let(size, value) gives a size its value for the rest of the block.
    - reserve(buffer, count) gives a HEAP buffer room for so many elements. extend also keeps those that it has.
    - swap(buffer, buffer) exchanges the memory of two such.
    - copy(target, source, offset, count) writes the source's first elements at an offset in the target.
    - break leaves the innermost REPEAT loop, and return ends the call.
    """

    action: Literal["let", "reserve", "extend", "swap", "copy", "break", "return"]
    buffers: tuple[Buffer, ...] = ()
    values: tuple[Expr, ...] = ()


Stmt = Store | Allocate | If | For | Barrier | Combine | Prefetch | Invoke | Control
Block = tuple[Stmt, ...]
Pass = Callable[[Block], Block]
SomeStmt = TypeVar("SomeStmt", bound=Stmt)


@dataclass(frozen=True, eq=False)
class Function:
    """`setup` runs once and fills the prepared buffers from the constants; `body` runs at each call."""

    parameters: tuple[tuple[Buffer, Role], ...]
    setup: Block
    body: Block
    sizes: tuple[Expr, ...] = ()  # The variables that each call gives values to. `setup` uses none.
    findings: Findings | None = None  # With these, its status is a frame, and `body` may have `Control` statements.


@dataclass(frozen=True, eq=False)
class Routine:
    name: str
    parameters: tuple[Buffer, ...]
    body: Block

    @cached_property
    def writes(self) -> set[Buffer]:
        return written(self.body)

    @cached_property
    def sizes(self) -> list[Expr]:
        return free_variables(self.body)


def store(buffer: Buffer, offset: Expr, value: Expr) -> Store:
    return Store((Write(buffer, offset, value),))


def read_each(buffers: Sequence[Buffer], offset: Expr) -> tuple[Expr, ...]:
    return tuple(buffer.read(offset) for buffer in buffers)


def store_each(buffers: Sequence[Buffer], offset: Expr, values: Sequence[Expr]) -> Block:
    return (Store(tuple(Write(buffer, offset, value) for buffer, value in zip(buffers, values, strict=True))),)


def guarded(condition: Expr, body: Block, otherwise: Block = ()) -> Block:
    if condition.is_const:
        return body if condition is TRUE else otherwise
    return (If(condition, body, otherwise),) if body or otherwise else ()


def loop(var: Expr, extent: Expr, body: Block, kind: str = "serial") -> Block:
    return (For(var, extent, body, kind),) if body and extent.hi > 0 else ()


def statements(block: Block) -> Iterator[Stmt]:
    """Every statement at any depth, in program order."""
    stack = list(reversed(block))
    while stack:
        yield (stmt := stack.pop())
        if isinstance(stmt, (If, For)):
            stack += reversed(children(stmt))


def children(stmt: If | For) -> Block:
    return stmt.body + stmt.otherwise if isinstance(stmt, If) else stmt.body


def find_each(block: Block, wanted: type[SomeStmt]) -> list[SomeStmt]:
    """The statements of one class, at any depth and in program order."""
    return [stmt for stmt in statements(block) if isinstance(stmt, wanted)]


def expressions(block: Block) -> Iterator[Expr]:
    for stmt in statements(block):
        if isinstance(stmt, Store):
            yield from (part for write in stmt.writes for part in (write.offset, write.value))
        elif isinstance(stmt, (If, For)):
            yield stmt.condition if isinstance(stmt, If) else stmt.extent
        elif isinstance(stmt, Prefetch):
            yield stmt.offset
        elif isinstance(stmt, Control):
            yield from stmt.values


def free_variables(block: Block) -> list[Expr]:
    """The sizes that `block` uses and the variables of loops around it, in a repeatable order."""
    values = [*expressions(block), *(stmt.buffer.size for stmt in find_each(block, Allocate))]
    values += [stmt.sizes.get(size, size) for stmt in find_each(block, Invoke) for size in stmt.routine.sizes]
    free = frozenset().union(*(value.vars for value in values)) - {stmt.var for stmt in find_each(block, For)}
    return sorted(free, key=lambda variable: variable.rank)


def written(block: Block) -> set[Buffer]:
    found: set[Buffer] = set()
    for stmt in block:
        if isinstance(stmt, Store):
            found.update(write.buffer for write in stmt.writes)
        elif isinstance(stmt, (If, For)):
            found |= stmt.changes
        elif isinstance(stmt, Invoke):
            pairs = zip(stmt.routine.parameters, stmt.arguments, strict=True)
            found.update(argument for parameter, argument in pairs if parameter in stmt.routine.writes)
        elif isinstance(stmt, Control):
            found.update(stmt.buffers)
    return found


def accessed(block: Block) -> list[Buffer]:
    """The buffers that `block` reads or writes, in a repeatable order."""
    found = [read.value for read in reads(expressions(block))]
    for stmt in statements(block):
        if isinstance(stmt, Store):
            found += [write.buffer for write in stmt.writes]
        elif isinstance(stmt, (Invoke, Prefetch)):
            found += stmt.arguments if isinstance(stmt, Invoke) else [stmt.buffer]
        elif isinstance(stmt, Control):
            found += stmt.buffers
    return list(dict.fromkeys(found))


def deaths(block: Block) -> dict[int, list[Buffer]]:
    """For each position in `block`, the buffers allocated in it that no later statement uses."""
    allocates = any(isinstance(stmt, Allocate) for stmt in block)
    dying: dict[int, list[Buffer]] = defaultdict(list)
    last_use: dict[Buffer, int] = {}
    for position, stmt in reversed(list(enumerate(block)) if allocates else []):
        for buffer in accessed((stmt,)):
            last_use.setdefault(buffer, position)
        if isinstance(stmt, Allocate):  # Unrolling can allocate one buffer several times in a block.
            dying[last_use.pop(stmt.buffer, position)].append(stmt.buffer)
    return dying


def map_blocks(stmt: Stmt, change: Callable[[Block], Block]) -> Stmt:
    """`stmt` with `change` applied to the blocks directly inside it."""
    if isinstance(stmt, If):
        return If(stmt.condition, change(stmt.body), change(stmt.otherwise))
    return replace(stmt, body=change(stmt.body)) if isinstance(stmt, For) else stmt


def replace_each(block: Block, wanted: type[SomeStmt], change: Callable[[SomeStmt], Block]) -> Block:
    """`block` with what `change` makes of each statement of one class, at any depth. Inner ones change first."""

    def visit(body: Block) -> Block:
        result: list[Stmt] = []
        for stmt in body:
            stmt = map_blocks(stmt, visit)
            result += change(stmt) if isinstance(stmt, wanted) else (stmt,)
        return tuple(result)

    return visit(block)


def map_exprs(block: Block, change: Callable[[Expr], Expr]) -> Block:
    """`block` with `change` applied to every expression, less the statements that then can never run."""
    result: list[Stmt] = []
    for stmt in block:
        if isinstance(stmt, Store):
            result.append(Store(tuple(Write(w.buffer, change(w.offset), change(w.value)) for w in stmt.writes)))
        elif isinstance(stmt, If):
            condition = change(stmt.condition)
            body = map_exprs(stmt.body, change) if condition is not FALSE else ()
            result += guarded(condition, body, map_exprs(stmt.otherwise, change) if condition is not TRUE else ())
        elif isinstance(stmt, For):
            result += loop(stmt.var, change(stmt.extent), map_exprs(stmt.body, change), stmt.kind)
        elif isinstance(stmt, Prefetch):
            result.append(Prefetch(stmt.buffer, change(stmt.offset)))
        else:
            result.append(stmt)
    return tuple(result)
