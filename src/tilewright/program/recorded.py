"""The records that a task or a program is built with."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import suppress

from tilewright.errors import ScheduleError
from tilewright.machine import Target
from tilewright.program.program import Part, Program
from tilewright.records import Database, Trial
from tilewright.records.wholes import Lineup, record_name, verdict_of
from tilewright.search import estimate
from tilewright.task import Task


def best_record(task: Task, db: Database) -> Trial | None:
    """None unless some schedule has beaten the default."""
    return next(_usable_winners(task, db), None)


def best_records(program: Program, target: Target, db: Database) -> dict[Part, Trial]:
    """Whatever became of them in the whole."""
    return {part: record for part in program.tunable if (record := best_record(part.task(target), db))}


def approved_records(program: Program, target: Target, db: Database) -> dict[Part, Trial]:
    """The best records, but where one has failed in this whole, the one that last succeeded there, if any."""
    records = best_records(program, target, db)
    kept, barred = verdict_of(db.wholes(program_key(program, target), target) if records else ())
    approved = {}
    for part, record in records.items():
        task = part.task(target)
        if record_name(task, record) not in barred:
            approved[part] = record
        elif earlier := [each for each in _usable_winners(task, db) if record_name(task, each) in kept]:
            approved[part] = earlier[0]
    return approved


def lineup_of(records: Mapping[Part, Trial], target: Target) -> Lineup:
    return Lineup(record_name(part.task(target), record) for part, record in records.items())


def program_key(program: Program, target: Target) -> str:
    """Equal for programs that call the same tasks in the same order."""
    keys = {part: part.task(target).key for part in program.parts}
    return hashlib.sha256(" ".join(keys[call.part] for call in program.calls).encode()).hexdigest()[:32]


def _usable_winners(task: Task, db: Database) -> Iterator[Trial]:
    for winner in db.winners(task):
        with suppress(ScheduleError):  # Another release may have written steps that this one refuses.
            estimate(*winner.apply(task))
            yield winner
