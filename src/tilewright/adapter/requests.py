"""How one workload is to be searched, and what can be said of its schedules without measuring."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from random import Random

from tilewright.adapter.workloads import Workload
from tilewright.ir import Tensor
from tilewright.machine import Target
from tilewright.program.job import Search
from tilewright.records import Candidate
from tilewright.runtime.arrays import Array
from tilewright.search import CostModel, Rule, automatic_space
from tilewright.search.points import Explorer
from tilewright.task import Task

_TRIES_FOR_EACH = 4


@dataclass(frozen=True)
class Request:
    """A workload for `Tuning`, with the `seed`, `rules` and `cost_model` that `tw.tune` would take."""

    workload: Workload
    target: Target
    seed: int = 0
    rules: Sequence[Rule] = ()
    cost_model: CostModel | None = None
    #: Whether to try nothing but the plain loops, and not to report the default schedule.
    is_naive: bool = False
    #: Inputs to time on. The others are made up.
    samples: Mapping[Tensor, Array] = field(default_factory=dict)
    #: What is not to be reported again: a candidate for each task, and their seconds, which are infinite for a failure.
    earlier: Sequence[tuple[Sequence[Candidate], float]] = ()

    def search_of(self, task: Task) -> Search:
        """For the adapter's own use."""
        spaces = [lambda choices: task.schedule()] if self.is_naive else []
        return Search(self.seed, spaces, self.rules, self.cost_model)

    def draw(self, count: int) -> list[tuple[Candidate, ...]]:
        """Up to `count` schedules, each as a candidate for every task: the default one, then others at random."""
        columns = []
        for part in self.workload.program.parts:
            task = part.task(self.target)
            spaces = self.search_of(task).spaces or [automatic_space(task, self.rules)]
            explorer = Explorer(task, spaces, Random(self.seed))
            tries = itertools.chain([explorer.at({})], itertools.islice(explorer.at_random(), _TRIES_FOR_EACH * count))
            columns.append([point.candidate for point in itertools.islice(filter(None, tries), count)])
        return list(zip(*columns, strict=False))
