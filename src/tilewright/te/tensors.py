"""Declaring inputs, computed tensors, reduction ranges and symbolic sizes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tilewright.errors import DefinitionError
from tilewright.ir import Axis, Expr, PlaceholderOp, Tensor, arith, define, index
from tilewright.ir import dtype as dt
from tilewright.ir.expr import size_variable
from tilewright.ir.ranges import check_reads


def placeholder(shape: Any, dtype: Any = None, name: str = "placeholder") -> Tensor:
    """Declare an input. Each size in `shape` is a whole number or a `te.var`, and `dtype` is float32 by default."""
    sizes = define.parse_shape(shape, name)
    return PlaceholderOp(str(name), sizes, dt.FLOAT32 if dtype is None else dt.parse(dtype)).output()


def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
    varargs_names: Sequence[str] | None = None,
) -> Any:
    """Define a tensor by a formula: its element at each index is `fcompute(*index)`.

    `fcompute` is called once, with a symbol for each dimension. If it returns a tuple, so does this, of tensors.
    `name` labels the tensor in listings and errors, and `varargs_names` its loops if `fcompute` takes `*index`.
    `tag` and `attrs` are kept on the tensor's `op` for your own use.
    """
    result = define.compute(shape, fcompute, name, tag, attrs, varargs_names)
    op = (result[0] if isinstance(result, tuple) else result).op
    # It may become a scan's cell, which skips its first rows, so only the last row can be judged yet.
    last_row = op.axis[0].extent.value - 1 if op.axis and op.axis[0].extent.is_const else 0
    check_reads(op, last_row)
    return result


def reduce_axis(dom: Sequence[Any], name: str = "rv") -> Axis:
    """A range `(begin, end)` to reduce over, end excluded. The bounds may use sizes, indices and data."""
    if not isinstance(dom, Sequence) or len(dom) != 2:
        raise DefinitionError(f"the range {name!r} must be a pair (begin, end), not {dom!r}")
    bounds = [arith.as_expr(int(x) if isinstance(x, float) and x.is_integer() else x) for x in dom]
    if any(bound.dtype.is_float for bound in bounds):
        raise DefinitionError(f"the bounds of the range {name!r} must be integers, not {tuple(dom)}")
    begin, end = (arith.cast(dt.INDEX, bound) for bound in bounds)
    extent = index.sub(end, begin)
    if extent.hi < 0:
        raise DefinitionError(f"the range {name!r} ends before it starts: ({begin}, {end})")
    return Axis(str(name), extent, begin, reduces=True)


def var(name: str = "tindex", dtype: Any = "int32") -> Expr:
    """A symbolic size, read from the shapes at each call; or a scalar parameter, if listed among the tensors."""
    element = dt.parse(dtype)
    return size_variable(str(name), dt.INDEX if element in (dt.INT32, dt.INT64) else element)


def size_var(name: str = "size", dtype: Any = "int32") -> Expr:
    """A `var` that is never negative."""
    return size_variable(str(name), var(name, dtype).dtype, least=0)


def check_tensors(name: str, *values: Any, min_rank: int = 0) -> None:
    for value in values:
        if not isinstance(value, Tensor):
            advice = "pass its tensor()" if callable(getattr(value, "tensor", None)) else "see te.placeholder"
            raise DefinitionError(f"{name!r} needs a tensor, not {type(value).__name__}; {advice}")
        if value.ndim < min_rank:
            raise DefinitionError(f"{name!r} needs at least {min_rank} dimensions, but {value} has {value.ndim}")
