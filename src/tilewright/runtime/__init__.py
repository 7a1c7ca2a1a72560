"""Loading, calling, timing and saving compiled kernels."""

from tilewright.runtime.arrays import Array, aligned_copy, aligned_empty, as_sequence, checked_array
from tilewright.runtime.artifact import Artifact, Parameter
from tilewright.runtime.bound import Bound
from tilewright.runtime.kernel import Kernel

__all__ = [
    "Array",
    "Artifact",
    "Bound",
    "Kernel",
    "Parameter",
    "aligned_copy",
    "aligned_empty",
    "as_sequence",
    "checked_array",
]
