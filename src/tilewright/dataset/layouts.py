"""The layout collection: a whole model under many layouts, each checked and then timed beside the defined ones."""

import hashlib
import json
import math
from collections.abc import Iterator, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from tilewright.api.definition import Definition
from tilewright.compiler import emit_function, lower_task
from tilewright.dataset.draws import draw_layouts
from tilewright.dataset.rows import Row
from tilewright.dataset.sampling import SamplingPlan
from tilewright.errors import StorageError
from tilewright.frontend import Model
from tilewright.graph.layout.stages import configurable_nodes, resolve_layouts
from tilewright.ir import Tensor
from tilewright.loading import load_artifact
from tilewright.lower import Function
from tilewright.machine import Target
from tilewright.measure import sample_inputs
from tilewright.measure.bench import Paired
from tilewright.measure.check import Expectation
from tilewright.measure.paired import time_pairs
from tilewright.program import Part, Program, ProgramSchedule
from tilewright.program.choose import Defaults
from tilewright.program.link import link
from tilewright.runtime import Artifact
from tilewright.runtime.arrays import Array, aligned_copy, aligned_empty
from tilewright.runtime.bound import Bound
from tilewright.schedule import Schedule, steps_from_json, steps_to_json
from tilewright.task import Task

COMPILED_TOGETHER = 16


class _Build(NamedTuple):
    program: Program
    artifact: Artifact


def layout_graph(model: Model, target: Target) -> Task:
    return Definition.of_formulas(model.specialize()).task(target)


def layout_rows(
    model: Model, name: str, target: Target, plan: SamplingPlan, known: Set[object], family: str | None = None
) -> Iterator[Row]:
    """A row for each of the plan's configurations whose identity is not `known`. Nothing compiles beside a timing."""
    graph = layout_graph(model, target)
    draws = draw_layouts(configurable_nodes(graph.dag), plan, plan.random(graph.key))
    new = [draw for draw in draws if json.dumps(draw.configuration, sort_keys=True) not in known]
    if not new:
        return
    builder, definition = _Builder(graph), graph.to_json()
    [default] = builder.build([{}])
    rig = _Rig(graph, Definition.of_formulas(model.specialize()).arrays, default.artifact)
    for start in range(0, len(new), COMPILED_TOGETHER):
        batch = new[start : start + COMPILED_TOGETHER]
        for draw, build in zip(batch, builder.build([draw.configuration for draw in batch]), strict=True):
            yield Row(
                collection="layout",
                sampling=draw.sampling,
                name=name,
                key=graph.key,
                family=family or name,
                definition=definition,
                configuration=draw.configuration,
                schedules=tuple(steps_to_json(builder.defaults.candidate(part).steps) for part in build.program.parts),
                formula_seconds=sum(part.count * builder.defaults.seconds(part) for part in build.program.tunable),
                machine=target.machine,
                threads=target.threads,
                seed=plan.seed,
                **rig.measure(build.artifact)._asdict(),
            )


class _Builder:
    """Builds what `tw.build(model, "default", layouts=...)` does. A task that was seen before is not lowered again."""

    def __init__(self, graph: Task) -> None:
        self._graph, self.defaults = graph, Defaults(graph.target)
        self._lowered: dict[object, Function] = {}

    def build(self, configurations: Sequence[dict[str, list[int]]]) -> list[_Build]:
        """LLVM compiles each program in a second thread while the next is lowered."""
        graph, pending = self._graph, []
        with ThreadPoolExecutor(1) as llvm:
            for configuration in configurations:
                program = Program(graph.dag, graph.constants, layouts=resolve_layouts(graph.dag, configuration))
                functions = [self._lower(part) for part in program.parts]
                whole = link(program, functions)
                pending.append((program, llvm.submit(emit_function(whole, graph.target))))
        return [_Build(program, compiled.result()) for program, compiled in pending]

    def _lower(self, part: Part) -> Function:
        task = part.task(self._graph.target)
        if (key := (task.key, part.template)) not in self._lowered:
            self._lowered[key] = lower_task(*self.defaults.candidate(part).apply(task))
        return self._lowered[key]


class _Rig:
    """The default's kernel, and the inputs that every other is checked and timed on."""

    def __init__(self, graph: Task, constants: Sequence[Array], default: Artifact) -> None:
        self._constants = constants
        self._inputs = [aligned_copy(array) for array in sample_inputs(graph, None, constants)[0]]
        self._outputs = [aligned_empty(tensor.shape, tensor.dtype.numpy) for tensor in graph.dag.outputs]
        self._default = self._run(default)
        self._expected = list(map(_expectation, graph.dag.outputs, self._outputs))

    def measure(self, artifact: Artifact) -> Paired:
        binary, kernel = hashlib.blake2b(artifact.code, digest_size=16).hexdigest(), self._run(artifact)
        for expected, actual in zip(self._expected, self._outputs, strict=True):
            if problem := expected.mismatch(actual):
                return Paired("wrong", problem, binary)
        return Paired("ok", "", binary, time_pairs(kernel.time, self._default.time))

    def _run(self, artifact: Artifact) -> Bound:
        for output in self._outputs:  # So that the last kernel's results cannot pass for this one's.
            output.reshape(-1).view(np.uint8).fill(0xFF)
        kernel = load_artifact(artifact, self._constants).bind(self._inputs, self._outputs)
        kernel.run()
        return kernel


def _expectation(tensor: Tensor, values: Array) -> Expectation:
    """Sums are taken in other orders, through many layers, so half of the largest value's digits must agree."""
    if not tensor.dtype.is_float:
        return Expectation(values.copy())
    largest = np.abs(values[np.isfinite(values)].astype(np.float64)).max(initial=0)
    return Expectation(values.copy(), np.asarray(largest * math.sqrt(tensor.dtype.epsilon)))


def layout_schedule(row: Row) -> ProgramSchedule:
    """The tasks and schedules that a layout row was timed with. `tw.build` takes it, with the row's model."""
    graph = row.task
    program = Program(graph.dag, graph.constants, layouts=row.layouts)
    if len(program.parts) != len(row.schedules):
        raise StorageError(f"{row.name} was cut into other tasks by Tilewright {row.tilewright_version}")
    pairs = zip(program.parts, row.schedules, strict=True)
    return ProgramSchedule(program, [Schedule.replay(part.dag.outputs, steps_from_json(text)) for part, text in pairs])
