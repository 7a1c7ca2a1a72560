"""Writing parts of a tensor."""

from collections.abc import Callable
from typing import Any, Literal

from tilewright.errors import DefinitionError
from tilewright.ir import ComputeOp, DType, Op, Tensor, arith, define
from tilewright.ir import dtype as dt
from tilewright.ir.ranges import check_reads
from tilewright.ir.update import COMBINATIONS, UpdateOp, may_pile_up


def update(
    base: Tensor,
    shape: Any,
    fupdate: Callable[..., Any],
    combine: Literal["add", "multiply", "min", "max"] | None = None,
    name: str = "update",
) -> Tensor:
    """`base` with `result[subscripts] = value` for every index in `shape`, where `fupdate(*index)` gives both.

    Where several values go to one element, the last wins; or with `combine`, all are combined with the element.
    """
    name = str(name)
    if not isinstance(base, Tensor):
        raise DefinitionError(f"{name!r} updates a tensor, not {type(base).__name__}")
    if combine is not None and combine not in COMBINATIONS:
        raise DefinitionError(f"{name!r} cannot combine by {combine!r}; choose from {', '.join(COMBINATIONS)}")
    axes, written = define.trace(shape, fupdate, name)
    if not isinstance(written, tuple | list) or len(written) != 2:
        raise DefinitionError(f"the formula of {name!r} must return a pair: the subscripts, and the value")
    place = base(*(written[0] if isinstance(written[0], tuple | list) else [written[0]]))
    value = arith.fitted(written[1], base.dtype, f"in {name!r}, the value")
    operator = COMBINATIONS[combine] if combine else None
    patch = ComputeOp(name, axes, (value, *place.args))
    define.check_variables(patch)
    dtype = _working_type(base.dtype, operator, patch)
    start = define.converted(base, dtype, f"{base.name}.wide")
    patch = ComputeOp(name, axes, (arith.cast(dtype, value), *place.args))
    op = UpdateOp(name, base.shape, dtype, start, (patch,), operator)
    check_reads(op.formulas[-1])
    return define.converted(op.output(), base.dtype, name)


def _working_type(dtype: DType, operator: Op | None, patch: ComputeOp) -> DType:
    """Lowering carries a long sum's rounding errors along. A long product is gathered in a wider type."""
    if operator is None or not dtype.is_float:
        return dtype
    if operator is Op.MUL and may_pile_up(patch):
        return dt.FLOAT64
    return dtype.arithmetic
