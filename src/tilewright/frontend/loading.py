"""Reads an ONNX file, and finds all that is unsupported in it without needing any shape."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto

from tilewright.errors import ModelImportError
from tilewright.frontend import operators  # noqa: F401  (registers the built-in converters)
from tilewright.frontend.convert import convert
from tilewright.frontend.declaration import Declaration, DeclaredShape, ModelMetadata
from tilewright.frontend.external import ExternalData, Span, protect_files
from tilewright.frontend.functions import expand_functions, subgraphs_of, with_subgraphs
from tilewright.frontend.inputs import Input, Shapes
from tilewright.frontend.model import CallNeeded, Model
from tilewright.frontend.nodes import Body, OnnxNode, Problems
from tilewright.frontend.registry import OUTPUT_COUNT, Converter, find_converter
from tilewright.frontend.schemas import DTYPES, schema_faults, signature_faults
from tilewright.ir import DType, postorder
from tilewright.ops.sources import Array

_NO_VERSION = 2**63 - 1  # as ONNX Runtime reports it


def parse(source: object, path: Path | None) -> onnx.ModelProto:
    if isinstance(source, onnx.ModelProto):
        return source
    if not isinstance(source, bytes | memoryview):
        raise ModelImportError(f"load_onnx takes a path, bytes or an onnx.ModelProto, not {type(source).__name__}")
    try:
        proto: onnx.ModelProto = onnx.ModelProto.FromString(source)
    except DecodeError as error:
        label = repr(str(path)) if path else "what was given as bytes"
        raise ModelImportError(f"{label} is not an ONNX model, or is truncated: {error}") from error
    return proto


def load(
    proto: onnx.ModelProto,
    path: Path | None,
    data: ExternalData,
    shapes: Shapes,
    state: object = None,
    is_checked: bool = False,
) -> tuple[Model, Declaration]:
    """A model that `is_checked` has been loaded with these options before."""
    declaration = _declaration(proto)
    name = declaration.name(path)
    if path:
        protect_files(path, declaration.locations)
    if not proto.graph.output or not proto.opset_import:
        raise ModelImportError(f"{name!r} is not a whole ONNX model: it has no outputs or no opset. Is it truncated?")
    problems = Problems(name)
    reader = _Reader(data, problems)
    body = reader.body(expand_functions(proto, name))
    inputs, optional = reader.inputs(proto.graph)
    declared = {entry.name for entry in proto.graph.input}
    for missing in [name for name in body.free if name not in declared]:
        problems.add("a value is read that nothing defines", missing)
    outputs = list(dict.fromkeys(body.outputs))
    model = Model(name, inputs, outputs, partial(convert, body, problems), shapes, optional, state)
    # Converting is what finds the problems that depend on shapes; with them all, it raises.
    if not is_checked:
        with suppress(CallNeeded):
            model.formulas()
        problems.raise_if_any()
    return model, declaration


def _declaration(proto: onnx.ModelProto) -> Declaration:
    graph = proto.graph
    producer, name, domain = map(_text, (proto.producer_name, graph.name, proto.domain))
    version = proto.model_version if proto.HasField("model_version") else _NO_VERSION
    custom = {_text(entry.key): _text(entry.value) for entry in proto.metadata_props}
    outputs = {
        _text(entry.name): (DTYPES.get(entry.type.tensor_type.elem_type), _declared_shape(entry))
        for entry in graph.output
    }
    locations = {entry.value for tensor in _tensors(proto) for entry in tensor.external_data if entry.key == "location"}
    usable = sorted(location for location in locations if isinstance(location, str) and "\0" not in location)
    metadata = ModelMetadata(producer, name, domain, _text(proto.doc_string), _text(graph.doc_string), version, custom)
    return Declaration(metadata, proto.ir_version, outputs, tuple(usable))


def _text(field: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="replace")


def _tensors(proto: onnx.ModelProto) -> Iterator[TensorProto]:
    yield from proto.graph.initializer
    bodies = [node for function in proto.functions for node in function.node]
    defaults = [onnx.NodeProto(attribute=function.attribute_proto) for function in proto.functions]
    for node in with_subgraphs([*proto.graph.node, *bodies, *defaults]):
        for attribute in node.attribute:
            yield from (attribute.t, *attribute.tensors)
        for graph in subgraphs_of(node):
            yield from graph.initializer


class _Reader:
    def __init__(self, data: ExternalData, problems: Problems) -> None:
        self._data, self._problems = data, problems

    def inputs(self, graph: onnx.GraphProto) -> tuple[list[Input], list[Input]]:
        """Those that a call must give, and those that have an initializer. Old exporters list every weight so."""
        weights = {tensor.name: tensor for tensor in graph.initializer}
        required, optional = [], []
        for entry in graph.input:
            try:
                if entry.name in weights:
                    if dtype := DTYPES.get(weights[entry.name].data_type):
                        optional.append(Input(entry.name, dtype, _declared_shape(entry)))
                elif (kind := entry.type.WhichOneof("value")) == "tensor_type":
                    required.append(Input(entry.name, _dtype(entry.type.tensor_type.elem_type), _declared_shape(entry)))
                else:
                    raise ModelImportError(f"an input of the kind {kind} is not supported")
            except ModelImportError as reason:
                self._problems.add(str(reason), entry.name)
        return required, optional

    def body(self, graph: Body) -> Body:
        """What the outputs need of `graph`, decoded."""
        nodes = [self._node(graph.nodes[position], position) for position in self._needed(graph.nodes, graph.outputs)]
        read = replace(graph, nodes=nodes).reads
        arrays = dict.fromkeys(graph.initializers)
        for name, tensor in graph.initializers.items():
            try:
                if isinstance(tensor, onnx.SparseTensorProto):
                    raise ModelImportError("sparse initializers are not supported")
                if name in read:
                    arrays[name] = self._array(tensor)
            except ModelImportError as reason:
                self._problems.add(str(reason), name)
        return replace(graph, nodes=nodes, initializers=arrays)

    def _needed(self, nodes: Sequence[OnnxNode], outputs: Sequence[str]) -> list[int]:
        """The positions of the nodes that `outputs` need, producers first, whatever their order in the file."""
        producer: dict[str, int] = {}
        for position, node in enumerate(nodes):
            for name in filter(None, node.outputs):
                if producer.setdefault(name, position) != position:
                    self._problems.add("a value is defined twice", name)
        order: dict[int, None] = {}

        def sources(position: int) -> list[int]:
            return sorted({producer[name] for name in nodes[position].reads if name in producer})

        for position in postorder((producer[name] for name in outputs if name in producer), operands=sources):
            for source in sources(position):
                if source not in order:
                    self._problems.add("the graph has a cycle", _label(nodes[source], source))
            order[position] = None
        return list(order)

    def _node(self, node: OnnxNode, position: int) -> OnnxNode:
        node = replace(node, name=_label(node, position), inputs=_trimmed(node.inputs), outputs=_trimmed(node.outputs))
        converter = find_converter(node.domain, node.op_type, node.opset)
        reasons = schema_faults(node) if converter else []
        attributes = {}
        for name, attribute in node.attributes.items():
            try:
                if converter or isinstance(attribute, Body):
                    attributes[name] = self._attribute(name, attribute, converter)
            except ModelImportError as error:
                reasons.append(str(error))
        if converter is None:
            reasons.append(_why_unsupported(node))
        elif not reasons:
            if OUTPUT_COUNT in converter.attributes:
                attributes[OUTPUT_COUNT] = len(node.outputs)
            reasons += signature_faults(converter, node.inputs, attributes)
        for reason in reasons:
            self._problems.add(f"{node.domain + '.' if node.domain else ''}{node.op_type}: {reason}", node.name)
        return replace(node, attributes=attributes, converter=None if reasons else converter)

    def _attribute(self, name: str, attribute: onnx.AttributeProto | Body, converter: Converter | None) -> Any:
        if converter and (name not in converter.attributes or name == OUTPUT_COUNT):
            advice = "" if converter.is_builtin else ", as its converter has no keyword-only parameter of that name"
            raise ModelImportError(f"the attribute {name!r} is not supported{advice}")
        if isinstance(attribute, Body):
            return self.body(attribute)
        raw = onnx.helper.get_attribute_value(attribute) if not attribute.ref_attr_name else None
        value: Any = tuple(map(self._decode, raw)) if isinstance(raw, list) else self._decode(raw)
        if converter and converter.takes(name, DType):
            return _dtype(value) if value else None
        if converter and (choices := converter.choices(name)) and value not in choices:
            raise ModelImportError(f"{name}={value!r} is not supported, only {', '.join(map(repr, choices))}")
        return value

    def _decode(self, value: Any) -> Any:
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        if isinstance(value, TensorProto):
            return self._array(value)
        if not isinstance(value, int | float):
            raise ModelImportError(f"an attribute of the kind {type(value).__name__} is not supported")
        return value

    def _array(self, tensor: TensorProto) -> Array:
        dtype = _dtype(tensor.data_type)
        try:
            if tensor.data_location != TensorProto.EXTERNAL:
                return onnx.numpy_helper.to_array(tensor)
            data = self._data.read(_span(tensor, dtype))
            if dtype.bits in (2, 4):  # A file has several to a byte.
                return onnx.numpy_helper.to_array(
                    TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=bytes(data))
                )
            return np.frombuffer(data, dtype.numpy).reshape(tuple(tensor.dims))
        except (OSError, ValueError) as error:
            raise ModelImportError(f"a tensor's data cannot be read ({error})") from error


def _span(tensor: TensorProto, dtype: DType) -> Span:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    if min(tensor.dims, default=0) < 0:
        raise ValueError(f"its shape is {list(tensor.dims)}")
    needed = -(-math.prod(tensor.dims) * (dtype.bits if dtype.bits in (2, 4) else 8 * dtype.bytes) // 8)
    if (length := int(entries.get("length", needed))) != needed:
        raise ValueError(f"its length is given as {length} bytes, but its shape needs {needed}")
    return Span(os.fsdecode(entries.get("location", "")), int(entries.get("offset", 0)), needed)


def _declared_shape(entry: onnx.ValueInfoProto) -> DeclaredShape:
    if not entry.type.tensor_type.HasField("shape"):
        return None
    return tuple(
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else size.dim_param or None
        for size in entry.type.tensor_type.shape.dim
    )


def _label(node: OnnxNode, position: int) -> str:
    return str(node.name or f"{node.op_type}_{position}")


def _trimmed(names: Iterable[str]) -> list[str]:
    kept = list(names)
    while kept and not kept[-1]:
        kept.pop()
    return kept


def _why_unsupported(node: OnnxNode) -> str:
    if not node.opset:
        return "the model does not import its domain"
    advice = f"; give it a converter with @operator({node.op_type!r}, domain={node.domain!r})" if node.domain else ""
    return f"the operator is not supported{advice}"


def _dtype(code: int) -> DType:
    if code not in DTYPES:
        name = TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else code
        raise ModelImportError(f"the type {name} is not supported")
    return DTYPES[code]
