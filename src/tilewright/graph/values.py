"""The graph's data: values, and the calls that make them. All compare by identity: names are labels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilewright.errors import DefinitionError
from tilewright.ir import DType, Expr, Shape, define, postorder, typical_shape
from tilewright.ir import dtype as dt
from tilewright.ops.sources import Array, listing

Op = Callable[..., Any]  # A function of `ops`.


class NotConstant(Exception):
    """Something needs the contents of a value that has not been folded."""

    def __init__(self, value: Value) -> None:
        self.value = value


@dataclass(eq=False, repr=False)
class Value:
    """A constant if it has an `array`, a result if it has a `node`, and otherwise an input."""

    #: Its sizes, in the model's own order of dimensions.
    shape: Shape
    #: The type of its elements.
    dtype: DType
    name: str
    array: Array | None = None
    node: Node | None = None
    result: int = 0  # Which of the node's results it is.
    origin: str = ""  # The model's name for the node that it came from.
    absorbed: tuple[str, ...] = ()  # The origins of the other values that a pattern merged into it.
    follows_sizes: bool = False  # It is no constant only because sizes are open: it reads no input.
    reads_data: bool = False  # It follows from an input, or from what only a call can do.
    is_flow: bool = False  # A flow operation makes it.
    serial: int = field(default_factory=itertools.count().__next__)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def typical_size(self) -> int:
        return math.prod(typical_shape(self.shape))

    @property
    def listed(self) -> Sequence[Expr] | None:
        """Its elements, if it has been folded to a list of expressions of sizes."""
        return self.node.attributes["elements"] if self.node and self.node.op is listing else None

    @property
    def operands(self) -> list[Value]:
        return values_in(self.node.arguments) if self.node else []

    def constant(self) -> Array:
        """The contents as an array, for a value that decides shapes or the form of the computation."""
        if self.array is None:
            raise NotConstant(self)
        return self.array

    def numbers(self) -> list[Any]:
        """The contents as a flat list of Python numbers."""
        return [number.item() for number in self.constant().flat]

    def number(self) -> Any:
        """The contents as one Python number."""
        if self.size != 1:
            raise DefinitionError(f"{self.name!r} must be a single number, but has shape {self.shape}")
        return self.numbers()[0]


@dataclass(eq=False, repr=False)
class Node:
    """The call `op(*arguments, **attributes)` of a function of `ops`, with a value in place of each tensor."""

    op: Op
    arguments: tuple[Any, ...]
    attributes: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Graph:
    """It holds just what its outputs need, so code that a rewrite leaves dead is gone at once."""

    inputs: Mapping[str, Value]
    outputs: Mapping[str, Value]

    def values(self) -> list[Value]:
        return values_behind(self.outputs.values())


def placeholder(shape: Sequence[Any], dtype: Any, name: str) -> Value:
    """An input. A size may be a `te.var`."""
    return Value(define.parse_shape(shape, name), dt.parse(dtype), name, reads_data=True)


def constant(contents: Any, name: str = "constant") -> Value:
    array = np.asarray(contents)
    return Value(array.shape, dt.parse(array.dtype), name, array)


def values_behind(roots: Iterable[Value], enter: Callable[[Value], bool] | None = None) -> list[Value]:
    """`roots` and all that they need, operands first. A value that `enter` refuses is skipped whole."""
    return list(postorder(roots, enter, lambda value: value.operands))


def values_in(arguments: Iterable[Any]) -> list[Value]:
    found: list[Value] = []
    converted(arguments, found.append)
    return found


def converted(arguments: Iterable[Any], convert: Callable[[Any], Any]) -> list[Any]:
    """`arguments` with each value converted. Values may also come in a list, as the parts of a concatenation do."""

    def one(argument: Any) -> Any:
        return convert(argument) if isinstance(argument, Value) else argument

    return [list(map(one, each)) if isinstance(each, list) else one(each) for each in arguments]


def as_list(results: Any) -> list[Any]:
    """What a function returned, whether it has one result or several."""
    return list(results) if isinstance(results, list | tuple) else [results]
