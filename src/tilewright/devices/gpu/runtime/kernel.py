"""Kernels that run on a GPU. The device is first touched by a call, so one can be printed and saved without it."""

import os
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from tilewright.caching import cached_property
from tilewright.devices.gpu.machine import opencl_handle
from tilewright.devices.gpu.runtime.driver import Driver, Slot
from tilewright.devices.gpu.runtime.execution import Body, Recording
from tilewright.devices.gpu.runtime.mirrors import Mirrors
from tilewright.devices.gpu.runtime.module import GpuModule
from tilewright.forking import delaying_forks
from tilewright.runtime import Array, Artifact, Kernel
from tilewright.runtime.addressed import OpenMP
from tilewright.runtime.arrays import at_address
from tilewright.runtime.bound import DenseCalls
from tilewright.runtime.extents import Sized

MOST_TIMED_RUNS = 8  # Each has a cache flush and events of its own, so more would add cost and no precision.

#: For each input, output and status: a dense array on the host, or an address on the device.
Arguments = Sequence[Array | int]
#: The device's copies of the arrays, by their positions among the parameters.
Staged = dict[int, Slot]


class GpuKernel(Kernel):
    def __init__(self, artifact: Artifact, stored: Mapping[int, Array]) -> None:
        super().__init__(artifact, stored)
        self.module = module = GpuModule.from_bytes(artifact.code)
        self._passed, self._mirrors, self._staged = artifact.passed, Mirrors(artifact), Staged()
        self._unread = {module.frame, *(n for n, each in enumerate(self.parameters) if each.size is not None)}
        self._takes_turns = bool(module.scratch) or len(module.launches) > 1
        self._locks: dict[int, threading.RLock] = {}

    def _execute(self, inputs: Sequence[Array], outputs: Sequence[Array], sized: Sized) -> None:
        self._run(self._staged, [*inputs, *outputs], sized)

    def _dense_calls(self, inputs: Sequence[Array], outputs: Sequence[Array], sized: Sized) -> DenseCalls:
        """`run` copies the arrays to the device and back. `repeat` is the device's time alone, from a cold cache."""
        staged, arguments = Staged(), [*inputs, *outputs]

        def upload() -> None:
            with self._queueing(takes_turns=False):
                self._place(staged, arguments, len(inputs))

        def repeat(number: int) -> float:
            with self._queueing(takes_turns=self._takes_turns) as driver:
                slots, runs = self._place(staged, arguments, 0), min(number, MOST_TIMED_RUNS)
                queue = partial(self._body.queue, slots, sized.sizes, self._words_among(arguments))
                return driver.time(queue, runs) * number / runs

        upload()
        if sized.sizes:  # The first two runs at these sizes take memory and make a graph, which no one should time.
            repeat(2)
        # Outputs go up too: what is not written must show.
        return DenseCalls(partial(self._run, staged, arguments, sized, uploads=len(arguments)), repeat, upload)

    def _by_address(self, sized: Sized, openmp: OpenMP | None) -> Callable[[Sequence[int], int], None]:
        lengths = [parameter.nbytes for parameter in self._sizing.parameters_at(sized)]

        def run(addresses: Sequence[int], _: int) -> None:
            status = self._new_status()
            self._run(self._staged, [*map(at_address, addresses, lengths), *status], sized)
            self._check_indices(status, sized)

        return run

    def _run(self, staged: Staged, arguments: Arguments, sized: Sized, stream: int = 0, uploads: int = 0) -> None:
        """It waits only for the results that are wanted on the host. At least the inputs are uploaded."""
        count, words = len(self.inputs), self._words_among(arguments)
        is_staged = stream != 0 and not all(isinstance(each, int) for each in arguments)
        with self._queueing(stream, self._takes_turns or is_staged) as driver:
            slots = self._place(staged, arguments, max(uploads, count))
            self._body.queue(slots, sized.sizes, words)
            for position, result in zip(self._passed[count:], arguments[count:], strict=True):
                if isinstance(result, int):
                    continue
                if position in self._mirrors:
                    rows = self._mirrors.appended(position, result, sized.sizes)
                    driver.download_rows(slots[position].memory, result, rows)
                else:
                    driver.download(slots[position].memory, result)
            if words is not None:
                self._body.deliver_found(slots, words)

    def _place(self, staged: Staged, arguments: Arguments, uploads: int) -> list[Slot]:
        """A slot for each memory, with the first so many arguments uploaded."""
        driver, slots = self._driver, list(self._resident)
        for number, (position, argument) in enumerate(zip(self._passed, arguments, strict=True)):
            if isinstance(argument, int):
                slots[position] = Slot(argument)
            elif position in self._mirrors:
                slots[position] = self._mirrors.slot_for(argument, driver)
            elif position not in self._unread:
                if position not in staged:
                    staged[position] = Slot.of(driver, argument.nbytes)
                slots[position] = slot = staged[position]
                slot.reserve(driver, argument.nbytes)
                if number < uploads:
                    driver.upload(slot.memory, argument)
        return slots

    def _words_among(self, arguments: Arguments) -> Array | None:
        """Of the frame, which is the last input."""
        words = None if self.module.frame is None else arguments[len(self.inputs) - 1]
        assert not isinstance(words, int)
        return words

    @contextmanager
    def _queueing(self, stream: int = 0, takes_turns: bool = True) -> Iterator[Driver]:
        """Calls share the scratch memory, so they are queued one at a time. A forked child waits for no parent's."""
        with self._locks.setdefault(os.getpid(), threading.RLock()):
            driver, _ = self._driver, self._resident
            with driver.queueing(stream, takes_turns):
                yield driver

    @cached_property
    @delaying_forks(gives_way=False)
    def _driver(self) -> Driver:
        return self._open_driver()

    @abstractmethod
    def _open_driver(self) -> Driver: ...

    @cached_property
    def _body(self) -> Body:
        return Body(self.module, self._driver)

    @cached_property
    def _resident(self) -> list[Slot]:
        """What stays on the device: constants, prepared buffers and scratch. Inputs and outputs are left out."""
        driver, passed, missing = self._driver, set(self._passed), Slot(0)
        slots = [missing if n in passed else Slot.of(driver, each.nbytes) for n, each in enumerate(self.parameters)]
        slots += (Slot.of(driver, nbytes) for nbytes in self.module.scratch)
        with driver.queueing():
            for position, array in self.stored.items():
                driver.upload(slots[position].memory, array)
            Recording.of(self.module.setup, (), driver, False).replay(slots, driver)
            driver.finish()
        unneeded = {position for position, parameter in enumerate(self.parameters) if parameter.setup_only}
        return [missing if position in unneeded else slot for position, slot in enumerate(slots)]


class OpenClKernel(GpuKernel):
    def _open_driver(self) -> Driver:
        opencl_handle()  # Says what is missing, if PyOpenCL is.
        from tilewright.devices.gpu.runtime.opencl import OpenClDriver

        return OpenClDriver(self.module)

    def _dense_calls(self, inputs: Sequence[Array], outputs: Sequence[Array], sized: Sized) -> DenseCalls:
        calls = super()._dense_calls(inputs, outputs, sized)
        calls.repeat(1)  # The drivers finish compiling at the first launch, which no one should time.
        return calls
