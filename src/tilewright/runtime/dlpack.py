"""NumPy views of other frameworks' tensors, including bfloat16 ones, which NumPy refuses."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.ir import dtype as dt

# From dlpack.h: where a DLDataType's code lies in each kind of capsule, and two of the codes.
_TYPE_CODE_OFFSET = {b"dltensor": 20, b"dltensor_versioned": 52}
_UINT, _BFLOAT = 1, 4

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Relabelling:
    """Passes a tensor on, with bfloat16 labelled as uint16."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor
        self.was_bfloat16 = False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._tensor.__dlpack__(**options)
        name = _capsule_name(capsule)
        if name in _TYPE_CODE_OFFSET:
            code = ctypes.c_uint8.from_address(_capsule_pointer(capsule, name) + _TYPE_CODE_OFFSET[name])
            if code.value == _BFLOAT:
                code.value, self.was_bfloat16 = _UINT, True
        return capsule


def from_dlpack(tensor: Any) -> NDArray[Any]:
    """A view of the tensor's memory, which for a negated tensor lacks the sign."""
    source: Any = _Relabelling(tensor)
    array = np.from_dlpack(source)
    return array.view(dt.BFLOAT16.numpy) if source.was_bfloat16 else array
