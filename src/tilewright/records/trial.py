"""A way to compute a task, and what happened when it was tried."""

import dataclasses
import hashlib
import math
import time
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from tilewright.caching import cached_property
from tilewright.errors import ScheduleError
from tilewright.ir import Dag
from tilewright.ir.sizes import with_sizes
from tilewright.records.evidence import Comparison
from tilewright.records.timing import Timing
from tilewright.schedule import Schedule, Step
from tilewright.task import Task

Status = Literal[
    "ok",
    "illegal",  # the compiler refused the steps
    "wrong",  # the output differs from the trusted one
    "crashed",
    "timeout",
    "memory",
    "error",  # an unexpected exception: a bug in Tilewright
    "imported",  # read from another tuner's log and never run here
]


@dataclass(frozen=True)
class Candidate:
    """Schedule steps for a task.

    `variant` is the JSON of another definition with the same arguments, to which the steps then apply.
    `choices` are the named decisions that made the steps.
    """

    steps: tuple[Step, ...] = ()
    variant: str | None = None
    choices: Mapping[str, Any] = field(default_factory=dict, hash=False)

    @property
    def identity(self) -> tuple[tuple[Step, ...], str | None]:
        """Equal for candidates that make the same code, however they were chosen."""
        return self.steps, self.variant

    @cached_property
    def digest(self) -> bytes:
        """The identity in a few bytes, for those who remember very many candidates."""
        return hashlib.blake2b(repr(self.identity).encode(), digest_size=12).digest()

    def apply(self, task: Task) -> tuple[Task, Schedule]:
        """The task to compile, which is `task` unless this is a variant, and its schedule."""
        if self.variant is not None:
            task = dataclasses.replace(task, dag=sized_like(Dag.from_json(self.variant), task.dag))
        return task, task.schedule(self.steps)


def sized_like(variant: Dag, dag: Dag) -> Dag:
    """`variant` with the very sizes of `dag` for its own, in order."""
    if variant.sizes == dag.sizes:
        return variant
    if len(variant.sizes) != len(dag.sizes):
        raise ScheduleError("a schedule brings a definition with other open sizes than its task has")
    return with_sizes(variant, dict(zip(variant.sizes, dag.sizes, strict=True)))


@dataclass(frozen=True)
class Trial(Candidate):
    """A candidate with its outcome.

    A shared host's speed drifts, so trials are compared by `relative`: the time as a ratio to the default
    schedule's, chained through the incumbent whose `incumbent_samples` were taken between `samples`.
    """

    _: KW_ONLY
    status: Status = "ok"
    error: str = ""
    samples: tuple[float, ...] = ()
    incumbent_samples: tuple[float, ...] = ()
    relative: float | None = None
    verified: bool = False
    final_round: float | None = None  # when the final round that timed it ended, shared by the whole round
    created: float = field(default_factory=time.time)

    @property
    def confirmed(self) -> bool:
        """Whether it was timed in a final round, interleaved with the other finalists."""
        return self.final_round is not None

    @property
    def slowness(self) -> float:
        """What trials are sorted by: `relative`, or infinity if it has none."""
        return self.relative or math.inf

    @property
    def is_default(self) -> bool:
        """Whether it ran the code that the default schedule made at the time."""
        return self.relative == 1 and self.incumbent_samples in ((), self.samples)

    @property
    def comparison(self) -> Comparison:
        """For a trial of a final round, where the incumbent is the default."""
        assert self.final_round is not None
        return Comparison.of(self.samples, self.incumbent_samples, self.final_round)

    @property
    def timing(self) -> Timing:
        return Timing(self.samples)
