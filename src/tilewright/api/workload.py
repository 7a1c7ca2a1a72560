"""What a tuning run works on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tilewright.api.builder import compiling
from tilewright.api.compilation import compile_kernel
from tilewright.api.definition import Definition
from tilewright.ir import Tensor
from tilewright.machine import Target
from tilewright.measure import Conditions, Stopwatch
from tilewright.program import Part, Program, ProgramSchedule
from tilewright.records import Timing
from tilewright.runtime import Array, Kernel


@dataclass(frozen=True, eq=False)
class Workload:
    """A definition with samples of its inputs, cut into tasks for a target."""

    definition: Definition
    samples: Mapping[Tensor, Array]
    program: Program
    target: Target
    cold: bool  # Whether the other tasks' weights push a task's own out of the caches.

    @staticmethod
    def of(definition: Definition, samples: Mapping[Tensor, Array], program: Program, target: Target) -> Workload:
        weight_bytes = sum(array.nbytes for array in definition.arrays)
        cold = bool(program.cuts) and weight_bytes > target.l3_bytes // 4  # The last level is shared with others.
        return Workload(definition, samples, program, target, cold)

    def only(self, part: Part) -> Workload:
        """A task as a computation of its own, with the constants of its first call."""
        if not self.program.cuts:
            return self
        arguments = self.program.arguments_of(part)
        values = {part.dag.arguments[n]: self.definition.value_of(arguments[n]) for n in part.constants}
        alone = Program(part.dag, part.constants, ())
        [whole] = alone.parts
        whole.name, whole.nodes = part.name, part.nodes
        return Workload(Definition.of_dag(part.dag, values), {}, alone, self.target, self.cold)

    def conditions_of(self, part: Part) -> Conditions:
        """It gets what is known of its arrays. Of a program's constants, only indices and masks bear on the time."""
        task, given = part.task(self.target), {}
        for own, tensor in zip(part.dag.arguments, self.program.arguments_of(part), strict=True):
            if tensor in self.samples:
                given[own] = self.samples[tensor]
            elif own in task.constant_tensors and not (self.program.cuts and own.dtype.is_float):
                given[own] = self.definition.value_of(tensor)
        return Conditions(task, given, self.cold)

    @compiling()
    def kernel(self, schedule: ProgramSchedule) -> Kernel:
        return compile_kernel(self.definition, schedule, self.target)

    def time(self, kernels: Sequence[Kernel], stopwatch: Stopwatch, seconds: float) -> list[Timing]:
        whole = Conditions(self.definition.task(self.target), {**self.samples, **self.definition.constants})
        return stopwatch.time_task(whole, kernels, seconds)
