"""Models from other frameworks. The `onnx` package is loaded only when a model is."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from tilewright.errors import needing_memory
from tilewright.forking import delaying_forks
from tilewright.frontend import operators  # noqa: F401  (registers the built-in operators before any of the user's)
from tilewright.frontend.model import Input, Model, Shapes
from tilewright.frontend.registry import operator, supported_operators
from tilewright.graph.layout.stored import StoredValue
from tilewright.ir import DType

if TYPE_CHECKING:
    from onnx import ModelProto

__all__ = ["DType", "Input", "Model", "Value", "load_onnx", "operator", "supported_operators"]

Value = StoredValue


@needing_memory("to load the model")
@delaying_forks()
def load_onnx(source: str | os.PathLike[str] | ModelProto, shapes: Shapes | None = None) -> Model:
    """Import an ONNX model. `shapes` fixes sizes that the file leaves open, by input name or by dimension name."""
    from tilewright.frontend.loading import load

    return load(source, shapes or {})
