"""Makes operations out of Python functions, checking what a user can get wrong."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.errors import DefinitionError
from tilewright.ir import arith, index, promotion, truth
from tilewright.ir import dtype as dt
from tilewright.ir.dtype import DType
from tilewright.ir.expr import ONE, ZERO, Expr, is_size, refusing_keys
from tilewright.ir.operand import Operand, Scalar
from tilewright.ir.reducer import Reducer
from tilewright.ir.tensor import Axis, ComputeOp, Shape, Tensor

MAX_RANK = 32
MAX_ELEMENTS = 2**48


class SizesDiffer(DefinitionError):
    """Two sizes must agree, and are not the same expression. At some calls they may yet be equal."""

    def __init__(self, message: str, sizes: Sequence[Any] = (), broadcasts: bool = False) -> None:
        super().__init__(message)
        self.sizes, self.broadcasts = tuple(map(index.as_index, sizes)), broadcasts


def check_sizes(first: Sequence[Any], second: Sequence[Any], message: Callable[[], str]) -> None:
    """Raise unless the two shapes are the same."""
    if len(first) != len(second):
        raise DefinitionError(message())
    for pair in zip(first, second, strict=True):
        if pair[0] != pair[1]:
            raise SizesDiffer(message(), pair)


@dataclass(frozen=True, eq=False)
class Reduction:
    """What a reducer call says; `compute` turns it into an operation."""

    reducer: Reducer
    sources: tuple[Expr, ...]
    axes: tuple[Axis, ...]
    where: Expr
    init: tuple[Expr, ...]
    dtypes: tuple[DType, ...]  # Of the results: 16-bit floats are folded in float32 and narrowed at the end.


@dataclass(frozen=True, eq=False)
class Reduced(Scalar):
    """One result of a reduction."""

    reduction: Reduction
    position: int

    def as_expr(self) -> Expr:
        raise DefinitionError(
            f"a reduction ({self.reduction.reducer.name}) must be the whole body of a te.compute; "
            "do the rest of the formula in a second te.compute"
        )


def parse_shape(shape: Any, name: str) -> Shape:
    entries = tuple(shape) if isinstance(shape, Sequence | np.ndarray) else (shape,)
    sizes = tuple(_parse_size(entry, name) for entry in entries)
    if len(sizes) > MAX_RANK:
        raise DefinitionError(f"{name!r} has {len(sizes)} dimensions; the limit is {MAX_RANK}")
    if math.prod(max(size, 1) for size in sizes if isinstance(size, int)) > MAX_ELEMENTS:
        raise DefinitionError(f"{name!r} of shape {sizes} has more than the limit of 2**48 elements")
    return sizes


def _parse_size(entry: Any, name: str) -> Any:
    if type(entry) is int and 0 <= entry <= MAX_ELEMENTS:
        return entry
    if isinstance(entry, float | np.floating) and float(entry).is_integer():
        entry = int(entry)
    size = arith.as_expr(entry) if isinstance(entry, Scalar | int | float | np.number | np.bool_) else None
    if size is None or size.dtype.is_float or size.hi < 0 or size.reads_data or not all(map(is_size, size.vars)):
        raise DefinitionError(f"{name!r} has the size {entry!r}; a size is a whole number from 0 up, or a te.var")
    return index.as_size(arith.cast(dt.INDEX, size))


def trace(
    shape: Any, formula: Callable[..., Any], name: str, axis_names: Sequence[str] | None = None
) -> tuple[tuple[Axis, ...], Any]:
    """An axis for each dimension, and what `formula` returns at them."""
    sizes = parse_shape(shape, name)
    names = _axis_names(formula, len(sizes), name, axis_names)
    axes = tuple(Axis(axis_name, size) for axis_name, size in zip(names, sizes, strict=True))
    indices = [axis.var for axis in axes]
    rules = promotion.of_formula() or promotion.NUMPY
    with promotion.following(rules), truth.as_values(truth.Symbols.ALL), refusing_keys(formula, indices):
        return axes, formula(*indices)


def compute(
    shape: Any,
    formula: Callable[..., Any],
    name: str,
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
    axis_names: Sequence[str] | None = None,
) -> Any:
    """The tensor whose elements `formula` gives, or a tuple of tensors if it gives a tuple."""
    name = str(name)
    axes, result = trace(shape, formula, name, axis_names)
    values = tuple(result) if isinstance(result, tuple | list) else (result,)
    if not values or any(value is None for value in values):
        raise DefinitionError(f"the formula of {name!r} returns nothing")
    labels: dict[str, Any] = {"tag": tag, "attrs": dict(attrs or {})}
    if any(isinstance(value, Reduced) for value in values):
        outputs = _reduce(name, axes, values, labels)
    else:
        op = ComputeOp(name, axes, tuple(arith.storable(arith.as_expr(value)) for value in values), **labels)
        check_variables(op)
        outputs = op.outputs
    return outputs if len(values) > 1 else outputs[0]


def _reduce(name: str, axes: tuple[Axis, ...], values: Sequence[Any], labels: dict[str, Any]) -> tuple[Tensor, ...]:
    if not all(isinstance(value, Reduced) and value.reduction is values[0].reduction for value in values):
        raise DefinitionError(f"all outputs of {name!r} must come from one reducer call, or none of them")
    call: Reduction = values[0].reduction
    op = ComputeOp(name, axes, call.sources, call.reducer, call.axes, call.where, call.init, **labels)
    check_variables(op)
    outputs = [converted(tensor, dtype, name) for tensor, dtype in zip(op.outputs, call.dtypes, strict=True)]
    return tuple(outputs[value.position] for value in values)


def _axis_names(formula: Callable[..., Any], rank: int, name: str, extra: Sequence[str] | None) -> list[str]:
    if not callable(formula):
        raise DefinitionError(f"the formula of {name!r} must be a function of the indices, such as lambda i, j: ...")
    parameters = inspect.signature(formula).parameters.values()
    positional = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    required = sum(each.default is each.empty for each in positional)
    takes_more = any(each.kind is each.VAR_POSITIONAL for each in parameters)
    if required > rank or (len(positional) < rank and not takes_more):
        raise DefinitionError(f"{name!r} has {rank} dimensions, but its formula takes {required} indices")
    named = [*(each.name for each in positional), *(extra or ())][:rank]
    return named + [f"i{n}" for n in range(len(named), rank)]


def check_variables(op: ComputeOp) -> None:
    def check(values: Sequence[Expr], known: Sequence[Axis], what: str) -> None:
        for free in frozenset().union(*(value.vars for value in values)).difference(axis.var for axis in known):
            if not is_size(free):
                raise DefinitionError(
                    f"{what} of {op.name!r} uses {free.name!r}, which is not one of its indices there; "
                    "a reduction axis must be listed in axis=, after any axis that its bounds use"
                )

    for position, axis in enumerate(op.reduce_axis):
        check([axis.begin, axis.extent], (*op.axis, *op.reduce_axis[:position]), f"the range {axis.name!r}")
    check(op.init, op.axis, "the start value")
    check([*op.body, op.where], (*op.axis, *op.reduce_axis), "the formula")


def broadcast_shape(shapes: Sequence[Shape], name: str) -> Shape:
    """NumPy's rule. Symbolic sizes agree only when they are the same expression."""
    rank = max(map(len, shapes), default=0)
    result = []
    for sizes in zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes), strict=True):
        distinct = [size for size in dict.fromkeys(map(index.as_index, sizes)) if size is not ONE]
        if len(distinct) > 1:
            message = f"{name!r} cannot broadcast the shapes {' and '.join(map(str, shapes))} together"
            raise SizesDiffer(message, distinct[:2], broadcasts=True)
        result.append(index.as_size(distinct.pop()) if distinct else 1)
    return tuple(result)


def broadcast_read(tensor: Tensor, subscripts: Sequence[Expr]) -> Expr:
    """The element of `tensor` at these subscripts of a shape to which it broadcasts."""
    trailing = zip(subscripts[len(subscripts) - tensor.ndim :], tensor.shape, strict=True)
    return tensor(*(ZERO if isinstance(size, int) and size == 1 else subscript for subscript, size in trailing))


def broadcast(function: Callable[..., Any], *operands: Operand | float, name: str, tag: str = "") -> Tensor:
    """`function` of corresponding elements of tensors and scalars."""
    shape = broadcast_shape([operand.shape for operand in operands if isinstance(operand, Tensor)], name)

    def element(*subscripts: Expr) -> Any:
        elements = [broadcast_read(x, subscripts) if isinstance(x, Tensor) else x for x in operands]
        with refusing_keys(function, elements):
            return function(*elements)

    result: Tensor = compute(shape, element, name, tag)
    return result


def converted(tensor: Tensor, dtype: DType, name: str) -> Tensor:
    """`tensor` if it has this type, and otherwise a stage that casts it."""
    return tensor if tensor.dtype == dtype else broadcast(lambda x: arith.cast(dtype, x), tensor, name=name)
