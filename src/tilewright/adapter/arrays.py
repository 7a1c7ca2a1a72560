"""Other tools' arrays and tensors, as NumPy arrays that a kernel takes without a copy."""

from typing import Any

import numpy as np

from tilewright.errors import CallError
from tilewright.ir import dtype as dt
from tilewright.ir.values import is_negated, with_sign
from tilewright.runtime.arrays import Array, aligned_copy


def copied_array(value: Any, dtype: Any = None) -> Array:
    """A dense and aligned copy of anything that NumPy can read, converted to `dtype` if that is given."""
    data = np.asarray(with_sign(value))
    return aligned_copy(data.astype(dt.parse(data.dtype if dtype is None else dtype).numpy, copy=False))


def shared_array(tensor: Any) -> Array:
    """An array over the memory of a tensor that speaks DLPack."""
    if is_negated(tensor):
        raise CallError("an array cannot share the memory of a negated view; pass tensor.resolve_neg()")
    data = np.from_dlpack(tensor)
    return data.view(dt.parse(data.dtype).numpy)
