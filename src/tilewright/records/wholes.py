"""Timings of a whole program with its tasks' records, and what they say about using those records in it."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tilewright.records.evidence import Comparison, beats_default, has_lost
from tilewright.records.trial import Candidate
from tilewright.schedule import steps_to_json
from tilewright.task import Task

#: The records that a program was built with, each named by `record_name`. Its other tasks had their defaults.
Lineup = frozenset[str]


@dataclass(frozen=True)
class WholeTiming:
    """Seconds per call of a program with `lineup`, and of the same with default schedules, taken in turns."""

    lineup: Lineup
    samples: tuple[float, ...]
    default_samples: tuple[float, ...]
    ended: float


def record_name(task: Task, record: Candidate) -> str:
    schedule = steps_to_json(record.steps) + (record.variant or "")
    return f"{task.key}:{hashlib.sha256(schedule.encode()).hexdigest()[:32]}"


def comparisons_of(lineup: Lineup, timings: Iterable[WholeTiming]) -> list[Comparison]:
    return [Comparison.of(each.samples, each.default_samples, each.ended) for each in timings if each.lineup == lineup]


def verdict_over(sizes: Iterable[Sequence[WholeTiming]]) -> tuple[Lineup, Lineup]:
    """`verdict_of` for a program that was timed at several sizes, each with the records that serve there.

    A record that has won at one size is kept, whatever became of it at another.
    """
    kept, barred = Lineup(), Lineup()
    for kept_here, barred_here in map(verdict_of, sizes):
        kept, barred = kept | kept_here, barred | barred_here
    return kept, barred - kept


def losers_of(timings: Sequence[WholeTiming]) -> Lineup:
    """The barred records with which the program was slower than the default, and not merely no faster."""
    lost = (lineup for lineup in {each.lineup for each in timings} if has_lost(comparisons_of(lineup, timings)))
    return verdict_of(timings)[1] & Lineup().union(*lost)


def verdict_of(timings: Sequence[WholeTiming]) -> tuple[Lineup, Lineup]:
    """What is kept: the latest lineup that beat the default. And what is barred: what the others had added to it.

    `timings` come oldest first. Each lineup is judged on all of its own, in the order of their last.
    """
    last_timed = {timing.lineup: timing.ended for timing in timings if timing.lineup}
    kept, barred = Lineup(), Lineup()
    for lineup in sorted(last_timed, key=last_timed.__getitem__):
        comparisons = comparisons_of(lineup, timings)
        if len(comparisons) == 1 and comparisons[0].is_win:  # the run was killed before it could repeat the timing
            continue
        if beats_default(comparisons):
            kept, barred = lineup, barred - lineup
        elif lineup <= kept:
            kept, barred = Lineup(), barred | lineup
        else:
            barred |= lineup - kept
    return kept, barred
