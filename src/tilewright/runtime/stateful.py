"""A kernel with state: it passes each call of a session what the one before has left."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn, cast

from tilewright.errors import CallError, ExcusedError, OutOfMemoryError, SizeError, TooLargeError
from tilewright.ir import Expr, index
from tilewright.runtime.arrays import Array, aligned_empty, as_sequence, in_order
from tilewright.runtime.artifact import Artifact, Parameter, StatePair
from tilewright.runtime.extents import Sized
from tilewright.runtime.kernel import Kernel
from tilewright.runtime.recycling import CallMemory, check_affordable
from tilewright.runtime.session import HAS_STATE, Held, Session, with_empty_state
from tilewright.runtime.sizing import Sizing

_LEAST_ROOM = 64  # Steps along the axis that a new buffer has to spare, if that is more than half of its length.


class StatefulKernel(Kernel):
    """`code` takes the state as it is stored. Sizes are solved and explained on the shapes that the model declares.

    State that grows in place is written only past its end, and any other goes to new memory. So a call never touches
    the values that it was given.
    """

    def __init__(self, code: Kernel) -> None:
        self._code, artifact = code, code.artifact
        self.artifact, self.parameters, self.target, self.stored = artifact, code.parameters, code.target, code.stored
        self._pairs, defined = artifact.state, _as_defined(artifact)
        sources, results = [pair.input for pair in self._pairs], [pair.output for pair in self._pairs]
        inputs = [position for position in artifact.positions("input") if position not in sources]
        others = [pair.instead for pair in self._pairs if pair.instead is not None]
        outputs = [position for position in artifact.positions("output") if position not in (*results, *others)]
        self.inputs, self.outputs, self.state = (tuple(defined[n] for n in each) for each in (inputs, outputs, sources))
        self._input_names = [each.name for each in self.inputs]
        # Here the state comes before the other inputs, so that an error blames those, and after the other outputs.
        self._input_order = [*map([*sources, *inputs].index, artifact.positions("input"))]
        self._output_order = [*map([*outputs, *results, *others].index, artifact.positions("output"))]
        self._own_order = [*map(artifact.positions("output").index, [*outputs, *results, *others])]
        #: The outputs that the code allocates. Here they are planned as empty.
        self._found = [n for n, x in enumerate([*outputs, *results]) if artifact.finds_shape_of(defined[x])]
        planned = [defined[n] for n in (*outputs, *results)]
        planned = [replace(each, shape=(0,)) if n in self._found else each for n, each in enumerate(planned)]
        self._other_count = len(others)
        capacities = {self.parameters[pair.output].shape[pair.axis] for pair in self._pairs if pair.axis is not None}
        self._sizing = Sizing(
            [size for size in artifact.sizes if size not in capacities],
            [*self.state, *self.inputs],
            planned,
            [each for each in artifact.requirements if capacities.isdisjoint(each.condition.vars)],
        )
        self._memory = CallMemory(planned)

    def start(self, state: Mapping[str, object] | None = None) -> Session:
        return Session(self, state)

    def step(self, inputs: Mapping[str, object], held: Held) -> tuple[dict[str, Array], Held]:
        """The outputs of one call, and the state after it."""
        given = in_order(inputs, self._input_names, self.inputs, self.variants.optional_inputs if self.variants else ())
        if len(held.values) < len(self.state):
            declared = zip((each.shape for each in self.inputs), given, strict=True)
            held = Held(with_empty_state(held.values, self._at_first(), declared))
        if len(inputs) > len(given) and (other := self._other(inputs, held)):
            return other.step(inputs, held)
        try:
            return self._step(given, held)
        except ExcusedError:
            if self.careful is None:
                raise
            other = cast(StatefulKernel, self.careful({**inputs, **held.values}))
        except SizeError:
            other = None
            with suppress(CallError):  # The first refusal says more about the state.
                other = self._other(inputs, held)
            if other is None:
                raise
        return other.step(inputs, held)

    def _other(self, inputs: Mapping[str, object], held: Held) -> "StatefulKernel | None":
        return cast(StatefulKernel | None, self.variants and self.variants.kernel_for({**inputs, **held.values}))

    def _at_first(self) -> list[Parameter]:
        """What is appended to starts with nothing, whichever other input has a dimension of that name."""
        return [
            each if pair.axis is None else replace(each, shape=_along(each.shape, pair.axis, 0))
            for each, pair in zip(self.state, self._pairs, strict=True)
        ]

    def _step(self, inputs: Sequence[object], held: Held) -> tuple[dict[str, Array], Held]:
        values = [held.values[each.name] for each in self.state]
        arguments, count = [*values, *inputs], len(self.outputs)
        sized = self._sizing.guess(arguments) if held.owner is self else None
        if sized is None or sized.input_shapes[: len(values)] != [value.shape for value in values]:
            sized = self._checked(arguments, held)
        shapes, buffers = sized.output_shapes[count:], held.buffers
        try:
            if held.owner is not self or not buffers or not all(map(_has_room, self._pairs, buffers, shapes)):
                buffers = self._larger_buffers(values, self._checked(arguments, held))
            outputs: list[Any] = self._memory.outputs(sized, [*[None] * count, *buffers])
        except MemoryError as error:
            problem = error if isinstance(error, OutOfMemoryError) else "there is not enough memory"
            raise TooLargeError(f"{problem}, since {self._sizing.explained(self._checked(arguments, held))}") from None
        passed = [x if pair.axis is None else x.shape[pair.axis] for x, pair in zip(values, self._pairs, strict=True)]
        passed += inputs
        outputs += [None] * self._other_count
        for n in self._found:
            outputs[n] = None
        try:
            made = self._code(*map(passed.__getitem__, self._input_order), out=[outputs[n] for n in self._output_order])
        except CallError:
            self._checked(arguments, held)  # It knows better what to call the state.
            raise
        if self.artifact.findings:
            outputs = [*map(as_sequence(made).__getitem__, self._own_order)]
        after, others = {}, iter(outputs[count + len(shapes) :])
        for each, pair, old, new, shape in zip(self.state, self._pairs, values, outputs[count:], shapes, strict=False):
            if pair.instead is not None and len(other := next(others)):
                new, buffers = other[0], ()  # The next call copies it into new ones.
            elif pair.axis is not None:
                new = new[(slice(None),) * pair.axis + (slice(shape[pair.axis]),)]
            after[each.name] = old if pair.stays and not new.size else new
        return {each.name: x for each, x in zip(self.outputs, outputs, strict=False)}, Held(after, buffers, self)

    def _checked(self, arguments: Sequence[object], held: Held) -> Sized:
        try:
            return self._sizing.check(arguments)
        except SizeError as error:
            if held.owner is None:
                raise
            advice = "The state has its sizes from the session's earlier calls, until reset() empties it"
            raise SizeError(f"{error}. {advice}", error.requirement) from None

    def _larger_buffers(self, values: Sequence[Array], sized: Sized) -> list[Array | None]:
        """All grow together, and by a share of their length, so that a step's part in the copying is constant."""
        check_affordable(sized)
        buffers: list[Array | None] = [None] * len(values)
        shapes = sized.output_shapes[len(self.outputs) :]
        for n, (pair, value, shape) in enumerate(zip(self._pairs, values, shapes, strict=True)):
            if pair.axis is not None:
                capacity = shape[pair.axis] + max(shape[pair.axis] // 2, _LEAST_ROOM)
                label = f"the state {self.state[n].name!r}"
                buffers[n] = buffer = aligned_empty(_along(shape, pair.axis, capacity), value.dtype, label)
                buffer[tuple(map(slice, value.shape))] = value
        return buffers

    def _refuse(self, *arguments: object, **options: object) -> NoReturn:
        raise CallError(HAS_STATE)

    __call__ = run = bind = sizes_for = specialize = _dense_calls = _refuse


def _has_room(pair: StatePair, buffer: Array | None, shape: tuple[int, ...]) -> bool:
    return buffer is None or pair.axis is None or shape[pair.axis] <= buffer.shape[pair.axis]


def _as_defined(artifact: Artifact) -> list[Parameter]:
    """The parameters, with the shapes that the state has in the model."""
    parameters = list(artifact.parameters)
    for pair in artifact.state:
        old, new = parameters[pair.input], parameters[pair.output]
        if pair.axis is not None and old.size is not None and pair.length is not None:
            parameters[pair.input] = Parameter(old.name, _along(new.shape, pair.axis, old.size), new.dtype, "input")
            parameters[pair.output] = replace(new, shape=_along(new.shape, pair.axis, pair.length))
    return parameters


def _along(shape: Sequence[Any], axis: int, length: int | Expr) -> tuple[Any, ...]:
    return (*shape[:axis], index.as_size(length) if isinstance(length, Expr) else length, *shape[axis + 1 :])
