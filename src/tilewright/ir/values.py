"""Callers' numbers and tensors, on their way to becoming arrays."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.errors import CallError
from tilewright.ir.dtype import DType


def from_number(number: Any, dtype: DType, label: str) -> NDArray[Any]:
    """A rank-0 array. A float type may round the number, but not to infinity; any other must hold it exactly."""
    exact = number.item() if isinstance(number, np.generic) else number  # NumPy's own integers would wrap.
    try:
        with np.errstate(over="ignore"):
            array = np.array(exact, dtype.numpy)
        is_only_rounded = dtype.is_float and math.isinf(array.item()) == math.isinf(exact)
        if is_only_rounded or array.item() == exact:
            return array
    except (OverflowError, TypeError, ValueError):
        pass
    raise CallError(f"{label} has dtype {dtype}, which cannot hold {number!r}")


def is_negated(tensor: Any) -> bool:
    """Whether the memory holds the negatives of the values. PyTorch makes such views, and DLPack drops the sign."""
    return hasattr(tensor, "is_neg") and bool(tensor.is_neg())


def with_sign(tensor: Any) -> Any:
    """The tensor itself, or if it `is_negated`, a copy whose memory holds its values."""
    return tensor.resolve_neg() if is_negated(tensor) else tensor
