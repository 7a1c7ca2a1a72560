"""An imported model, and the formulas that it becomes."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from tilewright import display
from tilewright.caching import Recent
from tilewright.errors import CallError, ModelImportError, needing_memory
from tilewright.forking import delaying_forks
from tilewright.frontend.inputs import Input, Shapes, described, narrowed, ranked
from tilewright.frontend.origin import Origin
from tilewright.frontend.state import check_fit, paired
from tilewright.ir import Tensor, with_sign
from tilewright.runtime import Array

if TYPE_CHECKING:  # A model whose kernel is in the cache is never converted.
    from tilewright.graph import Assumptions, Formulas

CallShapes = Mapping[str, tuple[int, ...]]
Values = Mapping[str, Array]
#: How to treat what only a call can tell. "careful" broadcasts sizes that "open" takes to be equal. "static" asks for
#: the values of small inputs and computes both branches, where that spares control flow.
Manner = Literal["open", "careful", "static"]

_KEPT_CONVERSIONS = 12  # Each may hold its own folded copy of the weights.


class CallNeeded(CallError):
    """Only a call can say what the model's formulas are: by the `values` of some inputs, or else by its shapes."""

    def __init__(self, why: str, values: Sequence[str] = (), advice: str = "") -> None:
        super().__init__(why)
        self.values, self.advice = values, advice

    def __str__(self) -> str:
        return f"{self.args[0]}, so it can be built only at a call{self.advice}"


class _Misfit(CallError, ModelImportError):
    """The model cannot be converted for a call, which may be the fault of either."""


#: From inputs, the contents of those that it asked for with `CallNeeded`, and any call that the result must serve.
Converter = Callable[[Sequence[Input], Values, CallShapes | None, Manner], "Formulas"]


