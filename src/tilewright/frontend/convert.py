"""Translates a model's nodes into the operator graph, gathering every problem on the way."""

from collections import ChainMap
from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

from tilewright.errors import CallError, DefinitionError, ModelImportError
from tilewright.frontend.inputs import Input, open_dimensions
from tilewright.frontend.lists import Listed
from tilewright.frontend.model import CallNeeded, Manner
from tilewright.frontend.nodes import Body, OnnxNode, Problems
from tilewright.frontend.schemas import check_types
from tilewright.frontend.subgraphs import Misfit, Subgraph
from tilewright.graph import Assumptions, Formulas, Graph, Value, constant, finish, placeholder, to_formulas
from tilewright.graph.assumptions import Shapes, SizesNeeded, scope_in_force, sizes_in
from tilewright.graph.control import guarded, seen
from tilewright.graph.folding import InputsNeeded, NeedsRunning, evaluated
from tilewright.graph.formulas import MISFITS, NodeError
from tilewright.graph.values import NotConstant
from tilewright.ir import Expr, Tensor, is_open
from tilewright.ir.define import SizesDiffer
from tilewright.ops.sources import Array

MAX_DECIDING_ELEMENTS = 64  # An input that decides shapes is a list of sizes, not data.

Dimensions = Mapping[tuple[str, int], Expr]  # The open sizes, by input and axis.
Scope = ChainMap[str, Any]  # Values and sequences, by name.


class _Blocked(Exception):
    """A node cannot be translated, for a reason that has been noted."""


class _ShapedByData(ModelImportError):
    """No call can mend this."""


class _NamesMislead(Exception):
    """Dimensions that share a name can be equal only if another one is empty, so the exporter was careless."""


def convert(
    body: Body,
    problems: Problems,
    inputs: Sequence[Input],
    values: Mapping[str, Array],
    example: Shapes | None,
    manner: Manner = "open",
) -> Formulas:
    """The model for these inputs, with their open sizes left so. It serves the `example` call, if there is one.

    `values` holds the inputs whose contents decide shapes. One that has an initializer is a constant, unless it is
    among the `inputs`.
    """

    def attempt(trusts_names: bool) -> Formulas:
        assumptions = Assumptions(example, is_careful=manner == "careful")
        dimensions = _declared(inputs, assumptions, trusts_names)

        def translate() -> Graph:
            if trusts_names and any(assumptions.current(size) == 0 for size in dimensions.values()) and not example:
                raise _NamesMislead
            return _Translation(assumptions, deepcopy(problems)).graph(body, inputs, dimensions, values, manner)

        try:
            return to_formulas(assumptions.settled(translate), assumptions)
        except NodeError as error:
            if dimensions:
                raise CallNeeded(f"{error.origin!r} needs numbers for the model's sizes") from error
            found = deepcopy(problems)
            found.add(error.reason, error.origin)
            raise found.error() from error

    try:
        return attempt(trusts_names=True)
    except _NamesMislead:
        return attempt(trusts_names=False)


def _declared(inputs: Sequence[Input], assumptions: Assumptions, trusts_names: bool) -> Dimensions:
    dimensions, firsts = {}, dict[str, Expr]()
    for input_name, axis, name in open_dimensions(inputs):
        size = dimensions[input_name, axis] = assumptions.dimension(input_name, axis, name)
        if firsts.setdefault(name, size) is not size and trusts_names:
            assumptions.identify(size, firsts[name], f"the dimensions that the model calls {name!r} must be equal")
    return dimensions


def _may_decide(value: Value | Tensor) -> bool:
    return value.ndim <= 1 and (is_open(value.size) or value.size <= MAX_DECIDING_ELEMENTS)


def _tensors_in(scope: Scope, names: Iterable[str]) -> list[Value]:
    return [
        each for name in names for each in (scope[name].values if isinstance(scope[name], Listed) else [scope[name]])
    ]


