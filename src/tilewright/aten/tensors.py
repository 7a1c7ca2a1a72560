"""PyTorch's tensors: their types, how their elements lie in memory, and calls of kernels on that memory."""

import ctypes
import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch

from tilewright.aten.sizes import hint, symbolic
from tilewright.errors import DefinitionError
from tilewright.ir import DType
from tilewright.ir import dtype as dt
from tilewright.runtime import Array, Kernel
from tilewright.runtime.addressed import OpenMP
from tilewright.runtime.dlpack import from_dlpack

TYPES: dict[torch.dtype, DType] = {getattr(torch, each): each for each in dt.STORABLE}
HOST, FIRST_GPU = torch.device("cpu"), torch.device("cuda", 0)
_GPU_ALIGNMENT = 16


class Form(NamedTuple):
    """All that a graph knows of a tensor. Sizes and strides are numbers or SymPy expressions."""

    dtype: DType
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    #: The order in which it is dense, outermost dimension first. None if it has gaps or repeats elements.
    order: tuple[int, ...] | None

    @staticmethod
    def of(tensor: torch.Tensor) -> "Form":
        if tensor.layout != torch.strided or tensor.is_nested or tensor.dtype not in TYPES:
            raise DefinitionError(f"a tensor has type {tensor.dtype} and layout {tensor.layout}")
        if any(hint(size) is None for size in tensor.shape):
            raise DefinitionError("a size depends on data")
        shape, strides = (tuple(map(symbolic, each)) for each in (tensor.shape, tensor.stride()))
        return Form(TYPES[tensor.dtype], shape, strides, _dense_order(tensor))

    @property
    def is_fixed(self) -> bool:
        return all(isinstance(each, int) for each in (*self.shape, *self.strides))

    @property
    def span(self) -> int:
        """From its first element to past its last."""
        return 1 + int(sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)))


def _dense_order(tensor: torch.Tensor) -> tuple[int, ...] | None:
    """As in the traced call. A call is checked against it."""
    shape, strides = [*map(hint, tensor.shape)], [*map(hint, tensor.stride())]
    if 0 in shape or None in strides:
        return tuple(range(len(shape)))
    long = [axis for axis, size in enumerate(shape) if size > 1]
    moved = dict(zip(long, sorted(long, key=lambda axis: -strides[axis]), strict=True))
    order = tuple(moved.get(axis, axis) for axis in range(len(shape)))
    expected = strides_in(order, shape)
    return order if all(expected[axis] == strides[axis] for axis in long) else None


def strides_in(order: Sequence[int], shape: Sequence[int]) -> tuple[int, ...]:
    """Of a dense tensor."""
    found = {axis: math.prod(max(shape[inner], 1) for inner in order[n + 1 :]) for n, axis in enumerate(order)}
    return tuple(found[axis] for axis in range(len(order)))


def as_array(tensor: torch.Tensor) -> Array:
    """A view of its memory, if that is the host's. Unlike `Tensor.numpy`, it has bfloat16 and stays resizable."""
    return from_dlpack(tensor.detach().resolve_neg().cpu())


def like(shape: Sequence[int], dtype: DType) -> Array:
    """An array that holds no memory."""
    return np.broadcast_to(np.empty((), dtype.numpy), shape)


class TensorCall:
    """A kernel at the sizes of one call. It reads the tensors where they are, on PyTorch's own threads or stream."""

    def __init__(self, kernel: Kernel, inputs: Sequence[object], device: torch.device) -> None:
        self.output_shapes, self._run = kernel.addressed(inputs, _openmp(), on_device=device != HOST)
        self._where = torch.get_num_threads if device == HOST else lambda: torch.cuda.current_stream(device).cuda_stream
        self.output_types = [getattr(torch, each.dtype) for each in kernel.outputs]

    def __call__(self, inputs: Sequence[torch.Tensor], outputs: Sequence[torch.Tensor]) -> None:
        """All are dense, and as the kernel expects them."""
        self._run([tensor.data_ptr() for tensor in (*inputs, *outputs)], self._where())


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether its memory holds its values, at an address that suits their type."""
    alignment = _GPU_ALIGNMENT if tensor.is_cuda else tensor.element_size()
    return not (tensor.is_neg() or tensor._is_zerotensor() or tensor.data_ptr() % alignment)


@cache
def _openmp() -> OpenMP | None:
    """Of the library that PyTorch itself is linked with."""
    if not torch.backends.openmp.is_available():  # type: ignore[no-untyped-call]
        return None
    linked = ctypes.CDLL(torch._C.__file__)
    names = [name for name in ("GOMP_parallel", "omp_get_thread_num") if hasattr(linked, name)]
    addresses = [ctypes.cast(linked[name], ctypes.c_void_p).value or 0 for name in names]
    return OpenMP(*addresses) if len(addresses) == len(OpenMP._fields) else None
