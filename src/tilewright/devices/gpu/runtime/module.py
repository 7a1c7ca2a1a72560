"""What a GPU artifact's `code` holds: the source, its binary, and the steps that make up a call."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any, get_args

from tilewright.devices.gpu.runtime.steps import Launch, Step, Steps, launches_in
from tilewright.errors import StorageError

VERSION = 2
_KINDS = {kind.__name__: kind for kind in get_args(Step)}
_BLOCKS = ("body", "otherwise")


@dataclass(frozen=True)
class GpuModule:
    source: str = field(repr=False)
    setup: Steps
    body: Steps
    scratch: tuple[int, ...]  # The bytes of each intermediate memory. One of 0 gets its own from `Reserve` steps.
    frame: int | None = None  # The position of that parameter, if the steps depend on data.
    found: tuple[tuple[int, int], ...] = ()  # Of each output whose shape does: its memory, and its block's word there.
    binary: bytes = field(default=b"", repr=False)  # For the target's own architecture. Other devices use the source.

    @property
    def launches(self) -> list[Launch]:
        return list(launches_in(self.setup + self.body))

    def to_bytes(self) -> bytes:
        facts = {name: value for name, value in vars(self).items() if name != "binary"}
        facts |= {"setup": _rows(self.setup), "body": _rows(self.body)}
        return json.dumps({"version": VERSION, **facts}).encode() + b"\n" + self.binary

    @staticmethod
    def from_bytes(data: bytes) -> GpuModule:
        header, _, binary = data.partition(b"\n")
        try:
            facts = json.loads(header)
            if (version := facts["version"]) > VERSION:
                raise StorageError(f"the GPU kernel has format {version}: it needs a newer Tilewright")
            if version == 1:  # Every step is a launch.
                facts |= {part: [["Launch", *row] for row in facts[part]] for part in ("setup", "body")}
            del facts["version"]
            setup, body = _steps(facts.pop("setup")), _steps(facts.pop("body"))
            return GpuModule(setup=setup, body=body, binary=binary, **{name: _frozen(x) for name, x in facts.items()})
        except (ValueError, TypeError, LookupError) as error:
            raise StorageError(f"the GPU kernel is damaged: {error}") from error


def _rows(steps: Steps) -> list[list[Any]]:
    return [
        [type(step).__name__, *(_rows(value) if name in _BLOCKS else value for name, value in step._asdict().items())]
        for step in steps
    ]


def _steps(rows: list[list[Any]]) -> Steps:
    def step(kind: Any, values: list[Any]) -> Any:
        pairs = zip(kind._fields, values, strict=False)
        return kind(*(_steps(value) if name in _BLOCKS else _frozen(value) for name, value in pairs))

    return tuple(step(_KINDS[name], values) for name, *values in rows)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
