"""Models from other frameworks. The `onnx` package and the converters are loaded only when a model is converted."""

from typing import TYPE_CHECKING

from tilewright.lazy import lazy_names

if TYPE_CHECKING:
    from tilewright.frontend.extending import Value, operator, supported_operators
    from tilewright.frontend.inputs import Input
    from tilewright.frontend.model import Model
    from tilewright.frontend.opening import load_onnx
    from tilewright.ir import DType

__all__ = ["DType", "Input", "Model", "Value", "load_onnx", "operator", "supported_operators"]

_HOMES = {
    "extending": ["DType", "Value", "operator", "supported_operators"],
    "inputs": ["Input"],
    "model": ["Model"],
    "opening": ["load_onnx"],
}
__getattr__ = lazy_names(__name__, _HOMES)
