"""Native tensors, operations and axes, with TVM's boxed sizes and its names for the stages that operators add."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tilewright import ir
from tilewright.ir import ComputeOp, Op, Operation, PlaceholderOp, ScanOp, arith, promotion
from tilewright.ir.tensor import Range
from tilewright.legacy.containers import Array, box
from tilewright.legacy.te.types import TVM

__all__ = ["ComputeOp", "Operation", "PlaceholderOp", "ScanOp", "Tensor"]

Tensor = ir.Tensor

_STAGE_NAMES = {Op.ADD: "add", Op.SUB: "subtract", Op.MUL: "multiply", Op.DIV: "divide", Op.FLOORDIV: "floor_divide"}


def in_formula() -> bool:
    """Whether `compute` is running a formula. There, a rank-0 tensor stands for its one element."""
    return promotion.of_formula() is TVM


class BoxedAxis(ir.Axis):
    __slots__ = ()

    @property
    def dom(self) -> Range:
        return Range(*box(super().dom))


class BoxedTensor(ir.Tensor):
    __slots__ = ()

    def operate(self, name: str, *operands: Any) -> Any:
        from tilewright.legacy.te.operation import broadcast

        if name == "neg":
            return self * -1
        if name in ("power", "==", "!="):
            with promotion.following(TVM):
                return super().operate(name, *operands)
        if len(operands) != 2 or (op := Op.__members__.get(name.upper())) is None:
            return super().operate(name, *operands)
        if not self.shape and in_formula():
            return arith.binary(op, *operands)
        function = arith.truncating_divide if op is Op.DIV else lambda a, b: arith.binary(op, a, b)
        return broadcast(function, *operands, name=f"T_{_STAGE_NAMES.get(op, name)}")

    def __bool__(self) -> bool:
        """Scripts test an optional tensor with `if bias:`. One of rank 0 is a value in a formula."""
        return bool(self.shape) or not in_formula() or super().__bool__()

    def astype(self, dtype: Any) -> Any:
        from tilewright.legacy.te.operation import elementwise

        return self().astype(dtype) if in_formula() else elementwise(lambda x: x.astype(dtype), self)

    def same_as(self, other: object) -> bool:
        return self is other


def box_outputs(op: Operation) -> None:
    op.outputs = tuple(BoxedTensor(op, t.value_index, box(t.shape), t.dtype) for t in op.outputs)


@dataclass(eq=False, repr=False)
class LenientOp(ComputeOp):
    """An operation whose `fault`, if it has one, is reported only once something is to be computed from it."""

    fault: str = field(default="", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.axis, self.reduce_axis = Array(self.axis), Array(self.reduce_axis)
        box_outputs(self)

    def same_as(self, other: object) -> bool:
        return self is other
