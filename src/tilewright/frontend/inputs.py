"""A model's inputs, and how much is known of their shapes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tilewright.errors import CallError
from tilewright.ir import DType

Shapes = Mapping[str, Sequence[int] | int]

_SIZES_SHOWN = 8


@dataclass(frozen=True)
class Input:
    name: str
    dtype: DType
    shape: tuple[int | str | None, ...] | None  # A size, a named size or an unknown one; None if even the rank is.

    def __str__(self) -> str:
        sizes = ["..."] if self.shape is None else ["?" if size is None else str(size) for size in self.shape]
        return f"{self.name!r} {self.dtype}[{', '.join(sizes)}]"

    @property
    def is_fixed(self) -> bool:
        return self.shape is not None and all(isinstance(size, int) for size in self.shape)


def ranked(inputs: Sequence[Input], shapes: Mapping[str, Sequence[int]]) -> tuple[Input, ...]:
    """`inputs`, with a call's rank for each whose own is unknown."""
    return tuple(
        replace(entry, shape=(None,) * len(shapes[entry.name])) if entry.shape is None else entry for entry in inputs
    )


def open_dimensions(inputs: Sequence[Input]) -> Iterator[tuple[str, int, str]]:
    """(input, axis, name) for each. One that the file leaves unnamed, or calls "?" or "-1", is named like "x[1]"."""
    for entry in inputs:
        for axis, size in enumerate(entry.shape or ()):
            if not isinstance(size, int):
                is_named = size and size != "None" and any(map(str.isalpha, size))
                yield entry.name, axis, size if size and is_named else f"{entry.name}[{axis}]"


def described(inputs: Sequence[Input], shapes: Mapping[str, Sequence[int]]) -> str:
    """A call's value for each open size, and where that comes from."""
    places: dict[tuple[str, int], str] = {}
    for input_name, axis, name in open_dimensions(inputs):
        value = shapes[input_name][axis]
        places.setdefault((name, value), f"dimension {axis} of input {input_name!r} is {value}")
    return " and ".join(list(places.values())[:_SIZES_SHOWN])


def _with_sizes(entry: Input, sizes: Mapping[Any, Any]) -> Input:
    return replace(entry, shape=entry.shape and tuple(sizes.get(size, size) for size in entry.shape))


def narrowed(inputs: Sequence[Input], shapes: Shapes) -> tuple[Input, ...]:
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
    return tuple(
        replace(entry, shape=fixed[entry.name]) if entry.name in fixed else _with_sizes(entry, sizes)
        for entry in inputs
    )


def _sizes(name: str, given: Any) -> tuple[int, ...]:
    sizes = list(given) if isinstance(given, Sequence | np.ndarray) else [given]
    if not all(isinstance(size, int | np.integer) and size >= 0 for size in sizes):
        raise CallError(f"the shape of {name!r} must be whole numbers from 0 up, not {given!r}")
    return tuple(map(int, sizes))
