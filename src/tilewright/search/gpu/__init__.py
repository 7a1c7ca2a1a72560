"""The automatic space and the cost formula for GPUs."""

from tilewright.search.gpu.cost import estimate
from tilewright.search.gpu.sketch import GpuSpace as automatic_space

__all__ = ["automatic_space", "estimate"]
