"""What a user writes a converter with. The built-in ones are registered by then."""

from tilewright.frontend import operators  # noqa: F401
from tilewright.frontend.registry import operator, supported_operators
from tilewright.graph.layout.stored import StoredValue
from tilewright.ir import DType

__all__ = ["DType", "Value", "operator", "supported_operators"]

Value = StoredValue
