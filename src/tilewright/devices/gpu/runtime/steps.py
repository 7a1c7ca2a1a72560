"""What the host does in a call of a GPU kernel, as plain data, and the interpreter of it.

A *memory* is a position among the artifact's parameters, and then its scratch. Offsets and lengths are in bytes.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol

from tilewright.errors import TooLargeError

MAX_GRID = (2**31 - 1, 65535, 65535)

#: A number, or the name of one that an earlier step gave. A call starts with its sizes: see `size_name`.
Operand = Any
Triple = tuple[Operand, Operand, Operand]
#: A position among a launch's memories, the bytes of an element, and from the innermost, its sizes and a box's.
TensorMap = tuple[int, int, tuple[Operand, ...], tuple[int, ...]]

OPERATORS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": lambda a, b: b and a // b,
    "floormod": lambda a, b: b and a % b,
    "min": min,
    "max": max,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "eq": operator.eq,
    "ne": operator.ne,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "select": lambda condition, a, b: a if condition else b,
    "abs": abs,
    "float": float,
    "wrap": lambda a: (a + 2**63) % 2**64 - 2**63,
}


class Launch(NamedTuple):
    kernel: str
    grid: Triple
    block: Triple
    dynamic_shared_bytes: int
    memories: tuple[int, ...]  # The pointer arguments.
    numbers: tuple[Operand, ...]  # The 64-bit integer arguments after them.
    maps: tuple[TensorMap, ...] = ()  # And those after them.


class Compute(NamedTuple):
    result: str
    operator: str
    operands: tuple[Operand, ...]


class Branch(NamedTuple):
    condition: Operand
    body: Steps
    otherwise: Steps


class Repeat(NamedTuple):
    counter: str
    times: Operand
    body: Steps


class Leave(NamedTuple):
    is_return: bool  # Otherwise it ends just the innermost `Repeat`.


class Reserve(NamedTuple):
    memory: int
    nbytes: Operand
    keeps: bool  # Whether what it holds must survive.


class Swap(NamedTuple):
    first: int
    second: int


class Copy(NamedTuple):
    target: int
    offset: Operand
    source: int
    nbytes: Operand


class Fetch(NamedTuple):
    """Waits for the launches so far, and reads one integer."""

    result: str
    memory: int
    offset: Operand
    dtype: str


class Recall(NamedTuple):
    """Reads a word of the frame, which stays on the host."""

    result: str
    word: int


class Note(NamedTuple):
    word: int
    value: Operand


Step = Launch | Compute | Branch | Repeat | Leave | Reserve | Swap | Copy | Fetch | Recall | Note
Steps = tuple[Step, ...]


class Executor(Protocol):
    def __call__(self, step: Any) -> Any:
        """Carry out a step whose operands are numbers, and give its result if it has one."""


def size_name(position: int) -> str:
    return f"size{position}"


def follow(steps: Steps, sizes: Iterable[int], execute: Executor) -> None:
    """Works out the numbers and the way through the steps, and leaves all the others to `execute`."""
    values: dict[str, Any] = {size_name(position): size for position, size in enumerate(sizes)}

    def number(operand: Operand) -> Any:
        return values[operand] if type(operand) is str else operand

    def run(block: Steps) -> Leave | None:
        for step in block:
            match step:
                case Compute(result, name, operands):
                    values[result] = OPERATORS[name](*map(number, operands))
                case Launch():
                    if min(grid := _checked_grid(*map(number, step.grid))) > 0:
                        maps = tuple((*each[:2], tuple(map(number, each[2])), each[3]) for each in step.maps)
                        execute(step._replace(grid=grid, numbers=tuple(map(number, step.numbers)), maps=maps))
                case Branch(condition, body, otherwise):
                    if leaving := run(body if number(condition) else otherwise):
                        return leaving
                case Repeat(counter, times, body):
                    for values[counter] in range(number(times)):
                        if leaving := run(body):
                            if leaving.is_return:
                                return leaving
                            break
                case Leave():
                    return step
                case Reserve():
                    execute(step._replace(nbytes=max(number(step.nbytes), 0)))
                case Copy():
                    execute(step._replace(offset=number(step.offset), nbytes=number(step.nbytes)))
                case Fetch():
                    values[step.result] = execute(step._replace(offset=number(step.offset)))
                case Recall():
                    values[step.result] = execute(step)
                case Note():
                    execute(step._replace(value=number(step.value)))
                case Swap():
                    execute(step)
        return None

    run(steps)


def launches_in(steps: Steps) -> Iterator[Launch]:
    """At any depth."""
    for step in steps:
        if isinstance(step, Launch):
            yield step
        elif isinstance(step, Branch | Repeat):
            yield from launches_in(step.body + (step.otherwise if isinstance(step, Branch) else ()))


def _checked_grid(x: int, y: int, z: int) -> Triple:
    for letter, blocks, most in zip("xyz", (x, y, z), MAX_GRID, strict=True):
        if blocks > most:
            raise TooLargeError(f"a launch would have {blocks:,} blocks along blockIdx.{letter}, and {most:,} fit")
    return x, y, z
