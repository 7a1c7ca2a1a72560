"""CUDA kernels, which also take tensors that are on the device already."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from tilewright.devices.gpu.runtime import tensors
from tilewright.devices.gpu.runtime.driver import Driver
from tilewright.devices.gpu.runtime.kernel import GpuKernel
from tilewright.errors import CallError
from tilewright.runtime import Array, Parameter, as_sequence, checked_array
from tilewright.runtime.extents import Sized


class CudaKernel(GpuKernel):
    def __call__(self, *inputs: object, out: object = None) -> Any:
        outputs = None if out is None else tuple(as_sequence(out))
        first = next(filter(tensors.on_cuda_device, (*inputs, *(outputs or ()))), None)
        if first is None:
            return super().__call__(*inputs, out=out)
        try:
            sized = self._fixed or self._sizing.check(
                [*map(tensors.stand_in, inputs)], outputs and [*map(tensors.stand_in, outputs)]
            )
        except CallError as refusal:
            other, passed = self._instead(inputs, outputs, refusal)
            return other(*passed, out=out)
        try:
            results = self._call_in_place(tensors.framework_of(first), inputs, outputs, sized)
        except MemoryError as error:
            self._blame_sizes(error, sized)
        return results[0] if len(results) == 1 else tuple(results)

    def _open_driver(self) -> Driver:
        from tilewright.devices.gpu.runtime.cuda import CudaDriver  # It needs NVIDIA's driver.

        return CudaDriver(self.module, self.target.gpu.arch)

    def _on_device(self, sized: Sized) -> Callable[[Sequence[int], int], None]:
        def run(addresses: Sequence[int], stream: int) -> None:
            status = self._new_status()
            self._run(self._staged, [*addresses, *status], sized, stream)
            self._check_indices(status, sized)

        return run

    def _call_in_place(
        self, framework: tensors.Framework, inputs: Sequence[Any], outputs: Sequence[Any] | None, sized: Sized
    ) -> Sequence[Any]:
        """Queue the kernel on the framework's current stream, and wait only if indices have to be checked."""
        parameters = [*self.inputs, *self.outputs] if self._fixed else self._sizing.parameters_at(sized)
        if outputs is None:
            outputs = [tensors.new_tensor(framework, parameter) for parameter in parameters[len(self.inputs) :]]
        if (len(inputs), len(outputs)) != (len(self.inputs), len(self.outputs)):
            raise CallError(f"{self!r} was given {len(inputs)} inputs and {len(outputs)} outputs")
        checks = [self.parameters[position] for position in self.artifact.positions("status")]
        status = [tensors.new_tensor(framework, parameter) for parameter in checks]
        arguments, placed, copies = list[Array | int](), list[tuple[int, Parameter]](), []
        for position, tensor, parameter in zip(
            self._passed, (*inputs, *outputs, *status), parameters + checks, strict=True
        ):
            is_number = parameter.role == "input" and not parameter.shape and not tensors.on_cuda_device(tensor)
            if position in self._unread or is_number:
                arguments.append(np.asarray(tensor) if position in self._unread else checked_array(tensor, parameter))
                continue
            address = tensors.address_of(tensor, parameter, framework)
            if address is None:
                copy = tensors.new_tensor(framework, parameter)
                if parameter.role == "input":
                    copy[...] = tensor
                copies.append((tensor, parameter, copy))
                address = cast(int, tensors.address_of(copy, parameter, framework))
            arguments.append(address)
            placed.append((address, parameter))
        tensors.check_apart(placed)
        self._run(self._staged, arguments, sized, framework.stream)
        self._check_indices(status, sized)
        for tensor, parameter, copy in copies:
            if parameter.role == "output":
                tensor[...] = copy
        return outputs
