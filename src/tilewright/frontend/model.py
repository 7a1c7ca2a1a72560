"""An imported model, and the formulas that it becomes once its input shapes are known."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tilewright import display
from tilewright.caching import Recent
from tilewright.errors import CallError, needing_memory
from tilewright.forking import delaying_forks
from tilewright.ir import DType, Tensor, with_sign
from tilewright.runtime import Array

if TYPE_CHECKING:  # A model whose kernel is in the cache is never converted.
    from tilewright.graph import Formulas

Shapes = Mapping[str, Sequence[int] | int]

_KEPT_CONVERSIONS = 8  # Each may hold its own folded copy of the weights.


@dataclass(frozen=True)
class Input:
    name: str
    dtype: DType
    shape: tuple[int | str | None, ...] | None  # A size, a named size or an unknown one; None if even the rank is.

    def __str__(self) -> str:
        sizes = ["..."] if self.shape is None else ["?" if size is None else str(size) for size in self.shape]
        return f"{self.name!r} {self.dtype}[{', '.join(sizes)}]"


class ValuesNeeded(CallError):
    """Some shape depends on what these inputs hold, so only a call can fix it."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(
            f"shapes inside the model depend on the values of {', '.join(map(repr, names))}, so it can be built only "
            "at a call; to build it sooner, make those inputs initializers"
        )
        self.names = names


#: From inputs whose shapes are fixed, and the contents of those that it asked for with `ValuesNeeded`.
Converter = Callable[[Sequence[Input], Mapping[str, Array]], "Formulas"]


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
    ) -> None:
        self.name = name
        #: What a call must give: the `name`, `dtype` and `shape` of each input. An open size is a name or None.
        self.inputs = _narrowed(inputs, shapes)
        #: The inputs that have an initializer. Each is a constant, except in a call that gives it.
        self.optional_inputs = tuple(optional_inputs)
        self.output_names = tuple(output_names)
        self.converter = convert
        self._deciding: dict[str, None] = {}
        self._conversions = Recent["Formulas"](_KEPT_CONVERSIONS)

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(entry.name for entry in self.inputs)

    @property
    def is_concrete(self) -> bool:
        """Whether `specialize()` needs no more shapes and no call."""
        if not all(map(_is_fixed, self.inputs)):
            return False
        try:
            self.specialize()
        except ValuesNeeded:
            return False
        return True

    @property
    def tensors(self) -> list[Tensor]:
        """The inputs, the constants and the outputs, if the shapes are fixed."""
        return self.specialize().tensors

    def with_inputs(self, *names: str) -> Model:
        """The same model, with these of its optional inputs as ordinary ones, after the others."""
        optional = {entry.name: entry for entry in self.optional_inputs}
        if unknown := [name for name in names if name not in optional]:
            raise CallError(f"{unknown[0]!r} is not one of the model's optional inputs, which are {list(optional)}")
        inputs = [*self.inputs, *(optional.pop(name) for name in dict.fromkeys(names))]
        return Model(self.name, inputs, self.output_names, self.converter, {}, list(optional.values()))

    def overridden(self, names: Iterable[str]) -> list[Input]:
        """The optional inputs among `names`."""
        given = set(names)
        return [entry for entry in self.optional_inputs if entry.name in given]

    def specialize(self, shapes: Shapes | None = None) -> Formulas:
        """The model as `te` tensors at these shapes, given by the name of an input or of a dimension."""
        inputs = _narrowed(self.inputs, shapes or {})
        if loose := [str(entry) for entry in inputs if not _is_fixed(entry)]:
            raise CallError(f"the shapes of {', '.join(loose)} are not fixed; give them with shapes= or --shape")
        return self._formulas(inputs, {})

    def bind(self, feeds: Mapping[str, Any]) -> Formulas:
        """The formulas for a call with these arrays. Calls that can share them get the same object."""
        taken = [*self.inputs, *self.overridden(feeds if isinstance(feeds, Mapping) else ())]
        if not isinstance(feeds, Mapping) or set(feeds) != {entry.name for entry in taken}:
            names = list(feeds) if isinstance(feeds, Mapping) else type(feeds).__name__
            raise CallError(f"the model takes the inputs {list(self.input_names)}, but was given {names}")
        for entry in taken:
            given = feeds[entry.name]
            # Another framework's tensor may be on a device, so it is left for the kernel to check.
            if isinstance(given, np.ndarray) and given.dtype.newbyteorder("=") != entry.dtype.numpy:
                raise CallError(f"input {entry.name!r} must have dtype {entry.dtype}, not {given.dtype}")
            if not hasattr(given, "shape") and not isinstance(given, int | float):
                raise CallError(f"input {entry.name!r} must be an array, not {type(given).__name__}")
        inputs = _narrowed(taken, {name: tuple(np.shape(given)) for name, given in feeds.items()})
        dtypes = {entry.name: entry.dtype.numpy for entry in inputs}
        while True:
            deciding = [name for name in list(self._deciding) if name in feeds]  # Another thread may be adding to it.
            values = {name: np.array(with_sign(feeds[name]), dtypes[name]) for name in deciding}
            try:
                return self._formulas(inputs, values)
            except ValuesNeeded as needed:
                self._deciding.update(dict.fromkeys(needed.names))

    def _formulas(self, inputs: tuple[Input, ...], values: Mapping[str, Array]) -> Formulas:
        key = (inputs, tuple((name, value.tobytes()) for name, value in values.items()))

        @needing_memory("to convert the model")
        @delaying_forks(gives_way=False)
        def convert() -> Formulas:
            return self.converter(inputs, values)

        return self._conversions.get(key, convert)

    def __repr__(self) -> str:
        inputs, outputs = ", ".join(map(str, self.inputs)), ", ".join(map(repr, self.output_names))
        return f"Model({self.name!r}: {inputs} -> {outputs})"

    def _repr_html_(self) -> str:
        rows = [*(("input", entry) for entry in self.inputs), *(("output", repr(name)) for name in self.output_names)]
        return display.panel(f"Model {self.name!r}", display.table(("role", "tensor"), rows))


