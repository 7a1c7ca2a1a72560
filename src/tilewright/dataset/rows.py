"""One measured configuration of one graph, with all that is needed to judge the measurement."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

from tilewright.errors import CallError, ScheduleError, StorageError
from tilewright.graph.layout.stages import configurable_nodes, resolve_layouts
from tilewright.graph.layout.stored import Order
from tilewright.measure.paired import NOISY, Attempt
from tilewright.records import Candidate, Status, Timing, versions
from tilewright.schedule import steps_from_json
from tilewright.task import Task

Collection = Literal["tile", "layout"]
Sampling = Literal["random", "default"]
COLLECTIONS: tuple[Collection, ...] = ("tile", "layout")
ORIGIN = ("machine", "threads", "tilewright_version", "llvm_version")

_task = lru_cache(maxsize=4)(Task.from_json)


def check_collection(collection: object) -> None:
    if collection not in COLLECTIONS:
        raise CallError(f"the collections are 'tile' and 'layout', not {collection!r}")


@dataclass(frozen=True, kw_only=True)
class Row:
    """One measured configuration of a graph: of a task in the tile collection, of a model in the layout collection.

    Its fields are the columns of the data set's files. `configuration` holds the named choices, or each node's layout.
    """

    collection: Collection
    sampling: Sampling
    name: str  # The graph's.
    key: str  # `Task.key`: equal for graphs of one structure, whatever their names, machines and threads.
    family: str  # An operator family, or the name of the model.
    definition: str = field(repr=False)  # `Task.to_json`; for a layout row, of the graph in its default layouts.
    configuration: Mapping[str, Any] = field(hash=False)
    schedules: tuple[str, ...] = field(repr=False)  # Steps as JSON: the task's, or those chosen under this layout.
    variant: str | None = field(default=None, repr=False)  # As in `Candidate`.
    formula_seconds: float
    status: Status = "ok"
    error: str = ""
    binary: str = ""  # A digest of the compiled code.
    attempts: tuple[Attempt, ...] = ()  # Every timing that was taken; none if the row failed.
    machine: str
    threads: int
    tilewright_version: str = field(default_factory=lambda: versions()[0])
    llvm_version: str = field(default_factory=lambda: versions()[1])
    seed: int

    @property
    def ok(self) -> bool:
        """Whether it gave the right output and was timed. If not, `status` and `error` say why."""
        return self.status == "ok"

    @property
    def attempt(self) -> Attempt:
        """The quietest one, from which the figures below come. A failed row has none of them."""
        return min(self.attempts, key=lambda attempt: attempt.noise)

    @property
    def relative(self) -> float:
        """The label: the time as a ratio to the default's."""
        return self.attempt.relative

    @property
    def seconds(self) -> float:
        return Timing(self.attempt.seconds).median

    @property
    def default_seconds(self) -> float:
        return Timing(self.attempt.default_seconds).median

    @property
    def noise(self) -> float:
        return self.attempt.noise

    @property
    def noisy(self) -> bool:
        """Whether it stayed noisy however often it was timed."""
        return bool(self.attempts) and self.noise > NOISY

    @property
    def origin(self) -> tuple[Any, ...]:
        return tuple(getattr(self, name) for name in ORIGIN)

    @property
    def identity(self) -> object:
        """Equal for those rows of a graph that ask for the same thing."""
        if self.collection == "layout":
            return json.dumps(self.configuration, sort_keys=True)
        return self.schedules, self.variant

    @property
    def task(self) -> Task:
        """What was measured: the definition, with its target."""
        return _task(self.definition)

    @property
    def layouts(self) -> dict[int, Order]:
        """Of a layout row. A stored definition has lost its nodes' names, so they are matched by their order."""
        nodes = configurable_nodes(self.task.dag)
        try:
            pairs = zip(nodes, self.configuration.values(), strict=True)
            return resolve_layouts(self.task.dag, {node.position: order for node, order in pairs})
        except (ValueError, ScheduleError) as error:
            message = f"a row of {self.name} does not give a layout to each of its {len(nodes)} nodes"
            raise StorageError(message) from error

    @property
    def candidate(self) -> Candidate:
        """A tile row's schedule. `row.candidate.apply(row.task)` gives the task and the schedule to build."""
        return Candidate(steps_from_json(self.schedules[0]), self.variant, self.configuration)
