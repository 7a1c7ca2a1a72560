"""Replaces each call of a model's own function by that function's nodes, which keep their own opsets.

The inliners of onnx and onnx-ir do not take a function with another opset, and onnx's drops attributes' defaults.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any, NoReturn

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from tilewright.errors import ModelImportError
from tilewright.frontend.nodes import Body, OnnxNode
from tilewright.frontend.registry import Converter, find_converter, standard_name

MAX_EXPANDED = 1_000_000  # Nodes, once a model's own functions are expanded.
MAX_NESTED_GRAPHS = 64

_UNSTATED_OPSETS = {"com.microsoft": 1}  # ONNX Runtime needs no import of its own domain, so its tools may write none.
_IDENTITY_OPSET = 16  # Its Identity takes every supported type.

Key = tuple[str, str, str]  # A function's domain, name and overload.


@dataclass(frozen=True, eq=False)
class _Frame:
    """What the names in one call of a function stand for. The main graph's frame leaves them as they are."""

    opsets: Mapping[str, int]
    suffix: str = ""
    values: dict[str, str] = field(default_factory=dict)
    # A graph that is passed as an attribute reads the values of the frame where it was written.
    attributes: dict[str, tuple[AttributeProto, _Frame]] = field(default_factory=dict)


def expand_functions(model: onnx.ModelProto, name: str) -> Body:
    """The main graph without calls, other than of the functions that a converter is registered for."""
    expansion = _Expansion(model, name)
    expansion.check_calls()
    return expansion.graph(model.graph, _Frame(expansion.opsets(model.opset_import)), depth=0)