def _is_fixed(entry: Input) -> bool:
    return entry.shape is not None and all(isinstance(size, int) for size in entry.shape)


def _narrowed(inputs: Sequence[Input], shapes: Shapes) -> tuple[Input, ...]:
    """`inputs` with the given shapes. A named size found in one input is filled into those that were not given."""
    by_name = {entry.name: entry for entry in inputs}
    dimensions = {size for entry in inputs for size in entry.shape or () if isinstance(size, str)}
    if not isinstance(shapes, Mapping):
        raise CallError(f"shapes must map names to shapes, such as {{'x': (1, 128)}}, not {shapes!r}")
    sizes: dict[Any, int] = {}
    fixed: dict[str, tuple[int, ...]] = {}
    for name, given in shapes.items():
        if name in by_name:
            entry = by_name[name]
            shape = fixed[name] = _sizes(name, given)
            declared = (None,) * len(shape) if entry.shape is None else entry.shape
            pairs = list(zip(declared, shape, strict=False))
            if len(declared) != len(shape) or any(isinstance(old, int) and old != new for old, new in pairs):
                raise CallError(f"input {entry} cannot have the shape {shape}")
            sizes |= {old: new for old, new in pairs if isinstance(old, str) and old not in sizes}
        elif name in dimensions and len(size := _sizes(name, given)) == 1:
            sizes[name] = size[0]
        else:
            raise CallError(f"the model has no input or dimension {name!r}; it takes {', '.join(map(str, inputs))}")

    def shape_of(entry: Input) -> Any:
        return fixed.get(entry.name, entry.shape and tuple(sizes.get(size, size) for size in entry.shape))

    return tuple(Input(entry.name, entry.dtype, shape_of(entry)) for entry in inputs)


def _sizes(name: str, given: Any) -> tuple[int, ...]:
    sizes = list(given) if isinstance(given, Sequence | np.ndarray) else [given]
    if not all(isinstance(size, int | np.integer) and size >= 0 for size in sizes):
        raise CallError(f"the shape of {name!r} must be whole numbers from 0 up, not {given!r}")
    return tuple(map(int, sizes))
