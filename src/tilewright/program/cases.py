"""A task's schedules for all of its sizes: defaults where one will not do for all, and records near their own."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress

from tilewright.errors import Error
from tilewright.ir import typical
from tilewright.ir.sizes import values_at
from tilewright.machine import Target
from tilewright.program.extents import Case, Point, Ranges, covers, distance, divided, everywhere, narrowed, serving
from tilewright.program.probes import sizes_in, small_sizes
from tilewright.program.program import Part
from tilewright.records import Candidate
from tilewright.search import Choices, estimate, task_space
from tilewright.search.packing import packed_like
from tilewright.task import Task

CLEARLY_SLOWER = 1.2  # By the formula. Each further schedule takes time to compile.
LEAST_SAVING_SECONDS = 1e-6
MOST_DEFAULTS = 4
REACH = 2  # A record serves extents within this factor of those that it was timed at.
FAR, LEAD_LOST = 4, 1.05  # It serves all larger ones unless, at so many times its sizes, its ratio grows by so much.

#: The first that holds a call's sizes serves it, and the last holds all.
Cases = list[Case[Candidate]]


def alone(part: Part, candidate: Candidate) -> Cases:
    return [Case(everywhere(len(part.extents)), candidate)]


def default_cases(part: Part, target: Target, general: Candidate) -> Cases:
    """`general` is for the presumed sizes. The defaults for other sizes join it, from where it falls furthest short."""
    if not part.extents or part.template:
        return alone(part, general)
    probes: dict[Point, _Probe] = {}
    for sizes in small_sizes(part.dag, part.extents):
        point = values_at(part.extents, sizes)
        if all(point) and all(distance(point, other) > REACH for other in (part.point, *probes)):
            with suppress(Error):  # The definition need not make sense at these sizes, nor its packing be possible.
                probes[point] = _Probe(part.at(sizes).task(target), general)
    kept = [general]
    while len(kept) < MOST_DEFAULTS and (unserved := [each for each in probes.values() if not each.is_served]):
        kept.append(max(unserved, key=lambda probe: probe.slowness).own)
        for probe in probes.values():
            probe.consider(kept[-1], len(kept) - 1)
    labels = {part.point: 0} | {point: probe.chosen for point, probe in probes.items()}
    return [Case(ranges, kept[label]) for ranges, label in divided(labels) if label] + alone(part, general)


class _Probe:
    """A task at other typical sizes, with its `own` default and the position of the best of those that are kept."""

    def __init__(self, task: Task, general: Candidate) -> None:
        choices = Choices()
        schedule = packed_like(general, task, task_space(task))(choices)
        self.own, self._task = Candidate(schedule.steps, None, choices.made), task
        self.chosen, self.slowness, self.is_served = 0, math.inf, schedule.steps == general.steps
        self._seconds = 0.0 if self.is_served else estimate(task, schedule).seconds
        self.consider(general, 0)

    def consider(self, candidate: Candidate, position: int) -> None:
        if self.is_served:
            return
        seconds = self._seconds if candidate is self.own else estimate(*candidate.apply(self._task)).seconds
        if seconds / self._seconds < self.slowness:
            self.chosen, self.slowness = position, seconds / self._seconds
            self.is_served = self.slowness <= CLEARLY_SLOWER or seconds <= self._seconds + LEAST_SAVING_SECONDS


def tuned_cases(records: Mapping[Part, Candidate], gaps: Iterable[Point], defaults: Cases, target: Target) -> Cases:
    """The record for each copy of a part serves the sizes around the copy's, half way to the next or to a gap."""
    labels: dict[Point, Part | None] = {copy.point: copy for copy in records}
    cases = []
    for share, copy in divided(labels | dict.fromkeys(gaps)):
        if copy is not None:
            ranges = narrowed(share, copy.point, REACH)
            if _keeps_its_lead(copy, records[copy], share, defaults, target):
                ranges = tuple((least, its and most) for (least, most), (_, its) in zip(ranges, share, strict=True))
            cases.append(Case(ranges, records[copy]))
    return cases + [each for each in defaults if not any(covers(case.ranges, each.ranges) for case in cases)]


def _keeps_its_lead(copy: Part, record: Candidate, share: Ranges, defaults: Cases, target: Target) -> bool:
    """Whether a record for the largest sizes may serve all beyond them too. Those can only be judged by the formula."""
    part, general = copy.original, defaults[-1].schedule
    endless = [extent for extent, (_, most) in zip(part.extents, share, strict=True) if most is None]
    if not endless or serving(defaults, copy.point) is not general:
        return False

    def ratio(at: Part) -> float:
        ours, theirs = (estimate(*each.apply(at.task(target))).seconds for each in (record, general))
        return ours / theirs

    beyond = {size: FAR * max(copy.sizes[size], typical(size)) for size in sizes_in(endless, copy.sizes)}
    with suppress(Error):  # The definition need not make sense there.
        return ratio(part.at(copy.sizes | beyond)) <= min(LEAD_LOST * max(ratio(copy), 1), CLEARLY_SLOWER)
    return False
