"""The index simplifier, proofs from guards, and bounds inference, against plain Python at every point."""

import operator
from random import Random

import numpy as np
import pytest

from tilewright.ir import index
from tilewright.ir.expr import variable
from tilewright.ir.facts import Facts
from tilewright.lower.regions import Bounds
from tilewright.reference.formula import Formula

OPERATIONS = [(index.add, operator.add)] * 3 + [(index.sub, operator.sub), (index.mul, operator.mul)] * 2
OPERATIONS += [(index.floordiv, np.floor_divide), (index.floormod, np.mod)] * 2
OPERATIONS += [(index.minimum, np.minimum), (index.maximum, np.maximum)]


class Grid:
    """Three variables, and their values at every point."""

    def __init__(self, rng):
        self.rng, extents = rng, [rng.randint(2, 9) for _ in range(3)]
        self.variables = [variable(f"v{n}", bounds=(0, extent - 1)) for n, extent in enumerate(extents)]
        self.points = dict(zip(self.variables, np.indices(extents), strict=True))
        self.shape = tuple(extents)

    def expression(self, depth):
        """A simplified expression, and the values of the one that was written."""
        if not depth:
            return self.rng.choice(list(self.points.items()))
        build, compute = self.rng.choice(OPERATIONS)
        a, values = self.expression(depth - 1)
        if self.rng.random() < (0.7 if build in (index.add, index.sub) else 0.1):
            b, others = self.expression(self.rng.randrange(depth))
        else:
            b = others = self.rng.choice((-8, -3, -1, 0, 1, 2, 2, 3, 4, 4, 6, 8, 12))
        return build(a, b), compute(values, others)

    def evaluate(self, value):
        return np.broadcast_to(Formula([value])(self.points, None)[0], self.shape)


@pytest.mark.parametrize("seed", range(4))
@np.errstate(divide="ignore")
def test_simplified_indices_keep_their_values_and_their_bounds_hold(seed):
    rng = Random(seed)
    for _ in range(400):
        grid = Grid(rng)
        (value, values), (a, left), (b, right) = (grid.expression(rng.randint(1, depth)) for depth in (5, 3, 2))
        assert (grid.evaluate(value) == values).all(), value
        assert value.lo <= values.min() and values.max() <= value.hi, value
        guard, holds = index.less(a, b), left < right
        assert (grid.evaluate(guard) == holds).all() and (grid.evaluate(index.equal(a, b)) == (left == right)).all()

        related, values = index.add(value, a), values + left
        facts = Facts().assuming([guard])
        assert (facts.lower(related) <= values[holds]).all() and (values[holds] <= facts.upper(related)).all()

        (span,) = Bounds(frozenset(grid.variables[: rng.randrange(3)])).region((40,), [((related,), facts)])
        place = values - grid.evaluate(span.start)
        inside = (place >= 0) & (place < span.size.value)
        assert inside.all() if related in span.covered else inside[holds & (values >= 0) & (values < 40)].all()
