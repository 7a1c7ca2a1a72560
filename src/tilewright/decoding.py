"""Reading what was stored: plain data becomes typed values, and any damage becomes a `StorageError`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import KW_ONLY, is_dataclass
from functools import cache, partial
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from tilewright.errors import StorageError

#: What code raises on data that has another shape than it expects.
DAMAGE = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)
Count = Annotated[int, range(2**62)]
Positive = Annotated[int, range(1, 2**62)]

Record = TypeVar("Record")

_field_types: Callable[[type], dict[str, Any]] = cache(partial(get_type_hints, include_extras=True))


@contextmanager
def reading(refusal: str, *faults: type[Exception], damage: str = "it is damaged") -> Iterator[None]:
    """Says `refusal` and the cause, if the block fails on a file or its data. `faults` are further signs of damage."""
    failures: tuple[type[Exception], ...] = (OSError, *DAMAGE, *faults)
    try:
        yield
    except StorageError as error:
        raise StorageError(f"{refusal}: {error}") from error
    except failures as error:
        detail = f"it lacks {error}" if isinstance(error, KeyError) else error
        cause = getattr(error, "strerror", None) or f"{damage} ({detail})"
        raise StorageError(f"{refusal}: {cause}") from error


def check_version(version: object, newest: int) -> None:
    if decoded(Positive, version, "format version") > newest:
        raise StorageError(f"it has format version {version} and needs a newer Tilewright: this reads up to {newest}")


def decoded(kind: Any, value: Any, name: str) -> Any:
    """JSON data as the type `kind`, or else a ValueError that calls it `name`.

    Tuples, named tuples and frozen sets are made from lists, and dataclasses from dicts. Otherwise only an int may
    stand for a float, and a str for its subclass. `Annotated` gives the values that are allowed.
    """
    if type(value) is kind or kind is Any or (kind in type(value).__bases__ and kind is not int):
        return value
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        if parts[1:] == (NoneType,):
            return None if value is None else decoded(parts[0], value, name)
        for part in parts:
            with suppress(ValueError):
                return decoded(part, value, name)
    if origin is Literal and value in parts:
        return value
    if origin is Annotated and decoded(parts[0], value, name) in parts[1]:
        return value
    if type(value) in (list, tuple):
        if origin is frozenset or (origin is tuple and parts[-1] is ...):
            return origin([decoded(parts[0], item, name) for item in value])
        if origin is tuple and len(value) == len(parts):
            return tuple(decoded(part, item, name) for part, item in zip(parts, value, strict=True))
        if hasattr(kind, "_fields"):
            return from_values(kind, value)
    if type(value) is dict:
        if origin in (dict, Mapping):
            return {key: decoded(parts[1], item, key) for key, item in value.items()}
        if isinstance(kind, type) and is_dataclass(kind) and value.keys() <= _field_types(kind).keys():
            return kind(**{key: decoded(_field_types(kind)[key], item, key) for key, item in value.items()})
    if (type(value) is int and kind is float) or (type(value) is str and str in getattr(kind, "__bases__", ())):
        return kind(value)
    raise ValueError(f"its {name} cannot be {value!r:.80}")


def from_values(kind: type[Record], values: list[Any]) -> Record:
    """A dataclass or a named tuple, from all its fields in order."""
    fields = zip(_field_types(kind).items(), values, strict=True)
    return kind(*[decoded(wanted, value, name) for (name, wanted), value in fields])


def from_fields(kind: type[Record], facts: Mapping[str, Any], **made: Any) -> Record:
    """A dataclass whose fields are all among `facts`, except those that are `made` already."""
    wanted = {name: each for name, each in _field_types(kind).items() if name not in made and each is not KW_ONLY}
    return kind(**{name: decoded(each, facts[name], name) for name, each in wanted.items()}, **made)
