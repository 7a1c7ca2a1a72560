"""CUDA kernels, which also take tensors that are on the device already."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

from tilewright.devices.gpu.runtime import tensors
from tilewright.devices.gpu.runtime.kernel import Driver, GpuKernel
from tilewright.errors import CallError
from tilewright.runtime import as_sequence

if TYPE_CHECKING:
    from tilewright.devices.gpu.runtime.cuda import CudaDriver


class CudaKernel(GpuKernel):
    def __call__(self, *inputs: object, out: object = None) -> Any:
        outputs = None if out is None else tuple(as_sequence(out))
        for value in (*inputs, *(outputs or ())):
            if tensors.on_cuda_device(value):
                results = self._call_in_place(tensors.framework_of(value), inputs, outputs)
                return results[0] if len(results) == 1 else tuple(results)
        return super().__call__(*inputs, out=out)

    def _open_driver(self) -> Driver:
        from tilewright.devices.gpu.runtime.cuda import CudaDriver  # It needs NVIDIA's driver.

        return CudaDriver(self.module, self.target.gpu.arch)

    def _call_in_place(
        self, framework: tensors.Framework, inputs: Sequence[Any], outputs: Sequence[Any] | None
    ) -> Sequence[Any]:
        """Queue the kernel on the framework's current stream, and wait only if indices have to be checked."""
        if outputs is None:
            outputs = [tensors.new_tensor(framework, parameter) for parameter in self.outputs]
        if (len(inputs), len(outputs)) != (len(self.inputs), len(self.outputs)):
            raise CallError(f"{self!r} was given {len(inputs)} inputs and {len(outputs)} outputs")
        parameters, addresses, copies = [self.parameters[position] for position in self._passed], [], []
        status = [tensors.new_tensor(framework, parameter) for parameter in parameters if parameter.role == "status"]
        for tensor, parameter in zip((*inputs, *outputs, *status), parameters, strict=True):
            address = tensors.address_of(tensor, parameter, framework)
            if address is None:
                copy = tensors.new_tensor(framework, parameter)
                if parameter.role == "input":
                    copy[...] = tensor
                copies.append((tensor, parameter, copy))
                address = cast(int, tensors.address_of(copy, parameter, framework))
            addresses.append(address)
        tensors.check_apart(addresses, parameters)
        with self._lock:
            cast("CudaDriver", self._driver).run(self._with(addresses), framework.stream)
        self._check_indices(status, self._fixed)
        for tensor, parameter, copy in copies:
            if parameter.role == "output":
                tensor[...] = copy
        return outputs
