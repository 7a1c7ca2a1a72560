"""Turns a model's nodes into tensors, folding whatever is constant on the way."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tilewright import ops, te
from tilewright.errors import CallError, DefinitionError, ModelImportError
from tilewright.frontend.model import Array, Input, ValuesNeeded
from tilewright.frontend.nodes import Body, Node, Problems
from tilewright.frontend.patterns import Matcher
from tilewright.frontend.registry import OUTPUT_COUNT
from tilewright.frontend.value import NotConstant, Value, contents
from tilewright.graph.formulas import Formulas
from tilewright.ir import PlaceholderOp, ScanOp, Tensor
from tilewright.ir.order import producers_first
from tilewright.reference import reference

MAX_FOLDED_ELEMENTS = 1 << 20  # A constant that would grow past this and past its sources is computed at each call.
MAX_DECIDING_ELEMENTS = 64  # An input that decides shapes is a list of sizes, not data.

# A converter raises these when a node's shapes or attribute values do not fit together.
_MISFITS = (CallError, DefinitionError, ModelImportError, ValueError, LookupError, ArithmeticError, MemoryError)


class _Blocked(Exception):
    """A subgraph has a problem, which has been noted."""


def convert(
    body: Body,
    inputs: Sequence[Input],
    problems: Problems,
    shapes: Mapping[str, tuple[int, ...]],
    values: Mapping[str, Array],
) -> Formulas:
    """The graph at these input shapes. `values` holds the inputs whose contents decide other shapes.

    An input that has an initializer is a constant, unless it is given a shape.
    """
    dtypes = {entry.name: entry.dtype for entry in inputs}
    body = replace(body, initializers={name: array for name, array in body.initializers.items() if name not in shapes})
    try:
        placeholders = {name: te.placeholder(shape, dtypes[name], name) for name, shape in shapes.items()}
    except DefinitionError as error:
        raise CallError(str(error)) from error
    conversion = _Conversion({placeholders[name]: value for name, value in values.items()}, problems.copy())
    scope = conversion.run(body, ChainMap({name: Value(tensor, name=name) for name, tensor in placeholders.items()}))
    conversion.problems.raise_if_any()
    if conversion.wanted:
        raise ValuesNeeded(list(conversion.wanted))
    producers = {name: node.name for node in body.nodes for name in node.outputs}
    outputs: dict[str, Tensor] = {}
    for name in dict.fromkeys(body.outputs):
        tensor = scope[name].tensor()
        if isinstance(tensor.op, PlaceholderOp) or tensor in outputs.values():
            tensor = ops.identity(tensor)
        tensor.op.name = name
        _label([tensor], producers.get(name, name))
        outputs[name] = tensor
    constants = {leaf: np.asarray(contents[leaf], order="C") for leaf in _leaves(outputs.values()) if leaf in contents}
    return Formulas(placeholders, constants, outputs)


class _Conversion:
    def __init__(self, known: Mapping[Tensor, Array], problems: Problems) -> None:
        self._known = known
        self.problems = problems
        self.wanted: dict[str, None] = {}

    def run(self, body: Body, outer: ChainMap[str, Value]) -> ChainMap[str, Value]:
        """Every value of `body` that can be made. A node with a problem, and all after it, are skipped."""
        scope = outer.new_child({name: Value(array, name=name) for name, array in body.initializers.items()})
        matcher = Matcher(body, scope)
        for node in body.nodes:
            if node.converter and all(name in scope for name in node.reads):
                try:
                    scope.update(self._node(node, scope, matcher))
                except ValuesNeeded as needed:
                    self.wanted.update(dict.fromkeys(needed.names))
                except _MISFITS as error:
                    self.problems.add(f"{node.op_type}: {error}", node.name)
                except _Blocked:
                    continue
        return scope

    def _node(self, node: Node, scope: ChainMap[str, Value], matcher: Matcher) -> dict[str, Value]:
        _check_types(node, scope)
        match = matcher.match(node)
        made = [match.value] if match else self._call(node, scope)
        if len(made) < len(node.outputs):
            raise ModelImportError(f"only {len(made)} of its {len(node.outputs)} outputs are supported")
        sources = [scope[name] for name in node.reads]
        foldable = all(source.array is not None for source in sources)
        limit = max(MAX_FOLDED_ELEMENTS, sum(source.size for source in sources))
        results = {}
        for name, result in zip(node.outputs, made, strict=False):
            if not name:
                continue
            value = result if isinstance(result, Value) else Value(result)
            if value.array is None and foldable and value.size <= limit:
                value = Value(self._evaluate(value))
            elif value.array is None:
                _label([value.stored], node.name, [each.name for each in match.absorbed] if match else ())
            if not any(value is source for source in sources):
                value.name = name
            results[name] = value
        return results

    def _call(self, node: Node, scope: ChainMap[str, Value]) -> Sequence[Any]:
        assert node.converter
        keywords = {
            name: partial(self._branch, value, scope) if isinstance(value, Body) else value
            for name, value in node.attributes.items()
        }
        if OUTPUT_COUNT in node.converter.attributes:
            keywords[OUTPUT_COUNT] = len(node.outputs)
        while True:
            try:
                made = node.converter.function(*(scope[name] if name else None for name in node.inputs), **keywords)
                return made if isinstance(made, list | tuple) else [made]
            except NotConstant as demand:
                if not any(demand.value is scope[name] for name in node.reads):
                    raise ModelImportError("its converter asks for the contents of a value of its own making") from None
                demand.value.array = self._evaluate(demand.value)

    def _branch(self, body: Body, outer: ChainMap[str, Value]) -> list[Value]:
        scope = self.run(body, outer)
        if not all(name in scope for name in body.outputs):
            raise _Blocked
        return [scope[name] for name in body.outputs]

    def _evaluate(self, value: Value) -> Array:
        tensor = value.tensor()
        leaves = _leaves([tensor])
        missing = [leaf for leaf in leaves if leaf not in contents and leaf not in self._known]
        if data := [leaf.name for leaf in missing if leaf.size > MAX_DECIDING_ELEMENTS or leaf.ndim > 1]:
            raise ModelImportError(f"{value.name!r} must be known at import, but depends on the data in {data}")
        if missing:
            raise ValuesNeeded([leaf.name for leaf in missing])
        arrays = [contents[leaf] if leaf in contents else self._known[leaf] for leaf in leaves]
        result: Array = arrays[0] if tensor in leaves else reference([*leaves, tensor], *arrays)
        return result


def _check_types(node: Node, scope: Mapping[str, Value]) -> None:
    shared: dict[str, str] = {}
    for name, rule in zip(node.inputs, node.type_rules, strict=False):
        if not name:
            continue
        if (dtype := scope[name].dtype) not in rule.dtypes:
            raise ModelImportError(f"its input {name!r} cannot be {dtype}, only {', '.join(sorted(rule.dtypes))}")
        if (other := shared.setdefault(rule.label, dtype)) != dtype:
            raise ModelImportError(f"its inputs must have one type, not {other} and {dtype}")


def _leaves(tensors: Iterable[Tensor]) -> list[Tensor]:
    """The placeholders that `tensors` read, other than the states of scans."""
    found = producers_first(tensor.op for tensor in tensors)
    states = {state for op in found if isinstance(op, ScanOp) for state in op.state}
    return [op.output() for op in found if isinstance(op, PlaceholderOp) and op.output() not in states]


def _label(tensors: Sequence[Tensor], node: str, absorbed: Sequence[str] = ()) -> None:
    """Credit `node` with the operations behind `tensors` that no other node has made."""
    pending = [tensor.op for tensor in tensors]
    while pending:
        op = pending.pop()
        if "node" not in op.attrs and not isinstance(op, PlaceholderOp):
            op.attrs = {**op.attrs, "node": node, **({"absorbed": tuple(absorbed)} if absorbed else {})}
            pending += [tensor.op for tensor in op.input_tensors]
