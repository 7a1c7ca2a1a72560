"""The automatic space and the cost formula for GPUs."""

from tilewright.devices.gpu.cost import estimate
from tilewright.devices.gpu.rules.sketch import GpuSpace as automatic_space

__all__ = ["automatic_space", "estimate"]
