"""The operator graph, which lies between front ends and formulas.

A front end makes values with `placeholder`, `constant` and `call`, passes the results of each of the model's nodes
through `finish`, and hands a `Graph` of them to `to_formulas`. Folding, patterns and layouts all happen here.
"""

from tilewright.graph.building import call, call_several
from tilewright.graph.folding import finish
from tilewright.graph.formulas import Formulas, to_formulas
from tilewright.graph.values import Graph, Value, constant, placeholder

__all__ = ["Formulas", "Graph", "Value", "call", "call_several", "constant", "finish", "placeholder", "to_formulas"]
