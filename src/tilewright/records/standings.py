"""Which of a task's schedules have beaten the default, and in what order they stand."""

import dataclasses
import statistics
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from tilewright.caching import cached_property
from tilewright.records.evidence import Comparison, beats_default
from tilewright.records.trial import Trial

ROUNDS_RANKED = 3  # the latest ones, which a run's finalists have all shared
CLEARLY_FASTER = 0.9  # what it takes to outrank a later winner that was never timed beside it


@dataclass(frozen=True)
class _Entrant:
    """A schedule, with its trial in each final round that it took part in, oldest first."""

    trials: list[Trial]

    @cached_property
    def comparisons(self) -> list[Comparison]:
        return [trial.comparison for trial in self.trials]

    @property
    def last_round(self) -> float:
        return self.comparisons[-1].ended

    @property
    def ratio(self) -> float:
        return statistics.fmean(each.ratio for each in self.comparisons[-ROUNDS_RANKED:])

    def has_met(self, other: "_Entrant") -> bool:
        return bool({each.ended for each in self.comparisons} & {each.ended for each in other.comparisons})


def winners(finalists: Iterable[Trial], found_by: Callable[[Trial], Trial | None]) -> Iterator[Trial]:
    """The latest trial of each schedule that beats the default, best first.

    `finalists` are the trials of final rounds, oldest first. `found_by` gives the search's own trial of one.
    """
    by_schedule: dict[object, list[Trial]] = {}
    for trial in finalists:
        by_schedule.setdefault(trial.identity, []).append(trial)
    proven = [entrant for entrant in map(_Entrant, by_schedule.values()) if _is_proven(entrant, found_by)]
    proven.sort(key=lambda entrant: (-entrant.last_round, entrant.ratio))
    while proven:
        latest = proven[0]
        strangers = [other for other in proven if not other.has_met(latest)]  # as in a file that was merged in
        faster = [other for other in strangers if other.ratio < CLEARLY_FASTER * latest.ratio]
        best = min(faster, key=lambda entrant: entrant.ratio, default=latest)
        proven.remove(best)
        yield best.trials[-1]


def _is_proven(entrant: _Entrant, found_by: Callable[[Trial], Trial | None]) -> bool:
    """Where a schedule has had only one round, the search's own timing of it serves as the other."""
    if len(entrant.trials) > 1:
        return beats_default(entrant.comparisons)
    if not entrant.comparisons[0].is_win or (found := found_by(entrant.trials[0])) is None:
        return False
    beside_incumbent = Comparison.of(found.samples, found.incumbent_samples, found.created)
    return dataclasses.replace(beside_incumbent, ratio=found.relative or 1.0).is_win