class Model:
    """An imported model, as `tw.load_onnx` returns it. Give it to `tw.build` or `tw.tune`."""

    def __init__(
        self,
        name: str,
        inputs: Sequence[Input],
        output_names: Sequence[str],
        convert: Converter,
        shapes: Shapes,
        optional_inputs: Sequence[Input] = (),
        state: object = None,
    ) -> None:
        self.name = name
        self.all_inputs, self.all_output_names = narrowed(inputs, shapes), tuple(output_names)
        #: The input that each output of the state becomes at a session's next call, by their names.
        self.state = paired(state, [entry.name for entry in inputs], output_names)
        #: What a call must give: the `name`, `dtype` and `shape` of each input. An open size is a name or None.
        self.inputs = tuple(entry for entry in self.all_inputs if entry.name not in self.state.values())
        #: The inputs that have an initializer. Each is a constant, except in a call that gives it.
        self.optional_inputs = tuple(optional_inputs)
        self.output_names = tuple(name for name in output_names if name not in self.state)
        self.converter = convert
        self.manner: Manner = "open"
        self._conversions = Recent["Formulas | CallNeeded"](_KEPT_CONVERSIONS)
        #: The calls that needed formulas of their own, which may serve later ones too.
        self._examples: deque[tuple[object, CallShapes, Assumptions]] = deque(maxlen=_KEPT_CONVERSIONS)

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(entry.name for entry in self.inputs)

    @property
    def is_concrete(self) -> bool:
        """Whether `specialize()` needs no more shapes and no call."""
        with suppress(CallNeeded):
            return all(entry.is_fixed for entry in self.all_inputs) and bool(self.formulas())
        return False

    @property
    def tensors(self) -> list[Tensor]:
        """The inputs, the constants and the outputs."""
        return self.formulas().tensors

    def with_inputs(self, *names: str) -> Model:
        """The same model, with these of its optional inputs as ordinary ones, after the others."""
        optional = {entry.name: entry for entry in self.optional_inputs}
        if unknown := [name for name in names if name not in optional]:
            raise CallError(f"{unknown[0]!r} is not one of the model's optional inputs, which are {list(optional)}")
        inputs = [*self.all_inputs, *(optional.pop(name) for name in dict.fromkeys(names))]
        others = list(optional.values())
        return Model(self.name, inputs, self.all_output_names, self.converter, {}, others, self.state).in_manner(
            self.manner
        )

    def without_weights(self) -> Model:
        """The same model, which reads the cache's copy of its file if it is ever converted. Without one, it is this."""
        if not isinstance(origin := self.converter, Origin) or origin.reread is None:
            return self
        unread = Origin(origin.identity, origin.reread)
        light = Model(self.name, self.all_inputs, self.all_output_names, unread, {}, self.optional_inputs, self.state)
        return light.in_manner(self.manner)

    def in_manner(self, manner: Manner) -> Model:
        """The same model. Where the manner makes no difference, it has the very same formulas."""
        twin = copy(self)
        twin.manner = manner
        return twin

    def overridden(self, names: Iterable[str]) -> list[Input]:
        """The optional inputs among `names`."""
        given = set(names)
        return [entry for entry in self.optional_inputs if entry.name in given]

    def formulas(self) -> Formulas:
        """The model as `te` tensors, in which each open dimension is a size, as from `te.var`."""
        if unranked := [repr(entry.name) for entry in self.all_inputs if entry.shape is None]:
            raise CallNeeded(f"the model gives no shape for {', '.join(unranked)}", advice="; or give it with shapes=")
        return self._converted(self.all_inputs, {})

    def specialize(self, shapes: Shapes | None = None) -> Formulas:
        """The model as `te` tensors at these shapes, given by the name of an input or of a dimension."""
        inputs = narrowed(self.all_inputs, shapes or {})
        if loose := [str(entry) for entry in inputs if not entry.is_fixed]:
            raise CallError(f"the shapes of {', '.join(loose)} are not fixed; give them with shapes= or --shape")
        return self._converted(inputs, {})

    def bind(self, feeds: Mapping[str, Any], fixed: bool = False) -> Formulas:
        """The formulas for a call with these arrays, with all its sizes `fixed` or as few as can be.

        Calls that can share them get the same object.
        """
        if fixed and self.manner == "open":
            return self.in_manner("static").bind(feeds, fixed)
        taken = [*self.all_inputs, *self.overridden(feeds if isinstance(feeds, Mapping) else ())]
        if not isinstance(feeds, Mapping) or set(feeds) != {entry.name for entry in taken}:
            names = list(feeds) if isinstance(feeds, Mapping) else type(feeds).__name__
            wanted = [entry.name for entry in self.all_inputs]
            raise CallError(f"the model takes the inputs {wanted}, but was given {names}")
        for entry in taken:
            given = feeds[entry.name]
            # Another framework's tensor may be on a device, so it is left for the kernel to check.
            if isinstance(given, np.ndarray) and given.dtype.newbyteorder("=") != entry.dtype.numpy:
                raise CallError(f"input {entry.name!r} must have dtype {entry.dtype}, not {given.dtype}")
            if not hasattr(given, "shape") and not isinstance(given, int | float):
                raise CallError(f"input {entry.name!r} must be an array, not {type(given).__name__}")
        shapes = {entry.name: tuple(map(int, np.shape(feeds[entry.name]))) for entry in taken}
        actual, inputs = narrowed(taken, shapes), ranked(taken, shapes)
        dtypes, values = {entry.name: entry.dtype.numpy for entry in taken}, dict[str, Array]()
        while True:
            try:
                general = self._general(inputs, values, shapes)
                if fixed:
                    return self._converted(actual, values)
                return general or self._like_an_example(inputs, values, shapes)
            except CallNeeded as needed:
                values |= {name: np.array(with_sign(feeds[name]), dtypes[name]) for name in needed.values}
                fixed = fixed or not needed.values
            except ModelImportError as error:
                sizes = described(inputs, shapes)
                raise _Misfit(f"where {sizes}, {error}" if sizes else str(error)) from error

    def _general(self, inputs: tuple[Input, ...], values: Values, shapes: CallShapes) -> Formulas | None:
        """The formulas for typical sizes, if they serve this call. It raises if they show that none can."""
        try:
            formulas = self._converted(inputs, values)
        except CallNeeded as needed:
            if needed.values:
                raise
            return None
        return formulas if formulas.assumptions.hold_for(shapes) else None

    def _like_an_example(self, inputs: tuple[Input, ...], values: Values, shapes: CallShapes) -> Formulas:
        """The formulas of an earlier call that serve this one too, or else new ones."""

        def serves(assumptions: Assumptions) -> bool:
            with suppress(CallError):
                return assumptions.hold_for(shapes)
            return False

        kind = _key(inputs, values), self.manner
        for other_kind, example, assumptions in list(self._examples):
            if other_kind == kind and serves(assumptions):
                return self._converted(inputs, values, example)
        formulas = self._converted(inputs, values, shapes)
        self._examples.appendleft((kind, shapes, formulas.assumptions))
        return formulas

    def _converted(self, inputs: tuple[Input, ...], values: Values, example: CallShapes | None = None) -> Formulas:
        if self.manner != "open" and not (usual := self.in_manner("open")._converted(inputs, values, example)).has_flow:
            return usual

        @needing_memory("to convert the model")
        @delaying_forks(gives_way=False)
        def convert() -> Formulas | CallNeeded:
            try:
                formulas = self.converter(inputs, values, example, self.manner)
            except CallNeeded as needed:
                return copy(needed)  # Without the traceback, which holds the graph.
            check_fit(self.state, formulas)
            return replace(formulas, state=self.state)

        found = self._conversions.get((_key(inputs, values), self.manner, example and tuple(example.values())), convert)
        if isinstance(found, CallNeeded):
            raise copy(found)
        return found

    def __repr__(self) -> str:
        inputs, outputs = ", ".join(map(str, self.inputs)), ", ".join(map(repr, self.output_names))
        return f"Model({self.name!r}: {inputs} -> {outputs})"

    def _repr_html_(self) -> str:
        rows = [*(("input", entry) for entry in self.inputs), *(("output", repr(name)) for name in self.output_names)]
        return display.panel(f"Model {self.name!r}", display.table(("role", "tensor"), rows))


def _key(inputs: tuple[Input, ...], values: Values) -> object:
    return inputs, tuple((name, value.shape, value.tobytes()) for name, value in values.items())
