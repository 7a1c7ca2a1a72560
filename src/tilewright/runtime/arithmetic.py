"""Expressions of sizes as a flat list of steps, which a call runs quickly and an export turns into code."""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce

from tilewright.ir import Expr, Op, postorder

#: No result may reach this magnitude. It leaves generated code room to add two of them.
LIMIT = 2**62

_FUNCTIONS: dict[Op, Callable[[int, int], int]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.FLOORDIV: lambda a, b: b and a // b,
    Op.FLOORMOD: lambda a, b: b and a % b,
    Op.MIN: min,
    Op.MAX: max,
    Op.LT: operator.lt,
    Op.EQ: operator.eq,
    Op.NE: operator.ne,
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
}


class Arithmetic:
    """Every value has a slot. The variables have the first ones, and a condition is 0 or 1."""

    def __init__(self, variables: Sequence[Expr]) -> None:
        #: What each slot holds before the steps run.
        self.start = [0] * len(variables)
        #: The slot that each step fills, in order.
        self.steps: dict[tuple[Op, int, int], int] = {}
        self._program: list[tuple[int, Callable[[int, int], int], int, int]] = []
        self._slots = {variable: slot for slot, variable in enumerate(variables)}
        self._numbers: dict[int, int] = {}

    def __call__(self, variables: Sequence[int]) -> list[int]:
        values = self.start.copy()
        values[: len(variables)] = variables
        for slot, function, left, right in self._program:
            values[slot] = function(values[left], values[right])
        return values

    def overflows(self, values: Sequence[int]) -> bool:
        """Whether any step gave a result that is too large."""
        return max(map(abs, map(values.__getitem__, self.steps.values())), default=0) >= LIMIT

    def slot(self, value: int | Expr) -> int:
        """Where the value will be, with any steps added that it needs."""
        if not isinstance(value, Expr):
            return self._numbers[value] if value in self._numbers else self._numbers.setdefault(value, self._new(value))
        for node in postorder([value], lambda node: node not in self._slots):
            self._slots[node] = self._computed(node, [self._slots[arg] for arg in node.args])
        return self._slots[value]

    def product(self, values: Iterable[int | Expr]) -> int:
        return reduce(lambda left, right: self._step(Op.MUL, left, right), map(self.slot, values))

    def _computed(self, node: Expr, args: Sequence[int]) -> int:
        if node.op is Op.CONST:
            return self.slot(int(node.value))
        if node.op is Op.LINEAR:
            factors, constant = node.value
            terms = [
                arg if n == 1 else self._step(Op.MUL, arg, self.slot(n)) for arg, n in zip(args, factors, strict=True)
            ]
            terms += [self.slot(constant)] if constant else []
            return reduce(lambda left, right: self._step(Op.ADD, left, right), terms)
        if node.op is Op.NOT:
            return self._step(Op.XOR, args[0], self.slot(1))
        if node.op is Op.SELECT:
            condition, first, second = args
            return self._step(Op.ADD, second, self._step(Op.MUL, condition, self._step(Op.SUB, first, second)))
        return self._step(node.op, *args)

    def _step(self, op: Op, left: int, right: int) -> int:
        if (op, left, right) not in self.steps:
            slot = self.steps[op, left, right] = self._new(0)
            self._program.append((slot, _FUNCTIONS[op], left, right))
        return self.steps[op, left, right]

    def _new(self, value: int) -> int:
        self.start.append(value)
        return len(self.start) - 1
