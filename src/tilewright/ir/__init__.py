"""Expressions, tensors and DAGs: what a computation is, apart from how it runs."""

from tilewright.ir import operators  # It gives Python's operators their meanings.
from tilewright.ir.arith import all_of, conjuncts, logical_not
from tilewright.ir.checks import IndexChecks
from tilewright.ir.dag import Dag
from tilewright.ir.dtype import DType
from tilewright.ir.expr import FALSE, ONE, TRUE, ZERO, Expr, Op, const, is_open, variable
from tilewright.ir.facts import Facts
from tilewright.ir.flow import FlowOp
from tilewright.ir.order import UniqueNames, producers_first
from tilewright.ir.ranges import vouched_for, within
from tilewright.ir.reducer import Reducer, builtin_reducer
from tilewright.ir.row_major import ravel, unravel
from tilewright.ir.structure import is_heavy, is_view, iterations, reshaped
from tilewright.ir.tensor import Axis, ComputeOp, Operation, PlaceholderOp, ScanOp, Shape, Tensor
from tilewright.ir.transform import copy_operations
from tilewright.ir.typical import typical, typical_shape
from tilewright.ir.update import UpdateOp, as_formula
from tilewright.ir.values import is_negated, with_sign
from tilewright.ir.walk import Rewriter, Substitution, postorder, reads, rewriting_reads, substitute
