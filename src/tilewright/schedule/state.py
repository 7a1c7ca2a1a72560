"""What a step is, and what the steps so far have made of each operation and of the whole list of them."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Self, TypeVar, dataclass_transform

from tilewright.errors import ScheduleError
from tilewright.instructions import Instruction
from tilewright.ir import TRUE, Axis, ComputeOp, Expr, FlowOp, Operation, PlaceholderOp, ScanOp, Tensor
from tilewright.ir.order import UniqueNames, dag_order
from tilewright.schedule.relations import Relation

THREAD_TAGS = (*(f"{level}.{axis}" for level in ("blockIdx", "threadIdx") for axis in "xyz"), "vthread")
SCOPES = ("global", "local", "shared")


@dataclass_transform(frozen_default=True)
@dataclass(frozen=True)
class Step:
    """One change to a schedule, as data. Each subclass is a frozen dataclass too."""

    stage: int  # The DAG's operations are numbered in order, and then added stages as they are made.

    takes_placeholders = False

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)

    def apply(self, stage: StageState) -> Any:
        """Check everything, and only then change `stage`. Returns the loops or tensors that this made."""
        raise NotImplementedError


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


class Tensorized(NamedTuple):
    """An instruction has taken the reduction `loops` over."""

    instruction: Instruction
    loops: tuple[Axis, ...]
    readings: tuple[tuple[Expr, ...], ...]  # Each way in which parts of the formula can be its operands.


class StageState:
    def __init__(self, schedule: ScheduleState[StageState], name: str, op: Operation) -> None:
        self.schedule = schedule
        self.number = -1  # Steps name the stage by this, once its schedule has given it one.
        self.name = name  # Unique in the schedule.
        self.origin_op = op  # Readers know the stage by this operation's outputs, whatever `op` becomes.
        self.inlined = False
        self.attachment: tuple[Self, Axis] | None = None
        self.attached: list[Self] = []  # The stages whose attachment is a loop of this one.
        self.slides = False  # Whether it keeps its elements from one step of that loop to the next.
        self.redirects: dict[Tensor, Tensor] = {}  # Reads of a key go to its cached copy.
        self.scope = "global"
        self.double_buffered = False
        self.depth = 1  # How many iterations' tiles a GPU holds at once.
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
        self.tensorized: Tensorized | None = None

    def move(self, attachment: tuple[Self, Axis] | None, inlined: bool = False) -> None:
        if self.attachment:
            self.attachment[0].attached.remove(self)
        if attachment:
            attachment[0].attached.append(self)
        self.attachment, self.inlined, self.slides = attachment, inlined, False

    def detached_copy(self) -> Self:
        """A stage on which loop steps can be tried out, leaving this one and those attached to it as they are."""
        twin = copy.copy(self)
        vars(twin).update({name: held.copy() for name, held in vars(self).items() if isinstance(held, list | dict)})
        twin.number, twin.attached = -1, []
        return twin

    @property
    def tensor(self) -> Tensor:
        """The tensor that the stage computes, or the first of several."""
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

    def position_of(self, loop: Any, action: str) -> int:
        for position, leaf in enumerate(self.leaf_iter_vars):
            if leaf is loop:
                return position
        if not isinstance(loop, Axis):
            raise self.refuse(action, f"expected one of its loops, not {loop!r}; {self.describe_loops()}")
        cause = "it was split or fused" if loop in self.origins else "it is not a loop of this stage"
        raise self.refuse(f"{action} {loop.name!r}", f"{cause}; {self.describe_loops()}")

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


AnyStage = TypeVar("AnyStage", bound=StageState, covariant=True)


class ScheduleState(Generic[AnyStage]):
    stage_class: type[Any] = StageState

    def __init__(self, outputs: Sequence[Operation]) -> None:
        self.outputs = tuple(outputs)
        #: Set by a space whose schedule is for a definition of its own: the arguments of that definition.
        self.arguments: Sequence[Tensor] | None = None
        #: The stages, with each producer before its consumers.
        self.stages: list[AnyStage] = []
        self.history: list[Step] = []
        self._names: UniqueNames[Operation] = UniqueNames()
        self._numbered: list[AnyStage] = []
        self._stage_of: dict[Operation, AnyStage] = {}
        for op in dag_order(self.outputs):
            if isinstance(op, FlowOp):
                raise ScheduleError(f"{op.name!r} runs between tasks, so one schedule cannot hold it; see tw.partition")
            self.insert(len(self.stages), op)

    @property
    def steps(self) -> tuple[Step, ...]:
        """The steps applied so far, which `Schedule.replay` can apply again."""
        return tuple(self.history)

    def apply(self, step: Step) -> Any:
        """Carry out a step and return what it made. A refused step changes nothing."""
        stage = self.numbered(step.stage)
        if isinstance(stage.op, PlaceholderOp) and not step.takes_placeholders:
            raise stage.refuse("schedule anything", "it is a placeholder; cache_read makes a stage that copies it")
        if (scope := getattr(step, "scope", "global")) not in SCOPES:
            raise stage.refuse(f"use the scope {scope!r}", f"the scopes are {', '.join(SCOPES)}")
        made = step.apply(stage)
        self.history.append(step)
        return made

    def __getitem__(self, key: Tensor | Operation | StageState) -> AnyStage:
        op = key.op if isinstance(key, Tensor) else key.origin_op if isinstance(key, StageState) else key
        if not isinstance(op, Operation) or op not in self._stage_of:
            raise ScheduleError(f"{key!r} is not part of this schedule")
        return self._stage_of[op]

    def __contains__(self, key: Tensor | Operation) -> bool:
        return (key.op if isinstance(key, Tensor) else key) in self._stage_of

    def numbered(self, number: int) -> AnyStage:
        if not 0 <= number < len(self._numbered):
            raise ScheduleError(f"a step names stage {number}, but there are {len(self._numbered)} stages")
        return self._numbered[number]

    def insert(self, position: int, op: Operation, numbered: bool = True) -> AnyStage:
        """Add a stage. No step can name it until it is numbered."""
        stage: AnyStage = self.stage_class(self, self._names(op, op.name), op)
        self._stage_of[op] = stage
        self.stages.insert(position, stage)
        if numbered:
            self.give_number(op)
        return stage

    def give_number(self, op: Operation) -> None:
        self[op].number = len(self._numbered)
        self._numbered.append(self[op])

    def rewrite(self, stage: StageState, op: ComputeOp) -> None:
        """Make a stage compute `op` from now on. Its earlier operations still find it."""
        self._stage_of[op] = self[stage]
        stage.restart(op)
