"""Carries a gradient back through one formula, to the elements that it reads."""

import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from tilewright.errors import DefinitionError
from tilewright.ir import FALSE, TRUE, Expr, Op, Tensor, all_of, arith, conjuncts, const, logical_not, postorder
from tilewright.ir.arith import call, select


class Flow(NamedTuple):
    """A gradient that is `value` where `condition` holds. Elsewhere it is zero, even if `value` is NaN there."""

    value: Expr
    condition: Expr = TRUE
    has_branch: bool = False  # Whether a choice by data, and not just a minimum or a maximum, is in the condition.

    def scaled(self, factor: Any) -> "Flow":
        return self._replace(value=self.value * factor)

    def only_if(self, condition: Expr, is_branch: bool = False) -> "Flow":
        return Flow(self.value, all_of([self.condition, condition]), self.has_branch or is_branch)

    @property
    def everywhere(self) -> Expr:
        return select(self.condition, self.value, const(0, self.value.dtype))


def joined(flows: Iterable[Flow]) -> Flow:
    """Their sum. What their conditions share is tested once."""
    by_condition: dict[Expr, Flow] = {}
    for flow in flows:
        if (same := by_condition.get(flow.condition)) is not None:
            flow = Flow(same.value + flow.value, flow.condition, same.has_branch or flow.has_branch)
        by_condition[flow.condition] = flow
    total, *others = by_condition.values()
    for flow in others:
        shared = set(conjuncts(total.condition)).intersection(conjuncts(flow.condition))
        first, second = (all_of(x for x in conjuncts(each.condition) if x not in shared) for each in (total, flow))
        either = TRUE if first is logical_not(second) else arith.combine(Op.OR, first, second)
        value = Flow(total.value, first).everywhere + Flow(flow.value, second).everywhere
        condition = all_of([*(x for x in conjuncts(total.condition) if x in shared), either])
        total = Flow(value, condition, total.has_branch or flow.has_branch)
    return total


#: From the argument and the result to the derivative.
_DERIVATIVES: dict[str, Callable[[Expr, Expr], Any]] = {
    "sqrt": lambda x, y: 0.5 / y,
    "exp": lambda x, y: y,
    "expm1": lambda x, y: y + 1,
    "log": lambda x, y: 1 / x,
    "log1p": lambda x, y: 1 / (1 + x),
    "log2": lambda x, y: 1 / (x * math.log(2)),
    "log10": lambda x, y: 1 / (x * math.log(10)),
    "tanh": lambda x, y: 1 - y * y,
    "sigmoid": lambda x, y: y * (1 - y),
    "erf": lambda x, y: call("exp", -(x * x)) * (2 / math.sqrt(math.pi)),
    "sin": lambda x, y: call("cos", x),
    "cos": lambda x, y: -call("sin", x),
    "tan": lambda x, y: 1 + y * y,
    "sinh": lambda x, y: call("cosh", x),
    "cosh": lambda x, y: call("sinh", x),
    "asin": lambda x, y: 1 / call("sqrt", (1 - x) * (1 + x)),
    "acos": lambda x, y: -1 / call("sqrt", (1 - x) * (1 + x)),
    "atan": lambda x, y: 1 / (1 + x * x),
    "asinh": lambda x, y: 1 / call("sqrt", x * x + 1),
    "acosh": lambda x, y: 1 / call("sqrt", (x - 1) * (x + 1)),
    "atanh": lambda x, y: 1 / ((1 - x) * (1 + x)),
}


def to_reads(
    seeds: Iterable[tuple[Expr, Flow]], wanted: Container[Tensor], stage: str, stored: Mapping[Expr, Expr] = {}
) -> dict[Expr, Flow]:
    """The gradient of each read of a `wanted` tensor. `stored` has reads that can stand for some of the nodes."""
    arriving: dict[Expr, list[Flow]] = defaultdict(list)
    for root, flow in seeds:
        arriving[root].append(flow)
    nodes = list(postorder(list(arriving), lambda node: node.reads_data, _continuous_operands))
    varying: set[Expr] = set()
    for node in nodes:
        if node.value in wanted if node.op is Op.LOAD else not varying.isdisjoint(_continuous_operands(node)):
            varying.add(node)
    found = {}
    for node in (node for node in reversed(nodes) if node in varying and arriving[node]):
        if (flow := joined(arriving[node])).condition is FALSE:
            continue
        if node.op is Op.LOAD:
            found[node] = flow
        for operand, passed in _passed_on(node, flow, stored.get(node, node), varying, stage):
            arriving[operand].append(passed)
    return dict(reversed(found.items()))


def _continuous_operands(node: Expr) -> list[Expr]:
    """Those that it changes smoothly with."""
    if not node.dtype.is_float or node.op is Op.LOAD or (node.op is Op.CALL and node.value in arith.ROUNDINGS):
        return []
    return [operand for operand in node.args if operand.dtype.is_float]


def _passed_on(node: Expr, flow: Flow, y: Expr, varying: set[Expr], stage: str) -> Iterator[tuple[Expr, Flow]]:
    """`y` is the node's value."""
    if node.op is Op.MUL and node.args[0] is node.args[1]:
        yield node.args[0], flow.scaled(2).scaled(node.args[0])
        return
    for position, operand in enumerate(node.args):
        if operand in varying:
            yield operand, _to_operand(node, position, flow, y, stage)


def _to_operand(node: Expr, position: int, flow: Flow, y: Expr, stage: str) -> Flow:
    x, other = node.args[position], node.args[1 - position if len(node.args) == 2 else 0]
    match node.op:
        case Op.ADD | Op.SUB | Op.NEG:
            is_negated = node.op is Op.NEG or (node.op is Op.SUB and position == 1)
            return flow._replace(value=-flow.value) if is_negated else flow
        case Op.MUL:
            return flow.scaled(other)
        case Op.DIV:
            return flow.scaled(-y / x) if position else flow._replace(value=flow.value / other)
        case Op.CAST:
            return flow._replace(value=arith.cast(x.dtype.arithmetic, flow.value))
        case Op.SELECT:
            return flow.only_if(other if position == 1 else logical_not(other), other.reads_data)
        case Op.MIN | Op.MAX:  # As in PyTorch, a tie gives each side half, and a NaN gives each all.
            loses = x > other if node.op is Op.MIN else x < other
            return flow._replace(value=select(x == other, flow.value * 0.5, flow.value)).only_if(logical_not(loses))
        case Op.CALL if node.value == "abs":
            return flow._replace(value=select(x > 0, flow.value, select(x < 0, -flow.value, 0)))
        case Op.CALL if node.value in _DERIVATIVES:
            return flow.scaled(_DERIVATIVES[node.value](x, y))
        case Op.CALL if node.value in arith.OF_TWO:
            return flow.scaled(_of_two(node, position, y))
    raise DefinitionError(f"the stage {stage!r} cannot be differentiated: `{node}` has no derivative")


def _of_two(node: Expr, position: int, y: Expr) -> Any:
    a, b = node.args
    if node.value == "fmod":
        return -call("trunc", a / b) if position else 1
    if node.value == "atan2":
        return (-a if position else b) / (a * a + b * b)
    if position:
        return select((a == 0) & (b >= 0), 0, y * call("log", a))
    return select(b == 0, 0, b * call("pow", a, b - 1))
