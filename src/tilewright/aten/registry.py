"""The ATen operators that have converters, and what converters share.

A converter takes what PyTorch says the first result will be, and then every argument of the operator's schema, with a
graph value for each tensor. It raises `DefinitionError` for a call that it leaves to PyTorch.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from tilewright import ops
from tilewright.errors import DefinitionError
from tilewright.graph import Value, call, constant, from_sizes
from tilewright.ir import DType, Expr, Shape
from tilewright.ir import dtype as dt

Converter = TypeVar("Converter", bound=Callable[..., Any])

CONVERTERS: dict[Any, Callable[..., Any]] = {}


class Result(NamedTuple):
    shape: Shape
    dtype: DType

    @property
    def wide(self) -> DType:
        """The type that it is computed in, to be rounded once."""
        return self.dtype.widened


def converts(*names: str) -> Callable[[Converter], Converter]:
    """Each name is like "add.Tensor", or like "relu" for the default overload, or like "prims::var"."""

    def register(converter: Converter) -> Converter:
        for name in names:
            library, _, rest = name.rpartition("::")
            packet, _, overload = rest.partition(".")
            CONVERTERS[getattr(getattr(getattr(torch.ops, library or "aten"), packet), overload or "default")] = (
                converter
            )
        return converter

    return register


def refuse_if(condition: object, reason: str) -> None:
    if condition:
        raise DefinitionError(reason)


def typed(operand: Any, dtype: DType) -> Value:
    """A value, a number or a size, as PyTorch converts it: an integer wraps, even if it comes from a float."""
    if isinstance(operand, Expr):
        operand = from_sizes([operand], ())
    if not isinstance(operand, Value):
        refuse_if(isinstance(operand, complex), "a number is complex")
        return constant(np.array(dtype.convert(operand), dtype.numpy))
    if operand.dtype.is_float and not dtype.is_float and dtype not in (dt.BOOL, dt.UINT64):
        operand = call(ops.cast, operand, dtype=dt.INT64)
    return operand if operand.dtype == dtype else call(ops.cast, operand, dtype=dtype)


def axis_of(x: Value, dim: int) -> int:
    """A tensor without dimensions takes 0 and -1 too."""
    return dim % max(x.ndim, 1)


def axes_of(x: Value, dims: Sequence[int] | int | None) -> list[int]:
    """None, or an empty list, means all of them."""
    listed = [dims] if isinstance(dims, int) else dims or range(x.ndim)
    return [axis_of(x, dim) for dim in listed] if x.ndim else []


def reshaped(x: Value, shape: Sequence[Any]) -> Value:
    """It undoes earlier reshapes, so that what follows can fuse with what came before them."""
    source = x
    while source.shape != tuple(shape) and source.node and source.node.op is ops.reshape:
        source = source.operands[0]
    return source if source.shape == tuple(shape) else call(ops.reshape, x, shape=tuple(shape))
