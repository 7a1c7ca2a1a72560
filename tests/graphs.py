"""Graphs that are built with no front end, and run on the reference."""

import numpy as np

from tilewright.graph import Graph, finish, placeholder, to_formulas
from tilewright.ir import Dag, PlaceholderOp
from tilewright.reference import reference


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def formulas_of(build, **feeds):
    """`build` takes a value for each array in `feeds`, and returns the output or a list of them."""
    inputs = {name: placeholder(array.shape, array.dtype, name) for name, array in feeds.items()}
    made = build(**inputs)
    results = finish("model", set(inputs.values()), made if isinstance(made, list) else [made])
    outputs = {f"y{n}": value for n, value in enumerate(results)}
    graph = Graph(inputs, outputs)
    return graph, to_formulas(graph)


def run(build, **feeds):
    """The outputs, the names of the functions that the rewritten graph calls, and the names of the stages."""
    graph, formulas = formulas_of(build, **feeds)
    outputs = reference(formulas.tensors, *feeds.values(), *formulas.constants.values())
    calls = [value.node.op.__name__ for value in graph.values() if value.node]
    stages = [op.name for op in Dag(formulas.tensors).ops if not isinstance(op, PlaceholderOp)]
    return outputs, calls, stages
