"""The schedules of one task that a plan asks for."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from random import Random
from typing import NamedTuple

from tilewright.dataset.rows import Sampling
from tilewright.dataset.sampling import SamplingPlan
from tilewright.search import Point, Space
from tilewright.search.points import Explorer
from tilewright.task import Task

CHANGES = (1, 1, 2, 2, 2, 3, 3, 4)  # how many decisions a schedule around the default makes differently
PATIENCE = 60  # fruitless attempts after which a space counts as exhausted
WINOGRAD_EVERY = 8  # most of a convolution's space is Winograd's, which takes several times as long to compile


class Draw(NamedTuple):
    sampling: Sampling
    point: Point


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
            yield explorer.mutate(default, random.choice(CHANGES) + attempt // 8)  # further as the near ones run out
        else:
            yield next(explorer.at_random())
