"""Models from other frameworks. The `onnx` package is loaded only when a file is."""

from tilewright.frontend.model import Graph, Input, Model

__all__ = ["Graph", "Input", "Model"]
