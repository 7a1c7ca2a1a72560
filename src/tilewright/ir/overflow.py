"""A test that arithmetic on sizes stays within 64 bits, for sizes that only generated code ever sees."""

from collections.abc import Iterable
from functools import reduce

from tilewright.ir import arith, index
from tilewright.ir import dtype as dt
from tilewright.ir.expr import Expr, Op, const
from tilewright.ir.sizes import MAX_SIZE
from tilewright.ir.walk import postorder

_ROOMY = 2.0**60


def stays_small(values: Iterable[Expr]) -> Expr:
    """It bounds the magnitude of every sum and product in floats, which cannot wrap around."""
    worst: dict[Expr, float] = {}  # At the largest sizes. Most need no test.
    bounds: dict[Expr, Expr] = {}
    tests = []
    for node in postorder(values):
        if node.op is Op.VAR:
            worst[node], bounds[node] = MAX_SIZE, _larger(abs(arith.cast(dt.FLOAT64, node)), _float(1))
        elif node.is_const:
            worst[node] = max(abs(node.value), 1)
            bounds[node] = _float(worst[node])
        elif node.op is Op.LINEAR:
            terms, constant = index.terms_of(node)
            worst[node] = abs(constant) + sum(abs(factor) * worst[term] for term, factor in terms.items())
            bounds[node] = sum((bounds[term] * _float(factor) for term, factor in terms.items()), _float(constant))
        elif node.op is Op.MUL:
            left, right = node.args
            worst[node], bounds[node] = worst[left] * worst[right], bounds[left] * bounds[right]
        else:
            worst[node] = max(map(worst.__getitem__, node.args))
            bounds[node] = reduce(_larger, map(bounds.__getitem__, node.args))
        if node.op in (Op.LINEAR, Op.MUL) and worst[node] >= _ROOMY:
            tests.append(bounds[node] < _float(_ROOMY))
    return arith.all_of(tests)


def _float(number: float) -> Expr:
    return const(float(abs(number)), dt.FLOAT64)


def _larger(a: Expr, b: Expr) -> Expr:
    return arith.select(a < b, b, a)
