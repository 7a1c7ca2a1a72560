"""Translates a model's nodes into the operator graph, gathering every problem on the way."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial

from tilewright.errors import CallError, DefinitionError, ModelImportError
from tilewright.frontend.model import Input, ValuesNeeded
from tilewright.frontend.nodes import Body, OnnxNode, Problems
from tilewright.frontend.schemas import check_types
from tilewright.graph import Formulas, Graph, Value, constant, finish, placeholder, to_formulas
from tilewright.graph.folding import InputsNeeded, evaluated
from tilewright.graph.formulas import MISFITS, NodeError
from tilewright.graph.values import NotConstant
from tilewright.ops.sources import Array

MAX_DECIDING_ELEMENTS = 64  # An input that decides shapes is a list of sizes, not data.


class _Blocked(Exception):
    """A node cannot be translated, for a reason that has been noted."""


def convert(body: Body, problems: Problems, inputs: Sequence[Input], values: Mapping[str, Array]) -> Formulas:
    """The model for these inputs, whose shapes are fixed. `values` holds those whose contents decide other shapes.

    An input that has an initializer is a constant, unless it is among them.
    """
    try:
        placeholders = {entry.name: placeholder(entry.shape or (), entry.dtype, entry.name) for entry in inputs}
    except DefinitionError as error:
        raise CallError(str(error)) from error
    problems = deepcopy(problems)
    translation = _Translation({placeholders[name]: array for name, array in values.items()}, problems)
    weights = {name: array for name, array in body.initializers.items() if name not in placeholders}
    scope = translation.run(replace(body, initializers=weights), ChainMap(placeholders))
    problems.raise_if_any()
    if translation.wanted:
        raise ValuesNeeded(list(translation.wanted))
    try:
        return to_formulas(Graph(placeholders, {name: scope[name] for name in body.outputs}))
    except NodeError as error:
        problems.add(error.reason, error.origin)
        raise problems.error() from error


class _Translation:
    def __init__(self, known: Mapping[Value, Array], problems: Problems) -> None:
        self._known, self._problems = known, problems
        self.wanted: dict[str, None] = {}  # The inputs whose contents it needs, and was not given.

    def run(self, body: Body, outer: ChainMap[str, Value]) -> ChainMap[str, Value]:
        """Every value of `body` that can be made. A node with a problem, and all after it, are skipped."""
        weights = {name: constant(array, name) for name, array in body.initializers.items() if array is not None}
        scope = outer.new_child(weights)
        for node in body.nodes:
            if node.converter and all(name in scope for name in node.reads):
                try:
                    scope.update(self._node(node, scope))
                except MISFITS as error:
                    self._problems.add(f"{node.op_type}: {error}", node.name)
                except _Blocked:
                    continue
        return scope

    def _node(self, node: OnnxNode, scope: ChainMap[str, Value]) -> dict[str, Value]:
        check_types(node, {name: scope[name].dtype for name in node.inputs if name})
        while True:
            try:
                made = self._call(node, scope)
                break
            except NotConstant as demand:
                names = [name for name in node.reads if scope[name] is demand.value]
                if not names:
                    raise ModelImportError("its converter asks for the contents of a value of its own making") from None
                scope.update(dict.fromkeys(names, self._evaluated(demand.value)))
        if len(made) < len(node.outputs):
            raise ModelImportError(f"only {len(made)} of its {len(node.outputs)} outputs are supported")
        sources = {scope[name] for name in node.reads}
        named = {name: value for name, value in zip(node.outputs, made, strict=False) if name}
        results = dict(zip(named, finish(node.name, sources, named.values()), strict=True))
        for name, value in results.items():
            if value not in sources:
                value.name = name
        return results

    def _call(self, node: OnnxNode, scope: ChainMap[str, Value]) -> list[Value]:
        assert node.converter
        keywords = {
            name: partial(self._branch, attribute, scope) if isinstance(attribute, Body) else attribute
            for name, attribute in node.attributes.items()
        }
        return node.converter.translate([scope[name] if name else None for name in node.inputs], keywords)

    def _branch(self, body: Body, outer: ChainMap[str, Value]) -> list[Value]:
        scope = self.run(body, outer)
        if not all(name in scope for name in body.outputs):
            raise _Blocked
        return [scope[name] for name in body.outputs]

    def _evaluated(self, value: Value) -> Value:
        try:
            return evaluated(value, self._known)
        except InputsNeeded as needed:
            if data := [each.name for each in needed.inputs if each.size > MAX_DECIDING_ELEMENTS or each.ndim > 1]:
                message = f"{value.name!r} must be known at import, but depends on the data in {data}"
                raise ModelImportError(message) from None
            self.wanted.update(dict.fromkeys(each.name for each in needed.inputs))
            raise _Blocked from None
