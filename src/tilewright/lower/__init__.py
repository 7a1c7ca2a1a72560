"""From a schedule to loops over flat buffers."""

from tilewright.lower.build import build_loops
from tilewright.lower.loops import Function
from tilewright.lower.lowering import Lowering
from tilewright.lower.printer import format_function

__all__ = ["Function", "Lowering", "build_loops", "format_function"]
