"""Operators that make values out of attributes and shapes, and the choice between two subgraphs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright import ops, te
from tilewright.errors import ModelImportError
from tilewright.frontend.model import Array
from tilewright.frontend.registry import operator
from tilewright.frontend.value import Value, broadcasting
from tilewright.ir import Tensor
from tilewright.ir.dtype import DType
from tilewright.ops.stages import stage


@operator("Constant")
def constant(
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Array:
    forms: list[tuple[Any, Any]] = [(value, None), (value_float, "f4"), (value_floats, "f4")]
    forms += [(value_int, "i8"), (value_ints, "i8")]
    given = [np.asarray(content, dtype) for content, dtype in forms if content is not None]
    if len(given) != 1:
        raise ModelImportError(f"it needs exactly one value, not {len(given)}")
    return given[0]


@operator("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: Array | None = None) -> Tensor:
    fill = np.zeros(1, np.float32) if value is None else value
    return ops.full(shape.numbers(), fill.item(), fill.dtype)


@operator("Shape")
def shape(x: Value, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@operator("Size")
def size(x: Value) -> Array:
    return np.array(x.size, np.int64)


@operator("Range")
def range_(start: Value, limit: Value, delta: Value, *, stash_type: DType | None = None) -> Tensor:
    """Floats are counted in float64, which is as precise as any `stash_type`."""
    return ops.arange(start.number(), limit.number(), delta.number(), start.dtype)


@operator("EyeLike")
def eye_like(x: Value, *, dtype: DType | None = None, k: int = 0) -> Tensor:
    return stage(x.shape, lambda i, j: te.cast(j - i == k, dtype or x.dtype), "eye")


Branch = Callable[[], list[Value]]


@operator("If")
def if_(condition: Value, *, then_branch: Branch, else_branch: Branch) -> list[Value]:
    """A condition on data computes both branches, unless their shapes differ."""
    if condition.array is None:
        pairs = list(zip(then_branch(), else_branch(), strict=True))
        if all(a.shape == b.shape for a, b in pairs):
            return [broadcasting(ops.where, condition.reshaped(()), a, b) for a, b in pairs]
    return then_branch() if condition.number() else else_branch()
