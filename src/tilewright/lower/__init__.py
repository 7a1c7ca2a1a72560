"""From a schedule to loops over flat buffers."""

from tilewright.lower.loops import Function
from tilewright.lower.lowering import Lowering
from tilewright.lower.printer import format_function

__all__ = ["Function", "Lowering", "format_function"]
