"""`decl_tensor_intrin` and `tensorize`, by native instructions.

TVM asks that an intrinsic's code do what its formula says. So the formula is all that is used here.
"""

from dataclasses import dataclass
from typing import Any

from tilewright import instructions, te
from tilewright.adapter import Axis, Operation, matches, resolve_target


@dataclass(frozen=True)
class Buffer:
    """Strides and offsets need no declaring, as operands are gathered from wherever they lie."""

    shape: Any
    dtype: Any = None
    name: str = "buffer"


def decl_buffer(shape: Any, dtype: Any = None, name: str = "buffer", *_: Any, **__: Any) -> Buffer:
    return Buffer(shape, dtype, name)


@dataclass(frozen=True)
class TensorIntrin:
    op: Operation
    name: str


def decl_tensor_intrin(op: Operation, fcompute: Any, name: str = "tensor_intrin", *_: Any, **__: Any) -> TensorIntrin:
    return TensorIntrin(op, name)


def tensorize(stage: te.Stage, var: Axis, intrinsic: TensorIntrin) -> None:
    """With this machine's instruction for the formula if it has one, and else with the formula itself."""
    op = intrinsic.op
    if not isinstance(op, te.ComputeOp) or not isinstance(stage.op, te.ComputeOp):
        raise stage.refuse("tensorize", "both the stage and the intrinsic must be a te.compute")
    if not op.reducer and not stage.op.reducer:
        stage.position_of(var, "tensorize")
        stage.vectorize(stage.leaf_iter_vars[-1])
        return
    host = resolve_target()
    fitting = [x for x in instructions.known() if x.is_lanewise and x.runs_on(host) and any(matches(x, stage.op))]
    best = min((x for x in fitting if not x.is_loose), key=lambda x: x.cost / x.results, default=None)
    te.Stage.tensorize(stage, var, best if best and len(op.axis) == 1 else instructions.declare("tvm", op.output()))
