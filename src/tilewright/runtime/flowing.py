"""A kernel that works sizes out as it runs. It gives each call a frame, and reads from that how the call went."""

import itertools
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from tilewright.errors import CallError, ExcusedError, SizeError, TooLargeError, needing_memory
from tilewright.ir import Expr, Substitution, const
from tilewright.ir.checks import raise_if_failed
from tilewright.runtime import frame as layout
from tilewright.runtime.arithmetic import Arithmetic
from tilewright.runtime.arrays import Array, as_sequence, check_count, label_of, view_of
from tilewright.runtime.artifact import Artifact, Parameter
from tilewright.runtime.bound import Bound, DenseCalls
from tilewright.runtime.frame import Frame, FrameFunctions
from tilewright.runtime.kernel import Kernel
from tilewright.runtime.recycling import kept_bytes
from tilewright.runtime.staging import Staging


def as_plain(artifact: Artifact) -> Artifact:
    """The code as a device sees it: the frame is its last input, and it takes no output of a shape that it finds."""

    def seen(parameter: Parameter) -> Parameter:
        if artifact.finds_shape_of(parameter):
            return replace(parameter, role="constant", shape=(0,))
        return replace(parameter, role="input") if parameter.role == "status" else parameter

    return replace(artifact, parameters=tuple(map(seen, artifact.parameters)), checks=(), findings=None)


