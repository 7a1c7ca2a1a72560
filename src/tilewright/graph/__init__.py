"""The operator graph, which lies between front ends and formulas.

A front end makes values with `placeholder`, `constant` and `call`, says with `credit` which of the model's nodes they
came from, and hands a `Graph` of them to `to_formulas`. Folding, patterns and layouts all happen here.
"""

from tilewright.graph.building import call, call_several, credit
from tilewright.graph.formulas import Formulas, to_formulas
from tilewright.graph.values import Graph, Value, constant, placeholder, sizes_as_value

__all__ = [
    "Formulas",
    "Graph",
    "Value",
    "call",
    "call_several",
    "constant",
    "credit",
    "placeholder",
    "sizes_as_value",
    "to_formulas",
]
