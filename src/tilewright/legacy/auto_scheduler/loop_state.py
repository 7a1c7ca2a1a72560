"""Ansor's `State`: a list of steps, seen through the native schedule that they make."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from tilewright.adapter import Axis, FuseRelation, Operation
from tilewright.errors import ScheduleError
from tilewright.legacy.auto_scheduler.steps import ANNOTATIONS, AnsorStep, Replay, known_extent
from tilewright.legacy.containers import boxed_range
from tilewright.te import PlaceholderOp
from tilewright.te import Stage as NativeStage


class Replayer(Hashable, Protocol):
    """What a state needs of its `ComputeDAG`."""

    def replay(self, state: State | StateObject) -> Replay: ...


@dataclass(frozen=True)
class StateObject:
    """A state that cannot change. One from a log has no DAG, and so no stages."""

    transform_steps: tuple[AnsorStep, ...] = ()
    dag: Replayer | None = field(default=None, compare=False, repr=False)

    @property
    def stages(self) -> list[Stage]:
        return _stages_after(self.transform_steps, self.dag) if self.dag else []

    def __str__(self) -> str:
        return str(State(self, self.dag)) if self.dag else "\n".join(map(str, self.transform_steps))


@functools.lru_cache(8)  # A custom rule asks at every stage.
def _stages_after(steps: tuple[AnsorStep, ...], dag: Replayer) -> list[Stage]:
    return State(StateObject(steps), dag).stages


@dataclass(frozen=True)
class Iterator:
    name: str = field(compare=False)  # A later split renumbers it.
    range: Any  # None where the attachment decides it.
    iter_kind: int
    annotation: int = field(compare=False)
    serial: tuple[int, int, str]  # The stage, and which of its loops; the same in every replay.


@dataclass(frozen=True)
class Stage:
    op: Operation
    iters: list[Iterator]
    compute_at: int


def _loop_names(stage: NativeStage) -> dict[Axis, str]:
    """The pieces of an axis are NAME.0, NAME.1, ... from the outside in, and a fused loop is a@b@."""
    pieces = {axis: [axis] for axis in stage.roots}  # What has become of each axis and each fused loop, in order.
    for relation in stage.relations:
        if isinstance(relation, FuseRelation):
            pieces[relation.fused] = [relation.fused]
        else:
            loops = next(loops for loops in pieces.values() if relation.parent in loops)
            position = loops.index(relation.parent)
            loops[position : position + 1] = relation.outer, relation.inner
    fused_from = {each.fused: each.parts for each in stage.relations if isinstance(each, FuseRelation)}
    names = {axis: axis.name for axis in stage.roots}
    for whole, loops in pieces.items():
        if whole in fused_from:
            names[whole] = "".join(f"{names[part]}@" for part in fused_from[whole]) or "singleton"
        names |= {loop: f"{names[whole]}.{n}" for n, loop in enumerate(loops) if loop is not whole}
    return names


def _iterators(stage: NativeStage) -> list[Iterator]:
    names = _loop_names(stage)
    serials = {loop: (stage.number, n, loop.name) for n, loop in enumerate(stage.all_iter_vars)}
    return [
        Iterator(
            names[loop],
            boxed_range(loop.dom) if loop.extent.is_const and (loop.reduces or not stage.attachment) else None,
            int(loop.reduces),
            ANNOTATIONS.index(stage.marks.get(loop, "none")),
            serials[loop],
        )
        for loop in stage.leaf_iter_vars
    ]


class State:
    def __init__(self, state_object: StateObject, dag: Replayer) -> None:
        self.compute_dag = dag
        self._replay: Replay = dag.replay(state_object)

    @property
    def state_object(self) -> StateObject:
        return StateObject(tuple(self._replay.steps), self.compute_dag)

    @property
    def transform_steps(self) -> tuple[AnsorStep, ...]:
        return tuple(self._replay.steps)

    @property
    def stages(self) -> list[Stage]:
        return [self[number] for number in range(len(self._replay.stages))]

    @property
    def stage_ops(self) -> list[Operation]:
        return [stage.op for stage in self._replay.stages]

    def __getitem__(self, key: Any) -> Stage:
        stage = self._replay.stage(self._id(key))
        return Stage(stage.op, _iterators(stage), 1 if stage.inlined else 2 if stage.attachment else 0)

    def copy(self) -> State:
        return State(self.state_object, self.compute_dag)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, State | StateObject) and self.transform_steps == other.transform_steps

    def _id(self, stage: Any) -> int:
        if isinstance(stage, int):
            return stage
        stage = getattr(stage, "op", stage)
        # The operations of added stages are made anew at each replay, so those of a copy are known by name.
        found = [n for n, each in enumerate(self._replay.stages) if stage is each.op or stage is each.origin_op]
        found += [n for n, each in enumerate(self._replay.stages) if each.op.name == getattr(stage, "name", None)]
        if not found:
            raise ScheduleError(f"{stage!r} is not a stage of this state")
        return found[0]

    def _place(self, stage: Any, iterator: Iterator) -> tuple[int, int]:
        number = self._id(stage)
        loops = self[number].iters
        for position, loop in enumerate(loops):
            if loop.serial == iterator.serial:
                return number, position
        raise ScheduleError(
            f"the iterator {iterator.name!r} was split or fused, or is not of stage {number}, "
            f"whose loops are now {[loop.name for loop in loops]}"
        )

    def _take(self, step: AnsorStep, first: int = 0, count: int = 0) -> list[Iterator]:
        self._replay.apply(step)
        return self[step[1]].iters[first : first + count]

    def split(self, stage: Any, iterator: Iterator, lengths: Sequence[Any], inner_to_outer: bool = True) -> Any:
        number, at = self._place(stage, iterator)
        extent, sizes = known_extent(self._replay.stage(number), at), tuple(n and int(n) for n in lengths)
        return self._take(("SP", number, at, extent, sizes, int(inner_to_outer)), at, len(sizes) + 1)

    def follow_split(self, stage: Any, iterator: Iterator, src_step_id: int, n_split: int) -> Any:
        number, at = self._place(stage, iterator)
        return self._take(("FSP", number, at, src_step_id, n_split), at, n_split + 1)

    def follow_fused_split(
        self, stage: Any, iterator: Iterator, src_step_ids: Sequence[int], level: int, factor_or_nparts: bool
    ) -> Any:
        number, at = self._place(stage, iterator)
        return self._take(("FFSP", number, at, tuple(src_step_ids), level, int(factor_or_nparts)), at, 2)

    def reorder(self, stage: Any, order: Sequence[Iterator]) -> None:
        self._take(("RE", self._id(stage), tuple(self._place(stage, each)[1] for each in order)))

    def fuse(self, stage: Any, iters: Sequence[Iterator]) -> Iterator:
        positions = tuple(self._place(stage, each)[1] for each in iters)
        return self._take(("FU", self._id(stage), positions), min(positions, default=0), 1)[0]

    def bind(self, stage: Any, iterator: Iterator, thread_name: str) -> Iterator:
        if thread_name not in ANNOTATIONS:
            raise ScheduleError(f"cannot bind to {thread_name!r}; choose from {', '.join(ANNOTATIONS[4:-1])}")
        number, at = self._place(stage, iterator)
        return self._take(("AN", number, at, ANNOTATIONS.index(thread_name)), at, 1)[0]

    def parallel(self, stage: Any, iterator: Iterator) -> Iterator:
        return self.bind(stage, iterator, "parallel")

    def vectorize(self, stage: Any, iterator: Iterator) -> Iterator:
        return self.bind(stage, iterator, "vectorize")

    def unroll(self, stage: Any, iterator: Iterator, max_unroll: int | None = None) -> Iterator:
        if max_unroll is not None and max_unroll >= 0 and iterator.range and iterator.range.extent > max_unroll:
            return iterator
        return self.bind(stage, iterator, "unroll")

    def pragma(self, stage: Any, iterator: Iterator, pragma_type: str) -> None:
        self._take(("PR", *self._place(stage, iterator), pragma_type))

    def storage_align(self, stage: Any, iterator: Iterator, factor: int, offset: int) -> None:
        self._take(("SA", *self._place(stage, iterator), factor, offset))

    def compute_at(self, stage: Any, target_stage: Any, target_iter: Iterator) -> None:
        self._take(("CA", self._id(stage), *self._place(target_stage, target_iter)))

    def compute_inline(self, stage: Any) -> None:
        self._take(("CI", self._id(stage)))

    def compute_root(self, stage: Any) -> None:
        self._take(("CR", self._id(stage)))

    def cache_read(self, stage: Any, scope_name: str, reader_stages: Sequence[Any]) -> Operation:
        self._take(("CHR", number := self._id(stage), scope_name, tuple(map(self._id, reader_stages))))
        return self[number + 1].op

    def cache_write(self, stage: Any, scope_name: str) -> Operation:
        self._take(("CHW", number := self._id(stage), scope_name))
        return self[number].op

    def rfactor(self, stage: Any, iterator: Iterator, factor_iter_id: int) -> Operation:
        number, at = self._place(stage, iterator)
        self._take(("RF", number, at, factor_iter_id))
        return self[number].op

    def __str__(self) -> str:
        stages = self._replay.stages
        lines = ["Placeholder: " + ", ".join(x.name for x in stages if isinstance(x.op, PlaceholderOp))]
        roots = [x for x in stages if not (isinstance(x.op, PlaceholderOp) or x.inlined or x.attachment)]
        pending: list[str | tuple[NativeStage, str]] = [(stage, "") for stage in reversed(roots)]
        while pending:
            if isinstance(item := pending.pop(), str):
                lines.append(item)
            else:
                pending += reversed(_nest(*item, stages))
        return "\n".join(lines) + "\n"


def _nest(stage: NativeStage, indent: str, order: list[NativeStage]) -> list[str | tuple[NativeStage, str]]:
    items: list[str | tuple[NativeStage, str]] = []
    for loop, iterator in zip(stage.leaf_iter_vars, _iterators(stage), strict=True):
        if not iterator.range or iterator.range.extent != 1:
            extent = f"{iterator.range.min},{iterator.range.extent}" if iterator.range else None
            items.append(f"{indent}{stage.marks.get(loop, 'for')} {iterator.name} ({extent})")
            indent += "  "
        inside = [other for other in stage.attached if other.attachment and other.attachment[1] is loop]
        items += [(other, indent) for other in sorted(inside, key=order.index)]
    return [*items, f"{indent}{stage.name} = ..."]
