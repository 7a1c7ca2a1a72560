"""Kernels that run on this machine's CPU."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import call
from typing import Any

import numpy as np

from tilewright.devices.cpu.machine.description import why_not_runnable
from tilewright.devices.cpu.machine.llvm import load_object
from tilewright.devices.cpu.runtime.native import native_runtime
from tilewright.errors import TargetError
from tilewright.runtime import Artifact, Kernel
from tilewright.runtime.arrays import Array, aligned_empty, empty_for
from tilewright.runtime.bound import DenseCalls

# NumPy's array flags.
_READABLE = 0x0001 | 0x0100  # C-contiguous and aligned
_WRITABLE = _READABLE | 0x0400


class CpuKernel(Kernel):
    def __init__(self, artifact: Artifact, stored: Mapping[int, Array]) -> None:
        super().__init__(artifact, stored)
        self._runtime = native_runtime()
        self._runtime.fit_pool_to_process()
        entries = ("tw_main", "tw_setup") if artifact.has_setup else ("tw_main",)
        self._code = load_object(artifact.code, entries, artifact.target)
        self._main = self._code["tw_main"]
        self._passed = artifact.passed
        # A call takes a workspace from here and puts it back, so that concurrent calls never share one.
        self._spare_workspaces: list[Array] = []
        if artifact.needs_setup(stored):
            self.stored = self._set_up()
        self._call = self._plan_call()

    def __call__(self, *inputs: object, out: object = None) -> Any:
        # The checks are native here. Whatever they decline takes the general path, which converts or explains.
        if out is None:
            results: Sequence[object] = [*map(call, self._allocators)]
        else:
            results = out if isinstance(out, (tuple, list)) else (out,)
        if len(results) == len(self._allocators):
            workspace = self._take_workspace()
            status = self._new_status() if self.artifact.checks else ()
            done = self._call(workspace, *inputs, *results, *status)
            self._spare_workspaces.append(workspace)
            if done:
                if status:
                    self._check_indices(status)
                return results[0] if len(results) == 1 else tuple(results)
        return super().__call__(*inputs, out=results)

    def _execute(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        workspace = self._take_workspace()
        done = self._call(workspace, *inputs, *outputs)
        self._spare_workspaces.append(workspace)
        assert done, "the native checks declined arrays that passed the general ones"

    def _dense_calls(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> DenseCalls:
        buffers = {**self.stored, **dict(zip(self._passed, [*inputs, *outputs], strict=True))}
        return self._calls_of(self._main, buffers)

    def _calls_of(self, function: int, buffers: Mapping[int, Array]) -> DenseCalls:
        arguments = self._argument_list(buffers)

        def repeat(number: int, _alive: object = buffers) -> float:
            workspace = self._take_workspace()
            runtime = self._runtime
            nanoseconds = runtime.repeat(function, arguments.ctypes.data, workspace.ctypes.data, runtime.pool, number)
            self._spare_workspaces.append(workspace)
            return float(nanoseconds) * 1e-9

        return DenseCalls(partial(repeat, 1), repeat)

    def _set_up(self) -> dict[int, Array]:
        """Fill the prepared buffers, and return the buffers that tw_main reads."""
        buffers = dict(self.stored)
        for position in self.artifact.positions("prepared"):
            buffers[position] = empty_for(self.parameters[position])
            buffers[position].fill(0)  # padding that tw_setup skips would otherwise carry old heap into saved files
        self._calls_of(self._code["tw_setup"], buffers).run()
        return {position: array for position, array in buffers.items() if not self.parameters[position].setup_only}

    def _take_workspace(self) -> Array:
        try:
            return self._spare_workspaces.pop()
        except IndexError:
            return aligned_empty((self.artifact.workspace_bytes,), np.dtype(np.uint8), "the kernel's workspace")

    def _argument_list(self, buffers: Mapping[int, Array]) -> Array:
        arguments = np.zeros(len(self.parameters), np.uintp)
        for position, array in buffers.items():
            arguments[position] = array.ctypes.data
        return arguments

    def _plan_call(self) -> Callable[..., bool]:
        """Lay out the %plan of call.ll."""
        arguments = self._argument_list(self.stored)
        plan = [self._main, self._runtime.pool, id(np.ndarray), arguments.ctypes.data, len(arguments)]
        plan += [len(self.inputs), len(self._passed)]
        self._plan_parts: list[object] = [arguments]  # what the plan points at
        for position in self._passed:
            parameter = self.parameters[position]
            dtype, shape = parameter.dtype.numpy, np.array(parameter.shape, np.int64)
            flags = _READABLE if parameter.role == "input" else _WRITABLE
            plan += [position, id(dtype), len(shape), shape.ctypes.data, parameter.nbytes, flags]
            self._plan_parts += [dtype, shape]
        return self._runtime.caller(np.array(plan, np.int64))


class ForeignKernel(Kernel):
    """Code for another CPU. It can be printed, saved and exported here, but not called."""

    def _dense_calls(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> DenseCalls:
        raise TargetError(f"this machine cannot run the kernel: {why_not_runnable(self.target)}")
