"""Cuts a function's body into launches, and gives the buffers between them memory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tilewright.devices.gpu.dialects import Dialect
from tilewright.devices.gpu.passes.kernel import ThreadKernel, lower_kernel
from tilewright.devices.gpu.passes.walk import Race
from tilewright.errors import ScheduleError
from tilewright.ir import Expr
from tilewright.lower.loops import Allocate, Block, Buffer, For, Invoke, Routine, accessed, written
from tilewright.machine import GpuLimits

MAX_LAUNCHES = 100_000


class Call(NamedTuple):
    kernel: ThreadKernel
    buffers: tuple[Buffer, ...]
    counters: tuple[int, ...] = ()


class Splitter:
    """Lowers each routine once, however often it is invoked."""

    def __init__(self, gpu: GpuLimits, dialect: Dialect) -> None:
        self._gpu, self._dialect = gpu, dialect
        self._routines: dict[Routine, list[Call]] = {}

    def split(self, block: Block, counters: Sequence[Expr] = ()) -> list[Call]:
        return [call for nest in _nests(block) for call in self._calls(nest, counters)]

    def _calls(self, nest: Block, counters: Sequence[Expr]) -> list[Call]:
        if isinstance(first := nest[0], Invoke):
            return self._invoke(first)
        try:
            kernel = lower_kernel(nest, counters, self._gpu, self._dialect)
        except Race:
            if len(nest) > 1 or not isinstance(first, For) or first.kind != "serial" or not first.extent.is_const:
                raise
        else:
            return [Call(kernel, kernel.buffers)] if kernel.writes.intersection(kernel.buffers) else []
        # The steps depend on each other, as a scan's do, and only the end of a launch orders all threads.
        each_step = self.split(first.body, [*counters, first.var])
        if (count := len(each_step) * first.extent.value) > MAX_LAUNCHES:
            raise ScheduleError(f"the loop {first.var.name!r} takes {count} launches; the limit is {MAX_LAUNCHES}")
        return [call._replace(counters=(n, *call.counters)) for n in range(first.extent.value) for call in each_step]

    def _invoke(self, invoke: Invoke) -> list[Call]:
        if invoke.routine not in self._routines:
            self._routines[invoke.routine] = self.split(invoke.routine.body)
        calls = self._routines[invoke.routine]
        actual = {buffer: replace(buffer) for call in calls for buffer in call.buffers}  # Scratch for just this time.
        actual.update(zip(invoke.routine.parameters, invoke.arguments, strict=True))
        return [call._replace(buffers=tuple(actual[buffer] for buffer in call.buffers)) for call in calls]


def _nests(block: Block) -> Iterator[Block]:
    """Each statement is a launch, except that a local or shared buffer holds all that use it together."""
    last_use = {buffer: position for position, stmt in enumerate(block) for buffer in accessed((stmt,))}

    def ends(stmt: object) -> int:
        return last_use.get(stmt.buffer, 0) if isinstance(stmt, Allocate) else 0

    start = end = 0
    for position, stmt in enumerate(block):
        if isinstance(stmt, Allocate) and stmt.buffer.scope != "global":
            end = max(end, ends(stmt))
        if position >= end:
            nest = tuple(each for each in block[start : position + 1] if ends(each) <= position)
            if written(nest):
                yield nest
            start = position + 1


def assign_memory(calls: Sequence[Call], parameters: Sequence[Buffer]) -> tuple[Mapping[Buffer, int], list[int]]:
    """Each buffer's memory, counting the parameters first; and the bytes of the others, which buffers use in turn."""
    places = {buffer: position for position, buffer in enumerate(parameters)}
    last_use = {buffer: number for number, call in enumerate(calls) for buffer in call.buffers if buffer not in places}
    sizes: dict[int, int] = {}
    free: list[int] = []
    for number, call in enumerate(calls):
        for buffer in call.buffers:
            if buffer not in places:
                # The smallest that is large enough, or else the largest, which grows.
                free.sort(key=lambda place: (sizes[place] < buffer.bytes, abs(sizes[place] - buffer.bytes)))  # noqa: B023
                place = places[buffer] = free.pop(0) if free else len(parameters) + len(sizes)
                sizes[place] = max(sizes.get(place, 0), buffer.bytes)
        free += [places[buffer] for buffer in dict.fromkeys(call.buffers) if last_use.get(buffer) == number]
    return places, list(sizes.values())
