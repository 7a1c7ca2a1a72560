"""The records that a task or a program is built with."""

import hashlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from random import Random
from typing import NamedTuple

from tilewright.errors import ScheduleError
from tilewright.ir.sizes import Sizes, values_at
from tilewright.machine import Target
from tilewright.program.extents import NEAR, Point, distance
from tilewright.program.program import Part, Program
from tilewright.records import Database, Trial
from tilewright.records.wholes import Lineup, WholeTiming, losers_of, record_name, verdict_over
from tilewright.search import estimate, task_space
from tilewright.search.points import Explorer
from tilewright.task import Task

MOST_SIZES = 6  # For which one task keeps records in use.
OVERTAKEN = 0.85
_NEARBY = "+"  # In the key of a whole's timings, if their sizes were not named but lie near some that were.

#: For open parts, the extents at which the whole was slower with their records.
Gaps = Mapping[Part, Collection[Point]]


class Timed(NamedTuple):
    """A whole's timings at one value for each of its open sizes."""

    sizes: Sizes
    was_named: bool
    timings: list[WholeTiming]


def best_record(task: Task, db: Database) -> Trial | None:
    """None unless some schedule has beaten the default."""
    return next(_usable_winners(task, db), None)


def best_records(program: Program, target: Target, db: Database) -> dict[Part, Trial]:
    """Whatever became of them in the whole. An open part's are under its copies for the sizes that they won at."""
    return _thinned(_all_best_records(program, target, db))


def approved_records(program: Program, target: Target, db: Database) -> dict[Part, Trial]:
    """The best records, but where one has failed in this whole, the one that last succeeded there, if any."""
    records = _all_best_records(program, target, db)
    kept, barred = verdict_over([each.timings for each in timings_of(program, target, db)] if records else ())
    approved = {}
    for part, record in records.items():
        task = part.task(target)
        if record_name(task, record) not in barred:
            approved[part] = record
        elif earlier := [each for each in _usable_winners(task, db) if record_name(task, each) in kept]:
            approved[part] = earlier[0]
    return _thinned(approved)


def was_searched(program: Program, target: Target, db: Database) -> bool:
    """Whether a run has tried schedules for this whole, even if none of them beat the default."""
    copies = (copy for part in program.tunable for copy in _tuned_copies(part, target, db))
    has_tried = any(not trial.is_default for copy in copies for trial in db.trials(copy.task(target)))
    return has_tried and (len(program.tunable) == 1 or bool(timings_of(program, target, db)))


def gaps_of(program: Program, records: Mapping[Part, Trial], target: Target, db: Database) -> Gaps:
    """A record that has won at one size and lost at another stays in use, but not there."""
    names = {copy: record_name(copy.task(target), record) for copy, record in records.items() if copy.dag.sizes}
    gaps: dict[Part, list[Point]] = {}
    for sizes, _, timings in timings_of(program, target, db) if names else ():
        losers = losers_of(timings)
        for part in {copy.original for copy, name in names.items() if name in losers}:
            gaps.setdefault(part, []).append(values_at(part.extents, sizes))
    return gaps


def sizes_named_before(program: Program, target: Target, db: Database, most: int) -> list[Sizes]:
    """The latest few that runs were for, in order of size."""
    named = [each for each in timings_of(program, target, db) if each.was_named]
    latest = sorted(named, key=lambda each: each.timings[-1].ended)[-most:]
    return sorted((each.sizes for each in latest), key=lambda sizes: list(sizes.values()))


def timings_of(program: Program, target: Target, db: Database) -> list[Timed]:
    found, sizes = [], program.dag.sizes
    for key, timings in db.wholes_by_key(program_key(program, target), target).items():
        head, *values = key.split()
        if len(values) == len(sizes) and all(value.removeprefix("-").isdecimal() for value in values):
            found.append(Timed(dict(zip(sizes, map(int, values), strict=True)), not head.endswith(_NEARBY), timings))
    return found


def _all_best_records(program: Program, target: Target, db: Database) -> dict[Part, Trial]:
    parts = [copy for part in program.tunable for copy in _tuned_copies(part, target, db)]
    return {part: record for part in parts if (record := best_record(part.task(target), db))}


def _tuned_copies(part: Part, target: Target, db: Database) -> Iterator[Part]:
    """The part at each of the sizes that it has trials for."""
    if not (sizes := part.dag.sizes):
        yield part
        return
    for stored in db.relatives(part.task(target)):
        if len(values := [value for _, value in stored.sizes]) == len(sizes):
            copy = part.at(dict(zip(sizes, values, strict=True)))
            if copy.task(target).key == stored.key:
                yield copy


def _thinned(records: Mapping[Part, Trial]) -> dict[Part, Trial]:
    """Of each task's records, the latest few that are for unlike sizes."""
    kept: dict[Part, list[Part]] = {}
    for part in sorted(records, key=lambda part: -records[part].created):
        others = kept.setdefault(part.original, [])
        if len(others) < MOST_SIZES and all(distance(part.point, other.point) > NEAR for other in others):
            others.append(part)
    return {part: record for part, record in records.items() if part in kept[part.original]}


def lineup_of(records: Mapping[Part, Trial], target: Target) -> Lineup:
    return Lineup(record_name(part.task(target), record) for part, record in records.items())


def program_key(program: Program, target: Target) -> str:
    """Equal for programs that call the same tasks in the same order."""
    keys = {part: part.task(target).key for part in program.parts}
    return hashlib.sha256(" ".join(keys[call.part] for call in program.calls).encode()).hexdigest()[:32]


def key_at(program: Program, target: Target, sizes: Sizes, is_named: bool) -> str:
    """What a program's timings at these values of its open sizes are stored under."""
    head = program_key(program, target) + ("" if is_named else _NEARBY)
    return " ".join([head, *(str(sizes[size]) for size in program.dag.sizes)])


def _usable_winners(task: Task, db: Database) -> Iterator[Trial]:
    for winner in db.winners(task):
        with suppress(ScheduleError):  # Another release may have written steps that this one refuses.
            estimate(*winner.apply(task))
            if not _is_overtaken(winner, task, db):
                yield winner


def _is_overtaken(winner: Trial, task: Task, db: Database) -> bool:
    """Whether it beat an older default by much less than today's does. Until it is timed again, the formula judges."""
    if task.dag.sizes or not (beaten := db.default_beside(task, winner)):
        return False
    explorer = Explorer(task, [task_space(task)], Random(0))
    today = explorer.at({})
    if today is None or today.candidate.identity == beaten.identity or not (then := explorer.of(beaten)):
        return False
    return today.estimate.seconds < OVERTAKEN * (winner.relative or 1.0) * then.estimate.seconds
