"""The points of some spaces that a search has looked at."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from cachetools import FIFOCache

from tilewright.errors import CallError, ScheduleError, TuningError
from tilewright.ir import Dag
from tilewright.records import Candidate
from tilewright.schedule import Schedule
from tilewright.search.automatic import estimate
from tilewright.search.packing import OtherPackingError
from tilewright.space import Estimate
from tilewright.space.choices import Choices, Decision, Space
from tilewright.task import Task

SPACE = "space"  # The decision between several spaces.
_AFRESH = 0.2  # The chance that a mutation lets all later decisions take their new defaults.
_MAX_REMEMBERED = 1000  # Each point takes some tens of kilobytes.


@dataclass(frozen=True, eq=False)
class Point:
    task: Task
    candidate: Candidate
    estimate: Estimate
    decisions: Mapping[str, Decision]

    @property
    def choices(self) -> Mapping[str, Any]:
        return self.candidate.choices

    @property
    def schedule(self) -> Schedule:
        return self.candidate.apply(self.task)[1]

    @property
    def departures(self) -> dict[str, Any]:
        """The choices that are not defaults. The others are then free to follow a change."""
        return {name: each.value for name, each in self.decisions.items() if each.value != each.default}

    @property
    def open_decisions(self) -> list[str]:
        return [name for name, decision in self.decisions.items() if len(decision.options) > 1]


class Explorer:
    def __init__(self, task: Task, spaces: Sequence[Space], random: Random) -> None:
        self._task, self._spaces, self._random = task, spaces, random
        self._seen: FIFOCache[str, Point | None] = FIFOCache(_MAX_REMEMBERED)
        self._refusal: ScheduleError | None = None
        self._found_any = False

    def at(self, wanted: Mapping[str, Any]) -> Point | None:
        """The point that these choices lead to, or None if its schedule is illegal."""
        if (key := json.dumps(wanted, sort_keys=True)) not in self._seen:
            self._seen[key] = self._build(Choices(wanted))
        return self._seen[key]

    def _build(self, choices: Choices) -> Point | None:
        try:
            which = choices.pick(SPACE, range(len(self._spaces))) if len(self._spaces) > 1 else 0
            if not isinstance(schedule := self._spaces[which](choices), Schedule):
                raise CallError(f"a space must return a Schedule, not {type(schedule).__name__}")
            task, variant = self._task, None
            if schedule.arguments is not None:
                task = replace(task, dag=Dag(schedule.arguments))
                variant = None if task.key == self._task.key else task.dag.to_json()
            candidate = Candidate(schedule.steps, variant, choices.made)
            if task.dag.sizes and not all(tensor in schedule for tensor in self._task.dag.outputs):
                task, schedule = candidate.apply(self._task)  # A user's space knows nothing of the typical sizes.
            point = Point(self._task, candidate, estimate(task, schedule), choices.decisions)
        except ScheduleError as error:
            self._refusal = self._refusal if isinstance(error, OtherPackingError) else error
            return None
        self._found_any = True
        return point

    def require_a_point(self) -> None:
        if self._refusal and not self._found_any:
            raise TuningError(f"every schedule tried from the space is illegal. The last: {self._refusal}")

    def of(self, candidate: Candidate) -> Point | None:
        """The point for a stored candidate: inside a space if its choices still lead to it, else on its own."""
        point = self.at(candidate.choices) if candidate.choices else None
        if point and point.candidate.identity == candidate.identity:
            return point
        try:
            task, schedule = candidate.apply(self._task)
            return Point(self._task, Candidate(candidate.steps, candidate.variant), estimate(task, schedule), {})
        except ScheduleError:
            return None

    def at_random(self) -> Iterator[Point | None]:
        while True:
            yield self._build(Choices(random=self._random))

    def mutate(self, point: Point, changes: int = 1) -> Point | None:
        random = self._random
        wanted = point.departures if random.random() < 0.5 else dict(point.choices)
        names = point.open_decisions
        changed = random.sample(names, min(changes, len(names)))
        if changed and random.random() < _AFRESH:
            later = list(point.decisions)[list(point.decisions).index(changed[0]) :]
            wanted = {name: value for name, value in wanted.items() if name not in later}
        for name in changed:
            decision = point.decisions[name]
            near = _adjacent(decision, 2) if random.random() < 0.7 else []
            wanted[name] = random.choice(near) if near else random.choice(decision.options)
        return self.at(wanted)

    def cross(self, first: Point, second: Point) -> Point | None:
        """Each decision from one parent or the other."""
        wanted = {}
        for name in {**first.choices, **second.choices}:
            wanted[name] = self._random.choice([each.choices[name] for each in (first, second) if name in each.choices])
        return self.at(wanted)

    def neighbours(self, point: Point) -> Iterator[Point | None]:
        """One step along each decision. The first one shapes the most, so it comes first."""
        steps = [[(name, value) for value in _adjacent(point.decisions[name], 1)] for name in point.open_decisions]
        rest = [step for each in steps[1:] for step in each]
        for name, value in [*(steps[0] if steps else ()), *self._random.sample(rest, len(rest))]:
            yield self.at({**point.departures, name: value})


def _adjacent(decision: Decision, distance: int) -> list[Any]:
    """The options next to the chosen one; all the others, if there are few."""
    position = decision.options.index(decision.value)
    distance = distance if len(decision.options) > 4 else 3
    near = range(max(position - distance, 0), min(position + distance + 1, len(decision.options)))
    return [decision.options[other] for other in near if other != position]
