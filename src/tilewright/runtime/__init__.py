"""Loading, calling, timing and saving compiled kernels."""

from tilewright.runtime.artifact import Artifact, Parameter
from tilewright.runtime.bound import Bound
from tilewright.runtime.kernel import Kernel
from tilewright.runtime.loading import load, load_artifact

__all__ = ["Artifact", "Bound", "Kernel", "Parameter", "load", "load_artifact"]
