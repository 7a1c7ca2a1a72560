"""Operators that make values out of attributes and shapes, and the choice between two subgraphs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilewright import graph, ops
from tilewright.errors import ModelImportError
from tilewright.frontend.operators.shapes import reshaped
from tilewright.frontend.registry import translation
from tilewright.graph import Value, as_size, as_sizes, call, from_sizes
from tilewright.graph.assumptions import decide
from tilewright.ir import DType, is_open
from tilewright.ops import sources
from tilewright.ops.sources import Array


@translation("Constant")
def constant(
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
) -> Value:
    forms: list[tuple[Any, Any]] = [(value, None), (value_float, "f4"), (value_floats, "f4")]
    forms += [(value_int, "i8"), (value_ints, "i8")]
    given = [np.asarray(content, dtype) for content, dtype in forms if content is not None]
    if len(given) != 1:
        raise ModelImportError(f"it needs exactly one value, not {len(given)}")
    return graph.constant(given[0])


@translation("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: Array | None = None) -> Value:
    fill = np.zeros(1, np.float32) if value is None else value
    return call(ops.full, shape=as_sizes(shape), value=fill.item(), dtype=fill.dtype)


@translation("Shape")
def shape(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return from_sizes(x.shape[start:end], (len(x.shape[start:end]),))


@translation("Size")
def size(x: Value) -> Value:
    return from_sizes([x.size], ())


@translation("Range")
def range_(start: Value, limit: Value, delta: Value, *, stash_type: DType | None = None) -> Value:
    """Floats are counted in float64, which is as precise as any `stash_type`."""
    bounds = list(map(as_size, (start, limit, delta)))
    if any(map(is_open, bounds)):
        bounds = [int(each) if isinstance(each, float) and each.is_integer() else each for each in bounds]
    return call(ops.arange, start=bounds[0], stop=bounds[1], step=bounds[2], dtype=start.dtype)


@translation("EyeLike")
def eye_like(x: Value, *, dtype: DType | None = None, k: int = 0) -> Value:
    return call(sources.eye, shape=x.shape, dtype=dtype or x.dtype, diagonal=k)


Branch = Callable[[], list[Value]]


@translation("If")
def if_(condition: Value, *, then_branch: Branch, else_branch: Branch) -> list[Value]:
    """A condition on data computes both branches, unless their shapes differ."""
    if condition.listed is not None and condition.size == 1:
        return then_branch() if decide(as_size(condition), "If") else else_branch()
    if condition.array is None:
        pairs = list(zip(then_branch(), else_branch(), strict=True))
        if all(a.shape == b.shape for a, b in pairs):
            return [call(ops.where, reshaped(condition), a, b) for a, b in pairs]
    return then_branch() if condition.number() else else_branch()
