"""Reads an ONNX file, and finds all that is unsupported in it without needing any shape."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import AttributeProto, TensorProto

from tilewright.errors import ModelImportError
from tilewright.frontend.convert import convert
from tilewright.frontend.files import protect_files
from tilewright.frontend.model import Array, Input, Model, Shapes
from tilewright.frontend.nodes import Body, Node, Problems
from tilewright.frontend.registry import OUTPUT_COUNT, Converter, find_converter, standard_name
from tilewright.frontend.schemas import DTYPES, schema_faults, signature_faults, type_rules

MAX_FILE_BYTES = 2**31
MAX_EXPANDED = 1_000_000  # Nodes, once a model's own functions are inlined.


class _Unsupported(Exception):
    """Its message is the reason."""


def load(source: Any, shapes: Shapes) -> Model:
    if isinstance(source, onnx.ModelProto):
        proto, name, folder = source, source.graph.name or "model", None
    elif isinstance(source, str | os.PathLike):
        proto, name, folder = _parse(Path(source)), Path(source).stem, Path(source).parent
        protect_files(Path(source), proto)
    else:
        raise ModelImportError(f"load_onnx takes a path or an onnx.ModelProto, not {type(source).__name__}")
    if not proto.graph.output or not proto.opset_import:
        raise ModelImportError(f"{name!r} is not a whole ONNX model: it has no outputs or no opset. Is it truncated?")
    problems = Problems(name)
    reader = _Reader({standard_name(entry.domain): entry.version for entry in proto.opset_import}, folder, problems)
    graph = reader.inline_functions(proto).graph
    body, inputs = reader.body(graph), reader.inputs(graph)
    for missing in [name for name in body.free if name not in {entry.name for entry in graph.input}]:
        problems.add("a value is read that nothing defines", missing)
    model = Model(name, inputs, list(dict.fromkeys(body.outputs)), partial(convert, body, inputs, problems), shapes)
    # Converting is what finds the problems that depend on shapes; with them all, it raises.
    if not model.is_concrete:
        problems.raise_if_any()
    return model


def _parse(path: Path) -> onnx.ModelProto:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ModelImportError(
                f"{str(path)!r} is over protobuf's limit of 2 GiB; save its weights as external data"
            )
        return onnx.load(path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise ModelImportError(f"cannot read {str(path)!r}: {error.strerror}") from error
    except DecodeError as error:
        raise ModelImportError(f"{str(path)!r} is not an ONNX model, or is truncated: {error}") from error


class _Reader:
    def __init__(self, opsets: dict[str, int], folder: Path | None, problems: Problems) -> None:
        self._opsets, self._folder, self._problems = opsets, folder, problems
        if opsets.get("", 0) > (known := onnx.defs.onnx_opset_version()):
            raise ModelImportError(
                f"{problems.model!r} uses opset {opsets['']}, but the installed onnx knows only up to {known}"
            )

    def inline_functions(self, proto: onnx.ModelProto) -> onnx.ModelProto:
        """Expand the model's own functions, except those that a converter is registered for."""
        wanted = [
            (function.domain, function.name)
            for function in proto.functions
            if not find_converter(function.domain, function.name, self._opsets.get(function.domain, 1))
        ]
        if wanted and _expands_too_far(proto, set(wanted)):
            raise ModelImportError(f"the functions of {self._problems.model!r} expand to over {MAX_EXPANDED:,} nodes")
        try:
            inlined = onnx.inliner.inline_selected_functions(proto, wanted) if wanted else proto
        except (onnx.checker.ValidationError, RuntimeError, ValueError) as error:
            raise ModelImportError(f"the functions of {self._problems.model!r} cannot be expanded: {error}") from error
        self._opsets |= {standard_name(entry.domain): entry.version for entry in inlined.opset_import}
        return inlined

    def inputs(self, graph: onnx.GraphProto) -> list[Input]:
        """Old exporters list their weights as inputs too; those stay constants."""
        weights = {tensor.name for tensor in graph.initializer}
        inputs = []
        for entry in graph.input:
            if entry.name in weights:
                continue
            kind, tensor = entry.type.WhichOneof("value"), entry.type.tensor_type
            try:
                if kind != "tensor_type":
                    raise _Unsupported(f"an input of the kind {kind} is not supported")
                sizes = tuple(
                    size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else size.dim_param or None
                    for size in tensor.shape.dim
                )
                inputs.append(Input(entry.name, _dtype(tensor.elem_type), sizes if tensor.HasField("shape") else None))
            except _Unsupported as reason:
                self._problems.add(str(reason), entry.name)
        return inputs

    def body(self, graph: onnx.GraphProto) -> Body:
        outputs = [entry.name for entry in graph.output]
        nodes = [self._node(graph.node[position], position) for position in self._needed(graph.node, outputs)]
        read = dict.fromkeys([*(name for node in nodes for name in node.reads), *outputs])
        initializers = {}
        for tensor in graph.initializer:
            try:
                if tensor.name in read:
                    initializers[tensor.name] = self._array(tensor)
            except _Unsupported as reason:
                self._problems.add(str(reason), tensor.name)
        sparse = [tensor.values.name for tensor in graph.sparse_initializer]
        for name in sparse:
            self._problems.add("sparse initializers are not supported", name)
        defined = {*sparse, *(t.name for t in graph.initializer), *(name for node in nodes for name in node.outputs)}
        return Body(nodes, initializers, outputs, [name for name in read if name not in defined])

    def _needed(self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]) -> list[int]:
        """The positions of the nodes that `outputs` need, producers first, whatever their order in the file."""
        producer: dict[str, int] = {}
        for position, node in enumerate(nodes):
            for name in filter(None, node.output):
                if producer.setdefault(name, position) != position:
                    self._problems.add("a value is defined twice", name)
        order: dict[int, None] = {}
        entered: set[int] = set()
        stack = [(producer[name], False) for name in reversed(outputs) if name in producer]
        while stack:
            position, finished = stack.pop()
            if finished:
                order[position] = None
            elif position not in entered:
                entered.add(position)
                sources = {producer[name] for name in _mentions(nodes[position]) if name in producer}
                stack += [(position, True), *((source, False) for source in sorted(sources, reverse=True))]
            elif position not in order:
                self._problems.add("the graph has a cycle", _label(nodes[position], position))
        return list(order)

    def _node(self, proto: onnx.NodeProto, position: int) -> Node:
        name, domain = _label(proto, position), standard_name(proto.domain)
        inputs, outputs = _trimmed(proto.input), _trimmed(proto.output)
        opset = self._opsets.get(domain, 0)
        converter = find_converter(domain, proto.op_type, opset)
        reasons = schema_faults(proto, opset) if converter and not domain else []
        attributes = {}
        for attribute in proto.attribute:
            try:
                if converter or attribute.type == AttributeProto.GRAPH:
                    attributes[attribute.name] = self._attribute(attribute, converter)
            except _Unsupported as error:
                reasons.append(str(error))
        if converter is None:
            reasons.append("the operator is not supported" if opset else "the model does not import its domain")
        elif not reasons:
            reasons += signature_faults(converter, inputs, attributes)
        for reason in reasons:
            self._problems.add(f"{domain + '.' if domain else ''}{proto.op_type}: {reason}", name)
        if reasons:
            return Node(name, proto.op_type, inputs, outputs, attributes, None)
        rules = type_rules(proto.op_type, opset, len(inputs)) if not domain else ()
        return Node(name, proto.op_type, inputs, outputs, attributes, converter, rules)

    def _attribute(self, attribute: AttributeProto, converter: Converter | None) -> Any:
        name = attribute.name
        if converter and (name not in converter.attributes or name == OUTPUT_COUNT):
            raise _Unsupported(f"the attribute {name!r} is not supported")
        raw = onnx.helper.get_attribute_value(attribute) if not attribute.ref_attr_name else None
        value: Any = tuple(map(self._decode, raw)) if isinstance(raw, list) else self._decode(raw)
        if converter and converter.takes_dtype(name):
            return _dtype(value) if value else None
        if converter and (choices := converter.choices(name)) and value not in choices:
            raise _Unsupported(f"{name}={value!r} is not supported, only {', '.join(map(repr, choices))}")
        return value

    def _decode(self, value: Any) -> Any:
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        if isinstance(value, TensorProto):
            return self._array(value)
        if isinstance(value, onnx.GraphProto):
            return self.body(value)
        if not isinstance(value, int | float):
            raise _Unsupported(f"an attribute of the kind {type(value).__name__} is not supported")
        return value

    def _array(self, tensor: TensorProto) -> Array:
        _dtype(tensor.data_type)
        if tensor.data_location == TensorProto.EXTERNAL and self._folder is None:
            raise _Unsupported("a tensor's data is in another file, so the model must be given by its path")
        try:
            return onnx.numpy_helper.to_array(tensor, str(self._folder or ""))
        except (onnx.checker.ValidationError, OSError, ValueError) as error:
            raise _Unsupported(f"a tensor's data cannot be read ({error})") from error


