"""The index rules and `Facts`, against plain integer arithmetic at every point of small ranges."""

import operator
from random import Random

import numpy as np
import pytest

from tilewright.ir import FALSE, TRUE, Op, arith, const, index
from tilewright.ir.dtype import DType
from tilewright.ir.expr import variable
from tilewright.ir.facts import Facts
from tilewright.ir.walk import substitute
from tilewright.reference.formula import Formula

ARITHMETIC = {
    Op.ADD: np.add,
    Op.SUB: np.subtract,
    Op.MUL: np.multiply,
    Op.FLOORDIV: np.floor_divide,
    Op.FLOORMOD: np.mod,
    Op.MIN: np.minimum,
    Op.MAX: np.maximum,
}
COMPARISONS = {op: getattr(operator, op.name.lower()) for op in arith.COMPARISONS}
CONSTANTS = (-6, -2, -1, 0, 1, 2, 2, 3, 4, 4, 6, 8, 12)


class Space:
    """Three variables, and random expressions over them, each with its true value at every point."""

    def __init__(self, seed):
        self.random = Random(seed)
        starts = [self.random.choice((0, 0, 0, -5, 3)) for _ in range(3)]
        spans = [range(start, start + self.random.choice((1, 2, 3, 4, 6, 13))) for start in starts]
        variables = [variable(name, bounds=(span[0], span[-1])) for name, span in zip("ijk", spans, strict=True)]
        self.points = dict(zip(variables, np.meshgrid(*spans), strict=True))
        self.pool = list(self.points.items())

    def constant(self):
        number = self.random.choice(CONSTANTS)
        return const(number), np.int64(number)

    def binary(self, op, a, b):
        with np.errstate(divide="ignore"):
            return arith.binary(op, a[0], b[0]), (ARITHMETIC | COMPARISONS)[op](a[1], b[1])

    def grow(self):
        choose = self.random.choice
        a, b, n = choose(self.pool[-4:]), choose(self.pool), self.constant()
        match choose(("scaled", "scaled", "divided", "divided", "digits", "any")):
            case "scaled":
                made = self.binary(choose((Op.ADD, Op.SUB)), self.binary(Op.MUL, a, n), b)
            case "divided":
                made = self.binary(choose((Op.FLOORDIV, Op.FLOORMOD)), a, n)
            case "digits":
                high = self.binary(Op.MUL, self.binary(Op.FLOORDIV, a, n), choose((n, self.constant())))
                made = self.binary(Op.ADD, high, self.binary(Op.FLOORMOD, a, n))
            case _:
                made = self.binary(choose(list(ARITHMETIC)), a, choose((b, n)))
        if np.abs(made[1]).max() < 10_000:
            self.pool.append(made)
        return made

    def condition(self):
        choose = self.random.choice
        return self.binary(choose(list(COMPARISONS)), choose(self.pool), choose((choose(self.pool), self.constant())))

    def evaluate(self, expression):
        with np.errstate(divide="ignore"):
            return Formula([expression])(self.points, None)[0]


@pytest.mark.parametrize("batch", range(4))
def test_rules_keep_values_and_ranges_hold(batch):
    for seed in range(batch * 100, batch * 100 + 100):
        space = Space(seed)
        for _ in range(10):
            for expression, truth in (space.grow(), space.condition()):
                assert (space.evaluate(expression) == truth).all(), (seed, expression)
                assert expression.lo <= truth.min() <= truth.max() <= expression.hi, (seed, expression)
            assert (space.evaluate(arith.logical_not(expression)) != truth).all(), (seed, expression)


def test_substituting_a_point_folds_to_its_value():
    for seed in range(100):
        space = Space(seed)
        expression, truth = [space.grow() for _ in range(6)][-1]
        corner = {name: const(int(grid.flat[-1])) for name, grid in space.points.items()}
        assert substitute(expression, corner) is const(int(np.ravel(truth)[-1])), (seed, expression)


def test_facts_are_sound_and_not_idle():
    sharper = proofs = 0
    for seed in range(400):
        space = Space(seed)
        for _ in range(4):
            space.grow()
        assumed = [space.condition() for _ in range(3)]
        shape = next(iter(space.points.values())).shape
        holds = np.all([np.broadcast_to(truth, shape) for _, truth in assumed], axis=0)
        if not holds.any():
            continue
        facts = Facts().assuming(condition for condition, _ in assumed)
        for expression, truth in space.pool:
            values = np.broadcast_to(truth, shape)[holds]
            assert facts.lower(expression) <= values.min() <= values.max() <= facts.upper(expression), seed
            sharper += facts.upper(expression) < expression.hi
        for condition, truth in (space.condition() for _ in range(6)):
            if facts.prove(condition):
                assert np.broadcast_to(truth, shape)[holds].all(), (seed, condition)
                proofs += condition is not TRUE
    assert sharper > 20 and proofs > 10


def test_the_simplifications_that_tiling_relies_on():
    outer, inner, flat = variable("o", bounds=(0, 9)), variable("i", bounds=(0, 7)), variable("f", bounds=(0, 999))
    assert (outer * 8 + inner) // 8 is outer and (outer * 8 + inner) % 8 is inner
    assert (outer * 8 + inner) // 16 is outer // 2
    assert flat // 12 * 12 + flat % 12 is flat
    assert flat // 4 // 5 is flat // 20
    assert flat // 20 * 20 + flat // 4 % 5 * 4 + flat % 4 is flat
    assert outer + inner is inner + outer and outer - outer is const(0)
    assert (outer * 8 + inner < 80) is TRUE and (inner > 7) is FALSE
    assert index.minimum(flat + 1, flat + 3) is flat + 1
    assert Facts().assuming([outer * 8 + inner < 75]).prove(outer * 8 + inner + 5 < 80)


def test_nothing_is_concluded_from_a_sum_that_may_wrap():
    big = variable("big")
    assert (big * 4 // 4) is not big


def test_interning_tells_numbers_apart():
    assert const(0.0, DType("float32")) is not const(-0.0, DType("float32"))
    assert const(1, DType("int32")) is not const(1, DType("float32"))
    assert const(float("nan"), DType("float32")) is const(float("nan"), DType("float32"))
