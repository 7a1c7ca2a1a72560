"""Tensors that are on the CUDA device already. They pass by DLPack, and are used in place where they can be."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.errors import CallError, OutOfMemoryError
from tilewright.ir import is_negated
from tilewright.runtime import Parameter
from tilewright.runtime.arrays import check_fits, label_of

VECTOR_ALIGNMENT = 16  # Generated code takes every buffer to start at a multiple of this.
_CUDA_MEMORY = (2, 13)  # DLPack's kDLCUDA and kDLCUDAManaged
_ALREADY_ORDERED = -1  # DLPack's stream number for "do not synchronise"
_LEGACY_STREAM = 1


class Framework(NamedTuple):
    tensor_type: type
    stream: int
    empty: Callable[[Parameter], Any] | None
    memory_error: type[Exception] = MemoryError


def on_cuda_device(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _CUDA_MEMORY


def framework_of(tensor: Any) -> Framework:
    """DLPack names neither a current stream nor an allocator, so those come from the two frameworks we know."""
    if (torch := sys.modules.get("torch")) and isinstance(tensor, torch.Tensor):
        return Framework(
            torch.Tensor,
            torch.cuda.current_stream(tensor.device).cuda_stream,
            lambda parameter: tensor.new_empty(parameter.shape, dtype=getattr(torch, parameter.dtype)),
            torch.cuda.OutOfMemoryError,
        )
    if (cupy := sys.modules.get("cupy")) and isinstance(tensor, cupy.ndarray):
        return Framework(
            cupy.ndarray,
            cupy.cuda.get_current_stream().ptr,
            lambda parameter: cupy.empty(parameter.shape, parameter.dtype.numpy),
        )
    return Framework(type(tensor), 0, None)


def new_tensor(framework: Framework, parameter: Parameter) -> Any:
    if framework.empty is None:
        raise CallError(
            f"cannot make a {framework.tensor_type.__name__} for {label_of(parameter)}: only PyTorch and CuPy tensors "
            f"are made here, so pass contiguous tensors, aligned to {VECTOR_ALIGNMENT} bytes, for the inputs and out="
        )
    try:
        return framework.empty(parameter)
    except framework.memory_error as error:
        raise OutOfMemoryError(f"the CUDA device lacks the memory for {label_of(parameter)}: {error}") from error


def stand_in(value: Any) -> Any:
    """For a tensor on the device, an array of its shape and type that holds no memory."""
    if not on_cuda_device(value):
        return value
    view, dtype = _view_of(value, _ALREADY_ORDERED, "a tensor")
    return np.broadcast_to(np.empty((), dtype), view.shape)


def _view_of(tensor: Any, stream: int, label: str) -> tuple[Any, Any]:
    from cuda.core.utils import StridedMemoryView

    try:
        view = StridedMemoryView.from_dlpack(tensor, stream)
        return view, view.dtype
    except (BufferError, NotImplementedError, RuntimeError, TypeError, ValueError) as error:
        raise CallError(f"{label} cannot be read through DLPack: {error}") from error


def address_of(tensor: Any, parameter: Parameter, framework: Framework) -> int | None:
    """Where a tensor of the right dtype and shape starts, or None if generated code cannot use it in place."""
    own = framework.empty is not None and isinstance(tensor, framework.tensor_type)
    if not hasattr(tensor, "__dlpack__") or not on_cuda_device(tensor):
        raise CallError(f"{label_of(parameter)} is not on the CUDA device, as other arguments are; move it there")
    view, dtype = _view_of(tensor, _ALREADY_ORDERED if own else framework.stream or _LEGACY_STREAM, label_of(parameter))
    if view.device_id != 0:
        raise CallError(f"{label_of(parameter)} is on CUDA device {view.device_id}, and kernels run on device 0")
    check_fits(parameter, dtype, view.shape, is_writable=not view.readonly)
    broadcast = any(size > 1 and not stride for size, stride in zip(view.shape, view.strides or (), strict=False))
    if parameter.role == "output" and parameter.nbytes and broadcast:
        raise CallError(f"{label_of(parameter)} is a broadcast view, whose elements share memory")
    dense = not parameter.nbytes or _is_row_major(view.shape, view.strides)
    return int(view.ptr) if dense and view.ptr % VECTOR_ALIGNMENT == 0 and not is_negated(tensor) else None


def check_apart(placed: Sequence[tuple[int, Parameter]]) -> None:
    """Refuse an output that shares memory with any argument before it, given their addresses."""
    for count, (start, parameter) in enumerate(placed):
        if parameter.role == "output":
            for other_start, other in placed[:count]:
                if max(start, other_start) < min(start + parameter.nbytes, other_start + other.nbytes):
                    raise CallError(f"{label_of(parameter)} overlaps {label_of(other)}; give it memory of its own")


def _is_row_major(shape: Sequence[int], strides: Sequence[int] | None) -> bool:
    return all(shape[axis] <= 1 or stride == math.prod(shape[axis + 1 :]) for axis, stride in enumerate(strides or ()))
