"""Which of a task's schedules have beaten the default, and in what order they stand."""

import dataclasses
import statistics
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from tilewright.records.evidence import Comparison, beats_default
from tilewright.records.trial import Trial

ROUNDS_RANKED = 3  # the latest ones, which a run's finalists have all shared
CLEARLY_FASTER = 0.9  # what it takes to outrank a later winner that was never timed beside it


class _Winner(NamedTuple):
    trial: Trial  # its latest
    rounds: list[float]  # when each of its final rounds ended, oldest first
    ratio: float


def winners(finalists: Iterable[Trial], found_by: Callable[[Trial], Trial | None]) -> Iterator[Trial]:
    """The latest trial of each schedule that beats the default, best first.

    `finalists` are the trials of final rounds, oldest first. `found_by` gives the search's own trial of one.
    """
    by_schedule: dict[object, list[Trial]] = {}
    for trial in finalists:
        by_schedule.setdefault(trial.identity, []).append(trial)
    proven = []
    for trials in by_schedule.values():
        comparisons = [trial.comparison for trial in trials]
        if beats_default(comparisons) or (len(trials) == 1 and _won_in_search_too(trials[0], found_by)):
            ratio = statistics.fmean(each.ratio for each in comparisons[-ROUNDS_RANKED:])
            proven.append(_Winner(trials[-1], [each.ended for each in comparisons], ratio))
    proven.sort(key=lambda winner: (-winner.rounds[-1], winner.ratio))
    while proven:
        latest = proven[0]
        strangers = [other for other in proven if set(other.rounds).isdisjoint(latest.rounds)]  # as in a merged file
        faster = [other for other in strangers if other.ratio < CLEARLY_FASTER * latest.ratio]
        best = min(faster, key=lambda winner: winner.ratio, default=latest)
        proven.remove(best)
        yield best.trial


def _won_in_search_too(finalist: Trial, found_by: Callable[[Trial], Trial | None]) -> bool:
    """Where a schedule has had only one round, the search's own timing of it serves as the other."""
    if not finalist.comparison.is_win or (found := found_by(finalist)) is None:
        return False
    beside_incumbent = Comparison.of(found.samples, found.incumbent_samples, found.created)
    return dataclasses.replace(beside_incumbent, ratio=found.relative or 1.0).is_win
