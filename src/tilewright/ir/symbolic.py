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

    def __init__(self, arguments: Iterable[Tensor | Expr]) -> None:
        listed = list(arguments) if isinstance(arguments, list | tuple) else None
        scalars = [entry for entry in listed or () if isinstance(entry, Expr) and is_size(entry)]
        self.dag = Dag(arguments if listed is None else [x for x in listed if not any(x is s for s in scalars)])  # type: ignore[arg-type]
        self.arguments: list[Tensor | Expr] = listed or list(self.dag.arguments)
        self.inputs = [x for x in self.arguments if isinstance(x, Expr) or isinstance(x.op, PlaceholderOp)]
        self.is_symbolic = bool(scalars or self.dag.sizes)
        self._boxes = {x: PlaceholderOp(x.name, (), x.dtype).output() for x in scalars if x.dtype != dt.INDEX}

    def bind(self, inputs: Sequence[Any]) -> tuple[list[Tensor], list[Any]]:
        """Tensors with fixed sizes, and their input arrays."""
        if not self.is_symbolic:
            return list(self.dag.arguments), list(inputs)
        return self.specialize(self.sizes_for(inputs))[0], self.arrays(inputs)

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
            elif not isinstance(value, int | float | np.number if entry.dtype.is_float else int | np.integer):
                raise CallError(f"the parameter {entry.name!r} takes a number of its type, not {value!r}")
            elif entry.dtype == dt.INDEX:
                sizes[entry] = int(value)
        _solve(known, sizes)
        for size in self.dag.sizes:
            if size not in sizes and size not in self._boxes:
                raise CallError(f"no input's shape gives {size.name!r}; list it among the tensors and pass its value")
        return sizes

    def arrays(self, inputs: Sequence[Any]) -> list[Any]:
        return passed_arrays(self.inputs, inputs)

    def specialize(
        self, sizes: Mapping[Expr, int], also: Sequence[Operation] = ()
    ) -> tuple[list[Tensor], dict[Tensor, Tensor]]:
        """The arguments at these sizes; and the copy of every tensor that they, or the operations `also`, need."""
        values = {size: const(value) for size, value in sizes.items()}
        values |= {scalar: arith.as_expr(box) for scalar, box in self._boxes.items()}
        try:
            copies = copy_operations([*self.dag.ops, *dag_order(also)], {}, values)
            tensors = [copies[x] if isinstance(x, Tensor) else self._boxes.get(x) for x in self.arguments]
            return list(Dag([tensor for tensor in tensors if tensor is not None]).arguments), copies
        except DefinitionError as error:
            at = ", ".join(f"{size.name} = {value}" for size, value in sizes.items())
            raise CallError(f"the definition does not hold for {at}: {error}") from error


def passed_arrays(entries: Sequence[Tensor | Expr], values: Sequence[Any]) -> list[Any]:
    """What specialised tensors take: integer parameters are built in, and the others are rank-0 arrays."""
    return [
        value if isinstance(entry, Tensor) else boxed(entry, value)
        for entry, value in zip(entries, values, strict=True)
        if entry.dtype != dt.INDEX
    ]


def boxed(parameter: Expr, value: Any) -> Any:
    """A scalar parameter's value as a rank-0 array."""
    return from_number(value, parameter.dtype, f"the parameter {parameter.name!r}")


def _solve(shapes: Mapping[Tensor, Sequence[int]], sizes: dict[Expr, int]) -> None:
    """Add to `sizes` whatever follows from one unknown at a time, as n does from 2 * n + 1 == 9."""

    def remaining(declared: Any) -> Expr:
        return Substitution({size: const(value) for size, value in sizes.items()})(index.as_index(declared))

    pairs = [pair for tensor, shape in shapes.items() for pair in zip(tensor.shape, shape, strict=False)]
    before = -1
    while before < (before := len(sizes)):
        for declared, actual in pairs:
            terms, constant = index.terms_of(remaining(declared))
            if len(terms) == 1 and is_size(unknown := next(iter(terms))):
                sizes[unknown] = (actual - constant) // terms[unknown]
    for tensor, shape in shapes.items():
        wanted = [remaining(declared) for declared in tensor.shape]
        if len(shape) != len(wanted) or any(w.is_const and w.value != n for w, n in zip(wanted, shape, strict=False)):
            raise CallError(
                f"{tensor.name!r} must have shape {tensor.shape}, here {tuple(wanted)}, but has {tuple(shape)}"
            )
