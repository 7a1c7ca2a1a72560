"""Operators that make values out of attributes and shapes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright import graph, ops, te
from tilewright.errors import ModelImportError
from tilewright.frontend.operators.pointwise import cast, formula
from tilewright.frontend.operators.shapes import reshaped
from tilewright.frontend.registry import translation
from tilewright.graph import Value, as_size, as_sizes, call, from_sizes
from tilewright.graph.assumptions import scope_in_force
from tilewright.graph.measuring import ANY_SIGN, is_measured, measured
from tilewright.ir import DType, is_open
from tilewright.ir import dtype as dt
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
    if any(is_measured(each) and each.listed is None for each in (start, limit, delta)):
        return _range_from_data(*(reshaped(each) for each in (start, limit, delta)))
    bounds = [as_size(each, ANY_SIGN) for each in (start, limit, delta)]
    if any(map(is_open, bounds)):
        bounds = [int(each) if isinstance(each, float) and each.is_integer() else each for each in bounds]
    return call(ops.arange, start=bounds[0], stop=bounds[1], step=bounds[2], dtype=start.dtype)


def _range_from_data(start: Value, limit: Value, delta: Value) -> Value:
    dtype = start.dtype
    is_plain = start.array == 0 and delta.array == 1 and not dtype.is_float
    first, last, step = (cast(each, to=dt.FLOAT64 if dtype.is_float else dt.INT64) for each in (start, limit, delta))

    def count(a: Any, b: Any, by: Any) -> Any:
        return te.max(te.ceil((b - a) / by) if dtype.is_float else -((a - b) // by), 0)

    length = formula("length", count, first, last, step)
    length.name = f"{scope_in_force().node}.length"
    counting = call(ops.arange, start=0, stop=measured(length)[0], dtype=dt.INT64)
    return cast(
        counting if is_plain else formula("range", lambda n, a, by: n * by + a, counting, first, step), to=dtype
    )


@translation("EyeLike")
def eye_like(x: Value, *, dtype: DType | None = None, k: int = 0) -> Value:
    return call(sources.eye, shape=x.shape, dtype=dtype or x.dtype, diagonal=k)
