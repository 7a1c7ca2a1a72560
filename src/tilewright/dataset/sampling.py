"""Which configurations of a graph a collection asks for."""

import math
import numbers
from dataclasses import dataclass, replace
from random import Random

from tilewright.dataset.rows import Sampling
from tilewright.errors import CallError

RANDOM_SHARES = {"random": 1.0, "default": 0.0, "mixed": 0.4}  # the fast ones are the hard ones to rank


@dataclass(frozen=True)
class SamplingPlan:
    """The configurations depend on nothing that is measured, and asking for more rows only adds to them."""

    rows: int  # for each graph
    sampling: str = "mixed"
    seed: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.rows, numbers.Integral) or self.rows < 1:
            raise CallError(f"the number of rows for each graph must be a whole number from 1 up, not {self.rows!r}")
        if self.sampling not in tuple(RANDOM_SHARES):
            raise CallError(f"the sampling is 'random', 'default' or 'mixed', not {self.sampling!r}")
        if not isinstance(self.seed, numbers.Integral) or not 0 <= self.seed < 2**63:
            raise CallError(f"the seed must be a whole number from 0 to 2**63 - 1, not {self.seed!r}")

    def scaled(self, share: float) -> "SamplingPlan":
        return replace(self, rows=math.ceil(share * self.rows))

    def sampling_of(self, position: int) -> Sampling:
        """The two kinds take turns, so that a run that stops early has its share of each."""
        share = RANDOM_SHARES[self.sampling]
        return "random" if math.floor((position + 1) * share) > math.floor(position * share) else "default"

    def random(self, key: str) -> Random:
        """A graph's own stream, which is the same whatever else is collected."""
        return Random(f"{self.seed} {key}")
