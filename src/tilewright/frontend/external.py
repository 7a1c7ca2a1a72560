"""Reads a tensor whose data is in a file of its own. The onnx package refuses links, which download caches are."""

import math
import os
from pathlib import Path, PureWindowsPath

import numpy as np
from onnx import TensorProto

from tilewright.frontend.model import Array
from tilewright.ir.dtype import DType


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
    # If the model itself is a link, its data may lie beside either end.
    for folder in (model.parent, model.resolve().parent):
        if (folder / relative).is_file():
            return folder / relative
    raise ValueError(f"there is no file {str(model.parent / relative)!r}")
