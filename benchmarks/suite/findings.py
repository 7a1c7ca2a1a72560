"""What a row of serving.py is given, and what it finds."""

import statistics
from dataclasses import dataclass
from pathlib import Path

from suite.turns import BUSY_CORES


@dataclass(frozen=True)
class Effort:
    quick: bool
    seconds: float  # of tuning, for the rows that tune
    records: Path  # the folder for their records

    def choose(self, full: int, quick: int) -> int:
        return quick if self.quick else full


@dataclass(frozen=True)
class Finding:
    what: str
    peer: str
    samples: dict[str, list[float]]  # of the peer and of each of our ways, round by round
    busy_cores: float = 0.0
    unit: str = "seconds"  # or "bytes", or "error"
    is_difference: bool = False  # It may be zero or less, so a ratio would mean nothing.

    @property
    def ours(self) -> list[str]:
        return [who for who in self.samples if who != self.peer]

    def median(self, who: str) -> float:
        return statistics.median(self.samples[who])

    @property
    def busy(self) -> bool:
        return self.busy_cores > BUSY_CORES
