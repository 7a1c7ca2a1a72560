"""The operator graph, which lies between front ends and formulas.

A front end makes values with `placeholder`, `constant` and `call`, passes the results of each of the model's nodes
through `finish`, and hands a `Graph` of them to `to_formulas`. Folding, patterns and layouts all happen here.

With open sizes it does so inside `Assumptions.settled`. `from_sizes` makes a value of a shape, `as_sizes` reads one
back, and whatever calls lie between them fold to expressions.
"""

from tilewright.graph.assumptions import Assumptions
from tilewright.graph.building import call, call_several
from tilewright.graph.folding import as_size, as_sizes, finish, from_sizes
from tilewright.graph.formulas import Formulas, to_formulas
from tilewright.graph.values import Graph, Value, constant, placeholder

__all__ = [
    "Assumptions",
    "Formulas",
    "Graph",
    "Value",
    "as_size",
    "as_sizes",
    "call",
    "call_several",
    "constant",
    "finish",
    "from_sizes",
    "placeholder",
    "to_formulas",
]
