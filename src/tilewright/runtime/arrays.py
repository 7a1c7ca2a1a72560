"""Checking, converting and allocating the arrays that a kernel is called with."""

import ctypes
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.display import counted
from tilewright.errors import CallError, OutOfMemoryError, SizeError
from tilewright.ir.values import from_number, with_sign
from tilewright.runtime.artifact import Parameter
from tilewright.runtime.dlpack import from_dlpack

Array = NDArray[Any]

ALIGNMENT = 64
# Aligning takes about a microsecond, which only a kernel with a larger output wins back.
ALIGNED_OUTPUT_BYTES = 16 << 10
# Deciding exactly whether two strided views overlap is NP-hard; past this effort they count as overlapping.
_OVERLAP_EFFORT = 100_000


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any], label: str = "an array") -> Array:
    """Like np.empty, starting on a cache line."""
    nbytes = math.prod(shape) * dtype.itemsize
    try:
        raw = np.empty(nbytes + ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):  # the latter, for more bytes than there are addresses
        raise OutOfMemoryError(f"there is not enough memory for {label}, which takes {nbytes:,} bytes") from None
    offset = -ctypes.addressof(ctypes.c_char.from_buffer(raw.data)) % ALIGNMENT
    return np.ndarray(shape, dtype, raw, offset)


def empty_for(parameter: Parameter) -> Array:
    return aligned_empty(parameter.shape, parameter.dtype.numpy, label_of(parameter))


def aligned_copy(array: Array, label: str = "an array") -> Array:
    """Dense, and in this machine's byte order."""
    copy = aligned_empty(array.shape, array.dtype if array.dtype.isnative else array.dtype.newbyteorder(), label)
    copy[...] = array
    return copy


def allocator(parameter: Parameter) -> Callable[[], Array]:
    """A function that makes a new array for an output."""
    dtype = parameter.dtype.numpy
    if parameter.nbytes < ALIGNED_OUTPUT_BYTES:
        return partial(np.empty, parameter.shape, dtype)
    return partial(aligned_empty, parameter.shape, dtype, label_of(parameter))


def as_sequence(arrays: Any) -> Sequence[Any]:
    """`out=`, or what a call returns: one array, or several."""
    return arrays if isinstance(arrays, tuple | list) else (arrays,)


def at_address(address: int, nbytes: int) -> Array:
    """The bytes there, which whoever owns them must keep alive."""
    return np.ctypeslib.as_array((ctypes.c_uint8 * nbytes).from_address(address)) if nbytes else np.empty(0, np.uint8)


def is_dense(array: Array, parameter: Parameter) -> bool:
    """Whether generated code can use the array's memory as it is."""
    return array.flags.c_contiguous and array.flags.aligned and array.dtype == parameter.dtype.numpy


def check_count(values: Sequence[object], wanted: Sequence[Parameter | str], noun: str) -> None:
    if len(values) != len(wanted):
        listed = f" ({', '.join(map(str, wanted))})" if wanted else ""
        raise CallError(f"the kernel takes {counted(len(wanted), noun)}{listed}, but was given {len(values)}")


def in_order(
    inputs: object, names: Sequence[str], wanted: Sequence[Parameter | str], optional: Collection[str] = ()
) -> list[object]:
    """The values of the dict that `run` was given, but for any `optional` ones. `wanted` describes the inputs."""
    if not isinstance(inputs, Mapping):
        raise CallError(f"run takes a dict with the keys {names}, not {type(inputs).__name__}")
    if inputs.keys() - optional != set(names):
        faults = [f"{name!r} is missing" for name in names if name not in inputs]
        faults += [f"{name!r} is not an input" for name in inputs if name not in (*names, *optional)]
        raise CallError(f"{'; '.join(faults)}. The kernel takes the inputs ({', '.join(map(str, wanted))})")
    return [inputs[name] for name in names]


def checked_array(value: object, parameter: Parameter) -> Array:
    """The value as an array to read now, once its dtype and shape are known to be right."""
    return checked_view(with_sign(value), parameter)


def checked_view(value: object, parameter: Parameter) -> Array:
    """The same checks, but always a view of the value's memory, which may hold its negatives."""
    view = view_of(value, parameter)
    check_fits(parameter, view.dtype, view.shape, view.flags.writeable)
    return view


def check_dtype(parameter: Parameter, dtype: np.dtype[Any]) -> None:
    if dtype.newbyteorder("=") != parameter.dtype.numpy:
        raise CallError(f"{label_of(parameter)} must have dtype {parameter.dtype}, not {dtype}")


def check_fits(parameter: Parameter, dtype: np.dtype[Any], shape: tuple[int, ...], is_writable: bool) -> None:
    check_dtype(parameter, dtype)
    if shape != parameter.shape:
        raise SizeError(f"{label_of(parameter)} must have shape {parameter.shape}, not {shape}")
    if parameter.role == "output" and not is_writable:
        raise CallError(f"{label_of(parameter)} is read-only")


def check_no_overlap(arrays: Sequence[Array], parameters: Sequence[Parameter]) -> None:
    """Refuse an output that shares memory with any array before it."""
    for index, (array, parameter) in enumerate(zip(arrays, parameters, strict=True)):
        if parameter.role != "output":
            continue
        if any(stride == 0 and size > 1 for stride, size in zip(array.strides, array.shape, strict=True) if array.size):
            raise CallError(f"{label_of(parameter)} is a broadcast view, whose elements share memory")
        if _overlaps_itself(array):
            raise CallError(f"{label_of(parameter)} is a view whose elements share memory")
        for other, its_parameter in zip(arrays[:index], parameters, strict=False):
            if _overlap(array, other):
                raise CallError(f"{label_of(parameter)} overlaps {label_of(its_parameter)}; give it memory of its own")


def _overlap(one: Array, other: Array) -> bool:
    return np.may_share_memory(one, other, max_work=_OVERLAP_EFFORT)  # type: ignore[arg-type]


def _overlaps_itself(array: Array) -> bool:
    """As sliding windows do. Strides are even, so if any two slices along an axis overlap, the first is in a pair."""
    while array.size > 1 and not array.flags.forc:
        if _overlap(array[:1], array[1:]):
            return True
        array = array[0, ...]
    return False


def view_of(value: object, parameter: Parameter) -> Array:
    if isinstance(value, np.ma.MaskedArray):
        raise CallError(f"{label_of(parameter)} is a masked array, and a kernel would ignore the mask; use .filled()")
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    if hasattr(value, "__dlpack__"):
        try:
            return from_dlpack(value)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise CallError(f"{label_of(parameter)} cannot be read through DLPack as a CPU tensor: {error}") from error
    if parameter.role != "output":
        if isinstance(value, int | float | np.integer | np.floating) and not parameter.shape:
            return from_number(value, parameter.dtype, label_of(parameter))
        if isinstance(value, np.generic):
            return np.asarray(value)
    kind = type(value).__name__
    raise CallError(f"{label_of(parameter)} must be a NumPy array or a DLPack tensor on the CPU, not {kind}")


def label_of(parameter: Parameter) -> str:
    return f"{parameter.role} {parameter.name!r}"
