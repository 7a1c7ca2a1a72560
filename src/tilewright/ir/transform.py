"""Copies of operations with other inputs or sizes."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from tilewright.errors import DefinitionError
from tilewright.ir import index
from tilewright.ir.define import parse_shape
from tilewright.ir.expr import FALSE, TRUE, Expr
from tilewright.ir.flow import FlowOp
from tilewright.ir.tensor import Axis, ComputeOp, Operation, PlaceholderOp, ScanOp, Tensor
from tilewright.ir.update import UpdateOp
from tilewright.ir.walk import Substitution, redirecting

REQUIRES = "requires"  # A key of an operation's attrs: conditions on sizes, each with what is wrong otherwise.


def copy_operations(
    ops: Iterable[Operation], tensors: Mapping[Tensor, Tensor], values: Mapping[Expr, Expr] | None = None
) -> dict[Tensor, Tensor]:
    """Copy `ops`, given producers first, reading `tensors[t]` in place of `t` and with `values` for variables.

    Returns `tensors` extended by the copy of each output. An operation already in `tensors` is skipped.
    """
    copies = dict(tensors)
    for op in ops:
        if op.output() not in copies:
            copy = _copy(op, copies, values or {})
            if values and REQUIRES in op.attrs:
                copy.attrs = {**op.attrs, REQUIRES: _still_required(op, Substitution(values))}
            copies.update(zip(op.outputs, copy.outputs, strict=True))
    return copies


def _still_required(op: Operation, bind: Substitution) -> dict[Expr, str]:
    found = {bind(condition): reason for condition, reason in op.attrs[REQUIRES].items()}
    if FALSE in found:
        raise DefinitionError(found[FALSE])
    return {condition: reason for condition, reason in found.items() if condition is not TRUE}


def _copy(op: Operation, copies: Mapping[Tensor, Tensor], values: Mapping[Expr, Expr]) -> Operation:
    def copied(tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
        return tuple(copies.get(tensor, tensor) for tensor in tensors)

    bind = Substitution(values)
    if isinstance(op, FlowOp):
        return op.rewritten(lambda tensor: copies.get(tensor, tensor), lambda x: bind(redirecting(copies)(x)))
    shape = parse_shape([bind(index.as_index(size)) for size in op.output().shape], op.name)
    if isinstance(op, PlaceholderOp):
        return replace(op, shape=shape)
    if isinstance(op, ScanOp):
        cell = tuple(t.op for t in copied(member.output() for member in op.cell) if isinstance(t.op, ComputeOp))
        return replace(op, init=copied(op.init), update=copied(op.update), state=copied(op.state), cell=cell)
    if isinstance(op, UpdateOp):
        patches = tuple(copy for patch in op.patches for copy in _copy(patch, copies, values).formulas)
        return replace(op, shape=shape, base=None if op.base is None else copies.get(op.base, op.base), patches=patches)
    assert isinstance(op, ComputeOp)
    spatial = tuple(Axis(axis.name, size) for axis, size in zip(op.axis, shape, strict=True))
    variables = {**values, **{old.var: new.var for old, new in zip(op.axis, spatial, strict=True)}}
    if (fold := op.reducer) and values:
        fold = replace(fold, combined=tuple(map(bind, fold.combined)), identity=tuple(map(bind, fold.identity)))
    return rewritten(op, redirecting(copies), variables, axis=spatial, reducer=fold)


def rewritten(
    op: ComputeOp, rewrite: Callable[[Expr], Expr], values: Mapping[Expr, Expr] = {}, **changes: Any
) -> ComputeOp:
    """`op` with all of its expressions rewritten, then `values` for variables, and with `changes` to other fields."""
    variables = dict(values)
    reduced = copy_reduce_axes(op.reduce_axis, variables, rewrite)
    bind = Substitution(variables)
    (where,), body, init = (tuple(bind(rewrite(x)) for x in part) for part in ([op.where], op.body, op.init))
    return replace(op, body=body, reduce_axis=reduced, where=where, init=init, **changes)


def copy_reduce_axes(
    axes: Iterable[Axis], variables: dict[Expr, Expr], rewrite: Callable[[Expr], Expr] = lambda value: value
) -> tuple[Axis, ...]:
    """`axes` with their bounds rewritten. An axis whose bounds change is replaced, and entered in `variables`."""
    result = []
    for axis in axes:
        bind = Substitution(variables)
        begin, extent = bind(rewrite(axis.begin)), bind(rewrite(axis.extent))
        if begin is not axis.begin or extent is not axis.extent:
            if extent.is_const and extent.value < 0:
                raise DefinitionError(f"the range {axis.name!r} ends before it starts at these sizes")
            old, axis = axis, Axis(axis.name, extent, begin, reduces=True)
            variables[old.var] = axis.var
        result.append(axis)
    return tuple(result)
