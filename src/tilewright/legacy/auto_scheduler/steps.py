"""Ansor's steps, to and from native ones. A step is the list that a log holds, as a tuple.

A native step that Ansor lacks is written as a pragma whose text starts with "tilewright.", so that the line keeps
Ansor's format.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from graphlib import TopologicalSorter
from typing import Any, get_type_hints

from tilewright import te
from tilewright.adapter import Axis, Operation, producers_first
from tilewright.adapter import steps as native
from tilewright.errors import ScheduleError
from tilewright.legacy.te.schedule import Schedule
from tilewright.legacy.unsupported import refuse
from tilewright.te import PlaceholderOp, Stage, Tensor

AnsorStep = tuple[Any, ...]

_GPU_INDICES = [f"{level}.{axis}" for axis in "xyz" for level in ("blockIdx", "threadIdx")]
ANNOTATIONS = ("none", "unroll", "vectorize", "parallel", "vthread", *_GPU_INDICES, "tensorize")

# The fields after the code and the stage: i is an integer, l a list of them, and s a string.
_FIELDS = {"SP": "iili", "FSP": "iii", "FFSP": "ilii", "RE": "l", "FU": "l", "AN": "ii", "PR": "is", "SA": "iii"}
_FIELDS |= {"CA": "ii", "CI": "", "CR": "", "CHR": "sl", "CHW": "s", "RF": "ii"}

#: The native steps that have the same fields as one of Ansor's.
_TWINS: dict[str, Any] = {"RE": native.Reorder, "RF": native.Rfactor, "CHW": native.CacheWrite}
_TWINS |= {"CA": native.ComputeAt, "CI": native.ComputeInline, "CR": native.ComputeRoot}

#: The native steps that are written as pragmas. A loop or a dimension is the pragma's position, the rest its values.
_PRAGMAS: dict[str, Any] = {
    "tilewright.align": native.StorageAlign,
    "tilewright.double_buffer": native.DoubleBuffer,
    "tilewright.interleave": native.Interleave,
    "tilewright.online_softmax": native.OnlineSoftmax,
    "tilewright.pack": native.Pack,
    "tilewright.pack_factors": native.PackFactors,
    "tilewright.pipeline": native.Pipeline,
    "tilewright.prefetch": native.Prefetch,
    "tilewright.scope": native.SetScope,
    "tilewright.separate": native.Separate,
    "tilewright.skip_zeros": native.SkipZeros,
    "tilewright.tensorize": native.Tensorize,
    "tilewright.widen": native.Widen,
    "tilewright.winograd": native.Winograd,
}
_POSITIONS = {"loop", "dimension"}
_STAGE_FIELDS = {"stage", "target", "source"}


def parse_step(row: Any) -> AnsorStep:
    if not isinstance(row, list) or not row or row[0] not in _FIELDS:
        raise ValueError(f"{row!r} is not a step; the codes are {', '.join(_FIELDS)}")
    if "".join(map(_kind_of, row[1:])) != "i" + _FIELDS[row[0]]:
        raise ValueError(f"the step {row!r} has the wrong fields")
    return tuple(tuple(x) if type(x) is list else x for x in row)


def _kind_of(field: object) -> str:
    if isinstance(field, list) and all(type(entry) is int for entry in field):
        return "l"
    return {int: "i", bool: "i", str: "s"}.get(type(field), "?")


def stage_order(tensors: Sequence[Tensor]) -> list[Operation]:
    """The operations in the order in which Ansor numbers them."""
    numbers: dict[Operation, int] = {}
    stack = list(tensors)
    while stack:
        if (op := stack.pop().op) not in numbers:
            numbers[op] = len(numbers)
            stack += op.input_tensors
    sorter = TopologicalSorter({op: [tensor.op for tensor in op.input_tensors] for op in numbers})
    sorter.prepare()
    read = {tensor.op for op in numbers for tensor in op.input_tensors}
    ready, outputs = list(sorter.get_ready()), []
    while ready:
        ready.remove(op := max(ready, key=numbers.__getitem__))
        sorter.done(op)
        ready += sorter.get_ready()
        if op not in read and not isinstance(op, PlaceholderOp):
            outputs.append(op)
    return producers_first(outputs)


class Replay:
    """A native schedule, its stages by Ansor's ids, and Ansor's spelling of the steps taken so far."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.tensors = tensors
        ops = stage_order(tensors)
        # For Ansor, a returned tensor that another operation reads is no output, and may be inlined or attached.
        read = {tensor.op for op in ops for tensor in op.input_tensors}
        self.schedule: te.Schedule = Schedule([tensor for tensor in tensors if tensor.op not in read])
        self.stages = [self.schedule[op] for op in ops]
        self.steps: list[AnsorStep] = []

    def stage(self, number: int) -> Stage:
        if not 0 <= number < len(self.stages):
            raise ScheduleError(f"there is no stage {number}; the workload has {len(self.stages)}")
        return self.stages[number]

    def apply(self, step: AnsorStep) -> None:
        count = len(self.schedule.stages)
        try:
            self._apply(self.stage(step[1]), step)
        except ScheduleError as error:
            raise ScheduleError(f"step {len(self.steps)}, {list(step)}, does not fit the workload: {error}") from error
        self.steps.append(step)
        if added := [self.schedule.numbered(number) for number in range(count, len(self.schedule.stages))]:
            # A copy comes after its source. Other new stages take over the id, and the ids from there on move up.
            place = step[1] + 1 if isinstance(self.schedule.steps[-1], native.CacheRead) else step[1]
            self.stages[place:place] = added

    def _apply(self, stage: Stage, step: AnsorStep) -> None:
        def loop(position: int) -> Axis:
            return stage.loop_at(position, "apply the step")

        match step:
            case ("SP", _, position, _, lengths, inner_to_outer):
                _split(stage, loop(position), lengths, inner_to_outer)
            case ("FSP", _, position, source, count):
                lengths = self._lengths(source)
                _split(stage, loop(position), [*lengths[: count - 1], math.prod(lengths[count - 1 :])], True)
            case ("FFSP", _, position, sources, level, is_factor):
                length = math.prod(n for source in sources for n in self._lengths(source)[level : level + 1])
                _split(stage, loop(position), [length], is_factor)
            case ("FU", _, positions):
                stage.fuse(*map(loop, positions))
            case ("AN", _, position, annotation):
                _annotate(stage, loop(position), annotation)
            case ("PR", number, position, text):
                self._pragma(number, position, *text.split("$"))
            case ("SA", _, position, factor, offset):
                stage.storage_align(loop(position), factor, offset)
            case ("CR", _) if not (stage.attachment or stage.inlined):
                pass
            case ("CHR", _, scope, readers):
                self.schedule.cache_read(stage.tensor, scope, [self.stage(reader) for reader in readers])
            case ("CHW", _, scope):
                self.schedule.cache_write(stage.tensor, scope)
            case (code, *fields):
                self._take(_TWINS[code](*fields))

    def _take(self, step: native.Step) -> None:
        """Apply a native step in which stages go by Ansor's ids."""
        self.schedule.apply(_renumbered(step, lambda number: self.stage(number).number))

    def _lengths(self, source: int) -> list[int]:
        if not 0 <= source < len(self.steps) or self.steps[source][0] != "SP":
            raise ScheduleError(f"it follows step {source}, which is not an earlier split")
        return [length or 1 for length in self.steps[source][4]]

    def _pragma(self, number: int, position: int, name: str, *words: str) -> None:
        values = [int(word) if word.removeprefix("-").isdecimal() else word for word in words]
        match name, values:
            case "auto_unroll_max_step", [int(limit)]:
                if position < len(self.stage(number).leaf_iter_vars):
                    self._take(native.AutoUnroll(number, position, limit))
            case "tilewright.cache_output", [str(scope), int(output), *readers] if all(map(str.isdecimal, words[2:])):
                self._take(native.CacheRead(number, output, scope, tuple(map(int, readers))))
            case _ if name != "debug_skip_region":
                fields = get_type_hints(_PRAGMAS[name]) if name in _PRAGMAS else {}
                place = [position] if fields.keys() & _POSITIONS else []
                arguments = [number, *place, *values]
                if list(map(type, arguments)) != list(fields.values()):
                    raise ScheduleError(f"the pragma {name!r} is unknown, or has the wrong values")
                self._take(_PRAGMAS[name](*arguments))

    def apply_native(self, step: native.Step) -> None:
        by_ids = _renumbered(step, lambda number: self.stages.index(self.schedule.numbered(number)))
        self.apply(self._spelled(by_ids))

    def _spelled(self, step: native.Step) -> AnsorStep:
        number, *values = vars(step).values()

        def pragma(name: str, position: int, *words: object) -> AnsorStep:
            return "PR", number, position, "$".join([name, *map(str, words)])

        match step:
            case native.Split():
                extent = known_extent(self.stage(number), step.loop)
                return "SP", number, step.loop, extent, (step.length,), int(not step.fixes_outer)
            case native.Fuse():
                return "FU", number, tuple(range(step.loop, step.loop + step.count))
            case native.Mark():
                return "AN", number, step.loop, ANNOTATIONS.index(step.kind)
            case native.AutoUnroll():
                return pragma("auto_unroll_max_step", step.loop, max(step.max_steps, 0))
            case native.CacheRead(output=0):
                return "CHR", number, step.scope, step.readers
            case native.CacheRead():
                return pragma("tilewright.cache_output", 0, step.scope, step.output, *step.readers)
        (name,) = [name for name, kind in (_TWINS | _PRAGMAS).items() if isinstance(step, kind)]
        if name in _TWINS:
            return name, number, *values
        return pragma(name, *values) if vars(step).keys() & _POSITIONS else pragma(name, 0, *values)


