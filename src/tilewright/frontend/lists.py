"""ONNX's sequences. They exist only while a model is translated: the graph has just the tensors in them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tilewright import ops
from tilewright.errors import ModelImportError
from tilewright.graph import Value, as_sizes, call, constant
from tilewright.graph.assumptions import SizesNeeded
from tilewright.ir import DType, is_open
from tilewright.ir import dtype as dt
from tilewright.ops import extents
from tilewright.ops.arguments import one_axis, replaced


def moved(x: Value, source: int, target: int) -> Value:
    others = replaced(range(x.ndim), source)
    return call(ops.transpose, x, axes=(*others[:target], source, *others[target:]))


def stacked(parts: Sequence[Value], axis: int) -> Value:
    return joined([call(ops.expand_dims, each, axis=axis) for each in parts], axis)


def joined(parts: Sequence[Value], axis: int) -> Value:
    if not parts:
        raise ModelImportError("its sequence is empty")
    return parts[0] if len(parts) == 1 else call(ops.concatenate, list(parts), axis=axis)


def span_of(x: Value, axis: int, start: Any, length: Any) -> Value:
    return call(ops.strided_slice, x, key=replaced([slice(None)] * x.ndim, axis, extents.span(start, length)))


@dataclass(frozen=True, eq=False)
class Listed:
    """One whose length is a number."""

    dtype: DType
    values: Sequence[Value]

    @property
    def length(self) -> Any:
        return len(self.values)

    def items(self) -> Sequence[Value]:
        return self.values

    def at(self, position: Value) -> Value:
        if position.array is None and len({each.shape for each in self.values}) == 1:
            return call(ops.take, stacked(self.values, 0), position)
        return self.values[checked_position(position.number(), len(self.values) - 1, len(self.values))]

    def concatenated(self, axis: int, is_new: bool) -> Value:
        return (stacked if is_new else joined)(self.values, axis)


@dataclass(frozen=True, eq=False)
class Stacked(Listed):
    """Any number of tensors of one shape, which are the slices of its one value."""

    @property
    def length(self) -> Any:
        return self.values[0].shape[0]

    def items(self) -> Sequence[Value]:
        if is_open(self.length):
            raise SizesNeeded([self.length])
        return [self.at(constant(n)) for n in range(self.length)]

    def at(self, position: Value) -> Value:
        return call(ops.take, self.values[0], position)

    def concatenated(self, axis: int, is_new: bool) -> Value:
        (whole,) = self.values
        result = moved(whole, 0, axis := one_axis(whole.name, axis, whole.ndim - (not is_new)))
        if is_new:
            return result
        return call(ops.reshape, result, shape=replaced(whole.shape[1:], axis, self.length * whole.shape[1 + axis]))


@dataclass(frozen=True, eq=False)
class Ragged(Stacked):
    """Its values are the tensors joined along `axis`, and their lengths along it."""

    axis: int

    @property
    def length(self) -> Any:
        return self.values[1].shape[0]

    def at(self, position: Value) -> Value:
        whole, lengths = self.values
        starts = call(ops.cumsum, lengths, axis=0, exclusive=True, dtype=dt.INT64)
        (start,), (length,) = (as_sizes(call(ops.take, each, position)) for each in (starts, lengths))
        return span_of(whole, self.axis, start, length)

    def concatenated(self, axis: int, is_new: bool) -> Value:
        if is_new or one_axis(self.values[0].name, axis, self.values[0].ndim) != self.axis:
            raise ModelImportError(f"tensors whose lengths vary along axis {self.axis} can be joined only along that")
        return self.values[0]


@dataclass(frozen=True, eq=False)
class Growing(Listed):
    """One that a loop carries, as its body sees it. Its values are what this step has appended."""

    origin: object

    def _refuse(self, *arguments: Any, **named: Any) -> Any:
        raise ModelImportError("inside a loop, a sequence that it carries can only be appended to")

    items = at = concatenated = _refuse
    length = property(_refuse)


def checked_position(position: int, last: int, length: int) -> int:
    if not -length <= position <= last:
        raise ModelImportError(f"the position {position} is outside a sequence of {length}")
    return position + length * (position < 0)
