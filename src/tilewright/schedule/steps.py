"""A schedule as data: small frozen steps.

`stage` is a stage's number: the DAG's operations in order, then added stages as they were made. `loop` is a
position among that stage's loops just before the step. Names play no part.
"""

import json
import typing
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

from tilewright.errors import StorageError

VERSION = 1


@dataclass(frozen=True)
class Step:
    stage: int


@dataclass(frozen=True)
class Split(Step):
    loop: int
    length: int
    fixes_outer: bool = False


@dataclass(frozen=True)
class Fuse(Step):
    loop: int
    count: int


@dataclass(frozen=True)
class Reorder(Step):
    order: tuple[int, ...]


@dataclass(frozen=True)
class Mark(Step):
    loop: int
    kind: str  # "parallel", "vectorize", "unroll" or a thread tag


@dataclass(frozen=True)
class AutoUnroll(Step):
    loop: int
    max_steps: int


@dataclass(frozen=True)
class ComputeAt(Step):
    target: int
    loop: int


@dataclass(frozen=True)
class ComputeInline(Step):
    pass


@dataclass(frozen=True)
class ComputeRoot(Step):
    pass


@dataclass(frozen=True)
class CacheRead(Step):
    output: int
    scope: str
    readers: tuple[int, ...]


@dataclass(frozen=True)
class CacheWrite(Step):
    scope: str


@dataclass(frozen=True)
class Rfactor(Step):
    loop: int
    position: int


@dataclass(frozen=True)
class Separate(Step):
    loop: int


@dataclass(frozen=True)
class Winograd(Step):
    size: int


@dataclass(frozen=True)
class SkipZeros(Step):
    pass


@dataclass(frozen=True)
class Interleave(Step):
    vectors: int


@dataclass(frozen=True)
class Pack(Step):
    pass


@dataclass(frozen=True)
class StorageAlign(Step):
    dimension: int
    factor: int
    offset: int


@dataclass(frozen=True)
class SetScope(Step):
    scope: str


@dataclass(frozen=True)
class DoubleBuffer(Step):
    pass


@dataclass(frozen=True)
class Prefetch(Step):
    loop: int
    source: int
    distance: int


_KINDS = {kind.__name__: kind for kind in Step.__subclasses__()}


def steps_to_json(steps: Iterable[Step]) -> str:
    rows = [[type(step).__name__, *(getattr(step, field.name) for field in fields(step))] for step in steps]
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
    for field, value in zip(fields(_KINDS[name]), values, strict=True):
        if typing.get_origin(field.type) is tuple:
            valid = type(value) is list and all(type(entry) is int for entry in value)
        else:
            valid = type(value) is field.type
        if not valid:
            raise ValueError(f"{name}.{field.name} cannot be {value!r}")
    arguments: list[Any] = [tuple(value) if type(value) is list else value for value in values]
    return _KINDS[name](*arguments)
