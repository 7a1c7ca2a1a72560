"""Checks of the arguments that operators share. Each takes the operator's name, for the message."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.errors import DefinitionError
from tilewright.ir import Expr, Tensor, define, is_open
from tilewright.ir import dtype as dt
from tilewright.te.tensors import check_tensors

Axes = int | Sequence[int] | None


def check_float(name: str, x: Tensor, min_rank: int = 0) -> None:
    check_tensors(name, x, min_rank=min_rank)
    if not x.dtype.is_float:
        raise DefinitionError(f"{name!r} needs floats, but {x.name!r} is {x.dtype}; cast it first")


def check_shape(name: str, what: str, tensor: Tensor | None, shape: Sequence[Any]) -> None:
    if tensor is not None:
        check_tensors(name, tensor)
        define.check_sizes(
            tensor.shape, shape, lambda: f"the {what} of {name!r} must have shape {tuple(shape)}, not {tensor.shape}"
        )


def is_integer(value: Any) -> bool:
    return isinstance(value, int | np.integer)


def is_whole(value: Any) -> bool:
    """Whether it is an integer, or one that follows from sizes."""
    return is_integer(value) or (
        isinstance(value, Expr) and value.dtype == dt.INDEX and (value.is_const or is_open(value))
    )


def as_whole(value: Any) -> Any:
    """A Python int wherever the value is known."""
    return value if is_open(value) else int(value)


def is_negative(size: Any) -> bool:
    """A symbolic size is judged once a call gives it a value."""
    return is_integer(size) and bool(size < 0)


def listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, Sequence | np.ndarray) and not isinstance(values, str) else [values]


def one_axis(name: str, axis: Any, rank: int) -> int:
    if not is_integer(axis) or not -rank <= axis < rank:
        raise DefinitionError(f"{name!r} was given the axis {axis!r}, but there are {rank} dimensions")
    return int(axis) % rank


def some_axes(name: str, axes: Axes, rank: int) -> list[int]:
    """Distinct axes counted from the front, in the order given. None stands for all."""
    result = list(range(rank)) if axes is None else [one_axis(name, axis, rank) for axis in listed(axes)]
    if len(set(result)) < len(result):
        raise DefinitionError(f"{name!r} was given an axis twice: {axes}")
    return result


def per_dimension(name: str, what: str, value: Any, count: int, least: int = 1, may_be_open: bool = False) -> list[Any]:
    """One whole number for each of `count` dimensions, from one for all or one for each."""

    def fits(each: Any) -> bool:
        return is_whole(each) and (may_be_open if is_open(each) else int(each) >= least)

    values = [value] * count if is_whole(value) else listed(value)
    if len(values) != count or not all(map(fits, values)):
        raise DefinitionError(
            f"the {what} of {name!r} must be 1 or {count} whole numbers from {least} up, not {value!r}"
        )
    return [as_whole(each) for each in values]


def edge_pairs(name: str, widths: Any, count: int) -> list[tuple[Any, Any]]:
    """(before, after) for each dimension, from one number for all, or a number or a pair for each."""
    entries = [widths] * count if is_whole(widths) else listed(widths)
    pairs = [[entry] * 2 if is_whole(entry) else listed(entry) for entry in entries]
    if len(pairs) != count or not all(len(pair) == 2 and all(map(is_whole, pair)) for pair in pairs):
        raise DefinitionError(
            f"the padding of {name!r} must be a whole number, or one or a (before, after) pair for each of "
            f"{count} dimensions, not {widths!r}"
        )
    return [(as_whole(before), as_whole(after)) for before, after in pairs]


def replaced(values: Sequence[Any], position: int, *new: Any) -> tuple[Any, ...]:
    return (*values[:position], *new, *values[position + 1 :])
