"""The numbers that heuristics use in place of open sizes."""

import math
from collections.abc import Iterable
from typing import Any

from tilewright.ir.expr import Expr, Op, Size, const
from tilewright.ir.walk import Substitution

USUAL_SIZE = 128  # For a size of which nothing is known.


def typical(value: Any) -> int:
    """A size, or an extent that depends on loops, at the sizes' typical values and half way through those loops."""
    if not isinstance(value, Expr):
        return int(value)
    if value.op is Op.CONST:
        return int(value.value)
    found = Substitution({variable: const(_typical_value(variable), variable.dtype) for variable in value.vars})(value)
    return int(found.value) if found.is_const else USUAL_SIZE


def longest(extent: Expr) -> int:
    """The most that it can be, or if that depends on sizes, what it typically is."""
    return max(typical(extent), 1) if extent.hi == math.inf else int(extent.hi)


def typical_shape(shape: Iterable[Any]) -> tuple[int, ...]:
    return tuple(max(typical(size), 1) if isinstance(size, Expr) else size for size in shape)


def at_typical_sizes(values: Iterable[Expr]) -> dict[Expr, Expr]:
    """A number for each size in `values`, for a substitution."""
    sizes = (variable for value in values for variable in value.vars if isinstance(variable, Size))
    return {size: const(_typical_value(size), size.dtype) for size in sizes}


def _typical_value(variable: Expr) -> int:
    if isinstance(variable, Size):
        return max(USUAL_SIZE, variable.lo) if variable.typical is None else variable.typical
    first = max(variable.lo, 0)
    end = typical(variable.limit) if variable.limit is not None else min(variable.hi + 1, first + 2**31)
    return int(first + end) // 2
