"""The schedules of a task, or the layouts of a model, that a sampling plan asks for, as rows yet to be timed."""

import itertools
import math
import numbers
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from tilewright.caching import cached_property
from tilewright.dataset.rows import Collection, Row, Sampling
from tilewright.errors import CallError
from tilewright.graph.layout.stages import ConfigurableNode, configurable_nodes
from tilewright.graph.layout.stored import Order
from tilewright.runtime import Array
from tilewright.schedule import steps_to_json
from tilewright.search import Point, task_space
from tilewright.search.points import Explorer
from tilewright.task import Task

RANDOM_SHARES = {"random": 1.0, "default": 0.0, "mixed": 0.4}  # the fast ones are the hard ones to rank
CHANGES = (1, 1, 2, 2, 2, 3, 3, 4)  # how many decisions a schedule around the default makes differently
PATIENCE = 60  # fruitless attempts after which a space counts as exhausted
WINOGRAD_EVERY = 8  # most of a convolution's space is Winograd's, which takes several times as long to compile
ANOTHER_CHANGE = 0.4  # the chance of each further change to the defined layouts
WIDENED_EVERY = 8  # attempts, after which a draw goes one change further, as the near ones run out


@dataclass(frozen=True)
class SamplingPlan:
    """The configurations depend on nothing that is measured, and asking for more rows only adds to them."""

    rows: int  # for each graph
    sampling: str = "mixed"
    seed: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.rows, numbers.Integral) or self.rows < 1:
            raise CallError(f"the number of rows for each graph must be a whole number from 1 up, not {self.rows!r}")
        if self.sampling not in tuple(RANDOM_SHARES):
            raise CallError(f"the sampling is 'random', 'default' or 'mixed', not {self.sampling!r}")
        if not isinstance(self.seed, numbers.Integral) or not 0 <= self.seed < 2**63:
            raise CallError(f"the seed must be a whole number from 0 to 2**63 - 1, not {self.seed!r}")

    def sampling_of(self, position: int) -> Sampling:
        """The two kinds take turns, so that a run that stops early has its share of each."""
        share = RANDOM_SHARES[self.sampling]
        return "random" if math.floor((position + 1) * share) > math.floor(position * share) else "default"

    def random(self, key: str) -> Random:
        """A graph's own stream, which is the same whatever else is collected."""
        return Random(f"{self.seed} {key}")


@dataclass(frozen=True, eq=False)
class Graph:
    """A task or a whole model, with what is wanted of it."""

    collection: Collection
    name: str
    family: str
    task: Task
    plan: SamplingPlan
    weights: Sequence[Array] = ()  # A whole model's. A task is measured with made-up ones.
    stored: Set[object] = frozenset()  # The identities of the rows that the data set has already.

    def row(self, sampling: Sampling, **configured: Any) -> Row:
        return Row(
            collection=self.collection,
            sampling=sampling,
            name=self.name,
            key=self.task.key,
            family=self.family,
            definition=self._definition,
            machine=self.task.target.machine,
            threads=self.task.target.threads,
            seed=self.plan.seed,
            **configured,
        )

    @cached_property
    def _definition(self) -> str:
        return self.task.to_json()


def _new_rows(graph: Graph, most: int, proposals: Callable[[int, Sampling], Iterator[Row]]) -> Iterator[Row]:
    """Each position takes its first proposal that no earlier one took. There are fewer if the proposals run out."""
    seen: set[object] = set()
    for position in range(most):
        fresh = (row for row in proposals(position, graph.plan.sampling_of(position)) if row.identity not in seen)
        if (row := next(fresh, None)) is None:
            return
        seen.add(row.identity)
        if row.identity not in graph.stored:
            yield row


def draw_schedules(graph: Graph) -> Iterator[Row]:
    """Distinct legal schedules. The first around the default is itself."""
    task, random = graph.task, graph.plan.random(graph.task.key)
    without_winograd = replace(task, target=replace(task.target, winograd=False))
    whole, cheap = (Explorer(each, [task_space(each)], random) for each in (task, without_winograd))

    def proposals(position: int, sampling: Sampling) -> Iterator[Row]:
        for point in filter(None, _points(cheap if position % WINOGRAD_EVERY else whole, sampling, random)):
            schedule = {"schedules": (steps_to_json(point.candidate.steps),), "variant": point.candidate.variant}
            yield graph.row(sampling, configuration=point.choices, formula_seconds=point.estimate.seconds, **schedule)

    yield from _new_rows(graph, graph.plan.rows, proposals)


def _points(explorer: Explorer, sampling: Sampling, random: Random) -> Iterator[Point | None]:
    default = explorer.at({}) if sampling == "default" else None
    yield default
    for attempt in range(PATIENCE):
        if default:
            yield explorer.mutate(default, random.choice(CHANGES) + attempt // WIDENED_EVERY)
        else:
            yield next(explorer.at_random())


def draw_layouts(graph: Graph) -> Iterator[Row]:
    """Distinct layouts, which get their schedules and estimates when built. The first near the default is that."""
    nodes, random = configurable_nodes(graph.task.dag), graph.plan.random(graph.task.key)
    possible = math.prod(math.factorial(sum(size > 1 for size in node.shape)) for node in nodes) if nodes else 0

    def proposals(_: int, sampling: Sampling) -> Iterator[Row]:
        for orders in _orders(nodes, sampling, random):
            configuration = {node.name: list(order) for node, order in zip(nodes, orders, strict=True)}
            yield graph.row(sampling, configuration=configuration, schedules=(), formula_seconds=math.nan)

    yield from _new_rows(graph, min(possible, graph.plan.rows), proposals)


def _orders(nodes: Sequence[ConfigurableNode], sampling: Sampling, random: Random) -> Iterator[list[Order]]:
    if sampling == "default":
        yield [node.order("defined") for node in nodes]
    for attempt in itertools.count():
        if sampling == "default":
            yield _near_orders(nodes, random, attempt // WIDENED_EVERY)
        else:
            yield [_any_order(node, random) for node in nodes]


def _any_order(node: ConfigurableNode, random: Random) -> Order:
    return node.order(random.sample(range(len(node.shape)), len(node.shape)))


def _near_orders(nodes: Sequence[ConfigurableNode], random: Random, further: int) -> list[Order]:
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
            orders[chosen] = _any_order(nodes[chosen], random)
    return orders
