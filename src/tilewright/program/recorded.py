"""The records that a task or a program is built with."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from tilewright.errors import ScheduleError
from tilewright.machine import Target
from tilewright.program.extents import are_near
from tilewright.program.program import Part, Program
from tilewright.records import Database, Trial
from tilewright.records.wholes import Lineup, record_name, verdict_over
from tilewright.search import estimate
from tilewright.search.packing import packing_of
from tilewright.task import Task

MOST_SIZES = 6  # For which one task keeps records in use.


def best_record(task: Task, db: Database) -> Trial | None:
    """None unless some schedule has beaten the default."""
    return next(_usable_winners(task, db), None)


def best_records(program: Program, target: Target, db: Database) -> dict[Part, Trial]:
    """Whatever became of them in the whole. An open part's are under its copies for the sizes that they won at."""
    return _thinned(_all_best_records(program, target, db), target)


def approved_records(program: Program, target: Target, db: Database) -> dict[Part, Trial]:
    """The best records, but where one has failed in this whole, the one that last succeeded there, if any."""
    records = _all_best_records(program, target, db)
    kept, barred = verdict_over(db.wholes_by_key(program_key(program, target), target) if records else ())
    approved = {}
    for part, record in records.items():
        task = part.task(target)
        if record_name(task, record) not in barred:
            approved[part] = record
        elif earlier := [each for each in _usable_winners(task, db) if record_name(task, each) in kept]:
            approved[part] = earlier[0]
    return _thinned(approved, target)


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


def _thinned(records: Mapping[Part, Trial], target: Target) -> dict[Part, Trial]:
    """Of each task's records, the latest few that are for unlike sizes and share the very latest's packing."""

    def packing(part: Part) -> object:
        return packing_of(*records[part].apply(part.task(target)))

    kept: dict[Part, list[Part]] = {}
    for part in sorted(records, key=lambda part: -records[part].created):
        others = kept.setdefault(part.original, [])
        is_new = len(others) < MOST_SIZES and not any(are_near(part.point, other.point) for other in others)
        if is_new and (not others or packing(part) == packing(others[0])):
            others.append(part)
    return {part: record for part, record in records.items() if part in kept[part.original]}


def lineup_of(records: Mapping[Part, Trial], target: Target) -> Lineup:
    return Lineup(record_name(part.task(target), record) for part, record in records.items())


def program_key(program: Program, target: Target) -> str:
    """Equal for programs that call the same tasks in the same order."""
    keys = {part: part.task(target).key for part in program.parts}
    return hashlib.sha256(" ".join(keys[call.part] for call in program.calls).encode()).hexdigest()[:32]


def key_at(key: str, sizes: Iterable[int]) -> str:
    """What a program's timings at these values of its open sizes are stored under."""
    return key + "".join(f" {value}" for value in sizes)


def _usable_winners(task: Task, db: Database) -> Iterator[Trial]:
    for winner in db.winners(task):
        with suppress(ScheduleError):  # Another release may have written steps that this one refuses.
            estimate(*winner.apply(task))
            yield winner
