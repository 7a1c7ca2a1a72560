"""Gives a definition's symbolic sizes the values that a call implies."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tilewright.errors import CallError, DefinitionError
from tilewright.ir import arith, index
from tilewright.ir import dtype as dt
from tilewright.ir.dag import Dag
from tilewright.ir.expr import Expr, const, is_size
from tilewright.ir.order import dag_order
from tilewright.ir.tensor import Operation, PlaceholderOp, Tensor
from tilewright.ir.transform import copy_operations
from tilewright.ir.values import from_number
from tilewright.ir.walk import Substitution


class Signature:
    """A list of tensors and scalar parameters (`te.var`). A call passes the placeholders and scalars, in order.

    An integer scalar may size a loop, so it is specialised like a size. Any other becomes a rank-0 input.
    """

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
        self._boxes = {
            scalar: PlaceholderOp(scalar.name, (), scalar.dtype).output()
            for scalar in scalars
            if scalar.dtype != dt.INDEX
        }

    def sizes_for(self, inputs: Sequence[Any], shapes: Mapping[Tensor, Sequence[int]] = {}) -> dict[Expr, int]:
        """The sizes that follow from a call's inputs, and from the `shapes` of other tensors."""
        if len(inputs) != len(self.inputs):
            names = ", ".join(repr(entry.name) for entry in self.inputs)
            raise CallError(f"expected {len(self.inputs)} inputs ({names}), but got {len(inputs)}")
        sizes: dict[Expr, int] = {}
        known = dict(shapes)
        for entry, value in zip(self.inputs, inputs, strict=True):
            if isinstance(entry, Tensor):
                known[entry] = tuple(np.shape(value))
            elif not isinstance(value, (int | float | np.number) if entry.dtype.is_float else (int | np.integer)):
                raise CallError(f"the parameter {entry.name!r} takes a number of its type, not {value!r}")
            elif entry.dtype == dt.INDEX:
                sizes[entry] = int(value)
        _solve_sizes(known, sizes)
        _check_shapes(known, sizes)
        for size in self.dag.sizes:
            if size not in sizes and size not in self._boxes:
                raise CallError(f"no input's shape gives {size.name!r}; list it among the tensors and pass its value")
        return sizes

    def specialize(
        self, sizes: Mapping[Expr, int], also: Sequence[Operation] = ()
    ) -> tuple[list[Tensor], dict[Tensor, Tensor]]:
        """The arguments at these sizes; and the copy of every tensor that they, or the operations `also`, need."""
        values = {size: const(value) for size, value in sizes.items()}
        values |= {scalar: arith.as_expr(box) for scalar, box in self._boxes.items()}
        try:
            copies = copy_operations([*self.dag.ops, *dag_order(also)], {}, values)
            passed = [entry for entry in self.arguments if entry.dtype != dt.INDEX]
            tensors = [copies[entry] if isinstance(entry, Tensor) else self._boxes[entry] for entry in passed]
            return list(Dag(tensors).arguments), copies
        except DefinitionError as error:
            at = ", ".join(f"{size.name} = {value}" for size, value in sizes.items())
            raise CallError(f"the definition does not hold for {at}: {error}") from error


def passed_arrays(entries: Sequence[Tensor | Expr], values: Sequence[Any]) -> list[Any]:
    """What specialised tensors take: integer parameters are built in, and the others are rank-0 arrays."""
    return [
        value if isinstance(entry, Tensor) else from_number(value, entry.dtype, f"the parameter {entry.name!r}")
        for entry, value in zip(entries, values, strict=True)
        if entry.dtype != dt.INDEX
    ]


def _at_sizes(declared: index.Index, sizes: Mapping[Expr, int]) -> Expr:
    return Substitution({size: const(value) for size, value in sizes.items()})(index.as_index(declared))


def _solve_sizes(shapes: Mapping[Tensor, Sequence[int]], sizes: dict[Expr, int]) -> None:
    """Add to `sizes` whatever follows from one unknown at a time, as n does from 2 * n + 1 == 9."""
    equations = [pair for tensor, shape in shapes.items() for pair in zip(tensor.shape, shape, strict=False)]
    learnt_more = True
    while learnt_more:
        learnt_more = False
        for declared, actual in equations:
            terms, constant = index.terms_of(_at_sizes(declared, sizes))
            if len(terms) != 1:
                continue
            [(unknown, factor)] = terms.items()
            if is_size(unknown):
                sizes[unknown] = (actual - constant) // factor
                learnt_more = True


def _check_shapes(shapes: Mapping[Tensor, Sequence[int]], sizes: Mapping[Expr, int]) -> None:
    for tensor, shape in shapes.items():
        wanted = tuple(_at_sizes(declared, sizes) for declared in tensor.shape)
        differs = any(size.is_const and size.value != actual for size, actual in zip(wanted, shape, strict=False))
        if differs or len(shape) != len(wanted):
            raise CallError(f"{tensor.name!r} must have shape {tensor.shape}, here {wanted}, but has {tuple(shape)}")
