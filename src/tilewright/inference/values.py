"""ONNX Runtime's ways to describe tensors and to hand them over."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.errors import CallError
from tilewright.inference.options import refusing
from tilewright.ir import DType
from tilewright.runtime import Array

_ONNX_NAMES = {"float32": "float", "float64": "double"}


@dataclass(frozen=True)
class NodeArg:
    """An input or an output of a session."""

    name: str
    type: str  #: As ONNX writes it, such as "tensor(float)".
    shape: list[int | str | None]  #: For each dimension, its size, the name of an open one, or None.


def type_name(dtype: str) -> str:
    return f"tensor({_ONNX_NAMES.get(dtype, dtype)})"


def from_list(values: list[Any], dtype: DType, name: str) -> Array:
    """A list has no type, so it takes its input's. Floats are rounded, but whole numbers must fit."""
    try:
        array = np.array(values, dtype.numpy)
        is_same = dtype.is_float or np.array_equal(array, np.array(values, object))
    except (TypeError, ValueError, OverflowError) as error:
        raise CallError(f"the list for input {name!r} cannot be an array of {dtype}: {error}") from error
    if not is_same:
        raise CallError(f"the list for input {name!r} has values that {dtype} cannot hold")
    return array


class OrtValue:
    """A NumPy array, with ONNX Runtime's methods."""

    def __init__(self, array: Array) -> None:
        self._array = array

    @staticmethod
    def ortvalue_from_numpy(numpy_obj: Array, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        """It shares the array's memory."""
        _check_device(device_type)
        if not isinstance(numpy_obj, np.ndarray):
            raise CallError(f"an OrtValue is made from a NumPy array, not from {type(numpy_obj).__name__}")
        return OrtValue(numpy_obj)

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Any, element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        """A new array of zeros."""
        try:
            return OrtValue.ortvalue_from_numpy(np.zeros(shape, element_type), device_type)
        except (TypeError, ValueError) as error:
            raise CallError(f"cannot make an array of shape {shape!r} and type {element_type!r}: {error}") from error

    def numpy(self) -> Array:
        """The array itself."""
        return self._array

    def update_inplace(self, np_arr: Array) -> None:
        """Copy in the values of an array with the same shape and type."""
        own = f"{self._array.dtype}{list(self._array.shape)}"
        given = f"{np_arr.dtype}{list(np_arr.shape)}" if isinstance(np_arr, np.ndarray) else type(np_arr).__name__
        if given != own or not self._array.flags.writeable:
            raise CallError(f"cannot write {given} into {'' if self._array.flags.writeable else 'read-only '}{own}")
        self._array[...] = np_arr

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_name(self._array.dtype.name)

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True


class IOBinding:
    """Inputs and outputs by name, for `InferenceSession.run_with_iobinding`. Make one with `io_binding()`."""

    def __init__(self) -> None:
        self.inputs: dict[str, object] = {}
        self.outputs: dict[str, OrtValue | None] = {}  # None for one that each run makes anew.
        self.results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        """Each run reads what the array holds by then."""
        self.inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: object = None,
        shape: object = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Ask for an output, in a new array at each run."""
        _check_device(device_type)
        if buffer_ptr is not None:
            raise CallError("buffer_ptr is not supported, as an address cannot be checked: use bind_ortvalue_output")
        self.outputs[name] = None

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        """Ask for an output, in this array."""
        if not isinstance(ortvalue, OrtValue):
            raise CallError(f"output {name!r} must be bound to an OrtValue, not to {type(ortvalue).__name__}")
        self.outputs[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """Those of the last run, in the order of their binding."""
        return list(self.results)

    def copy_outputs_to_cpu(self) -> list[Array]:
        """The same, as new arrays."""
        return [value.numpy().copy() for value in self.results]

    def clear_binding_inputs(self) -> None:
        self.inputs.clear()

    def clear_binding_outputs(self) -> None:
        self.outputs.clear()
        self.results.clear()

    def synchronize_inputs(self) -> None:
        """A run on the CPU is over when it returns."""

    synchronize_outputs = synchronize_inputs
    bind_input = refusing("bind_input", "an address cannot be checked, so use bind_cpu_input or bind_ortvalue_input")


def _check_device(device_type: str) -> None:
    if device_type != "cpu":
        raise CallError(f"the device {device_type!r} is not supported: a session runs on the CPU")
