"""Calls that remember: each takes some of its inputs from the outputs of the one before."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from threading import RLock
from typing import Any, NamedTuple, Protocol

import numpy as np

from tilewright.errors import CallError, needing_memory
from tilewright.ir.values import with_sign
from tilewright.runtime.arrays import Array, aligned_copy, check_dtype, view_of
from tilewright.runtime.artifact import Parameter

HAS_STATE = "this kernel has state, so it is called through a session: kernel.start().run(inputs)"
HAS_NO_STATE = "this kernel has no state; give its model some with tw.load_onnx(..., state=True)"


class Held(NamedTuple):
    """A session's state between two calls. Nothing ever changes its `values`, so to keep it is to undo a call."""

    values: Mapping[str, Array]  # By the input's name. One that is missing is still empty.
    buffers: Sequence[Array | None] = ()  # What the values are the front of, as `owner` laid them out.
    owner: object = None


class Stepper(Protocol):
    """What runs a session's calls."""

    @property
    def state(self) -> Sequence[Parameter]:
        """The inputs that come from the call before."""

    def step(self, inputs: Mapping[str, object], held: Held) -> tuple[dict[str, Array], Held]:
        """The outputs of one call, and the state after it."""


class Session:
    """One sequence of calls to a kernel with state, such as one text that a decoder writes. `kernel.start()` makes it.

    Sessions share the kernel's weights, and different ones run at the same time. `copy.copy` gives a session that goes
    on from the same point by itself.
    """

    def __init__(self, kernel: Stepper, state: Mapping[str, object] | None = None) -> None:
        self._kernel, self._turn = kernel, RLock()
        self._held = Held({} if state is None else _checked_copies(state, kernel.state))

    def run(self, inputs: Mapping[str, object]) -> dict[str, Array]:
        """Call with the inputs by name, and return the outputs by name. If it fails, the state is as it was."""
        with self._turn:
            outputs, self._held = self._kernel.step(inputs, self._held)
        return outputs

    def reset(self) -> None:
        """Empty the state, and let go of its memory. The next call may have another batch size."""
        with self._turn:
            self._held = Held({})

    @property
    def state(self) -> dict[str, Array]:
        """A copy of the state, by the names of the model's inputs, which `start` takes. It has no entries at first."""
        with needing_memory("to copy the state"):
            return {name: value.copy() for name, value in self._held.values.items()}

    def __copy__(self) -> Session:
        return Session(self._kernel, self._held.values)

    def __deepcopy__(self, memo: object) -> Session:
        return self.__copy__()

    def __repr__(self) -> str:
        shapes = dict.fromkeys(str(list(value.shape)) for value in self._held.values.values())
        return f"<Session whose state {'has the shapes ' + ', '.join(shapes) if shapes else 'is empty'}>"


def with_empty_state(
    values: Mapping[str, Array], state: Iterable[Parameter], given: Iterable[tuple[Sequence[Hashable], Any]]
) -> dict[str, Array]:
    """`values`, and zeros for the rest of the `state`. `given` has each other input's declared shape, and its value.

    An open dimension is 0, unless one of those has it too, as a batch size is shared.
    """
    known = [*given, *((each.shape, values[each.name]) for each in state if each.name in values)]
    sizes: dict[Hashable, int] = {}
    for declared, value in reversed(known):
        sizes |= zip(declared, getattr(value, "shape", ()), strict=False)

    def empty(parameter: Parameter) -> Array:
        shape = [size if isinstance(size, int) else sizes.get(size, 0) for size in parameter.shape]
        with needing_memory(f"for the state {parameter.name!r}"):
            return np.zeros(shape, parameter.dtype.numpy)

    return {each.name: values[each.name] if each.name in values else empty(each) for each in state}


def _checked_copies(values: object, state: Sequence[Parameter]) -> dict[str, Array]:
    """Their shapes are left to the next call, which has the other sizes that they must agree with."""
    parameters = {each.name: each for each in state}
    if not isinstance(values, Mapping):
        raise CallError(f"start takes a dict from the names of inputs to arrays, not {type(values).__name__}")
    copies = {}
    for name, value in values.items():
        if name not in parameters:
            raise CallError(f"{name!r} is not part of the state, which is {list(parameters)}")
        view = view_of(with_sign(value), parameters[name])
        check_dtype(parameters[name], view.dtype)
        copies[name] = aligned_copy(view, f"the state {name!r}")
    return copies
