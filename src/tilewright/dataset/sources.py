"""What a data set is collected from, and the tasks in it."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tilewright.api.building import partition
from tilewright.errors import CallError
from tilewright.frontend import Model
from tilewright.ir import Tensor
from tilewright.machine import Target
from tilewright.task import Task


@dataclass(frozen=True, eq=False)
class Source:
    """Something for `collect` to measure, under a name: a model, or a kernel's list of tensors."""

    name: str
    definition: Model | Sequence[Tensor]
    family: str = ""  #: What a predictor may be kept from seeing together. By default the name.
    constants: Collection[Tensor] = ()  #: A kernel's placeholders that are weights, and so may be packed once.
    threads: int | None = None  #: At most so many.
    share: float = 1.0  #: Of the rows that are asked for each graph.

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and isinstance(self.family, str)):
            raise CallError("a source starts with its name, as in Source('product', [a, b, c])")
        if self.threads is not None and not (isinstance(self.threads, int) and self.threads > 0):
            raise CallError(f"the threads of {self.name} must be a whole number from 1 up, not {self.threads!r}")
        if not (isinstance(self.share, int | float) and 0 < self.share < math.inf):
            raise CallError(f"the share of {self.name} must be a number above 0, not {self.share!r}")

    def target(self, machine: Target) -> Target:
        return replace(machine, threads=min(self.threads or machine.threads, machine.threads))


class NamedTask(NamedTuple):
    name: str
    family: str
    task: Task
    share: float


def tasks_of(source: Source, machine: Target) -> Iterator[NamedTask]:
    """Those that tuning it would search."""
    target = source.target(machine)
    try:
        parts = partition(source.definition, constants=source.constants, layouts="auto", target=target).program.tunable
    except CallError as error:
        raise CallError(f"cannot collect from {source.name}: {error}") from error
    for part in parts:
        name = source.name if len(parts) == 1 else f"{source.name}/{part.name}"
        yield NamedTask(name, source.family or source.name, part.task(target), source.share)
