"""What a tuning run works on."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tilewright.api.builder import compiling
from tilewright.api.compilation import compile_kernel
from tilewright.api.definition import Definition
from tilewright.api.samples import Sampled
from tilewright.api.typical_sizes import MOST_COMBINATIONS, usual_sizes
from tilewright.devices import device_of
from tilewright.errors import CallError
from tilewright.ir import Expr, Tensor, UniqueNames
from tilewright.ir.sizes import Sizes, values_at
from tilewright.machine import Target
from tilewright.machine.description import EXACT
from tilewright.measure import Conditions, Stopwatch
from tilewright.measure.inputs import split_constants
from tilewright.program import Part, Program, ProgramSchedule
from tilewright.program.choose import Defaults, schedule_cases
from tilewright.program.probes import awkward_sizes
from tilewright.program.recorded import sizes_named_before
from tilewright.program.visits import visits
from tilewright.records import Database, Timing
from tilewright.runtime import Array, Kernel
from tilewright.runtime.arrays import as_sequence


class SampleCall(NamedTuple):
    feeds: Mapping[str, Array]
    run: Callable[[], Mapping[str, Array]]


@dataclass(frozen=True, eq=False)
class Workload:
    """A definition with samples of its inputs, cut into tasks for a target."""

    definition: Definition
    samples: Mapping[Tensor, Array]
    sample_sizes: Sizes  # Which a call must have for the samples to fit it.
    sizes: Sequence[Sizes]  # The typical ones. With no open size, it has one entry, which is empty.
    program: Program
    target: Target
    cold: bool  # Whether the other tasks' weights push a task's own out of the caches.
    defaults: Defaults
    default: tuple[Kernel, float] | None = None  # The untuned whole and the seconds that it took, if it is built.

    @staticmethod
    def of(sampled: Sampled, program: Program, target: Target, db: Database) -> Workload:
        """If the user has named no sizes, it carries on with those of earlier runs."""
        definition = sampled.definition
        weight_bytes = sum(array.nbytes for array in definition.arrays)
        cold = bool(program.cuts) and weight_bytes > target.l3_bytes // 4  # The last level is shared with others.
        sizes = sampled.sizes or sizes_named_before(program, target, db, MOST_COMBINATIONS) or usual_sizes(definition)
        made = Workload(
            definition, sampled.samples, sampled.sample_sizes, sizes, program, target, cold, Defaults(target)
        )
        return made._observed() if program.dag.found_sizes else made

    def _observed(self) -> Workload:
        """With the sizes that a call finds, from running the default whole on what it will be timed with."""
        if reason := device_of(self.target).why_not_runnable(self.target):
            raise CallError(f"a model with control flow or sizes from data is tuned where it can run, and {reason}")
        start, found = time.monotonic(), {}
        cases = {part: self.defaults.cases(part) for part in self.program.parts}
        kernel = self.kernel(schedule_cases(self.program, self.target, cases))
        seconds = time.monotonic() - start
        for sizes in self.sizes:
            conditions = self._whole_at(sizes)
            try:
                values = kernel.sizes_for(split_constants(conditions.task, conditions.arrays())[0])
            except CallError as error:
                raise CallError(f"{error}; to tune this model, pass inputs= with a sample for each input") from None
            for call in self.program.calls:  # A task's first call may be in a branch that was not taken.
                values = {own: values[size] for own, size in call.sizes.items() if size in values} | values
            own = {size: values.get(size, max(size.lo, 0)) for size in self.program.dag.sizes}
            found[tuple(own.values())] = own
        return replace(self, sizes=list(found.values()), default=(kernel, seconds))

    def visits(self, part: Part, sizes: Sizes) -> int:
        """How often one call at these sizes runs it. Not at all, if it has nothing to do."""
        is_idle = self.program.dag.nesting and not all(values_at([x.size for x in part.original.dag.outputs], sizes))
        return 0 if is_idle else visits(self.program, part.original, sizes)

    def only(self, part: Part) -> Workload:
        """A task as a computation of its own, with the constants of its first call."""
        if not self.program.cuts:
            return self
        arguments = self.program.arguments_of(part)
        values = {part.dag.arguments[n]: self.definition.value_of(arguments[n]) for n in part.constants}
        if not self.copies_of(part):
            raise CallError(f"no call at these sizes runs {part.name!r}; pass inputs= with samples that do")
        alone = Program(part.dag, part.constants, ())
        [whole] = alone.parts
        whole.name, whole.nodes = part.name, part.nodes
        sizes = [copy.sizes for copy in self.copies_of(part)]
        return Workload(
            Definition.of_dag(part.dag, values), {}, {}, sizes, alone, self.target, self.cold, self.defaults
        )

    def copies_of(self, part: Part) -> dict[Part, list[Sizes]]:
        """A copy for each value that its extents take, with the typical sizes at which they do."""
        alike: dict[tuple[int, ...], list[Sizes]] = {}
        for sizes in (each for each in self.sizes if self.visits(part, each)):
            alike.setdefault(values_at(part.extents, sizes), []).append(sizes)

        def merit(sizes: Sizes) -> tuple[bool, int]:
            """What suits eight short sequences suits one long one, and seldom the other way round."""
            return bool(self._samples_at(sizes)), min((sizes[size] for size in part.dag.sizes), default=0)

        return {part.at(max(alike[point], key=merit)): alike[point] for point in sorted(alike)}

    def conditions_of(self, copy: Part, sizes: Sequence[Sizes]) -> Conditions:
        """It gets what is known of its arrays. Of a program's constants, only indices and masks bear on the time."""
        part, given = copy.original, {}
        task, alike = part.task(self.target), (each for each in sizes if copy.sizes.items() <= each.items())
        samples = max(map(self._samples_at, alike), key=len)
        for own, tensor in zip(part.dag.arguments, self.program.arguments_of(part), strict=True):
            if tensor in samples:
                given[own] = samples[tensor]
            elif own in task.constant_tensors and not (self.program.cuts and own.dtype.is_float):
                given[own] = self.definition.value_of(tensor)
        return Conditions(task, given, self.cold, copy.sizes, awkward_sizes(part.dag, part.extents, copy.sizes))

    def labelled(self, sizes: Sizes) -> dict[str, int]:
        """Those that a call gives. What it finds follows from them and from the data."""
        names, found = UniqueNames[Expr](), set(self.program.dag.found_sizes)
        return {names(size, size.name): value for size, value in sizes.items() if size not in found}

    @compiling()
    def kernel(self, schedule: ProgramSchedule) -> Kernel:
        return compile_kernel(self.definition, schedule, self.target)

    def time(self, kernels: Sequence[Kernel], sizes: Sizes, stopwatch: Stopwatch, seconds: float) -> list[Timing]:
        return stopwatch.time_task(self._whole_at(sizes), kernels, seconds)

    def error_of(self, kernel: Kernel) -> float | None:
        """See `TuneResult.error`."""
        if self.target.precision == EXACT or device_of(self.target).why_not_runnable(self.target):
            return None
        exact = replace(self, target=replace(self.target, precision=EXACT))
        kernels, worst = (kernel, exact.kernel(Defaults(exact.target).schedules(self.program))), 0.0
        for conditions in map(self._whole_at, self.sizes):
            inputs = _realistic_inputs(conditions)
            ours, theirs = (_outputs_of(each, conditions, inputs) for each in kernels)
            worst = max([worst, *map(relative_difference, ours, theirs)])
        return worst

    def calls_of(self, kernel: Kernel) -> list[SampleCall]:
        """One at each of the sizes, if this machine can run the kernel."""
        if device_of(self.target).why_not_runnable(self.target):
            return []
        names = [parameter.name for parameter in kernel.inputs]
        feeds = (dict(zip(names, _realistic_inputs(self._whole_at(sizes)), strict=True)) for sizes in self.sizes)
        return [SampleCall(each, partial(kernel.run, each)) for each in feeds]

    def _whole_at(self, sizes: Sizes) -> Conditions:
        definition = self.definition
        integers = {box: np.array(sizes[size], np.int64) for box, size in definition.numbers.items() if size in sizes}
        given = {**self._samples_at(sizes), **integers, **definition.constants}
        return Conditions(definition.task(self.target), given, sizes=sizes)

    def _samples_at(self, sizes: Sizes) -> Mapping[Tensor, Array]:
        if self.sample_sizes.items() <= sizes.items():
            return self.samples
        steering = self.samples.items() if self.program.dag.nesting else ()  # A flag or a threshold suits any size.
        return {tensor: array for tensor, array in steering if not tensor.op.sizes}


