"""Kernels that run on this machine's CPU."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import zip_longest
from operator import call
from typing import Any

import numpy as np

from tilewright.devices.cpu.machine.description import why_not_runnable
from tilewright.devices.cpu.machine.llvm import PERMIT, load_object
from tilewright.devices.cpu.runtime.glimpse import glimpse
from tilewright.devices.cpu.runtime.native import native_runtime
from tilewright.errors import TargetError
from tilewright.runtime import Artifact, Kernel
from tilewright.runtime.addressed import OpenMP
from tilewright.runtime.arrays import Array, empty_for
from tilewright.runtime.bound import DenseCalls
from tilewright.runtime.extents import Sized
from tilewright.runtime.sizing import with_integers

# NumPy's array flags.
_READABLE = 0x0001 | 0x0100  # C-contiguous and aligned
_WRITABLE = _READABLE | 0x0400


class CpuKernel(Kernel):
    def __init__(self, artifact: Artifact, stored: Mapping[int, Array]) -> None:
        super().__init__(artifact, stored)
        self._runtime = native_runtime()
        self._runtime.fit_pool_to_process()
        entries = ("tw_main", "tw_setup") if artifact.has_setup else ("tw_main",)
        asks = PERMIT.encode() in artifact.code
        self._code = load_object(artifact.code, (*entries, PERMIT) if asks else entries, artifact.target)
        if asks and ctypes.CFUNCTYPE(ctypes.c_int64)(self._code[PERMIT])():
            raise TargetError("the kernel uses AMX, which this CPU lacks or the operating system does not allow")
        self._main = self._code["tw_main"]
        self._passed = artifact.passed
        self._spare_workspaces = self._memory.spare_workspaces
        if artifact.needs_setup(stored):
            self.stored = self._set_up()
        self._call = self._plan_call()

    def __call__(self, *inputs: object, out: object = None) -> Any:
        # The checks are native here. Whatever they decline takes the general path, which converts or explains.
        results: Sequence[object] | None = out if out is None or isinstance(out, (tuple, list)) else (out,)
        if fixed := self._fixed:
            results = [*map(call, self._allocators)] if results is None else results
            if len(results) == len(self._allocators):
                try:
                    workspace = self._spare_workspaces.pop()
                except IndexError:
                    workspace = self._memory.workspace(fixed)
                status = self._new_status() if self.artifact.checks else ()
                done = self._call(workspace, fixed.table, *inputs, *results, *status)
                self._spare_workspaces.append(workspace)
                if done:
                    if status:
                        self._check_indices(status, fixed)
                    return results[0] if len(results) == 1 else tuple(results)
        elif (outputs := self._call_open(inputs, results)) is not None:
            return outputs[0] if len(outputs) == 1 else tuple(outputs)
        return super().__call__(*inputs, out=results)

    def _call_open(self, inputs: Sequence[object], outputs: Sequence[object] | None) -> Sequence[object] | None:
        """The outputs, or None if it did not run."""
        sized = self._sizing.guess(inputs if outputs is None else [*inputs, *outputs])
        if sized is None or len(inputs) != len(self.inputs):
            return None
        try:
            inputs = with_integers(inputs, self._integers) if self._integers else inputs
            outputs = self._new_outputs(sized) if outputs is None else outputs
            workspace = self._memory.workspace(sized)
        except (MemoryError, OverflowError, TypeError):
            return None
        status = self._new_status()
        done = self._call(workspace, sized.table, *inputs, *outputs, *status)
        self._memory.give_back(workspace, sized)
        if status:
            self._check_indices(status, sized)
        return outputs if done else None

    def _execute(self, inputs: Sequence[Array], outputs: Sequence[Array], sized: Sized) -> None:
        workspace = self._memory.workspace(sized)
        done = self._call(workspace, sized.table, *inputs, *outputs)
        self._memory.give_back(workspace, sized)
        assert done, "the native checks declined arrays that passed the general ones"

    def _dense_calls(self, inputs: Sequence[Array], outputs: Sequence[Array], sized: Sized) -> DenseCalls:
        buffers = {**self.stored, **dict(zip(self._passed, [*inputs, *outputs], strict=True))}
        return self._calls_of(self._main, buffers, sized)

    def _calls_of(self, function: int, buffers: Mapping[int, Array], sized: Sized) -> DenseCalls:
        buffers = {**buffers, **dict.fromkeys(self.artifact.positions("sizes"), sized.table)}
        arguments = self._argument_list(buffers)

        def repeat(number: int, pool: int = self._runtime.pool, _alive: object = buffers) -> float:
            try:
                workspace = self._memory.workspace(sized)
            except MemoryError as error:
                self._blame_sizes(error, sized)
            nanoseconds = self._runtime.repeat(function, arguments.ctypes.data, workspace.ctypes.data, pool, number)
            self._memory.give_back(workspace, sized)
            return float(nanoseconds) * 1e-9

        return DenseCalls(partial(repeat, 1), repeat, glimpse=lambda: glimpse(partial(repeat, 1), self._runtime.pool))

    def _by_address(self, sized: Sized, openmp: OpenMP | None) -> Callable[[Sequence[int], int], None]:
        template = self._argument_list({**self.stored, **dict.fromkeys(self.artifact.positions("sizes"), sized.table)})
        passed, runtime, shares_loops = np.array(self._passed, np.intp), self._runtime, True

        def run(addresses: Sequence[int], threads: int, _alive: object = sized) -> None:
            nonlocal shares_loops  # If it does not, the team need not be woken.
            arguments, status = template.copy(), self._new_status()
            arguments[passed] = [*addresses, *(each.ctypes.data for each in status)]
            workspace = self._memory.workspace(sized)
            call = self._main, arguments.ctypes.data, workspace.ctypes.data
            if openmp and threads > 1 and shares_loops:
                shares_loops = runtime.visit(*call, openmp, threads)
            elif openmp:
                runtime.visit(*call, openmp, 1)
            else:
                runtime.repeat(*call, runtime.pool, 1)
            self._memory.give_back(workspace, sized)
            self._check_indices(status, sized)

        return run

    def _set_up(self) -> dict[int, Array]:
        """Fill the prepared buffers, and return the buffers that tw_main reads."""
        buffers = dict(self.stored)
        for position in self.artifact.positions("prepared"):
            buffers[position] = empty_for(self.parameters[position])
            buffers[position].fill(0)  # padding that tw_setup skips would otherwise carry old heap into saved files
        self._calls_of(self._code["tw_setup"], buffers, self._sizing.extents.for_setup()).run()
        return {position: array for position, array in buffers.items() if not self.parameters[position].setup_only}

    def _argument_list(self, buffers: Mapping[int, Array]) -> Array:
        arguments = np.zeros(len(self.parameters) + 1, np.uintp)  # The last takes the table, if the code does not.
        for position, array in buffers.items():
            arguments[position] = array.ctypes.data
        return arguments

    def _plan_call(self) -> Callable[..., bool]:
        """Lay out the %plan of call.ll."""
        arguments, extents = self._argument_list(self.stored), self._sizing.extents
        plan = [self._main, self._runtime.pool, id(np.ndarray), arguments.ctypes.data, len(arguments)]
        plan += [len(self.inputs), len(self._passed), [*self.artifact.positions("sizes"), len(arguments) - 1][0]]
        self._plan_parts: list[object] = [arguments]  # what the plan points at
        entry_of = {slot: entry for entry, slot in enumerate(extents.table)}
        for position, slots in zip_longest(self._passed, extents.shapes):
            parameter = self.parameters[position]
            shape = parameter.shape if slots is None or not parameter.is_open else [~entry_of[slot] for slot in slots]
            dtype, dimensions = parameter.dtype.numpy, np.array(shape, np.int64)
            flags = _READABLE if parameter.role == "input" else _WRITABLE
            plan += [position, id(dtype), len(shape), dimensions.ctypes.data, dtype.itemsize, flags]
            self._plan_parts += [dtype, dimensions]
        return self._runtime.caller(np.array(plan, np.int64))


class ForeignKernel(Kernel):
    """Code for another CPU. It can be printed, saved and exported here, but not called."""

    def _dense_calls(self, inputs: Sequence[Array], outputs: Sequence[Array], sized: Sized) -> DenseCalls:
        raise TargetError(f"this machine cannot run the kernel: {why_not_runnable(self.target)}")
