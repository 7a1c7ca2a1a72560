"""Finds an index that is out of range where a result uses it, and says what to tell the user.

Lowering clamps every doubtful subscript, which keeps the kernel safe. Each is a check here.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tilewright.errors import CallError
from tilewright.ir import arith, index
from tilewright.ir import dtype as dt
from tilewright.ir.dag import Dag, scan_first_rows
from tilewright.ir.expr import Expr, Op
from tilewright.ir.nesting import Region
from tilewright.ir.promotion import fits
from tilewright.ir.ranges import READS_IN_RANGE, before_wrapping, doubtful_subscripts, within
from tilewright.ir.shadows import Shadows, Site
from tilewright.ir.tensor import ComputeOp, Operation, Tensor
from tilewright.ir.update import UpdateOp
from tilewright.ir.walk import postorder

#: Stages with doubtful reads, in one region of a program with flow. With more, all that they compute counts as used.
MOST_FOLLOWED_SITES = 16

_Interval = tuple[float, float]


class IndexCheck(NamedTuple):
    """What to tell a user about a bad index."""

    stage: str
    tensor: str
    lowest: int | Expr
    highest: int | Expr
    is_unsigned: bool


class IndexChecks(NamedTuple):
    checks: tuple[IndexCheck, ...]
    status: Tensor  # Two int64: the check that failed, counted from 1, or 0; and the index. It reads the DAG's tensors.


def raise_if_failed(checks: Sequence[IndexCheck], status: Sequence[int]) -> None:
    number, found = status
    if not number:
        return
    stage, tensor, lowest, highest, is_unsigned = checks[number - 1]
    problem = f"which is outside the range {lowest} to {highest}" if highest >= 0 else "but it has no elements"
    raise CallError(f"{stage!r} uses {tensor!r} at the index {found % 2**64 if is_unsigned else found}, {problem}")


def index_checks(dag: Dag, region: Region | None = None, earlier: int = 0) -> IndexChecks | None:
    """None if no bad index can reach an output, or a result of the `region`. Numbers follow the `earlier` checks."""
    ops, results = (region.ops, list(region.results)) if region else (dag.ops, list(dag.outputs))
    first_rows = scan_first_rows(ops)
    checks: list[IndexCheck] = []
    sites: dict[ComputeOp, dict[Expr, list[Site]]] = {}
    for op in ops:
        for formula in () if op.attrs.get(READS_IN_RANGE) else op.formulas:
            for load, dimension in doubtful_subscripts(formula, first_rows.get(op, 0)):
                subscript, extent = load.args[dimension], load.value.shape[dimension]
                given = before_wrapping(subscript, extent)
                low, high = _interval(given)
                if low >= 0 and high < index.as_index(extent).lo:
                    continue
                checks.append(_describe(dag, op, load.value, subscript, given, extent))
                site = Site(earlier + len(checks), given, arith.logical_not(within(subscript, extent)))
                sites.setdefault(formula, {}).setdefault(load, []).append(site)
    if region and len(sites) > MOST_FOLLOWED_SITES:  # Their shadows would outweigh the program itself.
        results = [
            *results,
            *(tensor for op in ops if not sites.keys().isdisjoint(op.formulas) for tensor in op.outputs),
        ]
    status = Shadows(ops, results, sites).status() if sites else None
    return None if status is None else IndexChecks(tuple(checks), status)


def _describe(dag: Dag, op: Operation, tensor: Tensor, subscript: Expr, given: Expr, extent: int | Expr) -> IndexCheck:
    if isinstance(op, UpdateOp) and tensor.op is op and op.base is not None:
        tensor = op.base
    lowest = 0 if given is subscript else -extent
    is_unsigned = subscript.op is Op.CAST and subscript.args[0].dtype == dt.UINT64
    return IndexCheck(op.attrs.get("node") or dag.name_of(op), dag.name_of(tensor), lowest, extent - 1, is_unsigned)


def _interval(value: Expr, stages: int = 2) -> _Interval:
    """Inclusive bounds of an integer that data decides, from any clipping or wrapping within so many stages."""
    known: dict[Expr, _Interval] = {}
    for node in postorder([value], lambda node: not node.dtype.is_float, _operands_that_bound):
        low, high = _interval_of_node(node, [known.get(arg, (arg.lo, arg.hi)) for arg in node.args], stages)
        may_wrap = not (fits(low, node.dtype) and fits(high, node.dtype))
        known[node] = (node.lo, node.hi) if may_wrap else (max(low, node.lo), min(high, node.hi))
    return known.get(value, (value.lo, value.hi))


def _operands_that_bound(node: Expr) -> Sequence[Expr]:
    """A read's subscripts say nothing of its value, and following them would make a chain of reads quadratic."""
    return () if node.op is Op.LOAD else node.args


def _interval_of_node(node: Expr, args: list[_Interval], stages: int) -> _Interval:
    if node.op is Op.CAST and not node.args[0].dtype.is_float:
        return args[0]
    if node.op in (Op.MIN, Op.MAX):
        pick = min if node.op is Op.MIN else max
        return pick(low for low, _ in args), pick(high for _, high in args)
    if node.op is Op.FLOORMOD and args[1][0] > 0:
        return 0, args[1][1] - 1
    if node.op is Op.FLOORDIV and args[0][0] >= 0 and args[1][0] > 0:
        return 0, args[0][1] // args[1][0]
    if node.op is Op.LOAD and stages and isinstance(op := node.value.op, ComputeOp) and not op.reducer:
        return _interval(op.body[node.value.value_index], stages - 1)
    return node.lo, node.hi