class _Expansion:
    def __init__(self, model: onnx.ModelProto, name: str) -> None:
        self._model, self._name = model, name
        self._functions = {(standard_name(each.domain), each.name, each.overload): each for each in model.functions}
        self._calls = itertools.count(1)
        self._visited = 0
        self._taken = _value_names(model.graph) if model.functions else set()

    def opsets(self, imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
        opsets = {standard_name(entry.domain): entry.version for entry in imports}
        if opsets.get("", 0) > (known := onnx.defs.onnx_opset_version()):
            raise ModelImportError(
                f"{self._name!r} uses opset {opsets['']}, but the installed onnx knows only up to {known}"
            )
        return opsets

    def check_calls(self) -> None:
        """Functions that each call the next twice make a huge graph of a small file, so they are counted first."""
        opsets = self.opsets(self._model.opset_import)
        bodies = {key: each.node for key, each in self._functions.items() if not _converter(key, opsets)}
        calls = {
            key: [_key(node) for node in with_subgraphs(nodes)]
            for key, nodes in [*bodies.items(), (None, self._model.graph.node)]
        }
        try:
            order = list(TopologicalSorter[Any](calls).static_order())
        except CycleError as error:
            self._refuse(f"{error.args[1][0][1]!r} calls itself")
        sizes: dict[Any, int] = {}
        for key in order:
            sizes[key] = min(sum(sizes[callee] for callee in calls.get(key, ())) + 1, MAX_EXPANDED + 1)
        self._check_size(sizes[None])

    def graph(self, graph: GraphProto, frame: _Frame, depth: int) -> Body:
        if depth > MAX_NESTED_GRAPHS:
            self._refuse(f"they nest subgraphs over {MAX_NESTED_GRAPHS} deep")
        nodes: list[OnnxNode] = []
        pending: list[tuple[Iterator[NodeProto], _Frame]] = [(iter(graph.node), frame)]
        while pending:
            remaining, current = pending[-1]
            if (node := next(remaining, None)) is None:
                pending.pop()
                continue
            self._visited += 1
            self._check_size(self._visited)  # Graphs passed as attributes multiply, unseen by `check_calls`.
            function = self._functions.get(_key(node))
            if function is None or _converter(_key(node), current.opsets):
                nodes.append(self._node(node, current, depth))
            else:
                inner, copies = self._enter(function, node, current)
                nodes += copies
                pending.append((iter(function.node), inner))
        initializers = {self._value(tensor.name, frame): tensor for tensor in graph.initializer}
        sparse = {self._value(tensor.values.name, frame): tensor for tensor in graph.sparse_initializer}
        inputs = {self._value(entry.name, frame): _rank(entry) for entry in (graph.input if depth else ())}
        outputs = [self._value(entry.name, frame) for entry in graph.output]
        return Body(nodes, initializers | sparse, outputs, {x: inputs[x] for x in inputs if x not in initializers})

    def _enter(self, function: FunctionProto, call: NodeProto, outer: _Frame) -> tuple[_Frame, list[OnnxNode]]:
        """The frame of a call, and a copy for each output that is also an input or an earlier output."""
        if len(call.input) > len(function.input) or len(call.output) > len(function.output):
            takes = f"{len(function.input)} inputs and {len(function.output)} outputs"
            self._refuse(f"{function.name!r} has {takes}, but is called with {len(call.input)} and {len(call.output)}")
        frame = _Frame({**outer.opsets, **self.opsets(function.opset_import)}, f"__{next(self._calls)}")
        frame.attributes.update({default.name: (default, frame) for default in function.attribute_proto})
        frame.attributes.update(_given_attributes(call, outer))
        for formal, actual in itertools.zip_longest(function.input, call.input, fillvalue=""):
            frame.values[formal] = self._value(actual, outer)
        copies = []
        for formal, actual in zip(function.output, call.output, strict=False):
            target = self._value(actual, outer)
            if target and (source := frame.values.setdefault(formal, target)) != target:
                copies.append(OnnxNode("", "", "Identity", _IDENTITY_OPSET, [source], [target]))
        return frame, copies

    def _node(self, node: NodeProto, frame: _Frame, depth: int) -> OnnxNode:
        given = _given_attributes(node, frame)
        if (function := self._functions.get(_key(node))) and (converter := _converter(_key(node), frame.opsets)):
            defaults = [default for default in function.attribute_proto if default.name in converter.attributes]
            given = {default.name: (default, frame) for default in defaults} | given
        domain = standard_name(node.domain)
        return OnnxNode(
            name=f"{node.name}{frame.suffix}" if node.name else "",
            domain=domain,
            op_type=node.op_type,
            opset=frame.opsets.get(domain, _UNSTATED_OPSETS.get(domain, 0)),
            inputs=[self._value(name, frame) for name in node.input],
            outputs=[self._value(name, frame) for name in node.output],
            attributes={
                name: self.graph(attribute.g, home, depth + 1) if attribute.type == AttributeProto.GRAPH else attribute
                for name, (attribute, home) in given.items()
            },
        )

    def _value(self, name: str, frame: _Frame) -> str:
        """What a value is called once the functions are gone."""
        if not name or not frame.suffix:
            return name
        if name not in frame.values:
            fresh = f"{name}{frame.suffix}"
            while fresh in self._taken:
                fresh += "_"
            self._taken.add(fresh)
            frame.values[name] = fresh
        return frame.values[name]

    def _check_size(self, nodes: int) -> None:
        if self._functions and nodes > MAX_EXPANDED:
            raise ModelImportError(f"the functions of {self._name!r} expand to over {MAX_EXPANDED:,} nodes")

    def _refuse(self, reason: str) -> NoReturn:
        raise ModelImportError(f"the functions of {self._name!r} cannot be expanded: {reason}")


def _rank(entry: onnx.ValueInfoProto) -> int | None:
    return len(entry.type.tensor_type.shape.dim) if entry.type.tensor_type.HasField("shape") else None


def _key(node: NodeProto) -> Key:
    return standard_name(node.domain), node.op_type, node.overload


def _converter(function: Key, opsets: Mapping[str, int]) -> Converter | None:
    """The one that stands in for a function. A model may define what only a later opset has as an operator."""
    domain, name, _ = function
    opset = opsets.get(domain, 1)
    converter = find_converter(domain, name, opset)
    return None if converter and converter.is_builtin and not onnx.defs.has(name, opset) else converter


def _given_attributes(node: NodeProto, frame: _Frame) -> dict[str, tuple[AttributeProto, _Frame]]:
    """A reference to an attribute that has no value is left out, so that the node's own default holds."""
    given = {}
    for attribute in node.attribute:
        if not attribute.ref_attr_name or not frame.suffix:
            given[attribute.name] = (attribute, frame)
        elif attribute.ref_attr_name in frame.attributes:
            given[attribute.name] = frame.attributes[attribute.ref_attr_name]
    return given


def subgraphs_of(node: NodeProto) -> list[GraphProto]:
    return [graph for attribute in node.attribute for graph in (attribute.g, *attribute.graphs)]


def with_subgraphs(nodes: Iterable[NodeProto]) -> list[NodeProto]:
    """These nodes, and those of their subgraphs at any depth."""
    found = list(nodes)
    for node in found:  # It grows on the way.
        found += [inner for graph in subgraphs_of(node) for inner in graph.node]
    return found


def _value_names(graph: GraphProto) -> set[str]:
    nodes = with_subgraphs(graph.node)
    graphs = [graph, *(subgraph for node in nodes for subgraph in subgraphs_of(node))]
    declared = {entry.name for each in graphs for entry in (*each.input, *each.initializer, *each.output)}
    return declared | {name for node in nodes for name in (*node.input, *node.output)}
