"""From a schedule to loops over flat buffers."""

from tilewright.lower.build import build_loops
from tilewright.lower.loops import Function
from tilewright.lower.pipeline import CPU_PASSES, run_passes
from tilewright.lower.printer import format_function

__all__ = ["CPU_PASSES", "Function", "build_loops", "format_function", "run_passes"]
