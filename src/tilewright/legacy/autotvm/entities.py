"""The values that AutoTVM's knobs take."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from tilewright.adapter import Axis
from tilewright.legacy.error import ArgumentError
from tilewright.te import Schedule


def _loop_at(loops: Sequence[Axis], position: object) -> Axis:
    if not isinstance(position, Integral) or not 0 <= int(position) < len(loops):
        raise ArgumentError(f"the configuration names loop {position!r}, but the template has {len(loops)} there")
    return loops[int(position)]


@dataclass(repr=False)
class SplitEntity:
    size: list[int]

    def apply(self, sch: Schedule, op: Any, axis: Axis) -> list[Axis]:
        loops = []
        for level in range(1, len(self.size)):
            outer, axis = sch[op].split(axis, math.prod(self.size[level:]))
            loops.append(outer)
        return [*loops, axis]

    def __repr__(self) -> str:
        return str(self.size)


@dataclass(repr=False)
class ReorderEntity:
    perm: list[int]

    def apply(self, sch: Schedule, op: Any, axes: Sequence[Axis]) -> list[Axis]:
        order = [_loop_at(axes, position) for position in self.perm if position < len(axes)]
        sch[op].reorder(*order)
        return order

    def __repr__(self) -> str:
        return str(self.perm)


@dataclass(repr=False)
class AnnotateEntity:
    anns: list[Any]

    def apply(
        self,
        sch: Schedule,
        op: Any,
        axes: Sequence[Axis],
        axis_lens: Sequence[int] | None = None,
        max_unroll: int | None = None,
        vec_size: Sequence[int] | None = None,
        cfg: Any = None,
        source: Sequence[Sequence[Any]] | None = None,
    ) -> list[Axis]:
        loops, stage = list(axes), sch[op]
        if source is not None:  # locate_cache: the marks are positions.
            for tensors, position in zip(source, self.anns, strict=False):
                for tensor in tensors:
                    sch[tensor].compute_at(stage, _loop_at(loops, position))
            return loops
        for n, mark in enumerate(self.anns):
            if mark == "none":
                continue
            loop = _loop_at(loops, n)
            if mark == "unroll":
                if max_unroll and axis_lens and axis_lens[n] > max_unroll:
                    cfg.raise_error("Too large factor for unrolling")
                stage.unroll(loop)
            elif mark == "vec":
                if vec_size and axis_lens and axis_lens[n] not in vec_size:
                    cfg.raise_error("Wrong size of lanes in vectorization")
                stage.vectorize(loop)
            elif mark == "fuse" and n + 1 < len(loops):
                loops[n + 1] = stage.fuse(loop, loops[n + 1])
            else:
                stage.bind(loop, mark)
        return loops

    def __repr__(self) -> str:
        return str(self.anns)


@dataclass(repr=False)
class OtherOptionEntity:
    val: Any

    def __repr__(self) -> str:
        return str(self.val)


_KINDS = {"sp": SplitEntity, "re": ReorderEntity, "an": AnnotateEntity, "ot": OtherOptionEntity}


def encode_entity(entity: Any) -> tuple[str, Any]:
    (value,) = vars(entity).values()
    return next(code for code, kind in _KINDS.items() if isinstance(entity, kind)), value


def decode_entity(code: str, value: Any) -> Any:
    entries = {"sp": Integral, "re": Integral, "an": str | Integral}.get(code)
    if code not in _KINDS or (entries and not (isinstance(value, list) and all(isinstance(x, entries) for x in value))):
        raise ArgumentError(f"{value!r} is not a knob of kind {code!r}; the kinds are {', '.join(_KINDS)}")
    return _KINDS[code](value)
