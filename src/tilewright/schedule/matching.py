"""Whether a stage's sum is an instruction's, and which parts of its formula are then the operands."""

from collections.abc import Iterator, Mapping

from tilewright.instructions import Instruction
from tilewright.ir import ComputeOp, Expr, Op
from tilewright.ir.intervals import Intervals, contains

_COMMUTATIVE = (Op.ADD, Op.MUL, Op.MIN, Op.MAX, Op.AND, Op.OR, Op.XOR, Op.EQ, Op.NE)

Bindings = Mapping[Expr, Expr]


def matches(instruction: Instruction, op: ComputeOp) -> Iterator[tuple[Expr, ...]]:
    """Each choice of operands with which its term is the stage's, and which keeps to its limits."""
    if not op.reducer or op.reducer.operators != (Op.ADD,) or not op.is_reorderable:
        return
    intervals = Intervals()
    for found in _unified(instruction.formula.body[0], op.body[0]):
        operands = tuple(found[load] for load in instruction.operands)
        if all(
            x.dtype.is_float or contains(r, intervals(x)) for x, r in zip(operands, instruction.ranges, strict=True)
        ):
            yield operands


def _unified(pattern: Expr, subject: Expr) -> Iterator[Bindings]:
    attempts: list[tuple[Bindings, list[tuple[Expr, Expr]]]] = [({}, [(pattern, subject)])]
    while attempts:
        bound, pending = attempts.pop()
        if not pending:
            yield bound
            continue
        *rest, (wanted, given) = pending
        if wanted in bound:
            attempts += [(bound, rest)] if bound[wanted] is given else []
        elif wanted.op is Op.LOAD:
            attempts += [({**bound, wanted: given}, rest)] if wanted.dtype == given.dtype else []
        elif _same_operation(wanted, given):
            orders = [given.args[::-1], given.args] if wanted.op in _COMMUTATIVE else [given.args]
            attempts += [({**bound, wanted: given}, [*rest, *zip(wanted.args, x, strict=True)]) for x in orders]


def _same_operation(a: Expr, b: Expr) -> bool:
    has_same_value = a.op not in (Op.CONST, Op.CALL) or repr(a.value) == repr(b.value)
    return a.op is b.op and a.dtype == b.dtype and len(a.args) == len(b.args) and has_same_value
