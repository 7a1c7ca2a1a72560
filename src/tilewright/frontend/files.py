"""The files that a model is made of, which no output may replace."""

from collections.abc import Iterator
from pathlib import Path

import onnx

from tilewright.files.protection import Role, protect


def protect_files(path: Path, proto: onnx.ModelProto) -> None:
    """Also those that hold only tensors which no output needs."""
    locations = {entry.value for tensor in _tensors(proto) for entry in tensor.external_data if entry.key == "location"}
    for location in locations:
        if isinstance(location, str) and "\0" not in location:
            # Beside the model as it was named, and beside the file that the name is a link to.
            protect(path.parent / location, Role.WEIGHTS)
            protect(path.resolve().parent / location, Role.WEIGHTS)
    protect(path, Role.MODEL)


def _tensors(proto: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    graphs = [proto.graph]
    nodes = [node for function in proto.functions for node in function.node]
    while graphs or nodes:
        if graphs:
            graph = graphs.pop()
            yield from graph.initializer
            nodes += graph.node
            continue
        for attribute in nodes.pop().attribute:
            yield from (attribute.t, *attribute.tensors)
            graphs += [attribute.g, *attribute.graphs]
