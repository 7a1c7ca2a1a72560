"""Steps as the text that records store: the name of each one's class, and then its fields."""

import json
import typing
from collections.abc import Iterable
from typing import Any

from tilewright.errors import StorageError
from tilewright.schedule.steps import Step

VERSION = 1
_KINDS = {kind.__name__: kind for kind in Step.__subclasses__()}
_FIELDS = {name: typing.get_type_hints(kind) for name, kind in _KINDS.items()}


def steps_to_json(steps: Iterable[Step]) -> str:
    rows = [[type(step).__name__, *vars(step).values()] for step in steps]
    return json.dumps({"version": VERSION, "steps": rows}, separators=(",", ":"))


def steps_from_json(text: str) -> tuple[Step, ...]:
    try:
        data = json.loads(text)
        if data["version"] != VERSION:
            raise ValueError(f"it has format version {data['version']}, and this release reads version {VERSION}")
        return tuple(_parse_step(*row) for row in data["steps"])
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise StorageError(f"a stored schedule cannot be read: {error}") from error


def _parse_step(name: str, *values: Any) -> Step:
    if name not in _KINDS:
        raise ValueError(f"unknown step {name!r}")
    for (field, wanted), value in zip(_FIELDS[name].items(), values, strict=True):
        if typing.get_origin(wanted) is tuple:
            valid = type(value) is list and all(type(entry) is int for entry in value)
        else:
            valid = type(value) is wanted
        if not valid:
            raise ValueError(f"{name}.{field} cannot be {value!r}")
    arguments: list[Any] = [tuple(value) if type(value) is list else value for value in values]
    return _KINDS[name](*arguments)
