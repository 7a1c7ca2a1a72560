"""A task's schedules for all of its sizes: defaults where one will not do for all, and records near their own."""

from collections.abc import Mapping
from contextlib import suppress

from tilewright.errors import Error
from tilewright.machine import Target
from tilewright.program.extents import Case, Point, are_near, divided, everywhere, narrowed
from tilewright.program.probes import point_at, small_sizes
from tilewright.program.program import Part
from tilewright.records import Candidate
from tilewright.search import Choices, estimate, task_space
from tilewright.search.packing import packed_like
from tilewright.task import Task

CLEARLY_SLOWER = 1.2  # By the formula. Each further schedule takes time to compile.
LEAST_SAVING_SECONDS = 1e-6
REACH = 2  # A record serves extents within this factor of those that it was timed at.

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
        point = point_at(part.extents, sizes)
        if all(point) and not any(are_near(point, other, REACH) for other in labels):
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


def tuned_cases(records: Mapping[Point, Candidate], defaults: Cases) -> Cases:
    """Each record serves the sizes around its own. With no `defaults`, they share out all sizes among themselves."""
    shares = divided({point: point for point in records})
    if defaults:
        return [Case(narrowed(ranges, point, REACH), records[point]) for ranges, point in shares] + defaults
    *others, last = shares
    return [
        *(Case(ranges, records[point]) for ranges, point in others),
        Case(everywhere(len(last.ranges)), records[last.schedule]),
    ]
