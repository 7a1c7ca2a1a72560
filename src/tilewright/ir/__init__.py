"""Expressions, tensors and DAGs: what a computation is, apart from how it runs."""

from tilewright.ir import operators  # noqa: F401  (gives Python's operators their meanings)
from tilewright.ir.dag import Dag
from tilewright.ir.expr import FALSE, ONE, TRUE, ZERO, Expr, Op, const
from tilewright.ir.reducer import Reducer
from tilewright.ir.tensor import Axis, ComputeOp, Operation, PlaceholderOp, ScanOp, Shape, Tensor
from tilewright.ir.update import UpdateOp

__all__ = [
    "FALSE",
    "ONE",
    "TRUE",
    "ZERO",
    "Axis",
    "ComputeOp",
    "Dag",
    "Expr",
    "Op",
    "Operation",
    "PlaceholderOp",
    "Reducer",
    "ScanOp",
    "Shape",
    "Tensor",
    "UpdateOp",
    "const",
]