def _renumbered(step: native.Step, new_number: Callable[[int], int]) -> native.Step:
    """`step` with another number for each stage that it names."""
    if isinstance(step, native.CacheRead):
        step = replace(step, readers=tuple(map(new_number, step.readers)))
    return replace(step, **{name: new_number(old) for name, old in vars(step).items() if name in _STAGE_FIELDS})


def known_extent(stage: Stage, position: int) -> int:
    extent = stage.loop_at(position, "split").extent
    return int(extent.value) if extent.is_const else 0


def _split(stage: Stage, loop: Axis, lengths: Sequence[int | None], inner_to_outer: bool) -> None:
    """A length of None is for the search to fill in, and counts as 1 until then."""
    known = [1 if length is None else length for length in lengths]
    for length in reversed(known) if inner_to_outer else known:
        loop = stage.split(loop, factor=length)[0] if inner_to_outer else stage.split(loop, nparts=length)[1]


def _annotate(stage: Stage, loop: Axis, annotation: int) -> None:
    if not 0 <= annotation < len(ANNOTATIONS):
        raise ScheduleError(f"there is no annotation {annotation}")
    kind = ANNOTATIONS[annotation]
    if kind == "tensorize":
        refuse("auto_scheduler.State.tensorize")
    if kind in ("unroll", "vectorize", "parallel"):
        getattr(stage, kind)(loop)
    elif kind != "none":
        stage.bind(loop, kind)
