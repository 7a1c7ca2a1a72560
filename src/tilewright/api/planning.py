"""A run's jobs: for each task, one for each of its unlike sizes, and what each is worth."""

from collections.abc import Sequence
from typing import NamedTuple

from tilewright.api.workload import Workload
from tilewright.ir.sizes import Sizes
from tilewright.measure import Conditions
from tilewright.program import Part
from tilewright.program.extents import distance, serving, spread
from tilewright.program.job import Job, Search
from tilewright.program.recorded import MOST_SIZES
from tilewright.records import Database


class Piece(NamedTuple):
    """A task at one value of its extents."""

    copy: Part
    sizes: Sequence[Sizes]  # The whole's typical sizes that give it those.
    conditions: Conditions
    job: Job  # Its own, or else the one for the nearest extents.


class Plan:
    def __init__(self, workload: Workload, search: Search, db: Database) -> None:
        self.defaults = workload.defaults
        self.pieces = [piece for part in workload.program.tunable for piece in self._pieces(workload, part, search, db)]
        self.jobs = list(dict.fromkeys(piece.job for piece in self.pieces))
        seconds = [
            sum(workload.visits(x.copy, sizes) * x.job.formula_seconds for x in self.pieces if sizes in x.sizes)
            for sizes in workload.sizes
        ]
        #: The estimated part that each of the typical sizes has in one call at each.
        self.shares = [each / sum(seconds) if all(seconds) else 1 / len(seconds) for each in seconds]
        for job in self.jobs:
            # By seconds alone the largest size would get every trial, and by ratios alone hardly any.
            served = [workload.sizes.index(each) for piece in self.pieces if piece.job is job for each in piece.sizes]
            visits = {position: workload.visits(job.part, workload.sizes[position]) for position in served}
            job.calls = sum(visits.values())
            job.weight = sum(count * self.shares[position] ** -0.5 for position, count in visits.items())

    def _pieces(self, workload: Workload, part: Part, search: Search, db: Database) -> list[Piece]:
        copies = workload.copies_of(part)
        conditions = {copy: workload.conditions_of(copy, sizes) for copy, sizes in copies.items()}
        tuned = spread([copy.point for copy in copies], MOST_SIZES) if copies else []
        jobs = [
            Job(copy, conditions[copy], search, db, serving(self.defaults.cases(part), copy.point))
            for copy in copies
            if copy.point in tuned
        ]
        return [
            Piece(copy, sizes, conditions[copy], min(jobs, key=lambda job: distance(job.part.point, copy.point)))
            for copy, sizes in copies.items()
        ]
