"""A value while its formulas are written: a constant, or a tensor in whatever layout suited its maker."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from tilewright import ops, te
from tilewright.errors import DefinitionError
from tilewright.graph.values import Value
from tilewright.ir import Tensor, index, is_open
from tilewright.ir import dtype as dt
from tilewright.ops.arguments import one_axis
from tilewright.ops.shapes import transposition
from tilewright.ops.sources import Array, table

Order = tuple[int, ...]  # Stored dimension n is dimension order[n] of the definition, so the fastest comes last.


class StoredValue(Value):
    """An operand of an operator of your own, or its result.

    Its `shape` is the one that the model sees, while its elements may be stored with the dimensions in another
    `order`. A transposition only changes that order: elements move when an operator asks for a layout, and not before.
    """

    def __init__(self, source: Tensor | Array, order: Sequence[int] | None = None, name: str = "constant") -> None:
        self.order: Order = tuple(range(source.ndim) if order is None else order)
        self._tensors = {self.order: source} if isinstance(source, Tensor) else {}
        shape = tuple(source.shape[self.order.index(axis)] for axis in range(source.ndim))
        super().__init__(shape, dt.parse(source.dtype), name, None if self._tensors else np.asarray(source))

    def __getitem__(self, key: object) -> NoReturn:
        raise DefinitionError(f"{self.name!r} is a converter's value and not a tensor; read its tensor() instead")

    @property
    def stored(self) -> Tensor:
        """The tensor in its present layout, which costs no copy."""
        return self.tensor(self.order)

    def tensor(self, order: Sequence[int] | None = None) -> Tensor:
        """A tensor with its dimensions in `order`; by default, in the model's own."""
        order = tuple(range(self.ndim) if order is None else order)
        if order not in self._tensors:
            if self.array is not None:
                self._tensors[order] = table(self.array.transpose(order), self.name)
            elif self._long_axes(order) == self._long_axes(self.order):
                self._tensors[order] = ops.reshape(self.stored, [self.shape[axis] for axis in order])
            else:
                self._tensors[order] = ops.transpose(self.stored, [self.order.index(axis) for axis in order])
        return self._tensors[order]

    def like(self, tensor: Tensor) -> StoredValue:
        """The value for a tensor that is laid out like `stored`."""
        return StoredValue(tensor, self.order)

    def position(self, axis: int) -> int:
        """The dimension of `stored` that is the model's `axis`."""
        return self.order.index(one_axis(self.name, axis, self.ndim))

    def arranged(self, entries: Sequence[Any]) -> tuple[Any, ...]:
        """One entry for each of the model's dimensions, put in the order of `stored`."""
        if len(entries) != self.ndim:
            raise DefinitionError(f"{self.name!r} has {self.ndim} dimensions, but {list(entries)} has {len(entries)}")
        return tuple(entries[axis] for axis in self.order)

    def element(self) -> Any:
        """Its one element, for a formula: a literal if it is constant."""
        return self.reshaped(()).tensor()() if self.array is None else te.const(self.number(), self.dtype)

    def transposed(self, axes: Sequence[int] | None) -> StoredValue:
        axes = transposition(self.name, axes, self.ndim)
        if self.array is not None:
            return StoredValue(self.array.transpose(axes), name=self.name)
        return StoredValue(self.stored, [axes.index(axis) for axis in self.order])

    def reshaped(self, shape: Sequence[Any]) -> StoredValue:
        if tuple(shape) == self.shape:
            return self
        if self.array is not None:
            return StoredValue(self.array.reshape(shape), name=self.name)
        if (order := self._order_after_reshape(shape)) is None:
            return StoredValue(ops.reshape(self.tensor(), shape))
        return StoredValue(ops.reshape(self.stored, [shape[axis] for axis in order]), order)

    def _long_axes(self, order: Sequence[int]) -> list[int]:
        return [axis for axis in order if self.shape[axis] != 1]

    def _order_after_reshape(self, shape: Sequence[Any]) -> list[int] | None:
        """A layout of the result that moves no element. There is one if dimensions that merge are stored together."""
        if any(size == 0 for size in (*self.shape, *shape)) or self.size != math.prod(shape):
            return None
        stored = self._long_axes(self.order)
        unused = deque((stored.index(axis), self.shape[axis]) for axis in sorted(stored))
        places: list[int] = []  # For each new dimension, where the run of old ones that it is cut from is stored.
        first = last = -1
        old_elements = new_elements = 1
        for size in shape:
            if size != 1 and old_elements == new_elements:  # A new run starts.
                first, old_size = unused.popleft()
                last, old_elements = first, old_elements * old_size
            new_elements *= size
            while not _divides(new_elements, old_elements):
                place, old_size = unused.popleft()
                if place != last + 1:
                    return None
                last, old_elements = place, old_elements * old_size
            places.append(first)
        return sorted(range(len(shape)), key=places.__getitem__)


def _divides(count: Any, size: Any) -> bool:
    """Whatever values any open sizes take."""
    return index.exact_quotient(size, count) is not None if is_open(size) or is_open(count) else not size % count


def stand_in(value: Value) -> StoredValue:
    """A constant as it is, and anything else as a placeholder."""
    source = te.placeholder(value.shape, value.dtype, value.name) if value.array is None else value.array
    return StoredValue(source, name=value.name)
