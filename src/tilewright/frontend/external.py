"""Tensors whose data is in files of their own. onnx and onnx-ir refuse links there, which download caches are."""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto

from tilewright.files import Role, protect
from tilewright.frontend.functions import subgraphs_of, with_subgraphs
from tilewright.ir import DType
from tilewright.ops.sources import Array


def protect_files(path: Path, proto: ModelProto) -> None:
    """No output may replace a file of the model, even one that holds only tensors which nothing needs."""
    locations = {entry.value for tensor in _tensors(proto) for entry in tensor.external_data if entry.key == "location"}
    for location in locations:
        if isinstance(location, str) and "\0" not in location:
            for folder in _folders(path):
                protect(folder / location, Role.WEIGHTS)
    protect(path, Role.MODEL)


def read_external(tensor: TensorProto, dtype: DType, model: Path) -> Array:
    """Raises `ValueError` or `OSError` with the reason."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    path = _data_file(os.fsdecode(entries.get("location", "")), model)
    if min(tensor.dims, default=0) < 0:
        raise ValueError(f"its shape is {list(tensor.dims)}")
    count = math.prod(tensor.dims)
    offset, needed = int(entries.get("offset", 0)), count * dtype.bytes
    if (length := int(entries.get("length", needed))) != needed:
        raise ValueError(f"its length is given as {length} bytes, but its shape needs {needed}")
    size = path.stat().st_size
    if not 0 <= offset <= size - needed:
        raise ValueError(f"{str(path)!r} has {size} bytes, but it needs {needed} from offset {offset}")
    return np.fromfile(path, dtype.numpy, count, offset=offset).reshape(tuple(tensor.dims))


def _data_file(location: str, model: Path) -> Path:
    """The model chooses the location, which must stay in its folder. Where a link there leads is the user's choice."""
    relative = Path(os.path.normpath(location))
    if PureWindowsPath(location).anchor or ".." in relative.parts:
        raise ValueError(f"its location {location!r} is outside the model's folder")
    for folder in _folders(model):
        if (folder / relative).is_file():
            return folder / relative
    raise ValueError(f"there is no file {str(model.parent / relative)!r}")


def _folders(model: Path) -> tuple[Path, Path]:
    """If the model itself is a link, its data may lie beside either end."""
    return model.parent, model.resolve().parent


def _tensors(proto: ModelProto) -> Iterator[TensorProto]:
    yield from proto.graph.initializer
    bodies = [node for function in proto.functions for node in function.node]
    defaults = [NodeProto(attribute=function.attribute_proto) for function in proto.functions]
    for node in with_subgraphs([*proto.graph.node, *bodies, *defaults]):
        for attribute in node.attribute:
            yield from (attribute.t, *attribute.tensors)
        for graph in subgraphs_of(node):
            yield from graph.initializer