class _Translation:
    def __init__(self, assumptions: Assumptions, problems: Problems) -> None:
        self._assumptions, self._problems = assumptions, problems
        self._wanted: dict[str, None] = {}  # The inputs whose contents it needs, and was not given.
        self._doubts: list[str] = []  # What went wrong that might not with a call's sizes.
        self._misfits: set[str] = set()  # The problems that are a matter of shapes.
        self._inputs: Collection[str] = ()
        self._depth = 0

    def graph(
        self, body: Body, inputs: Sequence[Input], dimensions: Dimensions, values: Mapping[str, Array], manner: Manner
    ) -> Graph:
        def shape(entry: Input) -> list[object]:
            sizes = (dimensions.get((entry.name, axis), size) for axis, size in enumerate(entry.shape or ()))
            return list(values[entry.name].shape if entry.name in values else map(self._assumptions.current, sizes))

        try:
            placeholders = {entry.name: placeholder(shape(entry), entry.dtype, entry.name) for entry in inputs}
        except DefinitionError as error:
            raise CallError(str(error)) from error
        self._inputs = placeholders.keys()
        if manner == "static":
            self._assumptions.deciding = {each for each in placeholders.values() if _may_decide(each)}
        weights = {name: array for name, array in body.initializers.items() if name not in placeholders}
        given = placeholders | {name: constant(array, name) for name, array in values.items()}
        scope = self.run(replace(body, initializers=weights), ChainMap(given))
        for name in (name for name in body.outputs if isinstance(scope.get(name), Listed)):
            self._problems.add("an output that is a sequence is not supported", name)
        self._problems.raise_if_any()
        if self._wanted:
            names = ", ".join(map(repr, self._wanted))
            advice = "; to build it sooner, make those inputs initializers"
            raise CallNeeded(f"shapes inside the model depend on the values of {names}", list(self._wanted), advice)
        if self._doubts:
            raise CallNeeded(f"the model's sizes cannot all stay open ({self._doubts[0]})")
        outputs = {name: scope[name] for name in body.outputs}
        return Graph(placeholders, dict(zip(outputs, guarded([*outputs.values()], self._assumptions), strict=True)))

    def run(self, body: Body, outer: Scope) -> Scope:
        """Every value of `body` that can be made. A node with a problem, and all after it, are skipped."""
        weights = {name: constant(array, name) for name, array in body.initializers.items() if array is not None}
        scope = outer.new_child(weights)
        for node in body.nodes:
            if not node.converter or not all(name in scope for name in node.reads):
                continue
            (assumptions := scope_in_force()).node = node.name
            try:
                scope.update(self._node(node, scope))
            except _Blocked:
                continue
            except Exception as error:
                self._note(node, error, _tensors_in(scope, node.reads))
            if (assumptions.outer or not self._depth) and not (self._wanted or self._doubts or self._problems.places):
                assumptions.learn()
        return scope

    def _note(self, node: OnnxNode, error: Exception, operands: Iterable[Value]) -> None:
        """Whatever fails on open sizes is tried with numbers, since a user's converter may want those in any way."""
        sizes = sizes_in(size for value in operands for size in (*value.shape, *(value.listed or ())))
        sizes = error.sizes if isinstance(error, SizesNeeded) else sizes
        reason, is_from_data = f"{node.op_type}: {error}", scope_in_force().is_from_data
        if isinstance(error, SizesNeeded) and is_from_data(*sizes):
            reason += ", which depends on data"
        elif not isinstance(error, _ShapedByData | NeedsRunning):
            sizes = [size for size in sizes if not is_from_data(size)]
            if self._assumptions.example is not None and sizes:
                self._assumptions.pin(sizes)
            if self._assumptions.example is None and (sizes or self._assumptions.has_chosen):
                self._doubts.append(f"{reason}, at {node.name!r}")
                return
        if not isinstance(error, MISFITS):
            raise error
        self._problems.add(reason, node.name)
        if type(error) in (DefinitionError, SizesDiffer):
            self._misfits.add(reason)

    def _node(self, node: OnnxNode, scope: Scope) -> dict[str, Any]:
        check_types(node, {x: None if isinstance(scope[x], Listed) else scope[x].dtype for x in node.inputs if x})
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
        sources, outputs = set(_tensors_in(scope, node.reads)), dict(zip(node.outputs, made, strict=False))
        named = {name: value for name, value in outputs.items() if name and isinstance(value, Value)}
        results = dict(zip(named, finish(node.name, sources, named.values()), strict=True))
        for name, value in results.items():
            if value not in sources:
                value.name = name
        return outputs | results

    def _call(self, node: OnnxNode, scope: Scope) -> list[Any]:
        assert node.converter
        if node.op_type == "Identity" and node.converter.is_builtin and isinstance(scope[node.inputs[0]], Listed):
            return [scope[node.inputs[0]]]
        keywords = {
            name: Subgraph(partial(self._subgraph, x, scope), [*x.inputs.values()]) if isinstance(x, Body) else x
            for name, x in node.attributes.items()
        }
        return node.converter.translate([scope[name] if name else None for name in node.inputs], keywords)

    def _subgraph(self, body: Body, outer: Scope, arguments: Sequence[Any], may_misfit: bool) -> list[Any]:
        assumptions, problems = scope_in_force(), self._problems
        given = {name: seen(outer[name]) for name in body.free if assumptions.outer and isinstance(outer[name], Value)}
        owner, self._depth, self._problems = assumptions.node, self._depth + 1, Problems(problems.model)
        try:
            scope, own = (
                self.run(body, outer.new_child(given | dict(zip(body.inputs, arguments, strict=True)))),
                self._problems,
            )
        finally:
            assumptions.node, self._depth, self._problems = owner, self._depth - 1, problems
        if may_misfit and own.places and self._misfits.issuperset(own.places):
            reason, places = next(iter(own.places.items()))
            raise Misfit(f"{reason}, at {next(iter(places))!r}")
        for reason, places in own.places.items():
            problems.places.setdefault(reason, {}).update(places)
        if not all(name in scope for name in body.outputs):
            raise _Blocked
        return [scope[name] for name in body.outputs]

    def _evaluated(self, value: Value) -> Value:
        try:
            return evaluated(value)
        except InputsNeeded as needed:
            sources = needed.inputs
            if data := [x.name for x in sources if not _may_decide(x) or x.name not in self._inputs]:
                message = f"{value.name!r} must be known at import, but depends on the data in {data}"
                raise _ShapedByData(message) from None
            if any(is_open(each.size) for each in sources):
                raise SizesNeeded(each.size for each in sources) from None
            self._wanted.update(dict.fromkeys(each.name for each in sources))
            raise _Blocked from None