class FlowKernel(Kernel):
    """`code` is that of `as_plain(artifact)`. Among the arrays for its results, any of a found shape may be None."""

    def __init__(self, artifact: Artifact, code: Kernel, functions: Callable[[], FrameFunctions]) -> None:
        assert artifact.findings
        self.artifact, self.parameters, self.target = artifact, artifact.parameters, artifact.target
        self.stored, self.inputs = code.stored, code.inputs[:-1]
        self.outputs = tuple(map(self.parameters.__getitem__, artifact.positions("output")))
        self._code, self._functions, self._checks = code, functions, artifact.findings.checks
        self._sizes = [*artifact.sizes, *artifact.findings.sizes]
        self._arithmetic = Arithmetic(self._sizes)
        #: The slots of each found shape, by the position of its output.
        self._shapes = {
            position: [*map(self._arithmetic.slot, each.shape)]
            for position, each in enumerate(self.outputs)
            if artifact.finds_shape_of(each)
        }
        self._spare_frames: list[Frame] = []
        self._entropy, self._serials = secrets.randbits(63), itertools.count()

    def __call__(self, *inputs: object, out: object = None) -> Any:
        check_count(inputs, self.inputs, "input")
        given = None if out is None else as_sequence(out)
        try:
            results = self._run(inputs, given, self._take_frame())
        except ExcusedError:
            if self.careful is None:
                raise
            return self.careful({each.name: x for each, x in zip(self.inputs, inputs, strict=True)})(*inputs, out=out)
        except _Refused as refused:
            other, passed = self._instead(inputs, given, refused.args[0])
            return other(*passed, out=out)
        return results[0] if len(results) == 1 else tuple(results)

    def bind(self, inputs: Sequence[object], outputs: Sequence[object], sizes: Mapping[Any, int] = {}) -> Bound:
        check_count(inputs, self.inputs, "input")
        frame, fixed = self._new_frame(), [layout.ENTROPY, layout.SERIAL]
        bound = self._code.bind([*inputs, frame.words], self._known(outputs), sizes)

        def run() -> None:
            frame.words[fixed] = self._entropy, next(self._serials)
            bound.run()
            self._raise_if_failed(frame)
            self._found(frame, outputs)

        def repeat(number: int) -> float:
            frame.words[fixed] = 0  # Random numbers may decide how much work there is.
            seconds = bound.time(number) * number
            self._raise_if_failed(frame)
            return seconds

        return Bound(DenseCalls(run, repeat), Staging((), (), (), ()), lambda: None)

    def specialize(self, *inputs: object) -> Kernel:
        found = self.variants and self.variants.route(inputs, fixed=True)
        if not found and self.artifact.sizes:
            raise CallError("a loaded kernel holds only its code, so it cannot be specialised; build it again")
        return found[0] if found else self

    def sizes_for(self, inputs: Sequence[object], outputs: Sequence[object] | None = None) -> dict[Expr, int]:
        """The value of each open size in a call with these arrays. It makes the call, to have those that it finds."""
        check_count(inputs, self.inputs, "input")
        frame = self._new_frame()
        frame.words[layout.ENTROPY] = 0
        self._code(*inputs, frame.words)
        self._raise_if_failed(frame)
        return self._reached(frame)

    def _reached(self, frame: Frame) -> dict[Expr, int]:
        return {size: x for size, x in zip(self._sizes, frame.sizes, strict=True) if x != layout.UNREACHED}

    def _run(self, inputs: Sequence[object], given: Sequence[object] | None, frame: Frame) -> list[object]:
        try:
            known = self._code(*inputs, frame.words, out=None if given is None else self._known(given))
        except SizeError as refusal:
            raise _Refused(refusal) from None
        self._raise_if_failed(frame)
        found, others = self._found(frame, given), iter(as_sequence(known))
        if frame.held_bytes <= kept_bytes():
            self._spare_frames.append(frame)
        return [found[position] if position in found else next(others) for position in range(len(self.outputs))]

    def _take_frame(self) -> Frame:
        try:
            frame = self._spare_frames.pop()
        except IndexError:
            frame = self._new_frame()
        frame.words[layout.SERIAL] = next(self._serials)
        return frame

    def _new_frame(self) -> Frame:
        return Frame(self._code.inputs[-1].shape[0], len(self._sizes), self._functions(), self._entropy)

    def _known(self, outputs: Sequence[object]) -> list[object]:
        check_count(outputs, self.outputs, "output")
        return [each for position, each in enumerate(outputs) if position not in self._shapes]

    @needing_memory("for the outputs")
    def _found(self, frame: Frame, given: Sequence[object] | None) -> dict[int, object]:
        values, found = self._arithmetic(frame.sizes) if self._shapes else [], dict[int, object]()
        for block, (position, slots) in enumerate(self._shapes.items(), layout.FIRST_OUTPUT_BLOCK):
            parameter, target = self.outputs[position], given and given[position]
            array = np.empty([values[slot] for slot in slots], parameter.dtype.numpy)
            frame.copy_block(block, array)
            found[position] = array if not given or target is None else _filled(target, array, parameter)
        return found

    def _raise_if_failed(self, frame: Frame) -> None:
        if not (code := int(frame.words[layout.CODE])):
            return
        detail = int(frame.words[layout.DETAIL])
        sizes = self._reached(frame)
        at = Substitution({size: const(value) for size, value in sizes.items()})
        if code == layout.INTERRUPTED:
            frame.raise_exception()
        if code == layout.NO_MEMORY:
            amount = "more bytes than 64 bits can count" if detail < 0 else f"{detail:,} bytes"
            largest = sorted(
                self.artifact.findings.sizes if self.artifact.findings else (), key=lambda x: -sizes.get(x, 0)
            )
            raise TooLargeError(f"there is not enough memory for a tensor of {amount}{_since(largest[:1], sizes)}")
        if code <= len(self.artifact.checks):
            check = self.artifact.checks[code - 1]
            lowest, highest = (int(at(x)) if isinstance(x, Expr) else x for x in (check.lowest, check.highest))
            raise_if_failed([check._replace(lowest=lowest, highest=highest)], [1, detail])
        condition, reason, excuse = self._checks[code - len(self.artifact.checks) - 1]
        message = reason + _since(sorted(condition.vars, key=lambda size: size.rank), sizes)
        raise ExcusedError(message) if at(excuse).is_const and at(excuse).value else CallError(message)

    def _dense_calls(self, *arguments: object) -> NoReturn:
        raise AssertionError("its code makes the calls")


class _Refused(Exception):
    """The code does not take these shapes. Other code may."""


def _since(named: Sequence[Expr], sizes: Mapping[Expr, int]) -> str:
    told = " and ".join(f"{size.name!r} is {sizes[size]}" for size in named if size in sizes)
    return told and f", since {told}"


def _filled(target: object, array: Array, parameter: Parameter) -> object:
    view = view_of(target, parameter)
    if (view.shape, view.dtype) != (array.shape, array.dtype) or not view.flags.writeable:
        raise CallError(
            f"{label_of(parameter)} must be a writable {parameter.dtype} array, here of shape {array.shape}"
        )
    view[...] = array
    return target
