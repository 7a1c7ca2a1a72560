"""What a tuning run works on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.api.builder import compile_kernel, compiling
from tilewright.api.definition import Definition
from tilewright.machine import Target
from tilewright.measure.inputs import Samples
from tilewright.measure.stopwatch import Stopwatch
from tilewright.program import Part, Program, ProgramSchedule
from tilewright.program.job import Job
from tilewright.records import Database, Timing
from tilewright.runtime import Kernel


@dataclass(frozen=True, eq=False)
class Workload:
    """A definition with samples of its inputs, cut into tasks for a target."""

    definition: Definition
    inputs: Samples
    program: Program
    target: Target
    cold: bool  # Whether the other tasks' weights push a task's own out of the caches.

    @staticmethod
    def of(definition: Definition, inputs: Samples, program: Program, target: Target) -> Workload:
        weight_bytes = sum(array.nbytes for array in definition.arrays)
        cold = bool(program.cuts) and weight_bytes > target.l3_bytes // 4  # The last level is shared with others.
        return Workload(definition, inputs, program, target, cold)

    def only(self, part: Part) -> Workload:
        """A task as a computation of its own, with the constants of its first call."""
        if not self.program.cuts:
            return self
        arguments = self.program.arguments_of(part)
        values = {part.dag.arguments[n]: self.definition.value_of(arguments[n]) for n in part.constants}
        alone = Program(part.dag, part.constants, ())
        [whole] = alone.parts
        whole.name, whole.nodes = part.name, part.nodes
        return Workload(Definition.of_dag(part.dag, values), None, alone, self.target, self.cold)

    def job(self, part: Part, db: Database) -> Job:
        """It gets what is known of its arrays. Of a program's constants, only indices and masks bear on the time."""
        definition = self.definition
        if not self.program.cuts:
            return Job(part, self.target, db, self.inputs, definition.arrays, self.cold)
        given = dict(zip(definition.inputs, self.inputs or (), strict=False))
        inputs, constants = [], []
        for position, tensor in enumerate(self.program.arguments_of(part)[: len(part.dag.inputs)]):
            if position in part.constants:
                constants.append(None if tensor.dtype.is_float else definition.value_of(tensor))
            else:
                inputs.append(given.get(tensor))
        return Job(part, self.target, db, inputs, constants, self.cold)

    @compiling()
    def kernel(self, schedule: ProgramSchedule) -> Kernel:
        return compile_kernel(self.definition, schedule, self.target)

    def time(self, kernels: Sequence[Kernel], stopwatch: Stopwatch, seconds: float) -> list[Timing]:
        whole = self.definition.task(self.target)
        return stopwatch.time_task(whole, kernels, self.inputs, self.definition.arrays, seconds)
