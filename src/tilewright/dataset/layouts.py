"""The layout collection: a whole model under many layouts, each checked and then timed beside the defined ones."""

import hashlib
import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from tilewright.compiler import artifact_maker, lower_task
from tilewright.dataset.draws import Graph, draw_layouts
from tilewright.dataset.rows import Row
from tilewright.devices import device_of
from tilewright.errors import ScheduleError, StorageError
from tilewright.graph.layout.stages import configurable_nodes, resolve_layouts
from tilewright.ir import Tensor
from tilewright.loading import load_artifact
from tilewright.lower import Function
from tilewright.measure import sample_inputs
from tilewright.measure.bench import Paired
from tilewright.measure.check import Expectation
from tilewright.measure.paired import time_pairs
from tilewright.program import Part, Program, ProgramSchedule
from tilewright.program.choose import Defaults
from tilewright.program.extents import Case
from tilewright.program.link import link
from tilewright.runtime import Array, Artifact, Bound, aligned_copy, aligned_empty
from tilewright.schedule import Schedule, steps_from_json, steps_to_json
from tilewright.task import Task

COMPILED_TOGETHER = 16


def layout_rows(graphs: Iterable[Graph], skipped: dict[str, str]) -> Generator[list[Row], None, None]:
    """One new row at a time. `skipped` gets each model that has no layouts or cannot be built, with the reason."""
    for graph in graphs:
        if not configurable_nodes(graph.task.dag):
            skipped[graph.name] = "it has no product, convolution or pool to give a layout"
        try:
            if rows := list(draw_layouts(graph)):
                yield from _measured(graph, rows)
        except ScheduleError as error:
            skipped[graph.name] = f"one of its layouts cannot be built: {error}"


def _measured(graph: Graph, rows: Sequence[Row]) -> Iterator[list[Row]]:
    """Nothing compiles beside a timing."""
    builder = _Builder(graph.task)
    [(_, default)] = builder.build([replace(rows[0], configuration={})])  # Every node as it is defined.
    rig = _Rig(graph.task, graph.weights, default)
    for start in range(0, len(rows), COMPILED_TOGETHER):
        for row, artifact in builder.build(rows[start : start + COMPILED_TOGETHER]):
            yield [replace(row, **rig.measure(artifact)._asdict())]


class _Builder:
    """Builds what `tw.build(model, "default", layouts=...)` does. A task that was seen before is not lowered again."""

    def __init__(self, graph: Task) -> None:
        self._graph, self._defaults = graph, Defaults(graph.target)
        self._lowered: dict[object, Function] = {}

    def build(self, rows: Sequence[Row]) -> list[tuple[Row, Artifact]]:
        """Each row, completed, with its code. LLVM compiles one in a second thread while the next is lowered."""
        graph, pending = self._graph, []
        with ThreadPoolExecutor(1) as llvm:
            for row in rows:
                program = Program(graph.dag, graph.constants, layouts=resolve_layouts(graph.dag, row.configuration))
                whole = link(program, lambda part, _: [Case((), self._lower(part))])
                code = device_of(graph.target).emit(whole, graph.target)
                compiled = llvm.submit(artifact_maker(whole, code, graph.target))
                schedules = tuple(steps_to_json(self._defaults.candidate(part).steps) for part in program.parts)
                seconds = self._defaults.total_with({}, program.tunable)
                pending.append((replace(row, schedules=schedules, formula_seconds=seconds), compiled))
        return [(row, compiled.result()) for row, compiled in pending]

    def _lower(self, part: Part) -> Function:
        task = part.task(self._graph.target)
        if (key := (task.key, part.template)) not in self._lowered:
            self._lowered[key] = lower_task(*self._defaults.candidate(part).apply(task))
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
