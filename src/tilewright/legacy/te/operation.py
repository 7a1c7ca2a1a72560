"""Defining tensors as leniently as TVM did: a faulty stage is an error only if it is used."""

import contextlib
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from tilewright import te
from tilewright.errors import DefinitionError
from tilewright.ir import Axis, ComputeOp, Expr, Operation, Tensor, arith, define, promotion, truth
from tilewright.ir.dtype import DType
from tilewright.ir.reducer import define_reducer
from tilewright.legacy.te.tensor import BoxedAxis, LenientOp, box_outputs
from tilewright.legacy.te.types import TVM

_scope_tag = ContextVar("scope_tag", default="")


@contextlib.contextmanager
def tag_scope(tag: str) -> Iterator[None]:
    """Tags every operation made inside it."""
    token = _scope_tag.set(tag)
    try:
        yield
    finally:
        _scope_tag.reset(token)


def _truncated(shape: Any) -> list[Any]:
    entries = shape if isinstance(shape, Sequence | np.ndarray) else [shape]
    return [int(size) if isinstance(size, float | np.number) else size for size in entries]


def placeholder(shape: Any, dtype: Any = None, name: str = "placeholder") -> Tensor:
    op = te.placeholder(_truncated(shape), dtype, name).op
    box_outputs(op)
    return op.output()


def reduce_axis(dom: Sequence[Any], name: str = "rv", thread_tag: str = "") -> Axis:
    begin, end = _truncated(dom)
    empty = isinstance(begin, int) and isinstance(end, int) and end < begin
    axis = te.reduce_axis((begin, begin if empty else end), name)
    return BoxedAxis(axis.name, axis.extent, axis.begin, reduces=True)


def _axis_names(formula: Callable[..., Any], rank: int, name: str, extra: Sequence[str] | None) -> list[str]:
    parameters = inspect.signature(formula).parameters.values()
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if (required := len([p for p in positional if p.default is p.empty])) > rank:
        raise DefinitionError(f"{name!r} has {rank} dimensions, but its formula takes {required} indices")
    names = [p.name for p in positional]
    if not parameters or any(p.kind is p.VAR_POSITIONAL for p in parameters):
        names += extra or [f"i{n}" for n in range(rank)]
    return names[:rank]


@promotion.following(TVM)
def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
    varargs_names: Sequence[str] | None = None,
) -> Any:
    """As in TVM, a formula with too few parameters drops the trailing dimensions."""
    wanted = _truncated(shape)
    negative = [isinstance(size, int) and size < 0 for size in wanted]
    sizes = define.parse_shape([0 if bad else size for size, bad in zip(wanted, negative, strict=True)], name)
    names = _axis_names(fcompute, len(sizes), name, varargs_names)
    axes = tuple(BoxedAxis(axis_name, size) for axis_name, size in zip(names, sizes, strict=False))
    with truth.as_values(truth.Symbols.INDICES):  # TVM's scripts compare sizes and tensors anywhere.
        result = fcompute(*(axis.var for axis in axes))
    values = tuple(result) if isinstance(result, tuple | list) else (result,)
    labels: dict[str, Any] = {"tag": _scope_tag.get() or tag, "attrs": dict(attrs or {})}
    labels["fault"] = f"{name!r} has a negative size in its shape {tuple(wanted)}" if any(negative) else ""
    if values and all(isinstance(x, define.Reduced) and x.reduction is values[0].reduction for x in values):
        call = values[0].reduction
        op = LenientOp(str(name), axes, call.sources, call.reducer, call.axes, call.where, call.init, **labels)
        outputs = tuple(op.output(value.position) for value in values)
    else:
        outputs = LenientOp(str(name), axes, tuple(arith.storable(arith.as_expr(x)) for x in values), **labels).outputs
    return outputs[0] if len(outputs) == 1 else outputs


def check_used(ops: Iterable[Operation]) -> None:
    """Raise what `compute` kept quiet about."""
    for op in ops:
        if isinstance(op, LenientOp) and op.fault:
            raise DefinitionError(op.fault)
        if isinstance(op, ComputeOp):
            define.check_variables(op)


def scan(*arguments: Any, **options: Any) -> Any:
    result = te.scan(*arguments, **options)
    op = (result[0] if isinstance(result, tuple) else result).op
    box_outputs(op)
    return op.outputs if op.num_outputs > 1 else op.output()


def numbered_axes(rank: int, prefix: str = "ax") -> list[str]:
    return [f"{prefix}{n}" for n in range(rank)]


def stage(shape: Sequence[Any], formula: Callable[..., Any], name: str, tag: str = "", axes: str = "") -> Tensor:
    """One of topi's stages, whose axes are ax0, ax1, ... unless `axes` lists other names."""
    result: Tensor = compute(shape, formula, name, tag, varargs_names=axes.split() or numbered_axes(len(shape)))
    return result


def elementwise(function: Callable[[Expr], Any], x: Tensor, name: str = "compute") -> Tensor:
    result: Tensor = compute(x.shape, lambda *i: function(x(*i)), name, "elemwise")
    return result


@promotion.following(TVM)
def broadcast(function: Callable[..., Any], *operands: Any, name: str) -> Any:
    """`function` of corresponding elements. With no tensor among the operands it is a plain expression."""
    shapes = [x.shape for x in operands if isinstance(x, Tensor)]
    if not shapes:
        return function(*operands)

    def element(*i: Expr) -> Any:
        return function(*(define.broadcast_read(x, i) if isinstance(x, Tensor) else x for x in operands))

    return stage(define.broadcast_shape(shapes, name), element, name, "broadcast" if len(shapes) > 1 else "elemwise")


def comm_reducer(fcombine: Callable[..., Any], fidentity: Callable[..., Any], name: str = "reduce") -> Any:
    """TVM takes every reducer to be commutative and associative."""
    return _reducer(te.comm_reducer(fcombine, fidentity, name, commutative=True))


def _in_own_type(result: Any) -> Any:
    """Natively, 16-bit floats are folded in float32 and narrowed by a second stage. TVM's schedules know of one."""
    parts = result if isinstance(result, tuple) else (result,)
    if not isinstance(parts[0], define.Reduced) or not any(x.is_narrow_float for x in parts[0].reduction.dtypes):
        return result
    call = parts[0].reduction

    def convert(values: Sequence[Expr], dtypes: Sequence[DType] = call.dtypes) -> tuple[Expr, ...]:
        return tuple(arith.cast(dtype, value) for value, dtype in zip(values, dtypes, strict=False))

    def combine(so_far: Sequence[Expr], new: Sequence[Expr]) -> Sequence[Expr]:
        wide = [source.dtype for source in call.sources]
        return call.reducer.apply(convert(so_far, wide), convert(new, wide))

    reducer = define_reducer(call.reducer.name, call.dtypes, combine, call.reducer.identity, commutative=True)
    narrow = define.Reduction(reducer, convert(call.sources), call.axes, call.where, convert(call.init), call.dtypes)
    folded = tuple(define.Reduced(narrow, part.position) for part in parts)
    return folded if isinstance(result, tuple) else folded[0]


def _reducer(native: Callable[..., Any]) -> Callable[..., Any]:
    @promotion.following(TVM)
    def reduce(*arguments: Any, **options: Any) -> Any:
        return _in_own_type(native(*arguments, **options))

    return reduce


sum, prod, min, max = map(_reducer, (te.sum, te.prod, te.min, te.max))
