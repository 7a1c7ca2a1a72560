"""The layout collection: a whole model under many layouts, each checked and then timed beside the defined ones."""

import hashlib
import json
import math
from collections.abc import Iterator, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from random import Random
from typing import NamedTuple

import numpy as np

from tilewright.api.definition import Definition
from tilewright.compiler import emit_function, lower_task
from tilewright.dataset.nodes import SLOTS
from tilewright.dataset.rows import Row, Sampling
from tilewright.dataset.sampling import SamplingPlan
from tilewright.errors import ScheduleError, StorageError
from tilewright.frontend import Model
from tilewright.graph.layout.stages import ConfigurableNode, Order, configurable_nodes, resolve_layouts, stored_orders
from tilewright.ir import Dag, Tensor
from tilewright.ir.structure import is_view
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
ANOTHER_CHANGE = 0.4  # The chance of each further one, around the default.


class _Draw(NamedTuple):
    sampling: Sampling
    configuration: dict[str, list[int]]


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
    draws = _draws(configurable_nodes(graph.dag), plan, plan.random(graph.key))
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


def _draws(nodes: Sequence[ConfigurableNode], plan: SamplingPlan, random: Random) -> Iterator[_Draw]:
    """As many distinct configurations as the plan asks for, or as there are. The first near the default is that."""
    seen: set[tuple[Order, ...]] = set()
    possible = math.prod(math.factorial(sum(size > 1 for size in node.shape)) for node in nodes) if nodes else 0
    defined = tuple(node.order("defined") for node in nodes)
    for position in range(min(possible, plan.rows)):
        sampling, misses = plan.sampling_of(position), count()
        orders = _any(nodes, random) if sampling == "random" else defined
        while orders in seen:
            orders = _any(nodes, random) if sampling == "random" else _near(nodes, random, next(misses) // 8)
        seen.add(orders)
        yield _Draw(sampling, {node.name: list(order) for node, order in zip(nodes, orders, strict=True)})


def _any(nodes: Sequence[ConfigurableNode], random: Random) -> tuple[Order, ...]:
    return tuple(node.order(random.sample(range(len(node.shape)), len(node.shape))) for node in nodes)


def _near(nodes: Sequence[ConfigurableNode], random: Random, further: int) -> tuple[Order, ...]:
    """A few changes to the defined layouts: one node takes any order, or a run of nodes goes channels first."""
    orders = [node.order("defined") for node in nodes]
    changes = 1 + further
    while random.random() < ANOTHER_CHANGE:
        changes += 1
    for _ in range(changes):
        first, last = sorted(random.choices(range(len(nodes)), k=2))
        if random.random() < 0.5:
            orders[first : last + 1] = [node.order("channels_first") for node in nodes[first : last + 1]]
        else:
            chosen = random.choice((first, last))
            [orders[chosen]] = _any([nodes[chosen]], random)
    return tuple(orders)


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
                whole = link(program, functions) if program.cuts else functions[0]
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
        self._expected = [_expectation(tensor, x) for tensor, x in zip(graph.dag.outputs, self._outputs, strict=True)]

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
    """The tasks and schedules that a row was timed with. `tw.build` takes it, with the row's model."""
    graph = row.task
    program = Program(graph.dag, graph.constants, layouts=_layouts(graph.dag, row))
    if len(program.parts) != len(row.schedules):
        raise StorageError(f"{row.name} was cut into other tasks by Tilewright {row.tilewright_version}")
    pairs = zip(program.parts, row.schedules, strict=True)
    return ProgramSchedule(program, [Schedule.replay(part.dag.outputs, steps_from_json(text)) for part, text in pairs])


def layout_arrays(rows: Sequence[Row]) -> dict[str, Array]:
    """TpuGraphs' arrays: the orders of each node's result and of its first two operands, fastest-varying first."""
    dag = rows[0].task.dag
    nodes = configurable_nodes(dag)
    tensors = [[node.op.output(), *map(_unpadded, node.op.input_tensors[:2])] for node in nodes]
    features = np.full((len(rows), len(nodes), 3, SLOTS), -1, np.float32)
    for row, table in zip(rows, features, strict=True):
        orders = stored_orders(dag, _layouts(dag, row))
        for described, columns in zip(tensors, table, strict=True):
            for tensor, slots in zip(described, columns, strict=False):
                order = orders.get(tensor.op, range(tensor.ndim))[::-1][:SLOTS]
                slots[: len(order)] = order
    return {
        "node_config_ids": np.array([node.position for node in nodes], np.int64),
        "node_config_feat": features.reshape(len(rows), len(nodes), 3 * SLOTS),
    }


def _layouts(dag: Dag, row: Row) -> dict[int, Order]:
    """A stored definition has lost its nodes' names, so the configuration is matched to them by its order."""
    nodes = configurable_nodes(dag)
    try:
        pairs = zip(nodes, row.configuration.values(), strict=True)
        return resolve_layouts(dag, {node.position: order for node, order in pairs})
    except (ValueError, ScheduleError) as error:
        raise StorageError(f"a row of {row.name} does not give a layout to each of its {len(nodes)} nodes") from error


def _unpadded(tensor: Tensor) -> Tensor:
    """Padding takes its reader's order, so it is the tensor behind it that shows a conversion."""
    op = tensor.op
    pads = is_view(op) and any(x.ndim == tensor.ndim and x.size < tensor.size for x in op.input_tensors)
    return op.input_tensors[0] if pads else tensor
