"""Loading, calling, timing and saving compiled kernels."""

from tilewright.runtime.artifact import Artifact, Parameter
from tilewright.runtime.bound import Bound
from tilewright.runtime.kernel import Kernel

__all__ = ["Artifact", "Bound", "Kernel", "Parameter"]