def _expands_too_far(proto: onnx.ModelProto, wanted: set[tuple[str, str]]) -> bool:
    """Functions that each call the next twice make a huge graph of a small file. The inliner refuses cycles."""
    bodies = {(function.domain, function.name, function.overload): function.node for function in proto.functions}
    calls = {
        key: [(node.domain, node.op_type, node.overload) for node in _with_subgraphs(nodes)]
        for key, nodes in [*bodies.items(), (None, proto.graph.node)]
        if key is None or key[:2] in wanted
    }
    sizes: dict[Any, int] = {}
    with suppress(CycleError):
        for key in TopologicalSorter[Any](calls).static_order():
            sizes[key] = min(sum(sizes[callee] for callee in calls[key]) + 1, MAX_EXPANDED + 1) if key in calls else 1
    return sizes.get(None, 0) > MAX_EXPANDED


def _with_subgraphs(nodes: Iterable[onnx.NodeProto]) -> list[onnx.NodeProto]:
    found = list(nodes)
    for node in found:
        found += [inner for attribute in node.attribute for inner in attribute.g.node]
    return found


def _label(node: onnx.NodeProto, position: int) -> str:
    return str(node.name or f"{node.op_type}_{position}")


def _trimmed(names: Iterable[str]) -> list[str]:
    kept = list(names)
    while kept and not kept[-1]:
        kept.pop()
    return kept


def _mentions(node: onnx.NodeProto) -> Iterable[str]:
    """Every name that a node or its subgraphs read."""
    pending = [node]
    while pending:
        current = pending.pop()
        yield from current.input
        for attribute in current.attribute:
            if attribute.type == AttributeProto.GRAPH:
                pending += attribute.g.node
                yield from (entry.name for entry in attribute.g.output)


def _dtype(code: int) -> str:
    if code not in DTYPES:
        name = TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else code
        raise _Unsupported(f"the type {name} is not supported")
    return DTYPES[code]
