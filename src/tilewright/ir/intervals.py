"""The values that integer data can take, as far as its types and the formulas behind it tell."""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tilewright.ir import dtype as dt
from tilewright.ir.expr import Expr, Op
from tilewright.ir.tensor import ComputeOp
from tilewright.ir.walk import postorder

Interval = tuple[Any, Any]

_MONOTONIC: dict[Op, Callable[[Any, Any], Any]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.MIN: min,
    Op.MAX: max,
}


class Intervals:
    def __init__(self, given: Mapping[Expr, Interval] = {}) -> None:
        self._known = dict(given)
        self._wrapping: set[Expr] = set()

    def __call__(self, root: Expr) -> Interval:
        for node in postorder([root], lambda node: node not in self._known, _sources):
            found = self._unwrapped(node, [self._known[source] for source in _sources(node)])
            if not contains(node.dtype.limits, found):
                self._wrapping.add(node)
                found = node.dtype.limits
            self._known[node] = found
        return self._known[root]

    def is_exact(self, node: Expr) -> bool:
        """Whether its own operation never wraps."""
        self(node)
        return node not in self._wrapping

    def _unwrapped(self, node: Expr, operands: list[Interval]) -> Interval:
        if node.is_const:
            return node.value, node.value
        if node.op in _MONOTONIC and operands:
            corners = [_MONOTONIC[node.op](a, b) for a in operands[0] for b in operands[1]]
            return min(corners), max(corners)
        if node.op is Op.NEG and operands:
            return -operands[0][1], -operands[0][0]
        if node.op is Op.SHR and operands and operands[0][0] >= 0:
            return 0, operands[0][1] >> min(max(operands[1][0], 0), node.dtype.bits)
        if node.op is Op.AND and (masks := [high for low, high in operands if low >= 0]):
            return 0, min(masks)
        if node.op in (Op.SELECT, Op.CAST, Op.LOAD) and operands:
            return min(low for low, _ in operands), max(high for _, high in operands)
        return node.dtype.limits if node.dtype.is_float else (node.lo, node.hi)


def contains(outer: Interval, inner: Interval) -> bool:
    return bool(outer[0] <= inner[0] and inner[1] <= outer[1])


def _sources(node: Expr) -> Iterable[Expr]:
    if node.op is Op.LOAD:
        op = node.value.op
        is_known = isinstance(op, ComputeOp) and not op.reducer and not node.dtype.is_float
        return [op.body[node.value.value_index]] if is_known else []
    if node.dtype in (dt.INDEX, dt.BOOL) or (node.op is Op.CAST and node.args[0].dtype.is_float > node.dtype.is_float):
        return []
    return node.args[1:] if node.op is Op.SELECT else node.args
