"""Tensors as TVM defined them: with boxed sizes, its names for stages, and faults that count only once used."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tilewright import adapter, te
from tilewright.adapter import Axis, Expr, Op, Operation
from tilewright.errors import DefinitionError
from tilewright.legacy.containers import Array, box, boxed_range
from tilewright.legacy.te.types import TVM
from tilewright.te import ComputeOp, PlaceholderOp, ScanOp, Tensor

__all__ = ["ComputeOp", "Operation", "PlaceholderOp", "ScanOp", "Tensor"]  # As `tvm.te.tensor`.

_STAGE_NAMES = {Op.ADD: "add", Op.SUB: "subtract", Op.MUL: "multiply", Op.DIV: "divide", Op.FLOORDIV: "floor_divide"}
_scope_tag = ContextVar("scope_tag", default="")


class BoxedAxis(Axis):
    __slots__ = ()

    @property
    def dom(self) -> Any:
        return boxed_range(super().dom)


class BoxedTensor(Tensor):
    __slots__ = ()

    def operate(self, name: str, *operands: Any) -> Any:
        if name == "neg":
            return self * -1
        if name in ("power", "==", "!="):
            with TVM.in_force():
                return super().operate(name, *operands)
        if len(operands) != 2 or (op := Op.__members__.get(name.upper())) is None:
            return super().operate(name, *operands)
        if not self.shape and TVM.is_in_force:  # In a formula, a rank-0 tensor stands for its one element.
            return adapter.binary(op, *operands)
        function = te.div if op is Op.DIV else functools.partial(adapter.binary, op)
        return broadcast(function, *operands, name=f"T_{_STAGE_NAMES.get(op, name)}")

    def __bool__(self) -> bool:
        """Scripts test an optional tensor with `if bias:`. One of rank 0 is a value in a formula."""
        return bool(self.shape) or not TVM.is_in_force or super().__bool__()

    def astype(self, dtype: Any) -> Any:
        return self().astype(dtype) if TVM.is_in_force else elementwise(lambda x: x.astype(dtype), self)

    def same_as(self, other: object) -> bool:
        return self is other


def _box_outputs(op: Operation) -> Any:
    """Returns the new output, or a tuple if there are several."""
    op.outputs = tuple(BoxedTensor(op, old.value_index, box(old.shape), old.dtype) for old in op.outputs)
    return op.outputs if op.num_outputs > 1 else op.output()


@dataclass(eq=False, repr=False)
class LenientOp(ComputeOp):
    """An operation whose `fault`, if it has one, is reported only once something is to be computed from it."""

    fault: str = field(default="", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.axis, self.reduce_axis = Array(self.axis), Array(self.reduce_axis)
        _box_outputs(self)

    def same_as(self, other: object) -> bool:
        return self is other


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


def placeholder(shape: Any, dtype: Any = None, name: str = "placeholder") -> Any:
    return _box_outputs(te.placeholder(_truncated(shape), dtype, name).op)


def reduce_axis(dom: Sequence[Any], name: str = "rv", thread_tag: str = "") -> Axis:
    begin, end = _truncated(dom)
    empty = isinstance(begin, int) and isinstance(end, int) and end < begin
    axis = te.reduce_axis((begin, begin if empty else end), name)
    return BoxedAxis(axis.name, axis.extent, axis.begin, reduces=True)


def _axis_names(formula: Callable[..., Any], rank: int, name: str, extra: Sequence[str] | None) -> list[str]:
    parameters = inspect.signature(formula).parameters.values()
    positional = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    if (required := len([each for each in positional if each.default is each.empty])) > rank:
        raise DefinitionError(f"{name!r} has {rank} dimensions, but its formula takes {required} indices")
    names = [each.name for each in positional]
    if not parameters or any(each.kind is each.VAR_POSITIONAL for each in parameters):
        names += extra or [f"i{n}" for n in range(rank)]
    return names[:rank]


@TVM.in_force()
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
    legal = [0 if is_negative else size for size, is_negative in zip(wanted, negative, strict=True)]
    sizes = te.placeholder(legal, name=name).shape  # Checked as any other shape.
    names = _axis_names(fcompute, len(sizes), name, varargs_names)
    axes = tuple(BoxedAxis(axis_name, size) for axis_name, size in zip(names, sizes, strict=False))
    fault = f"{name!r} has a negative size in its shape {tuple(wanted)}" if any(negative) else ""
    make_op = functools.partial(LenientOp, str(name), tag=_scope_tag.get() or tag, attrs=dict(attrs or {}), fault=fault)
    outputs = adapter.unchecked_stage(make_op, axes, fcompute)
    return outputs[0] if len(outputs) == 1 else outputs


def check_used(ops: Iterable[Operation]) -> None:
    """Raise what `compute` kept quiet about."""
    for op in ops:
        if isinstance(op, LenientOp) and op.fault:
            raise DefinitionError(op.fault)
        if isinstance(op, ComputeOp):
            adapter.check_variables(op)


def scan(*arguments: Any, **options: Any) -> Any:
    result = te.scan(*arguments, **options)
    return _box_outputs((result[0] if isinstance(result, tuple) else result).op)


def stage(shape: Sequence[Any], formula: Callable[..., Any], name: str, tag: str = "", axes: str = "") -> Tensor:
    """One of topi's stages, whose axes are ax0, ax1, ... unless `axes` lists other names."""
    names = axes.split() or [f"ax{n}" for n in range(len(shape))]
    result: Tensor = compute(shape, formula, name, tag, varargs_names=names)
    return result


def elementwise(function: Callable[[Expr], Any], x: Tensor) -> Any:
    return compute(x.shape, lambda *i: function(x(*i)), tag="elemwise")


@TVM.in_force()
def broadcast(function: Callable[..., Any], *operands: Any, name: str) -> Any:
    """`function` of corresponding elements. With no tensor among the operands it is a plain expression."""
    shapes = [x.shape for x in operands if isinstance(x, Tensor)]
    if not shapes:
        return function(*operands)

    def element(*i: Expr) -> Any:
        return function(*(adapter.broadcast_read(x, i) if isinstance(x, Tensor) else x for x in operands))

    return stage(adapter.broadcast_shape(shapes, name), element, name, "broadcast" if len(shapes) > 1 else "elemwise")


def comm_reducer(fcombine: Callable[..., Any], fidentity: Callable[..., Any], name: str = "reduce") -> Any:
    """TVM takes every reducer to be commutative and associative."""
    return TVM.reducer(te.comm_reducer(fcombine, fidentity, name, commutative=True))


sum, prod, min, max = map(TVM.reducer, (te.sum, te.prod, te.min, te.max))
