"""What a data set is collected from, and the graphs in it."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from tilewright.api.definition import Definition
from tilewright.api.outlining import partition
from tilewright.dataset.draws import Graph, SamplingPlan
from tilewright.errors import CallError
from tilewright.frontend import Model
from tilewright.ir import Tensor
from tilewright.machine import Target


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


def graphs_of(source: Source, collection: str, machine: Target, plan: SamplingPlan) -> Iterator[Graph]:
    """For layouts, the whole model. For tiles, the tasks that tuning it would search."""
    family, plan = source.family or source.name, replace(plan, rows=math.ceil(source.share * plan.rows))
    target = replace(machine, threads=min(source.threads or machine.threads, machine.threads))
    if collection == "layout":
        assert isinstance(source.definition, Model)
        whole = Definition.of_formulas(source.definition.specialize())
        yield Graph("layout", source.name, family, whole.task(target), plan, whole.arrays)
        return
    try:
        program = partition(source.definition, constants=source.constants, layouts="auto", target=target).program
        if sizes := program.dag.sizes:
            raise CallError(f"only fixed sizes can be timed for a data set, and {sizes[0].name!r} is open")
    except CallError as error:
        raise CallError(f"cannot collect from {source.name}: {error}") from error
    for part in program.tunable:
        name = source.name if len(program.tunable) == 1 else f"{source.name}/{part.name}"
        yield Graph("tile", name, family, part.task(target), plan)
