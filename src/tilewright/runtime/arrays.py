"""Checking, converting and allocating the arrays that a kernel is called with."""

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.display import counted
from tilewright.errors import CallError
from tilewright.ir import dtype as dtypes
from tilewright.runtime.artifact import Parameter
from tilewright.runtime.dlpack import from_dlpack

Array = NDArray[Any]

ALIGNMENT = 64
# Aligning takes about a microsecond, which only a kernel with a larger output wins back.
_ALIGNED_OUTPUT_BYTES = 16 << 10
# Deciding exactly whether two strided views overlap is NP-hard; past this effort they count as overlapping.
_OVERLAP_EFFORT = 100_000


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Like np.empty, starting on a cache line."""
    raw = np.empty(math.prod(shape) * dtype.itemsize + ALIGNMENT, np.uint8)
    offset = -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % ALIGNMENT
    return np.ndarray(shape, dtype, raw, offset)


def aligned_copy(array: Array) -> Array:
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def allocator(parameter: Parameter) -> Callable[[], Array]:
    """A function that makes a new array for an output."""
    empty: Callable[..., Array] = aligned_empty if parameter.nbytes >= _ALIGNED_OUTPUT_BYTES else np.empty
    return partial(empty, parameter.shape, dtypes.to_numpy(parameter.dtype))


def as_sequence(arrays: Any) -> Sequence[Any]:
    """`out=`, or what a call returns: one array, or several."""
    return arrays if isinstance(arrays, tuple | list) else (arrays,)


def is_dense(array: Array, parameter: Parameter) -> bool:
    """Whether generated code can use the array's memory as it is."""
    return array.flags.c_contiguous and array.flags.aligned and array.dtype == dtypes.to_numpy(parameter.dtype)


def dense(array: Array, parameter: Parameter) -> Array:
    return array if is_dense(array, parameter) else np.array(array, dtypes.to_numpy(parameter.dtype), order="C")


def checked_arrays(values: Sequence[object], parameters: Sequence[Parameter], noun: str) -> list[Array]:
    """A view of each value, once its count, dtype and shape are known to be right."""
    if len(values) != len(parameters):
        listed = f" ({', '.join(map(str, parameters))})" if parameters else ""
        wanted = f"{counted(len(parameters), noun)}{listed}"
        raise CallError(f"the kernel takes {wanted}, but was given {len(values)}")
    return [_checked(value, parameter) for value, parameter in zip(values, parameters, strict=True)]


def check_no_overlap(arrays: Sequence[Array], parameters: Sequence[Parameter]) -> None:
    """Refuse an output that shares memory with any array before it."""
    for index, (array, parameter) in enumerate(zip(arrays, parameters, strict=True)):
        if parameter.role != "output":
            continue
        if any(stride == 0 and size > 1 for stride, size in zip(array.strides, array.shape, strict=True) if array.size):
            raise CallError(f"{label_of(parameter)} is a broadcast view, whose elements share memory")
        for other, its_parameter in zip(arrays[:index], parameters, strict=False):
            if np.may_share_memory(array, other, max_work=_OVERLAP_EFFORT):  # type: ignore[arg-type]
                raise CallError(f"{label_of(parameter)} overlaps {label_of(its_parameter)}; give it memory of its own")


def _checked(value: object, parameter: Parameter) -> Array:
    array = _view(value, parameter)
    if array.dtype.newbyteorder("=") != dtypes.to_numpy(parameter.dtype):
        raise CallError(f"{label_of(parameter)} must have dtype {parameter.dtype}, not {array.dtype}")
    if array.shape != parameter.shape:
        raise CallError(f"{label_of(parameter)} must have shape {parameter.shape}, not {array.shape}")
    if parameter.role == "output" and not array.flags.writeable:
        raise CallError(f"{label_of(parameter)} is read-only")
    return array


def _view(value: object, parameter: Parameter) -> Array:
    if isinstance(value, np.ma.MaskedArray):
        raise CallError(f"{label_of(parameter)} is a masked array, and a kernel would ignore the mask; use .filled()")
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    if hasattr(value, "__dlpack__"):
        return _from_dlpack(value, parameter)
    if parameter.role != "output":
        if isinstance(value, np.generic):
            return np.asarray(value)
        if isinstance(value, int | float) and not parameter.shape:
            return _from_number(value, parameter)
    kind = type(value).__name__
    raise CallError(f"{label_of(parameter)} must be a NumPy array or a DLPack tensor on the CPU, not {kind}")


def _from_dlpack(tensor: Any, parameter: Parameter) -> Array:
    try:
        return from_dlpack(tensor)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise CallError(f"{label_of(parameter)} cannot be read through DLPack as a CPU tensor: {error}") from error


def _from_number(number: float, parameter: Parameter) -> Array:
    """A Python number has no dtype of its own, so it takes the parameter's if its value survives."""
    dtype = dtypes.to_numpy(parameter.dtype)
    try:
        array = np.array(number, dtype)
        if dtype.kind not in "biu" or array.item() == number:
            return array
    except (OverflowError, ValueError):
        pass
    raise CallError(f"{label_of(parameter)} has dtype {parameter.dtype}, which cannot hold {number!r}")


def label_of(parameter: Parameter) -> str:
    return f"{parameter.role} {parameter.name!r}"
