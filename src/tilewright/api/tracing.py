"""From a call on arrays to the tensors that a `te` function defines for it.

A call is first reduced to a hashable description, which holds its shapes and options and none of its data.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tilewright import ops, te
from tilewright.api.values import EXACT_TYPES
from tilewright.errors import CallError, DefinitionError
from tilewright.ir import Tensor, truth

MAX_NESTING = 16

#: For each argument, a kind followed by its details: see `describe`.
Description = tuple[tuple[Any, ...], ...]


def describe(values: Iterable[Any], arrays: list[Any], depth: int = 0) -> Description:
    """The description of some arguments. The arrays among them, in lists and tuples too, are added to `arrays`."""
    described: list[tuple[Any, ...]] = []
    for value in values:
        kind = type(value)
        if isinstance(value, np.ndarray):
            arrays.append(value)
            described.append(("array", value.shape, value.dtype))
        elif isinstance(value, float | np.floating):  # As text, in which NaN equals itself and -0.0 is not 0.0.
            described.append(("float", kind, float(value).hex()))
        elif kind is tuple or kind is list:
            if depth == MAX_NESTING:
                raise CallError(f"an argument's lists are nested more than {MAX_NESTING} deep")
            described.append(("sequence", kind, describe(value, arrays, depth + 1)))
        elif hasattr(kind, "__dlpack__") and hasattr(value, "shape"):
            arrays.append(value)
            described.append(("array", tuple(value.shape), str(value.dtype).removeprefix("torch.")))
        elif isinstance(value, Tensor):
            raise TensorGiven(f"expected arrays, but {value.name!r} is a te tensor, which holds no data")
        elif kind in EXACT_TYPES:
            described.append(("value", kind, value))  # With its type, since 1 == True.
        else:
            _require_hashable(value)
            described.append(("object", kind, value))
    return tuple(described)


def objects_in(description: Description) -> tuple[Any, ...]:
    """The arguments that may change, or differ from an equal one, with None for the others. Empty if there are none."""
    objects, has_any = [], False
    for kind, _, details in description:
        members = objects_in(details) if kind == "sequence" else ()
        objects.append(details if kind == "object" else members or None)
        has_any = has_any or kind == "object" or bool(members)
    return tuple(objects) if has_any else ()


def family_of(description: Description) -> Description:
    """Without the sizes and the floats, which calls may differ in and still share their code."""
    family: list[tuple[Any, ...]] = []
    for kind, first, second in description:
        if kind == "array":
            family.append((kind, len(first), second))
        else:
            family.append(
                (kind, first, family_of(second) if kind == "sequence" else None if kind == "float" else second)
            )
    return tuple(family)


def _require_hashable(value: object) -> None:
    try:
        hash(value)
    except TypeError as error:
        raise CallError(f"an argument that is no array is built into the code, and must be hashable: {error}") from None


class TensorGiven(CallError):
    """The call is part of a larger definition, or else a mistake."""


def trace(function: Callable[..., Any], description: Description, keywords: Sequence[str]) -> list[Tensor]:
    """A placeholder for each array, then the outputs. The last entries of `description` are passed as `keywords`."""
    name, inputs = name_of(function), list[Tensor]()

    def stand_in(entry: tuple[Any, ...], label: str) -> Any:
        match entry:
            case "array", shape, dtype:
                try:
                    inputs.append(te.placeholder(shape, dtype, label))
                except DefinitionError as error:
                    raise CallError(f"the argument {label!r} of {name} cannot be used: {error}") from error
                return inputs[-1]
            case "float", kind, digits:
                return kind(float.fromhex(digits))
            case "sequence", kind, members:
                return kind(stand_in(member, f"{label}.{n}") for n, member in enumerate(members))
        return entry[2]

    count = len(description) - len(keywords)
    labels = [*_positional_names(function, count, keywords), *keywords]
    values = [stand_in(entry, label) for entry, label in zip(description, labels, strict=True)]
    with truth.as_values(truth.Symbols.TENSORS):
        result = function(*values[:count], **dict(zip(keywords, values[count:], strict=True)))
    outputs = list(result) if isinstance(result, tuple | list) else [result]
    if not outputs or not all(isinstance(output, Tensor) for output in outputs):
        raise DefinitionError(f"{name} must return a tensor or a tuple of tensors, not {result!r:.80}")
    tensors = dict.fromkeys(inputs)
    for output in outputs:  # Each result is an array of its own, so an input or a repeat is copied.
        tensors[ops.identity(output) if output in tensors else output] = None
    return list(tensors)


def name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", "the function")


def _positional_names(function: Callable[..., Any], count: int, keywords: Sequence[str]) -> list[str]:
    signature = inspect.signature(function)
    try:
        bound: Mapping[str, Any] = signature.bind(*range(count), **dict.fromkeys(keywords)).arguments
    except TypeError as error:
        raise CallError(f"cannot call {name_of(function)}{signature}: {error}") from None
    names = []
    for name, taken in bound.items():
        names += [f"{name}.{n}" for n in range(len(taken))] if isinstance(taken, tuple) else [name]
    return names[:count]