def _outputs_of(kernel: Kernel, conditions: Conditions, inputs: Sequence[Array]) -> Sequence[Any]:
    if kernel.artifact.findings:
        return as_sequence(kernel(*inputs))
    outputs = [np.zeros(conditions.shape_of(x), x.dtype.numpy) for x in conditions.task.dag.outputs]
    conditions.bound(kernel, inputs, outputs).run()
    return outputs


def _realistic_inputs(conditions: Conditions) -> Sequence[Array]:
    """Random integers would be a mask with values that no real call has."""
    task = conditions.task
    takes_masks = not any(tensor.dtype.is_float for tensor in task.dag.inputs if tensor not in task.constant_tensors)
    return split_constants(task, conditions.arrays(positive=takes_masks))[0]


def relative_difference(found: Array, exact: Array) -> float:
    """The largest, over the largest element."""
    if found.shape != exact.shape:  # Rounding has changed a size that follows from data.
        return 1.0
    ours, theirs = (each.astype(np.float64)[np.isfinite(exact.astype(np.float64))] for each in (found, exact))
    differences = np.nan_to_num(abs(ours - theirs), nan=np.finfo(np.float64).max)
    return float(min(differences.max(initial=0) / (abs(theirs).max(initial=0) or 1), np.finfo(np.float32).max))
