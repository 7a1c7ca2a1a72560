"""What the steps so far have made of one operation."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import NamedTuple, Self

from tilewright.errors import ScheduleError
from tilewright.ir import TRUE, Axis, ComputeOp, Operation, ScanOp, Tensor
from tilewright.schedule.relations import Relation

THREAD_TAGS = (*(f"{level}.{axis}" for level in ("blockIdx", "threadIdx") for axis in "xyz"), "vthread")
SCOPES = ("global", "local", "shared")


@dataclass(frozen=True, eq=False)
class Layout:
    """Storage in the order of some loops, rather than of the tensor's dimensions."""

    relations: tuple[Relation, ...]
    dimensions: tuple[Axis, ...]


class Lookahead(NamedTuple):
    """Prefetch what will be read of `tensor` after `distance` more iterations of `loop`."""

    loop: Axis
    tensor: Tensor
    distance: int


class StageState:
    def __init__(self, number: int, name: str, op: Operation) -> None:
        self.number = number
        self.name = name  # Unique in the schedule.
        self.origin_op = op  # Readers know the stage by this operation's outputs, whatever `op` becomes.
        self.inlined = False
        self.attachment: tuple[Self, Axis] | None = None
        self.attached: list[Self] = []  # The stages whose attachment is a loop of this one.
        self.redirects: dict[Tensor, Tensor] = {}  # Reads of a key go to its cached copy.
        self.scope = "global"
        self.double_buffered = False
        self.needed = TRUE  # Where this fails, nothing is computed, and no reader may use the element.
        self.restart(op)

    def restart(self, op: Operation) -> None:
        """Compute `op` from now on, with its plain loops."""
        self.op = op
        self.roots: tuple[Axis, ...] = ()
        if isinstance(op, ComputeOp | ScanOp):
            self.roots = (*op.axis, *op.reduce_axis) if isinstance(op, ComputeOp) else (op.scan_axis,)
        self.leaf_iter_vars = list(self.roots)
        self.origins = {axis: frozenset([axis]) for axis in self.roots}  # The root axes that each loop comes from.
        self.relations: list[Relation] = []
        self.marks: dict[Axis, str] = {}
        self.interleaving = 1
        self.unroll_limits: dict[Axis, int] = {}
        self.prefetches: list[Lookahead] = []
        self.alignments: dict[int, tuple[int, int]] = {}
        self.layout: Layout | None = None

    def detached_copy(self) -> Self:
        """A stage on which loop steps can be tried out, leaving this one and those attached to it as they are."""
        twin = copy.copy(self)
        vars(twin).update({name: held.copy() for name, held in vars(self).items() if isinstance(held, list | dict)})
        twin.attached = []
        return twin

    @property
    def tensor(self) -> Tensor:
        return self.origin_op.output()

    @property
    def all_iter_vars(self) -> list[Axis]:
        return list(self.origins)

    @property
    def inputs(self) -> list[Tensor]:
        """The tensors that the stage reads directly."""
        return [self.redirects.get(tensor, tensor) for tensor in self.op.input_tensors]

    def refuse(self, step: str, reason: str) -> ScheduleError:
        return ScheduleError(f"cannot {step} in stage {self.name!r}: {reason}")

    def loop_at(self, position: int, step: str) -> Axis:
        if not 0 <= position < len(self.leaf_iter_vars):
            raise self.refuse(step, f"it has no loop {position}; {self.describe_loops()}")
        return self.leaf_iter_vars[position]

    def describe_loops(self) -> str:
        if not self.leaf_iter_vars:
            return "it has no loops"
        return "its loops are " + ", ".join(repr(axis.name) for axis in self.leaf_iter_vars)

    def varying_roots(self, loop: Axis) -> set[Axis]:
        """The root axes on which the range of `loop` depends."""
        variables = frozenset().union(*(root.begin.vars | root.extent.vars for root in self.origins[loop]))
        return {root for root in self.roots if root.var in variables}

    def __repr__(self) -> str:
        return f"Stage({self.name!r})"
