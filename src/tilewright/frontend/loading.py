"""Reads an ONNX file, and finds all that is unsupported in it without needing any shape."""

import os
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto

from tilewright.errors import ModelImportError
from tilewright.frontend.convert import convert
from tilewright.frontend.external import protect_files, read_external
from tilewright.frontend.functions import FlatGraph, FlatNode, expand_functions
from tilewright.frontend.model import Input, Model, Shapes
from tilewright.frontend.nodes import Body, OnnxNode, Problems
from tilewright.frontend.registry import OUTPUT_COUNT, Converter, find_converter
from tilewright.frontend.schemas import DTYPES, schema_faults, signature_faults, type_rules
from tilewright.ir.dtype import DType
from tilewright.ops.sources import Array

MAX_FILE_BYTES = 2**31


class _Unsupported(Exception):
    """Its message is the reason."""


def load(source: Any, shapes: Shapes) -> Model:
    if isinstance(source, onnx.ModelProto):
        proto, name, path = source, source.graph.name or "model", None
    elif isinstance(source, str | os.PathLike):
        proto, name, path = _parse(Path(source)), Path(source).stem, Path(source)
        protect_files(path, proto)
    else:
        raise ModelImportError(f"load_onnx takes a path or an onnx.ModelProto, not {type(source).__name__}")
    if not proto.graph.output or not proto.opset_import:
        raise ModelImportError(f"{name!r} is not a whole ONNX model: it has no outputs or no opset. Is it truncated?")
    problems = Problems(name)
    reader = _Reader(path, problems)
    body = reader.body(expand_functions(proto, name))
    inputs, optional = reader.inputs(proto.graph)
    declared = {entry.name for entry in proto.graph.input}
    for missing in [name for name in body.free if name not in declared]:
        problems.add("a value is read that nothing defines", missing)
    converter = partial(convert, body, [*inputs, *optional], problems)
    model = Model(name, inputs, list(dict.fromkeys(body.outputs)), converter, shapes, optional)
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
    def __init__(self, path: Path | None, problems: Problems) -> None:
        self._path, self._problems = path, problems

    def inputs(self, graph: onnx.GraphProto) -> tuple[list[Input], list[Input]]:
        """Those that a call must give, and those that have an initializer. Old exporters list every weight so."""
        weights = {tensor.name: tensor for tensor in graph.initializer}
        required, optional = [], []
        for entry in graph.input:
            try:
                if entry.name not in weights:
                    required.append(_input(entry))
                elif weights[entry.name].data_type in DTYPES:
                    optional.append(Input(entry.name, DTYPES[weights[entry.name].data_type], _declared_shape(entry)))
            except _Unsupported as reason:
                self._problems.add(str(reason), entry.name)
        return required, optional

    def body(self, graph: FlatGraph) -> Body:
        outputs = graph.outputs
        nodes = [self._node(graph.nodes[position], position) for position in self._needed(graph.nodes, outputs)]
        read = dict.fromkeys([*(name for node in nodes for name in node.reads), *outputs])
        initializers = {}
        for name, tensor in graph.initializers.items():
            try:
                if name in read:
                    initializers[name] = self._array(tensor)
            except _Unsupported as reason:
                self._problems.add(str(reason), name)
        for name in graph.sparse_initializers:
            self._problems.add("sparse initializers are not supported", name)
        defined = {*graph.sparse_initializers, *graph.initializers, *(name for node in nodes for name in node.outputs)}
        return Body(nodes, initializers, outputs, [name for name in read if name not in defined])

    def _needed(self, nodes: Sequence[FlatNode], outputs: Sequence[str]) -> list[int]:
        """The positions of the nodes that `outputs` need, producers first, whatever their order in the file."""
        producer: dict[str, int] = {}
        for position, node in enumerate(nodes):
            for name in filter(None, node.outputs):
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

    def _node(self, node: FlatNode, position: int) -> OnnxNode:
        name, domain, op_type, opset = _label(node, position), node.domain, node.op_type, node.opset
        inputs, outputs = _trimmed(node.inputs), _trimmed(node.outputs)
        converter = find_converter(domain, op_type, opset)
        reasons = schema_faults(op_type, opset, len(inputs), node.attributes) if converter and not domain else []
        attributes = {}
        for key in node.attributes:
            try:
                if converter or key in node.subgraphs:
                    attributes[key] = self._attribute(node, key, converter)
            except _Unsupported as error:
                reasons.append(str(error))
        if converter is None:
            reasons.append("the operator is not supported" if opset else "the model does not import its domain")
        elif not reasons:
            reasons += signature_faults(converter, inputs, attributes)
        for reason in reasons:
            self._problems.add(f"{domain + '.' if domain else ''}{op_type}: {reason}", name)
        if reasons:
            return OnnxNode(name, op_type, inputs, outputs, attributes, None)
        rules = type_rules(op_type, opset, len(inputs)) if not domain else ()
        return OnnxNode(name, op_type, inputs, outputs, attributes, converter, rules)

    def _attribute(self, node: FlatNode, name: str, converter: Converter | None) -> Any:
        if converter and (name not in converter.attributes or name == OUTPUT_COUNT):
            raise _Unsupported(f"the attribute {name!r} is not supported")
        if name in node.subgraphs:
            return self.body(node.subgraphs[name])
        attribute = node.attributes[name]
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
        if not isinstance(value, int | float):
            raise _Unsupported(f"an attribute of the kind {type(value).__name__} is not supported")
        return value

    def _array(self, tensor: TensorProto) -> Array:
        dtype = _dtype(tensor.data_type)
        try:
            if tensor.data_location != TensorProto.EXTERNAL:
                return onnx.numpy_helper.to_array(tensor)
            if self._path is None:
                raise _Unsupported("a tensor's data is in another file, so the model must be given by its path")
            return read_external(tensor, dtype, self._path)
        except (OSError, ValueError) as error:
            raise _Unsupported(f"a tensor's data cannot be read ({error})") from error


def _input(entry: onnx.ValueInfoProto) -> Input:
    if (kind := entry.type.WhichOneof("value")) != "tensor_type":
        raise _Unsupported(f"an input of the kind {kind} is not supported")
    return Input(entry.name, _dtype(entry.type.tensor_type.elem_type), _declared_shape(entry))


def _declared_shape(entry: onnx.ValueInfoProto) -> tuple[int | str | None, ...] | None:
    if not entry.type.tensor_type.HasField("shape"):
        return None
    return tuple(
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else size.dim_param or None
        for size in entry.type.tensor_type.shape.dim
    )


def _label(node: FlatNode, position: int) -> str:
    return str(node.name or f"{node.op_type}_{position}")


def _trimmed(names: Iterable[str]) -> list[str]:
    kept = list(names)
    while kept and not kept[-1]:
        kept.pop()
    return kept


def _mentions(node: FlatNode) -> Iterable[str]:
    """Every name that a node or its subgraphs read."""
    pending = [node]
    while pending:
        current = pending.pop()
        yield from current.inputs
        for subgraph in current.subgraphs.values():
            pending += subgraph.nodes
            yield from subgraph.outputs


def _dtype(code: int) -> DType:
    if code not in DTYPES:
        name = TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else code
        raise _Unsupported(f"the type {name} is not supported")
    return DTYPES[code]
