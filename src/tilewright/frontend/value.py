"""What flows along a model's edges during import: a constant, or a tensor in whatever layout suited its producer."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from tilewright import ops, te
from tilewright.errors import DefinitionError
from tilewright.frontend.model import Array
from tilewright.ir import Tensor
from tilewright.ir import dtype as dt
from tilewright.ops.arguments import one_axis, some_axes

Order = tuple[int, ...]

# What each placeholder made for a constant holds.
contents: WeakKeyDictionary[Tensor, Array] = WeakKeyDictionary()


class NotConstant(Exception):
    """A converter needs the contents of a value that has not been folded."""

    def __init__(self, value: Value) -> None:
        self.value = value


class Value:
    """`shape` is the one that ONNX sees. Dimension n of the tensor `stored` is dimension `order[n]` of that shape.

    A transpose only changes `order`, so elements move when an operator asks for a layout, and not before.
    """

    def __init__(self, source: Tensor | Array, order: Sequence[int] | None = None, name: str = "constant") -> None:
        self.name = name
        self.ndim = source.ndim
        self.order: Order = tuple(range(self.ndim) if order is None else order)
        self.shape: tuple[int, ...] = tuple(source.shape[self.order.index(n)] for n in range(self.ndim))
        self.dtype = dt.parse(source.dtype)
        self.array = None if isinstance(source, Tensor) else np.asarray(source)
        self._layouts = {self.order: source} if isinstance(source, Tensor) else {}

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def stored(self) -> Tensor:
        return self.tensor(self.order)

    def tensor(self, order: Sequence[int] | None = None) -> Tensor:
        """The value as a tensor with its dimensions in `order`; by default, in ONNX's own."""
        key = tuple(range(self.ndim) if order is None else order)
        if key not in self._layouts:
            shape = [self.shape[n] for n in key]
            if self.array is not None:
                self._layouts[key] = te.placeholder(shape, self.dtype, self.name)
                contents[self._layouts[key]] = self.array.transpose(key)
            elif self._is_stored_as(key):
                self._layouts[key] = ops.reshape(self.stored, shape)
            else:
                self._layouts[key] = ops.transpose(self.stored, [self.order.index(n) for n in key])
        return self._layouts[key]

    def _is_stored_as(self, order: Sequence[int]) -> bool:
        return [n for n in order if self.shape[n] != 1] == [n for n in self.order if self.shape[n] != 1]

    def like(self, tensor: Tensor) -> Value:
        """The value for a tensor that is laid out like `stored`."""
        return Value(tensor, self.order)

    def position(self, axis: int) -> int:
        """The dimension of `stored` that is ONNX's `axis`."""
        return self.order.index(one_axis(self.name, axis, self.ndim))

    def arranged(self, entries: Sequence[Any]) -> tuple[Any, ...]:
        """One entry for each of ONNX's dimensions, put in the order of `stored`."""
        if len(entries) != self.ndim:
            raise DefinitionError(f"{self.name!r} has {self.ndim} dimensions, but {list(entries)} has {len(entries)}")
        return tuple(entries[n] for n in self.order)

    def transposed(self, axes: Sequence[int]) -> Value:
        axes = some_axes(self.name, axes, self.ndim)
        if len(axes) != self.ndim:
            raise DefinitionError(f"{axes} is not an order of the {self.ndim} dimensions of {self.name!r}")
        if self.array is not None:
            return Value(self.array.transpose(axes), name=self.name)
        return Value(self.stored, [axes.index(n) for n in self.order])

    def reshaped(self, shape: Sequence[int]) -> Value:
        if tuple(shape) == self.shape:
            return self
        if self.array is not None:
            return Value(self.array.reshape(shape), name=self.name)
        if (order := self._order_after_reshape(shape)) is None:
            return Value(ops.reshape(self.tensor(), shape))
        return Value(ops.reshape(self.stored, [shape[n] for n in order]), order)

    def _order_after_reshape(self, shape: Sequence[int]) -> list[int] | None:
        """A layout of the result that moves no element. There is one if dimensions that merge are stored together."""
        if not self.size or self.size != math.prod(shape):
            return None
        stored = [n for n in self.order if self.shape[n] != 1]
        old = sorted(stored)
        places: list[int] = []  # For each new dimension, where the run of old ones that it is cut from is stored.
        place, taken, made = -1, 1, 1
        for size in shape:
            if size != 1 and taken == made:
                last = place = stored.index(old[0])
                taken *= self.shape[old.pop(0)]
            made *= size
            while taken % made:
                if (last := last + 1) != stored.index(old[0]):
                    return None
                taken *= self.shape[old.pop(0)]
            places.append(place)
        return sorted(range(len(shape)), key=places.__getitem__)

    def constant(self) -> Array:
        """The contents, for a value that decides shapes or the form of the computation."""
        if self.array is None:
            raise NotConstant(self)
        return self.array

    def numbers(self) -> list[Any]:
        """`constant` as a flat list of Python numbers."""
        return [number.item() for number in self.constant().flat]

    def number(self) -> Any:
        if self.size != 1:
            raise DefinitionError(f"{self.name!r} must be a single number, but has shape {self.shape}")
        return self.numbers()[0]

    def operand(self) -> Any:
        """A single element as a scalar for a formula: a literal if it is constant."""
        if self.array is not None:
            return te.const(self.number(), self.dtype)
        return self.reshaped(()).tensor()()


def broadcasting(function: Callable[..., Tensor], *values: Value) -> Value:
    """An elementwise function of tensors, in the layout of the largest operand. Constant scalars become literals."""
    rank = max(value.ndim for value in values)
    natural = tuple(range(rank))
    leaders = [value for value in values if value.ndim == rank and value.array is None]
    order = max(leaders, key=lambda value: (value.size, value.order != natural)).order if leaders else natural

    def operand(value: Value) -> Any:
        if leaders and value.array is not None and value.size == 1:
            return value.operand()
        if order == natural:
            return value.tensor()
        return value.reshaped((1,) * (rank - value.ndim) + value.shape).tensor(order)

    return Value(function(*map(operand, values)), order)


def channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1)
