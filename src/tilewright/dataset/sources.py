"""What a data set is collected from, and the tasks in it."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tilewright.errors import CallError
from tilewright.frontend import Model
from tilewright.ir import Dag, Tensor
from tilewright.machine import Target
from tilewright.program.choose import default_program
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
    if isinstance(source.definition, Model):
        graph = source.definition.specialize()
        dag, weights = Dag(graph.tensors), set(graph.constants)
    else:
        dag, weights = Dag(source.definition), set(source.constants)
    if dag.sizes:
        raise CallError(f"{source.name} has symbolic sizes, and a data set needs fixed ones")
    if not weights <= set(dag.inputs):
        raise CallError(f"the constants of {source.name} must be placeholders in its list of tensors")
    constants = [position for position, tensor in enumerate(dag.arguments) if tensor in weights]
    parts = default_program(dag, constants, source.target(machine)).tunable
    for part in parts:
        name = source.name if len(parts) == 1 else f"{source.name}/{part.name}"
        yield NamedTask(name, source.family or source.name, part.task(source.target(machine)), source.share)
