"""The schedules of a task, or the layouts of a model, that a sampling plan asks for."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from random import Random
from typing import NamedTuple

from tilewright.dataset.rows import Sampling
from tilewright.dataset.sampling import SamplingPlan
from tilewright.graph.layout.stages import ConfigurableNode
from tilewright.graph.layout.stored import Order
from tilewright.search import Point, Space
from tilewright.search.points import Explorer
from tilewright.task import Task

CHANGES = (1, 1, 2, 2, 2, 3, 3, 4)  # how many decisions a schedule around the default makes differently
PATIENCE = 60  # fruitless attempts after which a space counts as exhausted
WINOGRAD_EVERY = 8  # most of a convolution's space is Winograd's, which takes several times as long to compile
ANOTHER_CHANGE = 0.4  # the chance of each further change to the defined layouts
WIDENED_EVERY = 8  # attempts, after which a draw goes one change further, as the near ones run out


class Draw(NamedTuple):
    sampling: Sampling
    point: Point


class LayoutDraw(NamedTuple):
    sampling: Sampling
    configuration: dict[str, list[int]]


def draw_schedules(task: Task, space_of: Callable[[Task], Space], plan: SamplingPlan) -> Iterator[Draw]:
    """Distinct legal schedules; fewer than planned if the space runs out. The first around the default is itself."""
    random = plan.random(task.key)
    without_winograd = replace(task, target=replace(task.target, winograd=False))
    whole, cheap = (Explorer(each, [space_of(each)], random) for each in (task, without_winograd))
    seen: set[object] = set()
    for position in range(plan.rows):
        sampling = plan.sampling_of(position)
        points = _proposals(cheap if position % WINOGRAD_EVERY else whole, sampling, random)
        fresh = (point for point in points if point and point.candidate.identity not in seen)
        if (point := next(fresh, None)) is None:
            return
        seen.add(point.candidate.identity)
        yield Draw(sampling, point)


def _proposals(explorer: Explorer, sampling: Sampling, random: Random) -> Iterator[Point | None]:
    default = explorer.at({}) if sampling == "default" else None
    yield default
    for attempt in range(PATIENCE):
        if default:
            yield explorer.mutate(default, random.choice(CHANGES) + attempt // WIDENED_EVERY)
        else:
            yield next(explorer.at_random())


def draw_layouts(nodes: Sequence[ConfigurableNode], plan: SamplingPlan, random: Random) -> Iterator[LayoutDraw]:
    """As many distinct configurations as the plan asks for, or as there are. The first near the default is that."""
    seen: set[tuple[Order, ...]] = set()
    possible = math.prod(math.factorial(sum(size > 1 for size in node.shape)) for node in nodes) if nodes else 0
    defined = tuple(node.order("defined") for node in nodes)
    for position in range(min(possible, plan.rows)):
        sampling, misses = plan.sampling_of(position), itertools.count()
        orders = _any_orders(nodes, random) if sampling == "random" else defined
        while orders in seen:
            further = next(misses) // WIDENED_EVERY
            orders = _any_orders(nodes, random) if sampling == "random" else _near_orders(nodes, random, further)
        seen.add(orders)
        yield LayoutDraw(sampling, {node.name: list(order) for node, order in zip(nodes, orders, strict=True)})


def _any_orders(nodes: Sequence[ConfigurableNode], random: Random) -> tuple[Order, ...]:
    return tuple(node.order(random.sample(range(len(node.shape)), len(node.shape))) for node in nodes)


def _near_orders(nodes: Sequence[ConfigurableNode], random: Random, further: int) -> tuple[Order, ...]:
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
            [orders[chosen]] = _any_orders([nodes[chosen]], random)
    return tuple(orders)
