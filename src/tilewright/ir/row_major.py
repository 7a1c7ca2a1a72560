"""Between an element's subscripts and its position in a row-major array."""

import math
from collections.abc import Sequence
from typing import Any

from tilewright.ir import index
from tilewright.ir.expr import Expr


def ravel(subscripts: Sequence[Any], shape: Sequence[Any]) -> Expr:
    """The row-major position of the element at these subscripts."""
    position: Any = index.as_index(0)
    for subscript, size in zip(subscripts, shape, strict=True):
        position = position * size + subscript
    return index.as_index(position)


def unravel(position: Expr, shape: Sequence[Any]) -> list[Expr]:
    """The subscripts of the element at a row-major position."""
    subscripts = []
    for axis, size in enumerate(shape):
        steps = position // math.prod(shape[axis + 1 :])
        subscripts.append(steps % size if axis else steps)
    return subscripts
