"""The order of a DAG's operations, and their names."""

import math
from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

from tilewright.ir.tensor import Operation, PlaceholderOp
from tilewright.ir.walk import postorder

Key = TypeVar("Key", bound=Hashable)


def producers_first(outputs: Iterable[Operation]) -> list[Operation]:
    """Every operation that `outputs` need, depth first: an operation's inputs in order of reading, then itself."""
    return list(postorder(outputs, operands=lambda op: [tensor.op for tensor in op.input_tensors]))


def dag_order(outputs: Iterable[Operation]) -> list[Operation]:
    """`producers_first` from the outputs that nothing reads, oldest first, and then any unread placeholders.

    Steps name stages by position, so neither the order of the list nor an intermediate in it may move any.
    """
    roots = list(outputs)
    order = producers_first(roots)
    if len(roots) == 1:
        return order
    read = {tensor.op for op in order for tensor in op.input_tensors}
    unread = [op for op in roots if op not in read]
    return producers_first(sorted(unread, key=lambda op: math.inf if isinstance(op, PlaceholderOp) else op.serial))


class UniqueNames(Generic[Key]):
    """Hands out labels, adding `_1`, `_2`, ... to one that is taken."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._names: dict[Key, str] = {}
        self._suffixes = dict.fromkeys(reserved, 0)

    def __call__(self, key: Key, wanted: str) -> str:
        if key not in self._names:
            name = wanted
            while name in self._suffixes:
                self._suffixes[wanted] += 1
                name = f"{wanted}_{self._suffixes[wanted]}"
            self._suffixes[name] = 0
            self._names[key] = name
        return self._names[key]
