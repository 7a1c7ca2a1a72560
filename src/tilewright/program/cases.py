"""A task's schedules for all of its sizes: defaults where one will not do for all, and records near their own."""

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
REACH = 2  # A record serves extents within this factor of those that it was timed at.
FAR, LEAD_LOST = 4, 1.05  # It serves all larger ones unless, at so many times its sizes, its ratio grows by so much.

#: The first that holds a call's sizes serves it, and the last holds all.
Cases = list[Case[Candidate]]


def alone(part: Part, candidate: Candidate) -> Cases:
    return [Case(everywhere(len(part.extents)), candidate)]


def default_cases(part: Part, target: Target, general: Candidate) -> Cases:
    """`general` is for the presumed sizes. Where it is clearly slower than those sizes' own default, that joins it."""
    if not part.extents or part.template:
        return alone(part, general)
    kept, labels = [general], {part.point: 0}
    for sizes in small_sizes(part.dag, part.extents):
        point = values_at(part.extents, sizes)
        if all(point) and all(distance(point, other) > REACH for other in labels):
            with suppress(Error):  # The definition need not make sense at these sizes, nor its packing be possible.
                labels[point] = _fastest(kept, part.at(sizes).task(target))
    special = [Case(ranges, kept[label]) for ranges, label in divided(labels) if label]
    return special + alone(part, general)


def _fastest(kept: list[Candidate], task: Task) -> int:
    """The position of the schedule to use at a task's typical sizes, which may be added for the purpose."""
    choices = Choices()
    schedule = packed_like(kept[0], task, task_space(task))(choices)
    if schedule.steps in (known := [each.steps for each in kept]):
        return known.index(schedule.steps)
    enough = max(CLEARLY_SLOWER * (own := estimate(task, schedule).seconds), own + LEAST_SAVING_SECONDS)
    for position in reversed(range(len(kept))):  # The latest was made for the nearest sizes.
        if estimate(*kept[position].apply(task)).seconds <= enough:
            return position
    kept.append(Candidate(schedule.steps, None, choices.made))
    return len(kept) - 1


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
