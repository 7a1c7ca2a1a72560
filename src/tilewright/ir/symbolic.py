"""Lists of tensors with scalar parameters among them, and the values that a call gives their sizes."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tilewright.errors import CallError, DefinitionError
from tilewright.ir import arith, index
from tilewright.ir import dtype as dt
from tilewright.ir.dag import Dag
from tilewright.ir.expr import Expr, const, is_size
from tilewright.ir.tensor import PlaceholderOp, Tensor
from tilewright.ir.transform import copy_operations
from tilewright.ir.values import from_number
from tilewright.ir.walk import Substitution

Shapes = Mapping[Tensor, Sequence[int]]


class Signature:
    """A list of tensors and scalar parameters (`te.var`). A call passes the placeholders and scalars, in order."""

    def __init__(self, arguments: Iterable[Any]) -> None:
        scalars: list[Expr] = []
        if isinstance(arguments, list | tuple):
            scalars = [entry for entry in arguments if is_size(entry)]
            self.dag = Dag([entry for entry in arguments if not is_size(entry)])
        else:
            self.dag = Dag(arguments)
        self.arguments: list[Tensor | Expr] = list(arguments if scalars else self.dag.arguments)
        self.inputs = [
            entry for entry in self.arguments if isinstance(entry, Expr) or isinstance(entry.op, PlaceholderOp)
        ]
        self.is_symbolic = bool(scalars or self.dag.sizes)
        #: The rank-0 input that brings each scalar's value.
        self.boxes = {
            scalar: PlaceholderOp(scalar.name, (), dt.INT64 if scalar.dtype == dt.INDEX else scalar.dtype).output()
            for scalar in scalars
        }

    def copied(
        self, sizes: Mapping[Expr, int], replaced: Mapping[Tensor, Tensor] = {}
    ) -> tuple[list[Tensor], dict[Tensor, Tensor]]:
        """The arguments, with numbers for `sizes` and a box for each other scalar; and the copy of every tensor.

        Formulas read the boxes, except those of integers: an integer may size a loop, so it stays a size.
        """
        values = {scalar: arith.as_expr(box) for scalar, box in self.boxes.items() if scalar.dtype != dt.INDEX}
        copies = copy_operations(self.dag.ops, replaced, values | as_constants(sizes))
        passed = (entry for entry in self.arguments if isinstance(entry, Tensor) or entry not in sizes)
        return [copies[entry] if isinstance(entry, Tensor) else self.boxes[entry] for entry in passed], copies

    def at_call(self, inputs: Sequence[Any]) -> tuple[Dag, list[Any]]:
        """The definition at the sizes that follow from a call's inputs, and the arrays that it takes."""
        if len(inputs) != len(self.inputs):
            names = ", ".join(repr(entry.name) for entry in self.inputs)
            raise CallError(f"expected {len(self.inputs)} inputs ({names}), but got {len(inputs)}")
        given = dict(zip(self.inputs, inputs, strict=True))
        sizes = self.sizes_for(given)
        arrays = [
            x if isinstance(entry, Tensor) else _scalar(x, entry) for entry, x in given.items() if entry not in sizes
        ]
        with holding_at(sizes):
            return Dag(self.copied(sizes)[0]), arrays

    def sizes_for(self, given: Mapping[Any, Any]) -> dict[Expr, int]:
        """From the values of some arguments."""
        shapes = {entry: np.shape(value) for entry, value in given.items() if isinstance(entry, Tensor)}
        numbers = {entry: _whole_number(value, entry.name) for entry, value in given.items() if entry.dtype == dt.INDEX}
        sizes = solved_sizes(shapes, numbers)
        if missing := [size.name for size in self.dag.call_sizes if size not in sizes and size not in self.boxes]:
            raise CallError(f"no input's shape gives {missing[0]!r}; list it among the tensors and pass its value")
        return sizes


def _scalar(value: Any, parameter: Expr) -> Any:
    if not isinstance(value, (int | float | np.number) if parameter.dtype.is_float else (int | np.integer)):
        raise CallError(f"the parameter {parameter.name!r} takes a number of its type, not {value!r}")
    return from_number(value, parameter.dtype, f"the parameter {parameter.name!r}")


def as_constants(sizes: Mapping[Expr, int]) -> dict[Expr, Expr]:
    return {size: const(value) for size, value in sizes.items()}


def _whole_number(value: Any, name: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise CallError(f"the parameter {name!r} takes a whole number, not {value!r}") from None


@contextmanager
def holding_at(sizes: Mapping[Expr, int]) -> Iterator[None]:
    """A definition that is ill-formed only once it has a call's sizes is that call's mistake."""
    try:
        yield
    except DefinitionError as error:
        at = ", ".join(f"{size.name} = {value}" for size, value in sizes.items())
        raise CallError(f"the definition does not hold for {at}: {error}") from error


def solved_sizes(shapes: Shapes, known: Mapping[Expr, int] = {}) -> dict[Expr, int]:
    """`known`, and whatever follows from one unknown at a time, as n does from 2 * n + 1 == 9. The shapes must fit."""
    sizes, count = dict(known), -1
    while count < len(sizes):
        count = len(sizes)
        for tensor, shape in shapes.items():
            for declared, actual in zip(shape_at(tensor, sizes), shape, strict=False):
                terms, constant = index.terms_of(declared)
                if len(terms) == 1 and is_size(unknown := next(iter(terms))):
                    sizes.setdefault(unknown, (actual - constant) // terms[unknown])
    for tensor, shape in shapes.items():
        wanted = shape_at(tensor, sizes)
        differs = any(size.is_const and size.value != actual for size, actual in zip(wanted, shape, strict=False))
        if differs or len(shape) != len(wanted):
            raise CallError(f"{tensor.name!r} must have shape {tensor.shape}, here {wanted}, but has {tuple(shape)}")
    return sizes


def shape_at(tensor: Tensor, sizes: Mapping[Expr, int]) -> tuple[Expr, ...]:
    return tuple(map(Substitution(as_constants(sizes)), map(index.as_index, tensor.shape)))
