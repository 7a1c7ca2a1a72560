"""Reductions and products, with TVM's stages and loop order."""

from collections.abc import Callable, Sequence
from typing import Any

from tilewright import ops, te
from tilewright.ir import Expr, Tensor
from tilewright.ir.row_major import ravel
from tilewright.legacy.te import operation
from tilewright.legacy.te.operation import compute, numbered_axes, reduce_axis, stage
from tilewright.ops.arguments import Axes, some_axes


def fold(
    data: Tensor, axis: Axes, keepdims: bool, term: Callable[..., Any], suffix: str, tag: str, read: Any = None
) -> Any:
    """A stage whose body is `term(element, reduction axes)`. `read` takes the place of indexing the data."""
    name = data.op.name + suffix
    folded = {n: reduce_axis((0, data.shape[n]), f"k{n}") for n in sorted(some_axes(name, axis, data.ndim))}
    kept = [n for n in range(data.ndim) if keepdims or n not in folded]

    def element(*i: Expr) -> Any:
        at = {**dict(zip(kept, i, strict=True)), **folded}
        return term((read or data)(*(at[n] for n in range(data.ndim))), list(folded.values()))

    shape = [1 if n in folded else data.shape[n] for n in kept]
    return compute(shape, element, name, tag, varargs_names=numbered_axes(len(shape)))


def _reduction(reducer: Callable[..., Any]) -> Callable[..., Any]:
    return lambda data, axis=None, keepdims=False: fold(data, axis, keepdims, reducer, "_red", "comm_reduce")


sum, prod, max, min = map(_reduction, (operation.sum, operation.prod, operation.max, operation.min))
all, any = min, max


def _position_of(sign: int) -> Callable[..., Tensor]:
    def find(data: Tensor, axis: Axes = None, keepdims: bool = False, select_last_index: bool = False) -> Tensor:
        def combine(old: Sequence[Expr], new: Sequence[Expr]) -> tuple[Expr, Expr]:
            better = new[1] > old[1] if sign > 0 else new[1] < old[1]
            wins_tie = new[0] > old[0] if select_last_index else new[0] < old[0]
            take = te.any(old[0] < 0, te.all(new[0] >= 0, te.any(better, te.all(new[1] == old[1], wins_tie))))
            return te.if_then_else(take, new[0], old[0]), te.if_then_else(take, new[1], old[1])

        def term(value: Expr, axes: Sequence[Any]) -> Any:
            reducer = operation.comm_reducer(combine, lambda *_: (-1, 0), "argmax" if sign > 0 else "argmin")
            return reducer((ravel(axes, [k.extent for k in axes]), value), axes)

        position, _ = fold(data, axis, keepdims, term, "_red_temp", "comm_reduce_idx")
        return stage(position.shape, lambda *i: position(*i), f"{data.op.name}_red", "comm_reduce_idx")

    return find


argmax, argmin = _position_of(1), _position_of(-1)


def matmul(a: Tensor, b: Tensor, transp_a: bool = False, transp_b: bool = False) -> Tensor:
    k = reduce_axis((0, a.shape[not transp_a]), "k")

    def element(*i: Expr) -> Any:
        return operation.sum((a[k, i[0]] if transp_a else a[i[0], k]) * (b[i[1], k] if transp_b else b[k, i[1]]), k)

    return stage((a.shape[transp_a], b.shape[not transp_b]), element, "T_matmul", "matmul")


def tensordot(a: Tensor, b: Tensor, axes: Any) -> Tensor:
    ours, theirs = (range(a.ndim - axes, a.ndim), range(axes)) if isinstance(axes, int) else axes
    ours, theirs = some_axes("T_tensordot", ours, a.ndim), some_axes("T_tensordot", theirs, b.ndim)
    shared = [reduce_axis((0, a.shape[n]), f"k{position}") for position, n in enumerate(ours)]
    pairs = ((a, ours), (b, theirs))

    def element(*i: Expr) -> Any:
        free = iter(i)
        x, y = [t(*[shared[on.index(n)] if n in on else next(free) for n in range(t.ndim)]) for t, on in pairs]
        return operation.sum(x * y, shared) if shared else x * y

    shape = [size for tensor, on in pairs for n, size in enumerate(tensor.shape) if n not in on]
    return stage(shape, element, "T_tensordot", "matmul")


def einsum(subscripts: str, *operand: Tensor) -> Tensor:
    return ops.einsum(subscripts, *operand, dtype=operand[0].dtype, name="T_einsum")


def cumsum(data: Tensor, axis: int | None = None, dtype: Any = None, exclusive: bool | None = None) -> Tensor:
    source = ops.flatten(data) if axis is None else data
    return ops.cumsum(source, axis or 0, bool(exclusive), dtype=dtype or data.dtype)
