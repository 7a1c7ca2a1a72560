"""What a GPU artifact's `code` holds: the source, its binary, and the launches that make up a call."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tilewright.errors import StorageError

VERSION = 1

Triple = tuple[int, int, int]


class Launch(NamedTuple):
    kernel: str
    grid: Triple
    block: Triple
    dynamic_shared_bytes: int
    memories: tuple[int, ...]  # The pointer arguments: positions among the artifact's parameters, then its scratch.
    counters: tuple[int, ...]  # The 64-bit integer arguments after them: the steps of loops that the host runs.


@dataclass(frozen=True)
class GpuModule:
    source: str = field(repr=False)
    setup: tuple[Launch, ...]
    body: tuple[Launch, ...]
    scratch: tuple[int, ...]  # The bytes of each intermediate memory.
    binary: bytes = field(default=b"", repr=False)  # For the target's own architecture. Other devices use the source.

    def to_bytes(self) -> bytes:
        facts = {"source": self.source, "setup": self.setup, "body": self.body, "scratch": self.scratch}
        return json.dumps({"version": VERSION, **facts}).encode() + b"\n" + self.binary

    @staticmethod
    def from_bytes(data: bytes) -> GpuModule:
        header, _, binary = data.partition(b"\n")
        try:
            facts = json.loads(header)
            if facts["version"] > VERSION:
                raise StorageError(f"the GPU kernel has format {facts['version']}: it needs a newer Tilewright")
            setup, body = (tuple(map(_launch, facts[part])) for part in ("setup", "body"))
            return GpuModule(facts["source"], setup, body, tuple(facts["scratch"]), binary)
        except (ValueError, TypeError, LookupError) as error:
            raise StorageError(f"the GPU kernel is damaged: {error}") from error


def _launch(row: list[Any]) -> Launch:
    kernel, grid, block, shared_bytes, memories, counters = row
    return Launch(kernel, tuple(grid), tuple(block), shared_bytes, tuple(memories), tuple(counters))
