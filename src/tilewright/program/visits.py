"""How often a call of a program runs each of its tasks, given the sizes that it finds."""

import math

from tilewright.ir import Operation
from tilewright.ir.flow import IfOp
from tilewright.ir.nesting import Nesting
from tilewright.ir.sizes import Sizes
from tilewright.program.program import Part, Program


def visits(program: Program, part: Part, sizes: Sizes) -> int:
    """A branch or a loop inside a loop is taken to go at every step as it did at the last."""
    if (nesting := program.dag.nesting) is None:
        return part.count
    return sum(_visits(nesting, call.arguments[-1].op, sizes) for call in program.calls if call.part is part)


def _visits(nesting: Nesting, op: Operation, sizes: Sizes) -> int:
    factors = []
    for region in nesting.region_of(op).around():
        if isinstance(owner := region.owner, IfOp):
            factors.append(int(sizes[owner.found[0]] == nesting.inside[owner].index(region)))
        elif owner:
            factors.append(sizes[owner.found[0]] if region.repeats else min(sizes[owner.found[0]], 1))
    return math.prod(factors)
