"""Helpers that hand-written schedules use, and the tags by which they tell kinds of stage apart."""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

from tilewright.adapter import Expr, Operation, postorder
from tilewright.legacy.error import ArgumentError
from tilewright.te import ComputeOp, Schedule

prod = math.prod
ELEMWISE, BROADCAST, INJECTIVE = "elemwise", "broadcast", "injective"
COMM_REDUCE, COMM_REDUCE_IDX = "comm_reduce", "comm_reduce_idx"


def is_broadcast(tag: str) -> bool:
    return tag.startswith((ELEMWISE, BROADCAST))


def is_injective(tag: str) -> bool:
    return tag.startswith((ELEMWISE, BROADCAST, INJECTIVE))


def get_const_int(expr: Any) -> int:
    try:
        return operator.index(expr)
    except TypeError:
        raise ArgumentError(f"expected a constant integer, not `{expr}`") from None


def get_const_tuple(in_tuple: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(x if isinstance(x, Expr) and not x.is_const else get_const_int(x) for x in in_tuple)


def simplify(expr: Any) -> Any:
    """Expressions are simplified as they are made."""
    return expr


def traverse_inline(s: Schedule, final_op: Operation, callback: Callable[[Operation], Any]) -> None:
    """Inline the injective stages that lead to `final_op`, and call back for each stage reached, producers first."""

    def inline_and_look_behind(op: Operation) -> list[Operation]:
        if not is_injective(op.tag):
            return []
        if op not in s.outputs:
            s[op].compute_inline()
        return [tensor.op for tensor in op.input_tensors if isinstance(tensor.op, ComputeOp)]

    for op in postorder([final_op], operands=inline_and_look_behind):
        callback(op)
