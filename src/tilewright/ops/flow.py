"""The calls by which a graph makes flow operations. Their sizes and types are its to work out."""

from collections.abc import Sequence
from typing import Any

from tilewright.ir import ZERO, Expr, FlowOp, Tensor, arith, index, unravel, vouched_for
from tilewright.ir import dtype as dt
from tilewright.ir.flow import SizeOp
from tilewright.ir.sizes import MAX_SIZE
from tilewright.ops.arguments import replaced
from tilewright.ops.sources import full
from tilewright.ops.stages import stage

_NOTHING = (((), dt.BOOL),)


def flow(*groups: Sequence[Tensor], kind: type[FlowOp], name: str, **parts: Any) -> tuple[Tensor, ...]:
    return kind(name, tuple(map(tuple, groups)), **parts).outputs


def read_sizes(source: Tensor, *, found: Sequence[Expr], positions: Sequence[int]) -> Tensor:
    """Gives each size an element of `source`. One with no least value saturates, as the end of a slice may."""

    def value(size: Expr, position: int) -> Expr:
        element = arith.cast(dt.INDEX, source(*unravel(index.as_index(position), source.shape)))
        return index.clamp(element, -MAX_SIZE, MAX_SIZE) if size.lo < -MAX_SIZE else element

    return SizeOp("sizes", ((source,),), _NOTHING, tuple(found), tuple(map(value, found, positions))).output()


def name_sizes(*, found: Sequence[Expr], values: Sequence[Expr]) -> Tensor:
    return SizeOp("sizes", (), _NOTHING, tuple(found), tuple(values)).output()


def step_of(x: Tensor, number: Tensor, *, axis: int = 0, is_reversed: bool = False) -> Tensor:
    """The slice along `axis` that a loop over all of them takes at this step."""
    if x.shape[axis] == 0:  # There is no step.
        return full(replaced(x.shape, axis), 0, x.dtype)
    place = x.shape[axis] - 1 - number() if is_reversed else number()
    return vouched_for(stage(replaced(x.shape, axis), lambda *i: x(*i[:axis], place, *i[axis:]), "step"))


def stretched(x: Tensor, *, axis: int, size: Any) -> Tensor:
    """`x` broadcast along an axis whose own size is either 1 or `size`."""
    is_single = index.equal(x.shape[axis], 1)

    def element(*i: Expr) -> Expr:
        return x(*replaced(i, axis, arith.select(is_single, ZERO, i[axis])))

    return vouched_for(stage(replaced(x.shape, axis, size), element, "stretched"))
