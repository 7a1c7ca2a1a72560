"""Reductions and products, with TVM's stages and loop order."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from tilewright import ops, te
from tilewright.adapter import Expr, ravel, some_axes
from tilewright.legacy.te import operation
from tilewright.legacy.te.operation import reduce_axis, stage
from tilewright.legacy.topi.windows import flipped
from tilewright.te import Tensor


def fold(
    data: Tensor, axis: Any, keepdims: bool, term: Callable[..., Any], suffix: str, tag: str, read: Any = None
) -> Any:
    """A stage whose body is `term(element, reduction axes)`. `read` takes the place of indexing the data."""
    name = data.op.name + suffix
    folded = {n: reduce_axis((0, data.shape[n]), f"k{n}") for n in sorted(some_axes(name, axis, data.ndim))}
    kept = [n for n in range(data.ndim) if keepdims or n not in folded]

    def element(*i: Expr) -> Any:
        at = {**dict(zip(kept, i, strict=True)), **folded}
        return term((read or data)(*(at[n] for n in range(data.ndim))), list(folded.values()))

    return stage([1 if n in folded else data.shape[n] for n in kept], element, name, tag)


def _reduction(reducer: Callable[..., Any]) -> Callable[..., Any]:
    return lambda data, axis=None, keepdims=False: fold(data, axis, keepdims, reducer, "_red", "comm_reduce")


sum, prod, max, min = map(_reduction, (operation.sum, operation.prod, operation.max, operation.min))
all, any = min, max


def _position_of(name: str, beats: Callable[[Expr, Expr], Any]) -> Callable[..., Tensor]:
    def find(data: Tensor, axis: Any = None, keepdims: bool = False, select_last_index: bool = False) -> Tensor:
        def combine(old: Sequence[Expr], new: Sequence[Expr]) -> tuple[Expr, Expr]:
            (old_index, old_value), (index, value) = old, new
            wins_tie = index > old_index if select_last_index else index < old_index
            is_better = te.any(beats(value, old_value), te.all(value == old_value, wins_tie))
            take = te.any(old_index < 0, te.all(index >= 0, is_better))
            return te.if_then_else(take, index, old_index), te.if_then_else(take, value, old_value)

        def term(value: Expr, axes: Sequence[Any]) -> Any:
            reducer = operation.comm_reducer(combine, lambda *_: (-1, 0), name)
            return reducer((ravel(axes, [k.extent for k in axes]), value), axes)

        position, _ = fold(data, axis, keepdims, term, "_red_temp", "comm_reduce_idx")
        return stage(position.shape, lambda *i: position(*i), f"{data.op.name}_red", "comm_reduce_idx")

    return find


argmax, argmin = _position_of("argmax", operator.gt), _position_of("argmin", operator.lt)


def matmul(a: Tensor, b: Tensor, transp_a: bool = False, transp_b: bool = False) -> Tensor:
    (rows, inner), (_, columns) = flipped(a.shape[:2], transp_a), flipped(b.shape[:2], transp_b)
    k = reduce_axis((0, inner), "k")

    def element(*i: Expr) -> Any:
        return operation.sum(a[flipped((i[0], k), transp_a)] * b[flipped((k, i[1]), transp_b)], k)

    return stage((rows, columns), element, "T_matmul", "matmul")


def tensordot(a: Tensor, b: Tensor, axes: Any) -> Tensor:
    ours, theirs = (range(a.ndim - axes, a.ndim), range(axes)) if isinstance(axes, int) else axes
    ours, theirs = some_axes("T_tensordot", ours, a.ndim), some_axes("T_tensordot", theirs, b.ndim)
    shared = [reduce_axis((0, a.shape[n]), f"k{position}") for position, n in enumerate(ours)]
    operands = ((a, ours), (b, theirs))

    def element(*i: Expr) -> Any:
        free = iter(i)
        left, right = (
            tensor(*[shared[summed.index(n)] if n in summed else next(free) for n in range(tensor.ndim)])
            for tensor, summed in operands
        )
        return operation.sum(left * right, shared) if shared else left * right

    shape = [size for tensor, summed in operands for n, size in enumerate(tensor.shape) if n not in summed]
    return stage(shape, element, "T_tensordot", "matmul")


def einsum(subscripts: str, *operand: Tensor) -> Tensor:
    return ops.einsum(subscripts, *operand, dtype=operand[0].dtype, name="T_einsum")


def cumsum(data: Tensor, axis: int | None = None, dtype: Any = None, exclusive: bool | None = None) -> Tensor:
    source = ops.flatten(data) if axis is None else data
    return ops.cumsum(source, axis or 0, bool(exclusive), dtype=dtype or data.dtype)
